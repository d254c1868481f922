"""Reads CSV. A row becomes a JSON object of strings, since guessing a type can change a value."""

import re
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path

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

_HEAD_LINES = 200
_TOTAL = re.compile(r"\s*(grand |sub)?(totals?|sum)\s*:?\s*", re.IGNORECASE)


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
        # Excel names the delimiter in a first line such as `sep=;`.
        if head and (told := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', head[0][1])):
            delimiter, head = delimiter or told[1], head[1:]
        preferred = "\t" if ".tsv" in map(str.lower, path.suffixes) else None
        delimiter = delimiter or find_delimiter(head, preferred)
        sample = list(split(head, delimiter, is_spaced=delimiter != " "))
        if not sample:
            return
        names, is_spaced = list(reading.columns or ()), False
        if reading.header_line or not names:
            header = sample[0] if reading.header_line else find_header(sample, remark)
            if problem := header.problem or text.problem_in(header.text):
                raise FileError(f"line {header.line}, the header: {problem}")
            names = names or names_in(header)
            is_spaced = header.text.count(f"{delimiter} ") >= len(names) - 1 > 0
            head = [line for line in head if line[0] >= header.line]
            rows = islice(split(chain(head, lines), delimiter, is_spaced), 1, None)
            remark_on_units([row for row in sample if row.line > header.line], remark)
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
            yield text.good(
                row.line, row.text, None if key_at is None else cells[key_at].encode(), value
            )
    if row and row.cells and not row.problem and _TOTAL.fullmatch(row.filled[0]):
        remark(f"line {row.line} looks like a row of totals, and is read like any other")
