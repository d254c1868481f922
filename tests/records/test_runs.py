import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.records.strategies import quick, record_lists
from tinylog_raft.records import _loops, arrow, runs
from tinylog_raft.records.batch import gap, read_header, seal, stamp
from tinylog_raft.records.codec import decode_batch, encode_batch
from tinylog_raft.records.compression import compress


def with_only(header, records):
    body = _loops.write_records(records, header.base_timestamp, header.base_offset)
    return seal(header._replace(record_count=len(records)), compress(header.attributes, body))


@pytest.fixture(scope="module", params=["compiled_loops", "plain_loops"])
def _each_loops(request):
    with pytest.MonkeyPatch.context() as patch:
        for module in (arrow, runs):
            patch.setattr(module, "_loops", request.getfixturevalue(request.param))
        yield


@pytest.mark.usefixtures("_each_loops")
@quick
@given(
    shares=st.lists(record_lists(), max_size=3),
    compression=st.sampled_from(["none", "lz4"]),
    removed=st.sets(st.integers(0, 20)),
    offset=st.integers(0, 12),
    most=st.integers(1, 20),
)
def test_any_window_of_a_compacted_run(shares, compression, removed, offset, most):
    run, stored, end = gap(0, 2, 1), [], 2
    for share in shares:
        batch = encode_batch(share, compression=compression)
        stamp(batch, end, 1)
        kept = [record for record in decode_batch(batch) if record.offset not in removed]
        run += with_only(read_header(batch), kept)
        stored, end = stored + kept, end + len(share)
    expected = [record for record in stored if record.offset >= offset][:most]
    assert runs.records_in(run, offset, most) == expected

    columns = arrow.columns_in(run, offset, most)
    columns.validate(full=True)
    assert columns["timestamp"].cast("int64").to_pylist() == [r.timestamp for r in expected]
    assert columns.drop_columns("timestamp").to_pylist() == [
        {
            "offset": record.offset,
            "key": record.key,
            "value": record.value,
            "headers": [{"name": name, "value": value} for name, value in record.headers],
        }
        for record in expected
    ]
