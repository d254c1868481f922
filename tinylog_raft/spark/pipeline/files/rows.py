"""The rows, options and errors that all file formats share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tinylog_raft.errors import TinylogError

Remark = Callable[[str], None]


class Row(NamedTuple):
    line: int  # The row begins on this line, counted from 1.
    key: bytes | None
    value: bytes  # If there is a problem, these are the bytes as they are in the file.
    problem: str | None = None
    # The value was made from this text, which the file holds in `encoding`.
    text: str | None = None
    encoding: str = "utf-8"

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


class FileError(TinylogError):
    """The whole file cannot be read, so skipping rows would not help."""


def key_position(key: str, names: Sequence[str]) -> int:
    if key in names:
        return names.index(key)
    alike = [at for at, name in enumerate(names) if name.casefold() == key.casefold()]
    if len(alike) != 1:
        raise FileError(f"it has no column {key!r} for --key; it has {listing(names)}")
    return alike[0]


def without_end(line: str) -> str:
    return line.removesuffix("\n").removesuffix("\r")


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(excerpt, names[:20])) + (", ..." if len(names) > 20 else "")


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")
