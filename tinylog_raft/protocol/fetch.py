"""The server's side of the layout of Fetch, versions 4 to 11, without fetch sessions."""

import struct
from typing import NamedTuple

from tinylog_raft.protocol.layout import INT32, UINT32, MalformedRequestError, read_topic

_OPTIONS = struct.Struct(">4xiii").unpack_from
_PARTITION_V4 = struct.Struct(">iqi")
_PARTITION_V5 = struct.Struct(">iq8xi")
_PARTITION_V9 = struct.Struct(">iiq8xi")
_OUTCOME = struct.Struct(">ihqq").pack
_INT64 = struct.Struct(">q").pack
_HEAD = struct.Struct(">ii").pack
_NO_ABORTED = bytes(4)
_NO_ABORTED_OR_PREFERRED_REPLICA = _NO_ABORTED + INT32.pack(-1)


class FetchPosition(NamedTuple):
    partition: int
    epoch: int | None
    offset: int
    max_bytes: int


class FetchRequest(NamedTuple):
    wait_ms: int
    min_bytes: int
    max_bytes: int
    topics: list[tuple[bytes, str, list[FetchPosition]]]  # Each with its header and its name.


def decode_request(version: int, frame: memoryview, at: int, entries_max: int) -> FetchRequest:
    wait_ms, min_bytes, max_bytes = _OPTIONS(frame, at)
    at += 25 if version >= 7 else 17
    layout = _PARTITION_V9 if version >= 9 else _PARTITION_V5 if version >= 5 else _PARTITION_V4
    topics = []
    entries = topic_count = UINT32.unpack_from(frame, at)[0]
    at += 4
    for _ in range(topic_count):
        header, name, count = read_topic(frame, at)
        at += len(header)
        entries += count
        if entries > entries_max:
            raise MalformedRequestError("it names too many partitions")
        positions = []
        for _ in range(count):
            fields = layout.unpack_from(frame, at)
            epoch = fields[1] if version >= 9 and fields[1] >= 0 else None
            positions.append(FetchPosition(fields[0], epoch, fields[-2], max(fields[-1], 0)))
            at += layout.size
        topics.append((header, name, positions))
    return FetchRequest(wait_ms, min_bytes, max_bytes, topics)


def encode_partition(
    version: int, index: int, code: int, high_watermark: int, log_start: int, size: int
) -> bytes:
    """What comes before a partition's `size` bytes of batches."""
    # With no transactions, the last stable offset is the high watermark.
    head = _OUTCOME(index, code, high_watermark, high_watermark)
    head += _INT64(log_start) if version >= 5 else b""
    head += _NO_ABORTED_OR_PREFERRED_REPLICA if version >= 11 else _NO_ABORTED
    return head + INT32.pack(size)


def encode_head(version: int, correlation_id: int, body_bytes: int) -> bytes:
    """What comes before the topic count."""
    top = bytes(10 if version >= 7 else 4)  # The throttle time, error code and session id.
    return _HEAD(4 + len(top) + body_bytes, correlation_id) + top
