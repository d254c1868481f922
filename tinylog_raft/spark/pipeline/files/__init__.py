"""Reads users' files as rows. It needs no Spark, and streams a file of any size."""

import lzma
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline.files.delimited import csv_rows
from tinylog_raft.spark.pipeline.files.json_lines import json_rows
from tinylog_raft.spark.pipeline.files.parquet import parquet_rows
from tinylog_raft.spark.pipeline.files.rows import FileError, Reading, Remark, Row
from tinylog_raft.spark.pipeline.files.text import text_rows

_READERS = {"jsonl": json_rows, "csv": csv_rows, "parquet": parquet_rows, "text": text_rows}
_FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".txt": "text",
    ".log": "text",
}


def find_files(paths: Iterable[Path]) -> list[Path]:
    """List each file once.

    A directory stands for the files under it, except those whose names begin with a dot or an
    underscore, such as `_SUCCESS`.
    """
    found: dict[Path, Path] = {}
    for path in paths:
        files = [path]
        if path.is_dir():
            files = [
                file
                for file in sorted(path.rglob("*"))
                if not file.is_dir()
                and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
            ]
            if not files:
                raise TinylogError(f"{path}: there are no files in this directory")
        for file in files:
            if not file.exists():
                raise TinylogError(f"{file}: there is no such file")
            if not file.is_file():
                raise TinylogError(f"{file}: a pipe cannot be read twice; save it to a file first")
            found.setdefault(file.resolve(), file)
    return list(found.values())


def format_of(path: Path, reading: Reading) -> str:
    if reading.format:
        return reading.format
    # Try every suffix, for names such as events.csv.gz and app.log.1.
    for suffix in reversed(path.suffixes):
        if suffix.lower() in _FORMATS:
            return _FORMATS[suffix.lower()]
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise FileError("it is a spreadsheet; save it as CSV")
    raise FileError("its name does not tell its format; pass --format jsonl, csv, parquet or text")


def read_rows(path: Path, reading: Reading, remark: Remark) -> Iterator[Row]:
    """Yield the file's rows. The message of a FileError from here lacks the file's name."""
    try:
        yield from _READERS[format_of(path, reading)](path, reading, remark)
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise FileError(cause) from None
