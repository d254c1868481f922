"""What the layouts of Produce and Fetch share. They are read with `struct`, to copy nothing.

In a flexible version (KIP-482), a length or a count is a varint that is one too high, so that 0 can
stand for null. Each structure then ends with tagged fields.
"""

import struct

INT16 = struct.Struct(">h")
INT32 = struct.Struct(">i")
UINT32 = struct.Struct(">I")  # For a count, so that a negative one is simply too large.
NO_TAGS = b"\0"

_TAGS_MAX = 8  # No structure has more than two, and each one that is skipped takes time.
_TOPIC_ID_BYTES = 16
_ONE_BYTE = [bytes([value]) for value in range(0x80)]
_LEADER = struct.Struct(">BBBiiB").pack

TopicKey = str | bytes  # A topic's name, or its id.


class MalformedRequestError(Exception):
    """The request does not follow the protocol, so its connection is closed."""


def read_topic(frame: memoryview, at: int) -> tuple[bytes, str, int]:
    """A topic's header as it came, its name, and its partition count.

    The header is the name's length, the name and the count. A response repeats it unchanged.
    """
    (length,) = INT16.unpack_from(frame, at)
    if length < 0:
        raise MalformedRequestError("a topic has no name")
    (count,) = UINT32.unpack_from(frame, at + 2 + length)
    header = frame[at : at + 6 + length].tobytes()
    return header, header[2:-4].decode("utf-8", "replace"), count


def read_flexible_topic(frame: memoryview, at: int, has_id: bool) -> tuple[bytes, TopicKey, int]:
    """Like `read_topic`. Raises IndexError if the frame ends early."""
    if has_id:
        start, stop = at, at + _TOPIC_ID_BYTES
    else:
        length, start = read_length(frame, at)
        if not 0 <= length < 1 << 15:
            raise MalformedRequestError("a topic has no name")
        stop = start + length
    count, end = read_length(frame, stop)
    if count < 0:
        raise MalformedRequestError("a topic has no partitions")
    header = frame[at:end].tobytes()
    key = header[start - at : stop - at]
    return header, key if has_id else key.decode("utf-8", "replace"), count


def read_length(frame: memoryview, at: int) -> tuple[int, int]:
    """A flexible length or count, which is -1 for null, and where the next field begins."""
    value = frame[at]
    if value < 0x80:
        return value - 1, at + 1
    value &= 0x7F
    for shift in (7, 14, 21, 28):
        at += 1
        byte = frame[at]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value - 1, at + 1
    raise MalformedRequestError("a varint is too long")


def skip_tags(frame: memoryview, at: int) -> int:
    count = frame[at]
    if count > _TAGS_MAX:
        raise MalformedRequestError(f"a structure has over {_TAGS_MAX} tagged fields")
    at += 1
    for _ in range(count):
        size, at = read_length(frame, read_length(frame, at)[1])
        at += size + 1
    return at


def varint(value: int) -> bytes:
    if value < 0x80:
        return _ONE_BYTE[value]
    if value < 0x4000:
        return (value << 8 & 0x7F00 | 0x8000 | value >> 7).to_bytes(2)
    return bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def leader_tags(tag: int, leader: int, epoch: int) -> bytes:
    """The tagged fields of a partition, when they name its current leader (KIP-951)."""
    return _LEADER(1, tag, 9, leader, epoch, 0)
