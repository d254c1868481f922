"""Converts the text that `produce --encoding` reads to UTF-8."""

import codecs
import io
from collections.abc import Iterable, Iterator

from tinylog_raft.errors import InvalidRequestError

UTF_16_ADVICE = "if the input is UTF-16 text, use --encoding utf-16-le or utf-16-be"

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}


class UndecodableError(InvalidRequestError):
    """The input is not in the encoding that the user named."""


def text_encoding(name: str) -> str:
    """Check an encoding's name. It raises ValueError, so click can use it as a type."""
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; try utf-8, utf-16 or cp1252") from None
    return name


def marked_encoding(line: bytes) -> str | None:
    """Return the encoding whose byte order mark the line starts with, if any."""
    return next((name for name, marks in _MARKS.items() if line.startswith(marks)), None)


def as_utf8(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Convert the chunks, and drop a byte order mark at their start."""
    mark = "\N{ZERO WIDTH NO-BREAK SPACE}"
    try:
        for text in _decode(chunks, codecs.getincrementaldecoder(encoding)()):
            if text:
                yield text.removeprefix(mark).encode()
                mark = ""
    except UnicodeError as error:
        why = getattr(error, "reason", error)
        raise UndecodableError(f"not {encoding} ({why}); check --encoding") from None


def _decode(chunks: Iterable[bytes], decoder: codecs.IncrementalDecoder) -> Iterator[str]:
    for chunk in chunks:
        state = decoder.getstate()
        try:
            yield decoder.decode(chunk)
        except UnicodeDecodeError as error:
            # The text before the bad byte is yielded, so that the lines before it are stored.
            decoder.setstate(state)
            yield decoder.decode(chunk[: -(len(error.object) - error.start)])
            raise
    yield decoder.decode(b"", final=True)
