"""Encodes records as a batch, and decodes a batch into records."""

from collections.abc import Sequence

from tinylog_raft.errors import InvalidBatchError
from tinylog_raft.records import _loops
from tinylog_raft.records.batch import (
    COMPRESSION_MASK,
    HEADER_BYTES,
    MAGIC,
    NO_PRODUCER,
    NO_TIMESTAMP,
    Buffer,
    Header,
    read_header,
    seal,
)
from tinylog_raft.records.compression import COMPRESSIONS, compress, decompress
from tinylog_raft.records.record import Record
from tinylog_raft.records.validate import check_frame

__all__ = ["COMPILED", "MAX_TIMESTAMP", "Record", "decode_batch", "encode_batch"]

COMPILED: bool = _loops.COMPILED
MAX_TIMESTAMP = 2**63 - 2  # Its distance from NO_TIMESTAMP must fit in 64 bits too.


def encode_batch(
    records: Sequence[Record],
    *,
    compression: str = "none",
    producer_id: int = NO_PRODUCER,
    producer_epoch: int = -1,
    base_sequence: int = -1,
) -> bytearray:
    """Encode a batch whose offsets count up from 0, whatever offsets the records carry."""
    if compression not in COMPRESSIONS:
        raise ValueError(f"unknown compression {compression!r}; use {', '.join(COMPRESSIONS)}")
    if not records:
        raise ValueError("a batch needs at least one record")
    timestamps = [record.timestamp for record in records]
    max_timestamp = max(timestamps)
    if min(timestamps) < NO_TIMESTAMP or max_timestamp > MAX_TIMESTAMP:
        raise ValueError("a timestamp is out of range; give milliseconds since 1970")
    header = Header(
        base_offset=0,
        length=0,
        epoch=-1,
        magic=MAGIC,
        checksum=0,
        attributes=COMPRESSIONS.index(compression),
        last_offset_delta=len(records) - 1,
        base_timestamp=timestamps[0],
        max_timestamp=max_timestamp,
        producer_id=producer_id,
        producer_epoch=producer_epoch,
        base_sequence=base_sequence,
        record_count=len(records),
    )
    body = _loops.write_records(records, header.base_timestamp)
    return seal(header, compress(header.attributes, body))


def decode_batch(batch: Buffer) -> list[Record]:
    """Decode exactly one batch. Raise InvalidBatchError if it is damaged."""
    view = memoryview(batch)
    if len(view) >= HEADER_BYTES and read_header(view).record_count == 0:
        return []
    header = check_frame(view)
    if header.record_count < 0:
        raise InvalidBatchError(f"the batch claims {header.record_count} records")
    body = bytes(decompress(header.attributes & COMPRESSION_MASK, view[HEADER_BYTES:]))
    return read_records(header, body, header.record_count)


def read_records(header: Header, body: bytes, count: int) -> list[Record]:
    """Decode `count` records, which are all or part of the batch's decompressed body."""
    records = _loops.read_records(body, count, header.base_offset, header.base_timestamp)
    if (append_time := header.append_time) is not None:
        for record in records:
            record.timestamp = append_time
    return records
