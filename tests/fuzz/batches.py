"""A producer's batch is refused with a clear error, or every reader finds the same records in it.

The first byte says whether the body is compressed for it, and whether its checksum is put right.
"""

from contextlib import nullcontext, suppress

from kafka.record.default_records import DefaultRecordBatch
from kafka.record.util import decode_varint

from tinylog_raft.errors import InvalidBatchError
from tinylog_raft.records.batch import COMPRESSION_MASK, HEADER_BYTES, read_header, seal, stamp
from tinylog_raft.records.codec import Record, decode_batch, encode_batch
from tinylog_raft.records.compression import COMPRESSIONS, compress, decompress
from tinylog_raft.records.json_lines import format_lines
from tinylog_raft.records.runs import records_in
from tinylog_raft.records.slices import slices_of
from tinylog_raft.records.validate import check_batch

SEAL, COMPRESS = 1, 2
RECORDS = [
    Record(0, 1_700_000_000_000, b"key", b"value " * 12, [(b"name", b"x"), (b"", None)]),
    Record(1, -1, None, None, []),
    Record(2, 5, b"", b"\xff", []),
]


def seeds():
    for name in COMPRESSIONS:
        batch = encode_batch(RECORDS, compression=name)
        yield bytes([SEAL]) + batch
        yield bytes([SEAL | COMPRESS]) + batch[:HEADER_BYTES] + encode_batch(RECORDS)[HEADER_BYTES:]
    yield b"\0" + encode_batch(RECORDS[:1], producer_id=7, producer_epoch=0, base_sequence=0)


def checker():
    return nullcontext(check)


def check(data):
    mode, batch = data[0] if data else 0, bytearray(data[1:])
    if mode & SEAL and len(batch) >= HEADER_BYTES:
        header, body = read_header(batch), batch[HEADER_BYTES:]
        if mode & COMPRESS and header.attributes & COMPRESSION_MASK < len(COMPRESSIONS):
            body = compress(header.attributes & COMPRESSION_MASK, body)
        batch = seal(header, body)
    try:
        check_batch(memoryview(batch))
    except InvalidBatchError as error:
        message = str(error)
    else:
        _check_readers_agree(batch)
        return
    assert message
    assert "\n" not in message
    with suppress(InvalidBatchError):
        decode_batch(batch)
    with suppress(InvalidBatchError):
        records_in(batch, 1, 2, on_node=True)


def _check_readers_agree(batch):
    stamp(batch, 100, 1)
    header, records = read_header(batch), decode_batch(batch)
    assert [record.offset for record in records] == list(range(100, header.end_offset))
    assert header.max_timestamp == max(record.timestamp for record in records)
    assert records_in(batch, 101, 2) == records[1:3]
    assert format_lines("topic", 0, records).count(b"\n") == len(records)
    assert [
        row
        for part in slices_of(header, memoryview(batch))
        for row in zip(part.offsets, part.timestamps, part.keys(), strict=True)
    ] == [(r.offset, r.timestamp, r.key) for r in records]
    if _suits_kafka_python(header, batch, records):
        assert [
            Record(r.offset, r.timestamp, r.key, r.value, [(n.encode(), v) for n, v in r.headers])
            for r in DefaultRecordBatch(bytes(batch))
        ] == records


def _suits_kafka_python(header, batch, records):
    """It takes a header's name for text, and a record's unused attributes byte for a varint."""
    body, at = decompress(header.attributes & COMPRESSION_MASK, memoryview(batch)[HEADER_BYTES:]), 0
    for record in records:
        length, at = decode_varint(body, at)
        if body[at] >= 0x80 or not all(name.isascii() for name, _ in record.headers):
            return False
        at += length
    return True
