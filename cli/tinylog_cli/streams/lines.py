"""Splitting input into lines, as soon as they arrive and in bounded memory."""

import os
import select
from collections.abc import Iterator

CHUNK_BYTES = 256 << 10


def read_lines(descriptor: int, longest: int) -> Iterator[list[bytes]]:
    """Groups of lines, without their LF or CRLF.

    A line that outgrows `longest` before it ends is handed over as far as it was read, and is the
    last: the caller refuses it, and an endless line cannot fill the memory.
    """
    unfinished = bytearray()
    for chunk in _chunks(descriptor):
        finished, newline, rest = chunk.rpartition(b"\n")
        if newline:
            text = b"".join([unfinished, finished, newline])
            unfinished.clear()
            if b"\r" in text:  # Far quicker than a replacement that finds nothing.
                text = text.replace(b"\r\n", b"\n")
            yield text.split(b"\n")[:-1]
        unfinished += rest
        if len(unfinished) > longest + len(b"\r"):
            break
    if unfinished:
        yield [bytes(unfinished)]


def _chunks(descriptor: int) -> Iterator[bytes]:
    """Whatever is there, waiting only when nothing is. A pipe gives at most 64 KiB a read."""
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
