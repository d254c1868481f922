"""Encodes and decodes the fields of Kafka's requests and responses.

These are the fixed-width forms. The compact forms of flexible versions (KIP-482) are not here.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tinylog_raft.protocol.api_keys import ApiKey

NULL_STRING = struct.pack(">h", -1)


class Message(NamedTuple):
    """A request without its header."""

    api_key: ApiKey
    version: int
    body: bytes
    is_answered: bool = True  # A Produce with acks=0 gets no response.


def string(text: str) -> bytes:
    encoded = text.encode(errors="surrogateescape")
    return struct.pack(">h", len(encoded)) + encoded


def blob(data: bytes) -> bytes:
    return struct.pack(">i", len(data)) + data


def array(items: list[bytes]) -> bytes:
    return b"".join([struct.pack(">i", len(items)), *items])


class Reply:
    """Reads a response's fields in order. Each method raises struct.error if it ends early."""

    def __init__(self, body: bytes) -> None:
        self._body = memoryview(body)
        self._at = 0

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f">{layout}", self._take(struct.calcsize(f">{layout}")))

    def text(self) -> str:
        return str(self._take(*self.numbers("h")), errors="replace")

    def blob(self) -> memoryview:
        return self._take(*self.numbers("i"))

    def items(self) -> range:
        """Read the length of an array. The caller then reads each item."""
        return range(*self.numbers("i"))

    def partitions(self) -> Iterator[int]:
        """Walk an array of topics, and yield at the start of each partition's fields."""
        for _ in self.items():
            self.text()
            yield from self.items()

    def _take(self, size: int) -> memoryview:
        start, self._at = self._at, self._at + max(size, 0)  # A null field has length -1.
        if self._at > len(self._body):
            raise struct.error("the reply ends early")
        return self._body[start : self._at]
