"""Reads a file's lines, whatever its compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, Any

import chardet

from tinylog_raft.spark.pipeline.files.rows import FileError, Reading, Remark, Row, without_end
from tinylog_raft.spark.pipeline.storage import Source

LINE_LENGTH_MAX = 64 << 20  # No topic takes a longer record.
_HEAD_BYTES = 1 << 16
_TYPE_BYTES = 512  # This is the size of a tar file's first header.

_UNPACKERS: dict[str, Any] = {"gzip": gzip.open, "x-bzip2": bz2.open, "x-xz": lzma.open}
# These match media types.
_NOT_TEXT = {
    "gzip|x-bzip2|x-xz": "it is compressed twice; unpack it first",
    "zip|.*(office|open)document.*": (
        "it is a zip file or a spreadsheet; name it .zip, or save it as CSV"
    ),
    "zstd": "it is compressed with zstd; unpack it first",
    "x-tar": "it is a tar archive; unpack it first",
    ".*parquet": "it is Parquet; unpack it if it is compressed, and pass --format parquet",
}
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"  # chardet has no media type for it.
# A code page is never guessed.
_UNICODE = [
    "utf-8",
    "utf-8-sig",
    *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "-le", "-be")),
]
# chardet sees only this much, so that NULs or damage further on cannot change how a file is read.
_TELLING_BYTES = 16
_UNDECODED = re.compile("[\ud800-\udfff]")


class Text:
    """Yields a file's numbered lines, with their line ends.

    Bytes that the encoding cannot decode stay in the lines as surrogates.
    """

    def __init__(self, stream: IO[bytes], encoding: str | None, is_table: bool) -> None:
        head = stream.read(_HEAD_BYTES)
        _check_is_text(head)
        found = chardet.detect(
            head, max_bytes=_TELLING_BYTES, include_encodings=_UNICODE, no_match_encoding="utf-8"
        )
        name = codecs.lookup(found["encoding"] or "utf-8").name
        is_marked = name in ("utf-8-sig", "utf-16", "utf-32")
        name = name if is_marked else codecs.lookup(encoding or name).name
        # A bad row is encoded again to get its bytes, so the codec must not add a byte-order mark.
        if name in ("utf-16", "utf-32"):
            name += "-be" if head.startswith((b"\0", b"\xfe\xff")) else "-le"
        self.encoding = name.removesuffix("-sig")
        is_wide = name.startswith(("utf-16", "utf-32"))
        self.is_guessed = b"\0" in head and not (is_marked or encoding)
        self._errors = "surrogatepass" if is_wide else "surrogateescape"
        # Outside a table, a lone CR is part of its line, unless the file has no other line end.
        newline = "" if is_table or (b"\n" not in head and b"\r" in head) else "\n"
        stream.seek(len("\ufeff".encode(self.encoding)) if is_marked else 0)
        self._lines = io.TextIOWrapper(stream, self.encoding, self._errors, newline)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        number = 0
        try:
            while line := self._lines.readline(LINE_LENGTH_MAX):
                number += 1
                if len(line) == LINE_LENGTH_MAX:
                    raise FileError(f"line {number} is over 64 MiB, more than a record can hold")
                yield number, line
        except UnicodeError:
            raise FileError(
                f"it is cut short, or is not {self.encoding.upper()}; see --encoding"
            ) from None

    def problem_in(self, text: str) -> str | None:
        if text.isascii() or not _UNDECODED.search(text):
            return None
        return f"not {self.encoding.upper()} (for another encoding, pass --encoding, as in cp1252)"

    def good(self, line: int, text: str, key: bytes | None, value: bytes) -> Row:
        return Row(line, key, value, None, text, self.encoding)

    def bad(self, line: int, text: str, problem: str) -> Row:
        return Row(line, None, without_end(text).encode(self.encoding, self._errors), problem)


@contextmanager
def open_text(path: Source, encoding: str | None, is_table: bool = False) -> Iterator[Text]:
    with path.open("rb") as file:
        unpack = _UNPACKERS.get(_media_type(file.peek(_TYPE_BYTES)), nullcontext)
        with unpack(file) as stream:
            yield Text(stream, encoding, is_table)


def _media_type(head: bytes) -> str:
    found = chardet.detect(
        head, max_bytes=_TYPE_BYTES, include_encodings=["utf-8"], no_match_encoding="utf-8"
    )
    return (found["mime_type"] or "").removeprefix("application/")


def _check_is_text(head: bytes) -> None:
    kind = _media_type(head)
    for pattern, advice in _NOT_TEXT.items():
        if re.fullmatch(pattern, kind):
            raise FileError(advice)
    if head.startswith(_OLD_OFFICE):
        raise FileError("it is an Excel or Word file; save it as CSV")


def text_rows(path: Source, reading: Reading, remark: Remark) -> Iterator[Row]:
    if reading.key is not None:
        raise FileError("it is read as text, which has no column for --key; see --format")
    with open_text(path, reading.encoding) as text:
        if text.is_guessed:  # Any line is a good row here, so a wrong guess would not show.
            remark(f"it has NUL bytes and no mark, and is read as {text.encoding}; see --encoding")
        for number, line in text:
            if number < reading.from_line:
                continue
            if problem := text.problem_in(line):
                yield text.bad(number, line, problem)
            elif not line.isspace():
                yield text.good(number, line, None, without_end(line).encode())
