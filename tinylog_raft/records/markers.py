"""The commit and abort markers that end a transaction in a partition.

A marker is Kafka's control batch, and takes one offset. Clients read only its record. Storage reads
only headers, so the header repeats the outcome, in fields that a control batch does not use:

| Field            | What it holds                                                             |
|------------------|---------------------------------------------------------------------------|
| `base_timestamp` | -1 for a commit, and the first offset of the transaction for an abort     |
| `producer_epoch` | the epoch of the producer's next transaction                              |
| `base_sequence`  | the number of that transaction within its epoch                           |

A marker has no timestamp, so a search by time never finds one.
"""

import struct
from typing import NamedTuple

from tinylog_raft.records.batch import (
    CONTROL,
    HEADER_BYTES,
    NO_TIMESTAMP,
    TRANSACTIONAL,
    Header,
    gap,
    read_header,
    seal,
)
from tinylog_raft.records.codec import Record, encode_batch

MARKER = CONTROL | TRANSACTIONAL
_COMMITTED = -1


class Serial(NamedTuple):
    """Names one transaction. A producer's later transactions have higher serials.

    With transactions v2 each has an epoch of its own, and the number is 0. With the older protocol
    an epoch has many, which only the number tells apart.
    """

    producer_id: int
    epoch: int
    number: int = 0

    def following(self, raises_epoch: bool) -> "Serial":
        if raises_epoch:
            return Serial(self.producer_id, self.epoch + 1)
        return self._replace(number=self.number + 1)


def marker(following: Serial, aborted_from: int | None, coordinator_epoch: int) -> bytearray:
    """Build a commit marker, or with `aborted_from`, an abort marker."""
    key = struct.pack(">hh", 0, aborted_from is None)
    batch = encode_batch([Record(0, 0, key, struct.pack(">hi", 0, coordinator_epoch), [])])
    header = with_outcome(read_header(batch), following, aborted_from)
    return seal(header, batch[HEADER_BYTES:])


def with_outcome(header: Header, following: Serial, aborted_from: int | None) -> Header:
    """Turn a header into that of a marker."""
    return header._replace(
        attributes=MARKER,
        base_timestamp=_COMMITTED if aborted_from is None else aborted_from,
        max_timestamp=NO_TIMESTAMP,
        producer_id=following.producer_id,
        producer_epoch=following.epoch,
        base_sequence=following.number,
    )


def is_marker(header: Header) -> bool:
    return header.attributes & MARKER == MARKER


def has_transactional_records(header: Header) -> bool:
    return header.attributes & MARKER == TRANSACTIONAL


def aborted_from(header: Header) -> int | None:
    """Return the first offset of the transaction that this batch aborts, if it aborts one."""
    is_abort = is_marker(header) and header.base_timestamp != _COMMITTED
    return header.base_timestamp if is_abort else None


def settled(header: Header, batch: memoryview, is_aborted: bool) -> memoryview:
    """Return a transaction's batch as a plain one, which is empty if the transaction is aborted."""
    if not has_transactional_records(header):
        return batch
    if is_aborted:
        empty = header._replace(attributes=0, record_count=0, max_timestamp=NO_TIMESTAMP)
        return memoryview(seal(empty))
    plain = header._replace(attributes=header.attributes & ~TRANSACTIONAL)
    return memoryview(seal(plain, batch[HEADER_BYTES:]))


def hidden(header: Header) -> bytearray:
    """Build the gap that a reader gets in place of a marker or an aborted batch.

    It keeps the transactional flag, by which a backup tells it from a gap that compaction left.
    """
    empty = read_header(gap(header.base_offset, header.end_offset, header.epoch))
    return seal(empty._replace(attributes=TRANSACTIONAL))


def is_hidden(header: Header) -> bool:
    return has_transactional_records(header) and not header.record_count
