"""The layout of Metadata responses, versions 0 to 13.

A response may list every partition, and each client asks again at every failover. So it is packed
with `struct`, in parts that can be kept for the next client.
"""

import functools
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tinylog_raft.protocol.layout import INT16, INT32, NO_TAGS, varint

_FLEXIBLE_SINCE = 9  # From here on, lengths are varints and each structure ends with tagged fields.
_EPOCH_SINCE = 7
NOT_ASKED = -(1 << 31)  # This stands for authorized operations that were not asked for.
NO_TOPIC_ID = bytes(16)

_PARTITION = struct.Struct(">hiii").pack


class BrokerEntry(NamedTuple):
    node_id: int
    host: str
    port: int
    rack: str | None


# The error code, index, leader, leader epoch, replicas, ISR and offline replicas.
PartitionEntry = tuple[int, int, int, int, tuple[int, ...], tuple[int, ...], tuple[int, ...]]


def encode_response(
    version: int,
    correlation_id: int,
    brokers: Sequence[BrokerEntry],
    cluster_id: str,
    controller: int,
    topics: Sequence[bytes],
    operations: int = NOT_ASKED,
) -> bytes:
    """Return the whole frame. Each of the `topics` is from `encode_topic`."""
    parts = [INT32.pack(correlation_id), _tags(version)]
    if version >= 3:
        parts.append(INT32.pack(0))  # The throttle time.
    parts.append(_brokers(version, brokers))
    if version >= 2:
        parts.append(_string(version, cluster_id))
    if version >= 1:
        parts.append(INT32.pack(controller))
    parts += _length(version, len(topics), INT32), *topics
    parts.append(INT32.pack(operations) if 8 <= version <= 10 else b"")
    parts += INT16.pack(0) if version >= 13 else b"", _tags(version)  # There is no error.
    return b"".join([INT32.pack(sum(map(len, parts))), *parts])


def encode_endpoints(brokers: Sequence[BrokerEntry]) -> bytes:
    """The tagged fields of a Produce or Fetch response that lists brokers, as their tag 0."""
    listed = _brokers(_FLEXIBLE_SINCE, brokers)
    return b"\1\0" + varint(len(listed)) + listed


def _brokers(version: int, brokers: Sequence[BrokerEntry]) -> bytes:
    parts = [_length(version, len(brokers), INT32)]
    for broker in brokers:
        parts += INT32.pack(broker.node_id), _string(version, broker.host), INT32.pack(broker.port)
        parts += _string(version, broker.rack) if version >= 1 else b"", _tags(version)
    return b"".join(parts)


def encode_topic(
    version: int,
    code: int,
    name: str,
    topic_id: bytes,
    is_internal: bool = False,
    partitions: Iterable[PartitionEntry] = (),
    operations: int = NOT_ASKED,
) -> bytes:
    head_bytes = 14 if version >= _EPOCH_SINCE else 10
    encoded = [
        _PARTITION(error, index, leader, epoch)[:head_bytes]
        + _nodes(version, replicas, isr, offline)
        for error, index, leader, epoch, replicas, isr, offline in partitions
    ]
    return b"".join(
        [
            INT16.pack(code),
            _string(version, name),
            topic_id if version >= 10 else b"",
            bytes([is_internal]) if version >= 1 else b"",
            _length(version, len(encoded), INT32),
            *encoded,
            INT32.pack(operations) if version >= 8 else b"",
            _tags(version),
        ]
    )


@functools.lru_cache(maxsize=4096)
def _nodes(version: int, *lists: tuple[int, ...]) -> bytes:
    lists = lists if version >= 5 else lists[:2]  # Older versions have no offline replicas.
    arrays = (_length(version, len(x), INT32) + struct.pack(f">{len(x)}i", *x) for x in lists)
    return b"".join([*arrays, _tags(version)])


def _string(version: int, text: str | None) -> bytes:
    if text is None:
        return _length(version, -1, INT16)
    encoded = text.encode()
    return _length(version, len(encoded), INT16) + encoded


def _length(version: int, length: int, fixed: struct.Struct) -> bytes:
    return fixed.pack(length) if version < _FLEXIBLE_SINCE else varint(length + 1)


def _tags(version: int) -> bytes:
    return NO_TAGS if version >= _FLEXIBLE_SINCE else b""
