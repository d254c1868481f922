import gzip

import cramjam
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from tests.records.strategies import compressions, quick, record_lists
from tinylog_raft.errors import BadChecksumError, BatchTooLargeError
from tinylog_raft.records.batch import HEADER_BYTES, epoch_marker, gap, read_header, seal, stamp
from tinylog_raft.records.codec import MAX_TIMESTAMP, Record, decode_batch, encode_batch
from tinylog_raft.records.compression import COMPRESSIONS, MAX_EXPANDED_BYTES

pytestmark = pytest.mark.usefixtures("each_codec")

# kafka-python takes header names as text, and needs further packages for other compressions.
kafka_python_records = record_lists(st.text().map(str.encode), st.integers(0, 2**62))
kafka_python_compressions = st.sampled_from(["none", "gzip"])

RECORDS = [Record(n, 1000 + n, b"key", b"value %d" % n * 40, []) for n in range(300)]


def recompressed(compression, compress):
    batch = encode_batch(RECORDS)
    header = read_header(batch)._replace(attributes=COMPRESSIONS.index(compression))
    return seal(header, bytes(compress(bytes(batch[HEADER_BYTES:]))))


@quick
@given(record_lists(), compressions)
def test_records_come_back_exactly(records, compression):
    assert decode_batch(encode_batch(records, compression=compression)) == records


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_body_of_several_compression_blocks_comes_back(compression):
    assert decode_batch(bytes(encode_batch(RECORDS, compression=compression))) == RECORDS


@quick
@given(kafka_python_records, kafka_python_compressions)
def test_kafka_python_reads_what_we_write(records, compression):
    theirs = DefaultRecordBatch(bytes(encode_batch(records, compression=compression)))
    assert theirs.validate_crc()
    assert records == [
        Record(r.offset, r.timestamp, r.key, r.value, [(k.encode(), v) for k, v in r.headers])
        for r in theirs
    ]


@quick
@given(kafka_python_records, kafka_python_compressions)
def test_we_read_what_kafka_python_writes(records, compression):
    builder = DefaultRecordBatchBuilder(
        2, COMPRESSIONS.index(compression), False, -1, -1, -1, 1 << 30
    )
    for r in records:
        builder.append(
            r.offset, r.timestamp, r.key, r.value, [(k.decode(), v) for k, v in r.headers]
        )
    assert decode_batch(builder.build()) == records


def test_snappy_without_framing_is_read():
    assert decode_batch(recompressed("snappy", cramjam.snappy.compress_raw)) == RECORDS


def test_lz4_with_linked_blocks_is_read():
    assert decode_batch(recompressed("lz4", cramjam.lz4.compress)) == RECORDS


def test_lz4_is_written_in_independent_blocks_as_java_needs():
    frame_flags = encode_batch(RECORDS, compression="lz4")[HEADER_BYTES + 4]
    assert frame_flags & 0x20


@pytest.mark.parametrize(
    ("compression", "compress"),
    [
        ("gzip", lambda body: gzip.compress(body, 1)),
        ("snappy", cramjam.snappy.compress_raw),
        ("lz4", cramjam.lz4.compress),
        ("zstd", cramjam.zstd.compress),
    ],
)
def test_expansion_is_capped(compression, compress):
    batch = recompressed(compression, lambda _: compress(bytes(MAX_EXPANDED_BYTES + 1)))
    with pytest.raises(BatchTooLargeError, match="64 MiB"):
        decode_batch(batch)


def test_expansion_is_capped_across_snappy_blocks():
    block = bytes(cramjam.snappy.compress_raw(bytes(1 << 20)))
    framed = b"\x82SNAPPY\x00" + bytes(8) + (len(block).to_bytes(4) + block) * 65
    with pytest.raises(BatchTooLargeError):
        decode_batch(recompressed("snappy", lambda _: framed))


def test_offsets_come_from_the_batch_not_the_records():
    batch = encode_batch([Record(9, 0, None, b"a", []), Record(3, 0, None, b"b", [])])
    stamp(batch, 40, 1)
    assert [record.offset for record in decode_batch(batch)] == [40, 41]


def test_the_producer_is_named_in_the_header():
    header = read_header(encode_batch(RECORDS, producer_id=7, producer_epoch=2, base_sequence=5))
    assert (header.producer_id, header.producer_epoch, header.base_sequence) == (7, 2, 5)


def test_batches_without_records_decode_to_nothing():
    assert decode_batch(epoch_marker(5, 2, 1)) == []
    assert decode_batch(gap(5, 9, 2, size=200)) == []
    assert decode_batch(gap(5, 9, 2) + b"any padding") == []


def test_damage_is_noticed():
    batch = encode_batch(RECORDS)
    batch[-2] ^= 1
    with pytest.raises(BadChecksumError):
        decode_batch(batch)


@pytest.mark.parametrize("timestamp", [-2, MAX_TIMESTAMP + 1])
def test_a_timestamp_out_of_range_is_refused(timestamp):
    with pytest.raises(ValueError, match="timestamp"):
        encode_batch([Record(0, timestamp, None, None, [])])
