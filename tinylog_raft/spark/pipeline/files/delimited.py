"""CSV. A row becomes a JSON object of strings, since any guess at a type can change a value."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from pathlib import Path

import msgspec

from tinylog_raft.spark.pipeline.files.cells import Cells, Line, find_delimiter, split, usual_width
from tinylog_raft.spark.pipeline.files.rows import (
    FileError,
    Reading,
    Remark,
    Row,
    excerpt,
    key_position,
)
from tinylog_raft.spark.pipeline.files.text import Text, open_text

_HEAD_LINES = 200
_FIGURE = re.compile(r"\s*[-+]?[0-9][-0-9.,:/ TZ+]*")  # A number or a date.
_TOTAL = re.compile(r"\s*(grand |sub)?(totals?|sum)\s*:?\s*", re.IGNORECASE)
_ADVICE = "pass --header-line N, or --columns if it has no header"


def csv_rows(path: Path, reading: Reading, remark: Remark) -> Iterator[Row]:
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
        if head and (told := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', head[0][1])):  # Excel's hint.
            delimiter, head = delimiter or told[1], head[1:]
        preferred = "\t" if ".tsv" in map(str.lower, path.suffixes) else None
        delimiter = delimiter or find_delimiter(head, preferred)
        sample = list(split(head, delimiter, is_spaced=delimiter != " "))
        if not sample:
            return
        names, is_spaced = list(reading.columns or ()), False
        if reading.header_line or not names:
            header = sample[0] if reading.header_line else _find_header(sample, remark)
            if problem := header.problem or text.problem_in(header.text):
                raise FileError(f"line {header.line}, the header: {problem}")
            names = names or _names(header)
            is_spaced = header.text.count(f"{delimiter} ") >= len(names) - 1 > 0
            head = [line for line in head if line[0] >= header.line]
            rows = islice(split(chain(head, lines), delimiter, is_spaced), 1, None)
            _remark_on_units([row for row in sample if row.line > header.line], remark)
            yield from _records(text, rows, names, reading.key, remark)
        else:
            everything: Iterator[Line] = chain(head, lines)
            yield from _records(text, split(everything, delimiter), names, reading.key, remark)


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
            yield Row(row.line, None if key_at is None else cells[key_at].encode(), value)
    if row and row.cells and not row.problem and _TOTAL.fullmatch(row.filled[0]):
        remark(f"line {row.line} looks like a row of totals, and is read like any other")


def _find_header(sample: Sequence[Cells], remark: Remark) -> Cells:
    """The first row, or the one below a title. When in doubt it asks, or a row would be lost."""
    is_table = any(len(row.filled) > 1 for row in sample)
    titles = 0
    while is_table and not sample[titles].problem and len(sample[titles].filled) == 1:
        titles += 1
    first, header, below = sample[0], sample[titles], sample[titles + 1 :]
    if titles:
        last = sample[titles - 1]
        stands_apart = header.line > last.line + 1 or last.text.startswith("#")
        is_padded = len(last.cells) == len(header.cells) > 2
        has_figures = any(map(_figures, below))
        if _figures(header) or not (stands_apart or is_padded or has_figures):
            if len(first.cells) == usual_width(sample) == 2 and not first.cells[0].strip():
                return first  # An index and one column.
            if usual_width(sample) == len(first.cells) == 1:
                return first  # One column, and a bad row.
            raise FileError(
                f"line {first.line} ({excerpt(first.filled[0])}) could be a title or the header; "
                + _ADVICE
            )
    if figures := _figures(header):
        raise FileError(
            f"line {header.line} has {excerpt(figures[0])} where a column's name belongs; {_ADVICE}"
        )
    if below and _names_more(below[0], header, below[1:]):
        raise FileError(
            f"line {header.line} looks like a title or names of groups, above a header on line "
            f"{below[0].line}; pass --header-line N to say which is the header"
        )
    if titles:
        remark(
            f"the header is on line {header.line}; {excerpt(first.filled[0])} above it is left out"
        )
    return header


def _names_more(row: Cells, header: Cells, below: Sequence[Cells]) -> bool:
    is_fuller = len(row.filled) > len(header.filled) + (header.cells[:1] == [""])
    is_unlike_data = any(map(_figures, below)) or len(row.cells) > len(header.cells)
    return (
        is_fuller and is_unlike_data and not _figures(row) and len(row.cells) == usual_width(below)
    )


def _names(header: Cells) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    names = [name or f"column{at}" for at, name in enumerate(names, 1)]
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise FileError(
            f"line {header.line} names {times} columns {excerpt(name)}; "
            f"rename them, or pass --header-line {header.line} with --columns"
        )
    return names


def _remark_on_units(rows: Sequence[Cells], remark: Remark) -> None:
    if len(rows) < 3 or rows[0].problem or re.search("[0-9]", rows[0].text):
        return
    if all(map(_figures, rows[1:])):
        remark(f"line {rows[0].line} looks like a row of units, and is read like any other")


def _figures(row: Cells) -> list[str]:
    return list(filter(_FIGURE.fullmatch, row.cells))
