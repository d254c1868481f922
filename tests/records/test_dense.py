import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.records.dense import batch_of, empty_records, with_headers
from tests.records.strategies import compressions, quick, record_lists
from tinylog_raft.errors import BatchTooLargeError
from tinylog_raft.records import slices
from tinylog_raft.records.batch import read_header
from tinylog_raft.records.codec import encode_batch
from tinylog_raft.records.compression import NONE
from tinylog_raft.records.validate import (
    COMPRESSED_HEADERS_MAX,
    COMPRESSED_RECORDS_MAX,
    check_batch,
)


def test_headers_in_a_compressed_batch_just_below_and_above_the_limit(compiled_loops):
    def holding(headers):
        return with_headers(headers - 9) + with_headers(9, delta=1)

    assert check_batch(batch_of(holding(COMPRESSED_HEADERS_MAX), 2)).record_count == 2
    with pytest.raises(BatchTooLargeError, match="at most 4,000,000 headers"):
        check_batch(batch_of(holding(COMPRESSED_HEADERS_MAX + 1), 2))
    assert check_batch(batch_of(holding(COMPRESSED_HEADERS_MAX + 1), 2, NONE)).record_count == 2


def test_records_in_a_compressed_batch_just_below_and_above_the_limit(compiled_loops):
    most = COMPRESSED_RECORDS_MAX
    assert check_batch(batch_of(empty_records(most), most)).record_count == most
    body = empty_records(most + 1)
    with pytest.raises(BatchTooLargeError, match="at most 1,000,000 records"):
        check_batch(batch_of(body, most + 1))
    assert check_batch(batch_of(body, most + 1, NONE)).record_count == most + 1


@pytest.mark.parametrize("loops", ["compiled_loops", "plain_loops"])
def test_a_search_by_time_finds_what_decoding_would(loops, request):
    times = st.integers(0, 5)

    @quick
    @given(record_lists(timestamps=times), compressions, times, st.integers(0, 6))
    def check(records, compression, since, start):
        batch = memoryview(encode_batch(records, compression=compression))
        found = [(r.offset, r.timestamp) for r in records[start:] if r.timestamp >= since]
        first = slices.first_record_since(read_header(batch), batch, since, start)
        assert first == next(iter(found), None)

    with patch.multiple(slices, SLICE_RECORDS=2, _loops=request.getfixturevalue(loops)):
        check()


@pytest.mark.parametrize(("count", "headers"), [(1, 5_000_000), (300_000, 0)])
def test_a_search_by_time_builds_no_object_for_each_record_or_header(
    compiled_loops, count, headers
):
    batch = batch_of(with_headers(headers) if headers else empty_records(count), count, NONE)
    tracemalloc.start()
    try:
        found = slices.first_record_since(read_header(batch), batch, 1000, count - 1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert found == (count - 1, 1000)
    assert peak < 1 << 20
