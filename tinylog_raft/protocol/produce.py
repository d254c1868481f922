"""The server's side of the layout of Produce, versions 0 to 13."""

import struct

from tinylog_raft.protocol.layout import (
    INT16,
    INT32,
    NO_TAGS,
    MalformedRequestError,
    TopicKey,
    leader_tags,
    read_flexible_topic,
    read_length,
    read_topic,
    skip_tags,
    varint,
)

FLEXIBLE_SINCE = 9
LEADERS_SINCE = 10
ABORTABLE_SINCE = 11
TRANSACTIONS_V2_SINCE = 12
_TOPIC_IDS_SINCE = 13

_OPTIONS = struct.Struct(">hiI").unpack_from
_OPTIONS_V9 = struct.Struct(">hi").unpack_from
_PARTITION = struct.Struct(">ii").unpack_from
_OUTCOME = struct.Struct(">ihq").pack
_OUTCOME_V2 = struct.Struct(">ihqq").pack
_OUTCOME_V5 = struct.Struct(">ihqqq").pack
_HEAD = struct.Struct(">ii").pack
_HEAD_V9 = struct.Struct(">iix").pack
_ZERO = bytes(4)
_NO_MESSAGE = _ZERO + b"\xff\xff"
_NO_MESSAGE_V9 = b"\1\0" + NO_TAGS
_LEADER_TAG = 0
_ID_BYTES_MAX = 2**15 - 1

# Its header, its name or id, and each partition's index and batch.
Topic = tuple[bytes, TopicKey, list[tuple[int, memoryview]]]
# The transactional id, the acks, the timeout in milliseconds, and the topics.
Request = tuple[str | None, int, int, list[Topic]]


def decode_request(version: int, frame: memoryview, at: int, entries_max: int) -> Request:
    """The batches are views of `frame`."""
    if version >= FLEXIBLE_SINCE:
        try:
            return _decode_flexible(version >= _TOPIC_IDS_SINCE, frame, at, entries_max)
        except IndexError:
            raise MalformedRequestError("it is cut short") from None
    name = None
    if version >= 3:
        (size,) = INT16.unpack_from(frame, at)
        at += 2
        if size > 0:
            name, at = _text(frame, at, size), at + size
    acks, timeout_ms, topic_count = _OPTIONS(frame, at)
    at += 10
    topics: list[Topic] = []
    entries = topic_count
    for _ in range(topic_count):
        header, topic, batch_count = read_topic(frame, at)
        at += len(header)
        entries += batch_count
        if entries > entries_max:
            raise MalformedRequestError("it names too many partitions")
        batches = []
        for _ in range(batch_count):
            index, size = _PARTITION(frame, at)
            start = at + 8
            at = start + size if size > 0 else start
            batches.append((index, frame[start:at]))
        topics.append((header, topic, batches))
    if at != len(frame):
        raise MalformedRequestError("its length does not match its contents")
    return name, acks, timeout_ms, topics


def _text(frame: memoryview, at: int, size: int) -> str:
    if size > _ID_BYTES_MAX:
        raise MalformedRequestError("its transactional id is too long")
    return str(frame[at : at + size], "utf-8", "replace")


def _decode_flexible(has_ids: bool, frame: memoryview, at: int, entries_max: int) -> Request:
    at = skip_tags(frame, at) if frame[at] else at + 1
    name = None
    if frame[at]:
        size, at = read_length(frame, at)
        if size > 0:
            name, at = _text(frame, at, size), at + size
    else:
        at += 1
    acks, timeout_ms = _OPTIONS_V9(frame, at)
    topic_count, at = read_length(frame, at + 6)
    topics = []
    entries = topic_count
    for _ in range(topic_count):
        header, topic, batch_count = read_flexible_topic(frame, at, has_ids)
        at += len(header)
        entries += batch_count
        if entries > entries_max:
            raise MalformedRequestError("it names too many partitions")
        batches = []
        for _ in range(batch_count):
            size, start = read_length(frame, at + 4)
            end = start + size if size > 0 else start
            batches.append((INT32.unpack_from(frame, at)[0], frame[start:end]))
            at = skip_tags(frame, end) if frame[end] else end + 1
        topics.append((header, topic, batches))
        at = skip_tags(frame, at) if frame[at] else at + 1
    if (skip_tags(frame, at) if frame[at] else at + 1) != len(frame):
        raise MalformedRequestError("its length does not match its contents")
    return name, acks, timeout_ms, topics


def encode_partition(
    version: int,
    index: int,
    code: int,
    offset: int,
    log_start: int,
    message: str | None,
    append_time: int = -1,
    leader: tuple[int, int] | None = None,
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
        return part + (_NO_MESSAGE if version < FLEXIBLE_SINCE else _NO_MESSAGE_V9)
    text = message[:1000].encode()
    if version < FLEXIBLE_SINCE:
        return part + _ZERO + INT16.pack(len(text)) + text
    tags = leader_tags(_LEADER_TAG, *leader) if leader else NO_TAGS
    return part + b"\1" + varint(len(text) + 1) + text + tags


def encode_response(version: int, correlation_id: int, parts: list[bytes], tags: bytes) -> bytes:
    """`parts` are the topic count, and then each topic's header, partitions and tags."""
    body = b"".join(parts) + (_ZERO if version else b"")  # The throttle time.
    if version < FLEXIBLE_SINCE:
        return _HEAD(len(body) + 4, correlation_id) + body
    return _HEAD_V9(len(body) + len(tags) + 5, correlation_id) + body + tags
