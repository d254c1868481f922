"""The 61-byte header of a RecordBatch v2, and the two kinds of batch that only tinylog writes.

The checksum starts at `attributes`, so a leader stamps offset and epoch without recomputing it.
It also means that storage must check those two fields by other means.
"""

import struct

import msgspec
from crc32c import crc32c
from msgspec.structs import astuple, replace

Buffer = bytes | bytearray | memoryview

HEADER = struct.Struct(">qiibIhiqqqhii")
HEADER_BYTES = HEADER.size
LENGTH_PREFIX_BYTES = 12  # `length` counts the bytes after itself.
MAGIC = 2
MAGIC_AT = 16
CHECKSUM_AT = 17
CHECKED_FROM = 21

COMPRESSION_MASK = 0x07
LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20

NO_PRODUCER = -1
NO_TIMESTAMP = -1
SEQUENCE_MASK = 0x7FFFFFFF  # A producer's sequence wraps round to 0.

_unpack_header = HEADER.unpack_from
_STAMP = struct.Struct(">qii")


class Header(msgspec.Struct, frozen=True, gc=False):
    """The fields of `HEADER`. Those of a named tuple would be several times slower to read."""

    base_offset: int
    length: int
    epoch: int
    magic: int
    checksum: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int

    def _replace(self, **fields: int) -> "Header":
        return replace(self, **fields)

    def write_into(self, batch: bytearray | memoryview) -> None:
        HEADER.pack_into(batch, 0, *astuple(self))

    @property
    def size(self) -> int:
        return self.length + LENGTH_PREFIX_BYTES

    @property
    def end_offset(self) -> int:
        return self.base_offset + self.last_offset_delta + 1

    @property
    def is_epoch_marker(self) -> bool:
        return self.last_offset_delta < 0

    @property
    def append_time(self) -> int | None:
        """The leader's timestamp, which stands for those in the records, if the batch has one."""
        return self.max_timestamp if self.attributes & LOG_APPEND_TIME else None


def read_header(data: Buffer, at: int = 0) -> Header:
    return Header(*_unpack_header(data, at))


def intact_header(data: memoryview, at: int = 0) -> Header | None:
    """Return the header of the batch at `at`, if the batch is whole and its checksum holds."""
    size = len(data)
    if size - at < HEADER_BYTES:
        return None
    header = Header(*_unpack_header(data, at))
    end = at + LENGTH_PREFIX_BYTES + header.length
    if header.magic != MAGIC or not at + HEADER_BYTES <= end <= size:
        return None
    return header if crc32c(data[at + CHECKED_FROM : end]) == header.checksum else None


def next_sequence(base_sequence: int, record_count: int) -> int:
    """Return the base sequence of the batch that follows a producer's batch."""
    return (base_sequence + record_count) & SEQUENCE_MASK


def stamp(batch: bytearray | memoryview, base_offset: int, epoch: int) -> None:
    _STAMP.pack_into(batch, 0, base_offset, len(batch) - LENGTH_PREFIX_BYTES, epoch)


def sign(batch: bytearray, producer_id: int, base_sequence: int) -> None:
    """Set the batch's producer id and sequence in place, and update its checksum."""
    header = read_header(batch)._replace(
        producer_id=producer_id, producer_epoch=0, base_sequence=base_sequence
    )
    header.write_into(batch)
    _add_checksum(batch)


def in_transaction(batch: Buffer, producer_id: int, epoch: int, base_sequence: int) -> bytearray:
    """Return a copy of the batch that belongs to this producer's transaction."""
    header = read_header(batch)
    header = header._replace(
        attributes=header.attributes | TRANSACTIONAL,
        producer_id=producer_id,
        producer_epoch=epoch,
        base_sequence=base_sequence,
    )
    return seal(header, memoryview(batch)[HEADER_BYTES:])


def body_checksum(batch: Buffer) -> int:
    """Return a checksum of the records alone, which does not depend on who wrote them where."""
    return crc32c(memoryview(batch)[HEADER_BYTES:])


def seal(header: Header, body: Buffer = b"") -> bytearray:
    """Join a header and a body, filling in the length and the checksum."""
    length = HEADER_BYTES - LENGTH_PREFIX_BYTES + len(body)
    batch = bytearray(HEADER_BYTES)
    header._replace(length=length).write_into(batch)
    batch += body
    _add_checksum(batch)
    return batch


def _add_checksum(batch: bytearray) -> None:
    struct.pack_into(">I", batch, CHECKSUM_AT, crc32c(memoryview(batch)[CHECKED_FROM:]))


def _without_records(base_offset: int, end_offset: int, epoch: int) -> Header:
    return Header(
        base_offset=base_offset,
        length=0,
        epoch=epoch,
        magic=MAGIC,
        checksum=0,
        attributes=0,
        last_offset_delta=end_offset - base_offset - 1,
        base_timestamp=NO_TIMESTAMP,
        max_timestamp=NO_TIMESTAMP,
        producer_id=NO_PRODUCER,
        producer_epoch=-1,
        base_sequence=-1,
        record_count=0,
    )


def epoch_marker(offset: int, epoch: int, previous_epoch: int) -> bytearray:
    """Build the batch that opens an epoch. It takes no offset, and clients never see it.

    Two unused fields put this epoch (`base_sequence`) and the one before (`base_timestamp`)
    under the checksum, so the markers form a chain in which a missing link shows.
    """
    header = _without_records(offset, offset, epoch)
    return seal(
        header._replace(attributes=CONTROL, base_sequence=epoch, base_timestamp=previous_epoch)
    )


def gap(base_offset: int, end_offset: int, epoch: int, size: int = HEADER_BYTES) -> bytearray:
    """Build a batch that covers offsets but holds no records, padded to `size`."""
    return seal(_without_records(base_offset, end_offset, epoch), bytes(size - HEADER_BYTES))
