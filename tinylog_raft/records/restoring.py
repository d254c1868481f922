"""Prepares batches from one log to be appended to another at the same offsets."""

from collections.abc import Iterator
from itertools import pairwise

from tinylog_raft.errors import InvalidBatchError, OffsetConflictError
from tinylog_raft.records.batch import (
    CONTROL,
    HEADER_BYTES,
    NO_PRODUCER,
    TRANSACTIONAL,
    Buffer,
    Header,
    gap,
    seal,
)
from tinylog_raft.records.markers import is_hidden
from tinylog_raft.records.runs import batches_in
from tinylog_raft.records.slices import slices_of
from tinylog_raft.records.validate import COMPRESSED_RECORDS_MAX, check_frame, check_stored_batch

_SPAN_MAX = 2**31 - 1  # One batch covers at most this many offsets.
_GAP_MAX = 1024 * _SPAN_MAX


def continuing(offset: int, run: Buffer, end: int | None) -> Iterator[bytearray]:
    """Check the batches, and add gaps so that they cover every offset from `offset` on.

    If `end` is given, a last gap reaches up to it.
    """
    may_skip = _GAP_MAX  # For all the gaps together, since a short run can ask for very many.
    for header, batch in batches_in(run):
        yield from _gaps(offset, header.base_offset, may_skip)
        may_skip -= header.base_offset - offset
        yield _anonymous(batch)
        offset = header.end_offset
    if end is not None:
        yield from _gaps(offset, end, may_skip)


def _gaps(start: int, end: int, may_skip: int) -> Iterator[bytearray]:
    if end < start:
        raise OffsetConflictError(f"offset {end} is taken, up to {start}; nothing was appended")
    if end - start > may_skip:
        raise InvalidBatchError(f"a request may skip at most {_GAP_MAX:,} offsets at once")
    for first in range(start, end, _SPAN_MAX):
        yield gap(first, min(first + _SPAN_MAX, end), 0)


def _anonymous(batch: memoryview) -> bytearray:
    """Check a batch and remove its producer id, which another producer may have in this cluster."""
    header = check_frame(batch)
    span = header.last_offset_delta + 1
    is_plain = is_hidden(header) or not header.attributes & (CONTROL | TRANSACTIONAL)
    if not is_plain or not 0 <= header.record_count <= span > 0:
        raise InvalidBatchError("this is not a batch that a read returns")
    if not header.record_count:
        return gap(0, span, 0)
    header = header._replace(producer_id=NO_PRODUCER, producer_epoch=-1, base_sequence=-1)
    anonymous = seal(header, batch[HEADER_BYTES:])
    if header.record_count == span:
        check_stored_batch(memoryview(anonymous))
    else:
        _check_compacted(header, memoryview(anonymous))
    return anonymous


def _check_compacted(header: Header, batch: memoryview) -> None:
    if header.record_count > COMPRESSED_RECORDS_MAX:
        raise InvalidBatchError(f"a compacted batch has at most {COMPRESSED_RECORDS_MAX:,} records")
    offsets = [header.base_offset - 1]
    for part in slices_of(header, batch):
        offsets += part.offsets
    if any(earlier >= later for earlier, later in pairwise([*offsets, header.end_offset])):
        raise InvalidBatchError("the offsets in a batch are out of order")
