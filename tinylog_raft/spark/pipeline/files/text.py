"""Reads a file's lines, whatever its compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from tinylog_raft.spark.pipeline.files.rows import FileError, Reading, Remark, Row, without_end

LINE_LENGTH_MAX = 64 << 20  # No topic takes a longer record.
_HEAD_BYTES = 1 << 16

_COMPRESSIONS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_NOT_TEXT = {
    b"PK\x03\x04": "it is a zip file or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "it is an Excel or Word file; save it as CSV",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd; unpack it first",
    b"\x1f\x8b": "it is compressed twice; unpack it first",
    b"PAR1\x15": "it is Parquet; unpack it if it is compressed, and pass --format parquet",
}
# The longer marks come first, because UTF-32's little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_UNDECODED = re.compile("[\ud800-\udfff]")


class Text:
    """Yields a file's numbered lines, with their line ends.

    Bytes that the encoding cannot decode stay in the lines as surrogates.
    """

    def __init__(self, stream: IO[bytes], encoding: str | None, is_table: bool) -> None:
        head = stream.read(_HEAD_BYTES)
        for magic, advice in _NOT_TEXT.items():
            if head.startswith(magic):
                raise FileError(advice)
        if head[257:263] in (b"ustar\0", b"ustar "):
            raise FileError("it is a tar archive; unpack it first")
        mark = next(filter(head.startswith, _MARKS), b"")
        self.encoding = _MARKS.get(mark) or codecs.lookup(encoding or _guess(head)).name
        is_wide = self.encoding.startswith(("utf-16", "utf-32"))
        if self.encoding in ("utf-16", "utf-32"):
            self.encoding += "-be" if head.startswith(b"\0") else "-le"
        self._errors = "surrogatepass" if is_wide else "surrogateescape"
        # Outside a table, a lone CR is part of its line, unless the file has no other line end.
        newline = "" if is_table or (b"\n" not in head and b"\r" in head) else "\n"
        stream.seek(len(mark))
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
def open_text(path: Path, encoding: str | None, is_table: bool = False) -> Iterator[Text]:
    with ExitStack() as files:
        file = files.enter_context(path.open("rb"))
        head = file.peek(16)
        stream: IO[bytes] = file
        for magic, unpack in _COMPRESSIONS.items():
            if re.match(magic, head):
                stream = files.enter_context(unpack(file))
        yield Text(stream, encoding, is_table)


def text_rows(path: Path, reading: Reading, remark: Remark) -> Iterator[Row]:
    if reading.key is not None:
        raise FileError("it is read as text, which has no column for --key; see --format")
    with open_text(path, reading.encoding) as text:
        for number, line in text:
            if problem := text.problem_in(line):
                yield text.bad(number, line, problem)
            elif not line.isspace():
                yield text.good(number, line, None, without_end(line).encode())


def _guess(head: bytes) -> str:
    """Guess between UTF-8 and UTF-16 with no byte-order mark.

    In UTF-16, one byte of each Latin character is zero.
    """
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 6, 10 * min(even, odd), 1):
        encoding = "utf-16-be" if even > odd else "utf-16-le"
        # Text that merely holds many NULs has line ends of one byte.
        if b"\r\n" not in head and 2 * head.count("\n".encode(encoding)) >= head.count(b"\n"):
            return encoding
    return "utf-8"
