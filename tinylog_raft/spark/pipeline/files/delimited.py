"""Reads CSV. A row becomes a JSON object of strings, since guessing a type can change a value."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, dropwhile, islice

import msgspec

from tinylog_raft.spark.pipeline.files.cells import Cells, Line, find_delimiter, split
from tinylog_raft.spark.pipeline.files.header import find_header, names_in, remark_on_units
from tinylog_raft.spark.pipeline.files.rows import (
    FileError,
    Reading,
    Remark,
    Row,
    key_position,
)
from tinylog_raft.spark.pipeline.files.text import Text, open_text
from tinylog_raft.spark.pipeline.storage import Source, pure

_HEAD_LINES = 200
_TOTAL = re.compile(r"\s*(grand |sub)?(totals?|sum)\s*:?\s*", re.IGNORECASE)


def csv_rows(path: Source, reading: Reading, remark: Remark) -> Iterator[Row]:
    with open_text(path, reading.encoding, is_table=True) as text:
        lines = dropwhile(
            lambda line: line[0] < (reading.header_line or 0) or line[1].isspace(), text
        )
        head = list(islice(lines, _HEAD_LINES))
        if reading.header_line and (not head or head[0][0] != reading.header_line):
            raise FileError(f"there is nothing on line {reading.header_line} for --header-line")
        if head and head[0][1].startswith("```"):
            raise FileError(f"line {head[0][0]} is a Markdown code fence; remove both fences")
        delimiter = reading.delimiter
        # Excel names the delimiter in a first line such as `sep=;`.
        if head and (told := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', head[0][1])):
            delimiter, head = delimiter or told[1], head[1:]
        preferred = "\t" if ".tsv" in map(str.lower, pure(path).suffixes) else None
        delimiter = delimiter or find_delimiter(head, preferred)
        has_quotes = reading.quotes is not False
        sample = list(split(head, delimiter, delimiter != " ", has_quotes))
        if not sample:
            return
        names, is_spaced, first_line = list(reading.columns or ()), False, reading.from_line
        if reading.header_line or not names:
            header = sample[0] if reading.header_line else find_header(sample, remark)
            if problem := header.problem or text.problem_in(header.text):
                raise FileError(f"line {header.line}, the header: {problem}")
            names = names or names_in(header)
            is_spaced = header.text.count(f"{delimiter} ") >= len(names) - 1 > 0
            first_line = max(first_line, header.line + header.lines)
            remark_on_units([row for row in sample if row.line > header.line], remark)
        empty = _EmptyRows(len(names))
        body = dropwhile(lambda line: line[0] < first_line, chain(head, lines))
        rows = split(body, delimiter, is_spaced, has_quotes, empty.add)
        if reading.quotes is None and len(names) > 1:
            rows = _without_stray_quotes(rows, sample, delimiter, len(names), remark)
        yield from _records(text, rows, names, reading.key, remark)
        if empty.count:
            remark(f"rows of empty cells left out: {empty.count:,}, from line {empty.first_line}")


@dataclass
class _EmptyRows:
    width: int
    count: int = 0
    first_line: int = 0

    def add(self, line: Line) -> None:
        # A blank line is a row only in a table of one column.
        if self.width == 1 or line[1].strip(" \r\n"):
            self.count += 1
            self.first_line = self.first_line or line[0]


def _without_stray_quotes(
    rows: Iterator[Cells], sample: list[Cells], delimiter: str, width: int, remark: Remark
) -> Iterator[Cells]:
    """Refuse a row of several lines if each of them could be a row, joined by two stray quotes.

    A quoted address can look the same. So the row gets only a notice if a CSV writer evidently
    saved the file, or if the delimiter is a comma or a semicolon, which values often contain.
    """
    is_written = any(_shows_a_writer(row, delimiter) for row in sample if len(row.cells) == width)
    is_told = False
    for row in rows:
        if '"' in row.text and row.lines > 1:
            lines = _plain_lines(row, delimiter)
            if len(lines) > 1 and all(len(cells) == width for cells in lines):
                where = f"quotes join lines {row.line} to {row.line + row.lines - 1} into one row"
                if delimiter in "\t|" and not (is_written or _shows_a_writer(row, delimiter)):
                    raise FileError(
                        f"{where}, but each could be a row; pass --no-quotes if quotes are plain "
                        "text in this file, or --quotes if they enclose values"
                    )
                if not is_told:
                    remark(f"{where}; if each line is a row, pass --no-quotes")
                is_told = True
        yield row


def _shows_a_writer(row: Cells, delimiter: str) -> bool:
    """Tell whether the row is quoted in a way that stray quotes do not explain."""
    doubled = (cell.replace('"', '""') for cell in row.cells if '"' in cell)
    return (
        any(len(cells) != len(row.cells) for cells in _plain_lines(row, delimiter))
        or any(f'"{cell}"' in row.text for cell in doubled)
        or all(f'"{cell}"' in row.text for cell in row.cells)
        # Excel and Python end a row with CRLF, and leave a line break in a value as LF.
        or len(set(re.findall(r"\r\n|\r|\n", row.text))) > 1
    )


def _plain_lines(row: Cells, delimiter: str) -> list[list[str]]:
    """Split the row as if its quotes were plain text."""
    return [line.split(delimiter) for line in re.split("[\r\n]+", row.text) if line]


def _records(
    text: Text, rows: Iterator[Cells], names: list[str], key: str | None, remark: Remark
) -> Iterator[Row]:
    key_at = None if key is None else key_position(key, names)
    width = len(names)
    encode = msgspec.json.Encoder().encode
    row = None
    for row in rows:
        cells = row.cells
        problem = row.problem or text.problem_in(row.text)
        if not problem and (len(cells) < width or any(map(str.strip, cells[width:]))):
            problem = f"{len(cells)} {'field' if len(cells) == 1 else 'fields'}, not {width}"
        elif cells and [cells[0].lstrip("\ufeff"), *cells[1:width]] == names and width > 1:
            problem = "the header again"
        if problem:
            yield text.bad(row.line, row.text, problem)
        else:
            value = encode(dict(zip(names, cells, strict=False)))
            yield text.good(
                row.line, row.text, None if key_at is None else cells[key_at].encode(), value
            )
    if row and row.cells and not row.problem and _TOTAL.fullmatch(row.filled[0]):
        remark(f"line {row.line} looks like a row of totals, and is read like any other")
