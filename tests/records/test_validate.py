import cramjam
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.records.strategies import compressions, quick, record_lists
from tinylog_raft.errors import BadChecksumError, InvalidBatchError
from tinylog_raft.records.arrow import columns_in
from tinylog_raft.records.batch import (
    CONTROL,
    HEADER_BYTES,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    intact_header,
    read_header,
    seal,
)
from tinylog_raft.records.codec import Record, decode_batch, encode_batch
from tinylog_raft.records.compression import COMPRESSIONS
from tinylog_raft.records.runs import records_in
from tinylog_raft.records.slices import first_record_since
from tinylog_raft.records.validate import (
    check_batch,
    check_stored_batch,
    measure_records,
    set_append_time,
)

pytestmark = pytest.mark.usefixtures("each_codec")

RECORDS = [Record(0, 500, b"k", b"one", [(b"h", None)]), Record(1, 900, None, b"two", [])]


def check(batch):
    return check_batch(memoryview(batch))


def altered(body=None, compression="none", **fields):
    batch = encode_batch(RECORDS, compression=compression)
    return seal(
        read_header(batch)._replace(**fields), batch[HEADER_BYTES:] if body is None else body
    )


@quick
@given(record_lists(), compressions)
def test_a_sound_batch_passes_unchanged(records, compression):
    batch = bytes(encode_batch(records, compression=compression))
    assert check(batch) == read_header(batch)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"magic": 1}, "format 1 is not supported"),
        ({"attributes": CONTROL}, "control batch"),
        ({"attributes": TRANSACTIONAL}, "needs a producer id"),
        ({"attributes": 5}, "unknown compression 5"),
        ({"record_count": 0, "last_offset_delta": -1}, "no records"),
        ({"last_offset_delta": 2}, "last offset delta is 2"),
        ({"record_count": 1, "last_offset_delta": 0}, "bytes after its last record"),
        ({"record_count": 2**31 - 1, "last_offset_delta": 2**31 - 2}, "record 2 .* ends early"),
        ({"producer_id": 4, "producer_epoch": 0}, "negative"),
        ({"producer_id": 4, "base_sequence": 0}, "negative"),
        ({"base_timestamp": 2**63 - 1}, "timestamp is out of range"),
    ],
)
def test_a_wrong_header_is_refused(fields, complaint):
    with pytest.raises(InvalidBatchError, match=complaint):
        check(altered(**fields))


@pytest.mark.parametrize(
    ("record", "complaint"),
    [
        # length, attributes, timestamp delta, offset delta, key, value, header count, headers
        ("0c 00 00 02 01 01 00", "offset delta 1"),
        ("0e 00 00 00 01 01 00", "length does not fit"),
        ("0c 80 00 00 01 01 00", "attributes byte"),
        ("01", "length does not fit"),
        ("0e 00 00 00 01 01 00 00", "longer than its fields"),
        ("0c 00 00 00 03 01 00", "does not fit in it"),
        ("0c 00 00 00 01 04 00", "does not fit in it"),
        ("0c 00 00 00 01 01 01", "header count is negative"),
        ("10 00 00 00 01 01 02 01 01", "does not fit in it"),
        ("16 00 00 808080808000 01 01 00", "too large"),
        ("1e 00 ffffffffffffffffff02 00 01 01 00", "too large"),
    ],
)
def test_a_malformed_record_is_refused(record, complaint):
    with pytest.raises(InvalidBatchError, match=complaint):
        check(altered(bytes.fromhex(record), record_count=1, last_offset_delta=0))


def test_a_batch_cut_anywhere_or_followed_by_more_is_refused():
    batch = encode_batch(RECORDS)
    for wrong in [*(batch[:size] for size in range(len(batch))), batch + b"x", batch * 2]:
        with pytest.raises(InvalidBatchError, match="bytes"):
            check(wrong)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_body_cut_anywhere_is_refused(compression):
    body = encode_batch(RECORDS, compression=compression)[HEADER_BYTES:]
    for size in range(len(body)):
        with pytest.raises(InvalidBatchError):
            check(altered(body[:size], compression))


def test_a_bad_checksum_is_told_apart():
    batch = encode_batch(RECORDS)
    batch[-3] ^= 1
    with pytest.raises(BadChecksumError):
        check(batch)


@pytest.mark.parametrize(
    "fields", [{"max_timestamp": -1}, {"max_timestamp": 901}, {"attributes": LOG_APPEND_TIME}]
)
def test_wrong_claims_about_time_are_corrected_in_place(fields):
    batch = altered(**fields)
    assert check(batch) == intact_header(memoryview(batch))
    assert batch == encode_batch(RECORDS)


@quick
@given(compressions, st.lists(st.tuples(st.integers(0, 99), st.integers(0, 255)), max_size=3))
def test_a_damaged_body_is_refused_or_readable(compression, damage):
    body = encode_batch(RECORDS, compression=compression)[HEADER_BYTES:]
    for at, byte in damage:
        body[at % len(body)] = byte
    batch = altered(body, compression)
    try:
        header = check(batch)
    except InvalidBatchError:
        return
    records = decode_batch(batch)
    assert [record.offset for record in records] == [0, 1]
    assert header.max_timestamp == max(record.timestamp for record in records)


def lz4_frame(data, linked=False, checksum=False):
    frame = cramjam.lz4.Compressor(level=0, content_checksum=checksum, block_linked=linked)
    frame.compress(bytes(data))
    return bytes(frame.finish())


PLAIN = encode_batch(RECORDS)[HEADER_BYTES:]
SKIPPABLE = bytes.fromhex("502a4d18 00000000")


def test_an_lz4_frame_may_have_a_checksum():
    assert check(altered(lz4_frame(PLAIN, checksum=True), "lz4")).record_count == 2


@pytest.mark.parametrize(
    "batch",
    [
        altered(lz4_frame(PLAIN, linked=True), "lz4"),
        altered(lz4_frame(PLAIN[:9]) + lz4_frame(PLAIN[9:]), "lz4"),
        altered(lz4_frame(PLAIN) + SKIPPABLE, "lz4"),
        altered(PLAIN[:1] + b"\xff" + PLAIN[2:]),
    ],
    ids=["linked", "two frames", "skippable frame", "attributes"],
)
def test_what_some_clients_cannot_read_is_refused_unless_it_was_stored(batch):
    with pytest.raises(InvalidBatchError, match=r"lz4 data must be|attributes byte"):
        check(batch)
    check_stored_batch(memoryview(batch))
    assert decode_batch(batch) == RECORDS


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_every_reader_sees_the_append_time(compression):
    batch = memoryview(encode_batch(RECORDS, compression=compression))
    set_append_time(batch, read_header(batch), 700)
    check_stored_batch(batch)
    assert [record.timestamp for record in decode_batch(batch)] == [700, 700]
    assert [record.timestamp for record in records_in(batch, 1, 5)] == [700]
    run = bytes(encode_batch(RECORDS)) + batch
    assert columns_in(run, 0, 9)["timestamp"].cast("int64").to_pylist() == [500, 900, 700, 700]
    assert first_record_since(read_header(batch), batch, 600, 0) == (0, 700)


def test_a_record_without_a_timestamp_is_not_the_oldest():
    batch = memoryview(encode_batch([Record(0, -1, None, bytes(100), []), *RECORDS]))
    assert measure_records(read_header(batch), batch) == (500, 107)
