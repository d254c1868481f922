"""Reads runs of batches that are laid end to end, as a read returns and HTTP carries them."""

from collections.abc import Iterator

from tinylog_raft.errors import BatchTooLargeError, InvalidBatchError
from tinylog_raft.records import _loops
from tinylog_raft.records.batch import (
    COMPRESSION_MASK,
    HEADER_BYTES,
    Buffer,
    Header,
    read_header,
)
from tinylog_raft.records.codec import read_records
from tinylog_raft.records.compression import decompress
from tinylog_raft.records.record import Record
from tinylog_raft.records.slices import integers as integers
from tinylog_raft.records.slices import slices_in
from tinylog_raft.records.validate import check_frame

MEDIA_TYPE = "application/vnd.tinylog.batches"
HEADERS_MAX = 250_000
_PAST_ANY_DELTA = 1 << 31


def batches_in(run: Buffer) -> Iterator[tuple[Header, memoryview]]:
    rest = memoryview(run)
    while rest:
        header = read_header(rest) if len(rest) >= HEADER_BYTES else None
        if header is None or not HEADER_BYTES <= header.size <= len(rest):
            raise InvalidBatchError(f"there is no whole batch at byte {len(run) - len(rest)}")
        yield header, rest[: header.size]
        rest = rest[header.size :]


def whole_batches(data: memoryview) -> Iterator[tuple[Header, memoryview]]:
    """Yield the batches of a Kafka fetch response, except a last one that is cut short.

    The next response repeats that batch.
    """
    at = 0
    while len(data) - at >= HEADER_BYTES:
        header = read_header(data, at)
        end = at + max(header.size, HEADER_BYTES)  # Decoding refuses a length that is too small.
        if end > len(data):
            return
        yield header, data[at:end]
        at = end


def select(batch: memoryview, offset: int, most: int) -> tuple[memoryview, int]:
    """Return the bytes and the number of a batch's first `most` records from `offset` on."""
    header = check_frame(batch)
    body = decompress(header.attributes & COMPRESSION_MASK, batch[HEADER_BYTES:])
    if offset <= header.base_offset and header.record_count <= most:
        return body, header.record_count
    first = min(max(offset - header.base_offset, 0), _PAST_ANY_DELTA)
    start, end, count = _loops.find_records(body, header.record_count, first, most)
    return body[start:end], count


def records_in(run: Buffer, offset: int, most: int, *, on_node: bool = False) -> list[Record]:
    """Decode the first `most` records from `offset` on, and no others."""
    records: list[Record] = []
    for header, batch in batches_in(run):
        if header.record_count and len(records) < most:
            body, count = select(batch, offset, most - len(records))
            if on_node:
                _check_header_count(body, count)
            records += read_records(header, bytes(body), count)
    return records


def _check_header_count(body: memoryview, count: int) -> None:
    """Refuse records with too many headers.

    A few compressed kilobytes can hold enough empty headers to fill a node's memory.
    """
    if len(body) > 2 * HEADERS_MAX:
        headers = sum(part.header_count for part in slices_in(body, count, 0, 0))
        if headers > HEADERS_MAX:
            raise BatchTooLargeError(
                f"these records have over {HEADERS_MAX} headers; take fewer, or one raw batch"
            )
