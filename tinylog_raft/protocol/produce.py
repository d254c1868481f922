"""The server's side of the layout of Produce, versions 0 to 8."""

import struct

from tinylog_raft.protocol.layout import INT16, MalformedRequestError, read_topic

_OPTIONS = struct.Struct(">hiI").unpack_from
_PARTITION = struct.Struct(">ii").unpack_from
_OUTCOME = struct.Struct(">ihq").pack
_OUTCOME_V2 = struct.Struct(">ihqq").pack
_OUTCOME_V5 = struct.Struct(">ihqqq").pack
_HEAD = struct.Struct(">ii").pack
_ZERO = bytes(4)
_NO_MESSAGE = _ZERO + b"\xff\xff"

# Its header, its name, and each partition's index and batch.
Topic = tuple[bytes, str, list[tuple[int, memoryview]]]


def decode_request(
    version: int, frame: memoryview, at: int, entries_max: int
) -> tuple[int, int, list[Topic]]:
    """The acks, the timeout in milliseconds, and the topics. The batches are views of `frame`."""
    if version >= 3:
        at += 2 + max(INT16.unpack_from(frame, at)[0], 0)  # The transactional id.
    acks, timeout_ms, topic_count = _OPTIONS(frame, at)
    at += 10
    topics = []
    entries = topic_count
    for _ in range(topic_count):
        header, name, batch_count = read_topic(frame, at)
        at += len(header)
        entries += batch_count
        if entries > entries_max:
            raise MalformedRequestError("it names too many partitions")
        batches = []
        for _ in range(batch_count):
            index, size = _PARTITION(frame, at)
            start = at + 8
            at = start + max(size, 0)
            batches.append((index, frame[start:at]))
        topics.append((header, name, batches))
    if at != len(frame):
        raise MalformedRequestError("its length does not match its contents")
    return acks, timeout_ms, topics


def encode_partition(
    version: int,
    index: int,
    code: int,
    offset: int,
    log_start: int,
    message: str | None,
    append_time: int = -1,
) -> bytes:
    if version < 5:
        return (
            _OUTCOME_V2(index, code, offset, append_time)
            if version >= 2
            else _OUTCOME(index, code, offset)
        )
    part = _OUTCOME_V5(index, code, offset, append_time, log_start)
    if version < 8:
        return part
    if not message:
        return part + _NO_MESSAGE
    text = message[:1000].encode()
    return part + _ZERO + INT16.pack(len(text)) + text


def encode_response(version: int, correlation_id: int, parts: list[bytes]) -> bytes:
    """`parts` are the topic count, then each topic's header followed by its partitions."""
    body = b"".join(parts) + (_ZERO if version else b"")  # The throttle time.
    return _HEAD(len(body) + 4, correlation_id) + body
