"""Splits input into lines as soon as they arrive, in bounded memory."""

import os
import select
from collections.abc import Iterator

from tinylog_cli.streams.encoding import as_utf8

CHUNK_BYTES = 256 << 10


def read_lines(descriptor: int, longest: int, encoding: str | None = None) -> Iterator[list[bytes]]:
    """Yield groups of lines, without their LF or CRLF. With an `encoding`, convert them to UTF-8.

    If a line grows past `longest` before it ends, yield the part that was read, and stop. The
    caller refuses that line, so an endless line cannot fill the memory.
    """
    unfinished = bytearray()
    chunks = _chunks(descriptor)
    for chunk in as_utf8(chunks, encoding) if encoding else chunks:
        finished, newline, rest = chunk.rpartition(b"\n")
        if newline:
            text = b"".join([unfinished, finished, newline])
            unfinished.clear()
            if b"\r" in text:  # This test is far quicker than a replacement that finds nothing.
                text = text.replace(b"\r\n", b"\n")
            yield text.split(b"\n")[:-1]
        unfinished += rest
        if len(unfinished) > longest + len(b"\r"):
            break
    if unfinished:
        yield [bytes(unfinished)]


def _chunks(descriptor: int) -> Iterator[bytes]:
    """Yield all the input that is ready, and wait only when none is.

    This joins several reads, because a pipe gives at most 64 KiB in each.
    """
    chunk = b""
    while True:
        if (
            len(chunk) < CHUNK_BYTES
            and select.select([descriptor], [], [], 0 if chunk else None)[0]
        ):
            piece = os.read(descriptor, CHUNK_BYTES - len(chunk))
            if not piece:
                yield chunk
                return
            chunk += piece
        else:
            yield chunk
            chunk = b""
