"""Encodes and decodes the compact fields of Kafka's flexible versions (KIP-482)."""

from collections.abc import Iterable, Iterator

from tinylog_raft.protocol.api_keys import ApiKey
from tinylog_raft.protocol.fields import Message, Reply
from tinylog_raft.records.batch import Buffer

NULL = b"\0"
_NO_TAGS = b"\0"


def message(api_key: ApiKey, version: int, *fields: bytes) -> Message:
    """The header ends with tagged fields, and so does the body."""
    return Message(api_key, version, b"".join([_NO_TAGS, *fields, _NO_TAGS]))


def length(count: int) -> bytes:
    encoded, number = bytearray(), count + 1
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def blob(data: Buffer) -> bytes:
    return length(len(data)) + data


def string(text: str) -> bytes:
    return blob(text.encode())


def structs(items: Iterable[bytes]) -> bytes:
    ended = [item + _NO_TAGS for item in items]
    return b"".join([length(len(ended)), *ended])


class CompactReply:
    """Reads the fields of a response in order, like `Reply`."""

    def __init__(self, reply: Reply) -> None:
        self.numbers = reply.numbers
        self._skip_tags()

    def text(self) -> str:
        return self._bytes(self._varint() - 1).decode(errors="replace")

    def uuid(self) -> bytes:
        return self._bytes(16)

    def skip_array(self, item_bytes: int) -> None:
        self._bytes((self._varint() - 1) * item_bytes)

    def items(self) -> Iterator[int]:
        """Walk an array, and yield at the start of each item's fields."""
        for index in range(self._varint() - 1):
            yield index
            self._skip_tags()

    def partitions(self) -> Iterator[str]:
        """Walk an array of topics. Yield the topic's name at the start of each partition."""
        for _ in self.items():
            topic = self.text()
            for _ in self.items():
                yield topic

    def _bytes(self, size: int) -> bytes:
        return bytes(self.numbers(f"{max(size, 0)}B"))

    def _varint(self) -> int:
        number = shift = 0
        while (byte := self.numbers("B")[0]) & 0x80:
            number |= (byte & 0x7F) << shift
            shift += 7
        return number | byte << shift

    def _skip_tags(self) -> None:
        for _ in range(self._varint()):
            self._varint()
            self._bytes(self._varint())
