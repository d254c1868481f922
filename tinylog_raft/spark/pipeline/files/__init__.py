"""Reads users' files as rows. It needs no Spark, and streams a file of any size."""

import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline.files.delimited import csv_rows
from tinylog_raft.spark.pipeline.files.json_lines import json_rows
from tinylog_raft.spark.pipeline.files.parquet import parquet_rows
from tinylog_raft.spark.pipeline.files.rows import FileError, Reading, Remark, Row
from tinylog_raft.spark.pipeline.files.text import text_rows
from tinylog_raft.spark.pipeline.storage import Place, Source, files_under, members_of, pure

S = TypeVar("S", bound=Source)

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


def find_files(paths: Iterable[Place]) -> list[Source]:
    """List each file once. A directory or a zip file stands for the files in it."""
    found: dict[Source, Source] = {}
    for path in paths:
        if path.is_dir():
            files = _visible(files_under(path), path)
        elif not path.exists():
            raise TinylogError(f"{path}: there is no such file")
        else:
            files = [path]
        for file in files:
            if isinstance(file, Path) and not file.is_file():
                cause = "a pipe cannot be read twice; save it to a file first"
                raise TinylogError(f"{file}: {cause if file.exists() else 'there is no such file'}")
            is_zip = file.name.lower().endswith(".zip")
            for source in _visible(members_of(file), file) if is_zip else [file]:
                found.setdefault(source.resolve(), source)
    return list(found.values())


def _visible(files: Iterable[S], top: Place) -> list[S]:
    """Leave out what has a name that begins with a dot or an underscore, such as `_SUCCESS`."""
    depth = len(pure(top).parts)
    visible = [
        file
        for file in files
        if not any(part.startswith((".", "_")) for part in pure(file).parts[depth:])
    ]
    if not visible:
        raise TinylogError(f"{top}: there are no files in this directory")
    return visible


def format_of(path: Source, reading: Reading) -> str:
    if reading.format:
        return reading.format
    # Try every suffix, for names such as events.csv.gz and app.log.1.
    for suffix in reversed(pure(path).suffixes):
        if suffix.lower() in _FORMATS:
            return _FORMATS[suffix.lower()]
    if pure(path).suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise FileError("it is a spreadsheet; save it as CSV")
    raise FileError("its name does not tell its format; pass --format jsonl, csv, parquet or text")


def read_rows(path: Source, reading: Reading, remark: Remark) -> Iterator[Row]:
    """Yield the file's rows. The message of a FileError from here lacks the file's name."""
    try:
        yield from _READERS[format_of(path, reading)](path, reading, remark)
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise FileError(cause) from None
