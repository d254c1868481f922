"""The rows, options and errors that all file formats share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from tinylog_raft.errors import TinylogError

Remark = Callable[[str], None]

NULL_DIRECTORY = "__HIVE_DEFAULT_PARTITION__"


class Row(NamedTuple):
    line: int  # The row begins on this line, counted from 1.
    key: bytes | None
    value: bytes  # If there is a problem, these are the bytes as they are in the file.
    problem: str | None = None
    # The value was made from this text, which the file holds in `encoding`.
    text: str | None = None
    encoding: str = "utf-8"
    unit: str = "line"  # A file that is not made of lines counts rows or items in `line`.

    def raw(self) -> bytes:
        """Return the row as it is in the file. For Parquet, return it as JSON."""
        return self.value if self.text is None else without_end(self.text).encode(self.encoding)


@dataclass(frozen=True)
class Reading:
    """The user's choices for reading a file. Each one that is None is worked out from the file."""

    format: str | None = None
    key: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    columns: Sequence[str] | None = None
    quotes: bool | None = None
    # A task that reads a later part of the file begins with the row on this line.
    from_line: int = 0


class FileError(TinylogError):
    """The whole file cannot be read, so skipping rows would not help."""


def directory_columns(path: object) -> dict[str, str | None]:
    """Return the columns that Spark and Hive keep only in the path, such as day=2026-01-31/."""
    parts = takewhile(lambda part: "=" in part, reversed(PurePosixPath(str(path)).parent.parts))
    pairs = (map(unquote, part.split("=", 1)) for part in reversed(list(parts)))
    return {name: None if text == NULL_DIRECTORY else text for name, text in pairs}


def key_position(key: str, names: Sequence[str], option: str = "--key") -> int:
    if key in names:
        return names.index(key)
    alike = [at for at, name in enumerate(names) if name.casefold() == key.casefold()]
    if len(alike) != 1:
        raise FileError(f"it has no column {key!r} for {option}; it has {listing(names)}")
    return alike[0]


def without_end(line: str) -> str:
    return line.removesuffix("\n").removesuffix("\r")


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(excerpt, names[:20])) + (", ..." if len(names) > 20 else "")


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")
