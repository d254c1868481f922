"""The server's side of the layout of Fetch, versions 4 to 18."""

import struct
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

from tinylog_raft.protocol.layout import (
    INT16,
    INT32,
    NO_TAGS,
    UINT32,
    MalformedRequestError,
    TopicKey,
    leader_tags,
    read_flexible_topic,
    read_length,
    read_topic,
    skip_tags,
    varint,
)

FLEXIBLE_SINCE = 12
TOPIC_IDS_SINCE = 13
LEADERS_SINCE = 16
# A request's session epoch is one of these, or else counts the requests of its session.
NO_SESSION, NEW_SESSION = -1, 0
READ_COMMITTED = 1

_OPTIONS_V4 = struct.Struct(">iiib").unpack_from
_OPTIONS_V7 = struct.Struct(">iiibii").unpack_from
_PARTITION_V4 = struct.Struct(">iqi")
_PARTITION_V5 = struct.Struct(">iq8xi")
_PARTITION_V9 = struct.Struct(">iiq8xi")
_PARTITION_V12 = struct.Struct(">iiq12xi")
_OUTCOME_V4 = struct.Struct(">ihqq").pack
_OUTCOME_V5 = struct.Struct(">ihqqq").pack
_ABORTED = struct.Struct(">qq").pack
_NO_REPLICA = INT32.pack(-1)  # No replica is preferred for reading.
_NONE_ABORTED_V12 = b"\1" + _NO_REPLICA
_HEAD_V4 = struct.Struct(">ii4xi").pack
_HEAD_V7 = struct.Struct(">ii4xhii").pack
_HEAD_V12 = struct.Struct(">ii5xhi").pack
_LEADER_TAG = 1


class FetchPosition(NamedTuple):
    partition: int
    epoch: int | None
    offset: int
    max_bytes: int


class FetchRequest(NamedTuple):
    wait_ms: int
    min_bytes: int
    max_bytes: int
    isolation_level: int
    session_id: int
    session_epoch: int
    topics: list[tuple[bytes, TopicKey, list[FetchPosition]]]  # Each begins with its header.
    forgotten: list[tuple[TopicKey, tuple[int, ...]]]  # The partitions that leave the session.


def decode_request(version: int, frame: memoryview, at: int, entries_max: int) -> FetchRequest:
    try:
        return _decode(version, frame, at, entries_max)
    except IndexError:
        raise MalformedRequestError("it is cut short") from None


def _decode(version: int, frame: memoryview, at: int, entries_max: int) -> FetchRequest:
    is_flexible = version >= FLEXIBLE_SINCE
    if is_flexible:
        at = skip_tags(frame, at) if frame[at] else at + 1
        at += 4 if version < 15 else 0  # The replica id.
        options, layout = _OPTIONS_V7(frame, at), _PARTITION_V12
        entries, at = read_length(frame, at + 21)
    else:
        if version >= 7:
            options, layout = (
                _OPTIONS_V7(frame, at + 4),
                _PARTITION_V9 if version >= 9 else _PARTITION_V5,
            )
            at += 29
        else:
            options = *_OPTIONS_V4(frame, at + 4), 0, NO_SESSION
            layout = _PARTITION_V5 if version >= 5 else _PARTITION_V4
            at += 21
        (entries,) = UINT32.unpack_from(frame, at - 4)
    topics = []
    for _ in range(entries):
        header, topic, count = _read_topic(version, frame, at)
        at += len(header)
        entries += count
        if entries > entries_max:
            raise MalformedRequestError("it names too many partitions")
        positions = []
        for _ in range(count):
            fields = layout.unpack_from(frame, at)
            epoch = fields[1] if version >= 9 and fields[1] >= 0 else None
            position = fields[0], epoch, fields[-2], fields[-1] if fields[-1] > 0 else 0
            positions.append(tuple.__new__(FetchPosition, position))
            at += layout.size
            if is_flexible:
                at = skip_tags(frame, at) if frame[at] else at + 1
        topics.append((header, topic, positions))
        if is_flexible:
            at = skip_tags(frame, at) if frame[at] else at + 1
    forgotten = _forgotten(version, frame, at, entries_max) if options[5] > NEW_SESSION else []
    return tuple.__new__(FetchRequest, (*options, topics, forgotten))


def _read_topic(version: int, frame: memoryview, at: int) -> tuple[bytes, TopicKey, int]:
    if version >= FLEXIBLE_SINCE:
        return read_flexible_topic(frame, at, version >= TOPIC_IDS_SINCE)
    return read_topic(frame, at)


def _forgotten(
    version: int, frame: memoryview, at: int, entries_max: int
) -> list[tuple[TopicKey, tuple[int, ...]]]:
    is_flexible, forgotten = version >= FLEXIBLE_SINCE, []
    entries, at = (
        read_length(frame, at) if is_flexible else (UINT32.unpack_from(frame, at)[0], at + 4)
    )
    for _ in range(entries):
        header, topic, count = _read_topic(version, frame, at)
        at += len(header)
        entries += count
        if entries > entries_max:
            raise MalformedRequestError("it names too many partitions")
        forgotten.append((topic, struct.unpack_from(f">{count}i", frame, at)))
        at = skip_tags(frame, at + 4 * count) if is_flexible else at + 4 * count
    return forgotten


def encode_head(
    version: int, correlation_id: int, code: int, session_id: int, topic_count: int, rest_bytes: int
) -> bytes:
    """What comes before the first topic."""
    if version >= FLEXIBLE_SINCE:
        count = varint(topic_count + 1)
        return _HEAD_V12(15 + len(count) + rest_bytes, correlation_id, code, session_id) + count
    if version >= 7:
        return _HEAD_V7(18 + rest_bytes, correlation_id, code, session_id, topic_count)
    return _HEAD_V4(12 + rest_bytes, correlation_id, topic_count)


def encode_topic(version: int, topic: TopicKey, partition_count: int) -> bytes:
    """What comes before a topic's partitions. In a flexible version, tags come after them."""
    if isinstance(topic, bytes):
        return topic + varint(partition_count + 1)
    name = topic.encode()
    if version >= FLEXIBLE_SINCE:
        return varint(len(name) + 1) + name + varint(partition_count + 1)
    return INT16.pack(len(name)) + name + INT32.pack(partition_count)


def encode_partition(
    version: int,
    index: int,
    code: int,
    end: int,
    last_stable: int,
    start: int,
    size: int,
    aborted: Sequence[tuple[int, int]] = (),
) -> bytes:
    """What comes before a partition's `size` bytes of batches. `encode_tags` comes after them.

    `aborted` has the producer id and the first offset of each aborted transaction among them.
    """
    if version >= FLEXIBLE_SINCE:
        rest = _NONE_ABORTED_V12
        if aborted:
            entries = b"".join(_ABORTED(*each) + NO_TAGS for each in aborted)
            rest = varint(len(aborted) + 1) + entries + _NO_REPLICA
        return _OUTCOME_V5(index, code, end, last_stable, start) + rest + varint(size + 1)
    rest = INT32.pack(len(aborted)) + b"".join(starmap(_ABORTED, aborted))
    rest += (_NO_REPLICA if version >= 11 else b"") + INT32.pack(size)
    if version >= 5:
        return _OUTCOME_V5(index, code, end, last_stable, start) + rest
    return _OUTCOME_V4(index, code, end, last_stable) + rest


def encode_tags(version: int, leader: tuple[int, int] | None = None) -> bytes:
    if leader:
        return leader_tags(_LEADER_TAG, *leader)
    return NO_TAGS if version >= FLEXIBLE_SINCE else b""
