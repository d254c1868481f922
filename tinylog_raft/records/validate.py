"""Checks a producer's batch on the leader. Every client can read a batch that passes."""

from crc32c import crc32c

from tinylog_raft.errors import BadChecksumError, BatchTooLargeError, InvalidBatchError
from tinylog_raft.records import _loops
from tinylog_raft.records.batch import (
    CHECKED_FROM,
    COMPRESSION_MASK,
    CONTROL,
    HEADER_BYTES,
    LENGTH_PREFIX_BYTES,
    LOG_APPEND_TIME,
    MAGIC,
    MAGIC_AT,
    NO_PRODUCER,
    TRANSACTIONAL,
    Header,
    read_header,
)
from tinylog_raft.records.compression import LZ4, check_lz4_framing, decompress
from tinylog_raft.records.slices import slices_in

# These limits are about what 8 MiB can hold uncompressed. Without them, a few compressed kilobytes
# could take seconds to check.
COMPRESSED_RECORDS_MAX = 1_000_000
COMPRESSED_HEADERS_MAX = 4_000_000
_HEADER_BYTES_MIN = 2


def check_batch(batch: memoryview) -> Header:
    """Check exactly one batch, correcting in place what its header says about time."""
    header = check_frame(batch)
    _check_claims(header)
    body = batch[HEADER_BYTES:]
    if compression := header.attributes & COMPRESSION_MASK:
        body = _expand(header, compression, body)
        if compression == LZ4:
            check_lz4_framing(batch[HEADER_BYTES:])
    max_timestamp = _loops.check_records(body, header.record_count, header.base_timestamp)
    # The time index trusts the header, and some clients, such as sarama, do not fill it in.
    if max_timestamp != header.max_timestamp or header.attributes & LOG_APPEND_TIME:
        attributes = header.attributes & ~LOG_APPEND_TIME
        return _rewrite(batch, header._replace(attributes=attributes, max_timestamp=max_timestamp))
    return header


def check_stored_batch(batch: memoryview) -> None:
    """Check a batch from another log. It may have an append time, or be from an earlier release."""
    header = check_frame(batch)
    _check_claims(header)
    body = batch[HEADER_BYTES:]
    if compression := header.attributes & COMPRESSION_MASK:
        body = _expand(header, compression, body)
    max_timestamp = _loops.check_records(body, header.record_count, header.base_timestamp, False)
    if max_timestamp != header.max_timestamp and header.append_time is None:
        _rewrite(batch, header._replace(max_timestamp=max_timestamp))


def measure_records(header: Header, batch: memoryview) -> tuple[int, int]:
    """Return a checked batch's lowest timestamp, and the length of its longest record."""
    body = decompress(header.attributes & COMPRESSION_MASK, batch[HEADER_BYTES:])
    return _loops.measure_records(body, header.record_count, header.base_timestamp)


def set_append_time(batch: memoryview, header: Header, now_ms: int) -> None:
    """Give every record of the batch this timestamp. As in Kafka, only the header changes."""
    attributes = header.attributes | LOG_APPEND_TIME
    _rewrite(batch, header._replace(attributes=attributes, max_timestamp=now_ms))


def check_frame(batch: memoryview) -> Header:
    """Check the format, the length and the checksum of a batch, and return its header."""
    size = len(batch)
    if size > MAGIC_AT and batch[MAGIC_AT] != MAGIC:
        raise InvalidBatchError(
            f"message format {batch[MAGIC_AT]} is not supported; "
            "set the client to Kafka 0.11 or later, which writes format 2"
        )
    if size < HEADER_BYTES:
        raise InvalidBatchError(f"the batch is {size} bytes, too short for its header")
    header = read_header(batch)
    if header.length + LENGTH_PREFIX_BYTES != size:
        raise InvalidBatchError(
            f"the batch says it is {header.size} bytes, but {size} came; "
            "send exactly one whole batch per partition"
        )
    if crc32c(batch[CHECKED_FROM:]) != header.checksum:
        raise BadChecksumError("the batch does not match its checksum; it was damaged on the way")
    return header


def _check_claims(header: Header) -> None:
    if header.attributes & (CONTROL | TRANSACTIONAL):
        if header.attributes & CONTROL:
            raise InvalidBatchError("a producer may not write a control batch")
        if header.producer_id == NO_PRODUCER:
            raise InvalidBatchError("a transactional batch needs a producer id")
    if header.record_count < 1:
        raise InvalidBatchError("the batch has no records")
    if header.record_count != header.last_offset_delta + 1:
        raise InvalidBatchError(
            f"the batch has {header.record_count} records, "
            f"but its last offset delta is {header.last_offset_delta}"
        )
    if header.producer_id != NO_PRODUCER and (
        header.producer_id < 0 or header.producer_epoch < 0 or header.base_sequence < 0
    ):
        raise InvalidBatchError(
            f"the batch has producer id {header.producer_id}, epoch {header.producer_epoch} "
            f"and sequence {header.base_sequence}; none may be negative"
        )


def _expand(header: Header, compression: int, compressed: memoryview) -> memoryview:
    count = header.record_count
    if count > COMPRESSED_RECORDS_MAX:
        raise _holds_too_many(COMPRESSED_RECORDS_MAX, "records")
    body = decompress(compression, compressed)
    if len(body) > _HEADER_BYTES_MIN * COMPRESSED_HEADERS_MAX:
        headers = sum(part.header_count for part in slices_in(body, count, 0, 0))
        if headers > COMPRESSED_HEADERS_MAX:
            raise _holds_too_many(COMPRESSED_HEADERS_MAX, "headers")
    return body


def _holds_too_many(limit: int, what: str) -> BatchTooLargeError:
    return BatchTooLargeError(
        f"a compressed batch may hold at most {limit:,} {what}; send smaller batches"
    )


def _rewrite(batch: memoryview, header: Header) -> Header:
    header.write_into(batch)
    header = header._replace(checksum=crc32c(batch[CHECKED_FROM:]))
    header.write_into(batch)
    return header
