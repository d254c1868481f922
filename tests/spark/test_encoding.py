import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.records.conftest import compiled_loops, plain_loops  # noqa: F401
from tinylog_raft import Record
from tinylog_raft.client.api import Layout
from tinylog_raft.records.codec import decode_batch
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.records.validate import check_batch
from tinylog_raft.spark import encoding

HEADER = pa.struct([("key", pa.string()), ("value", pa.binary())])
SCHEMA = pa.schema(
    {
        "Key": pa.binary(),
        "value": pa.binary(),
        "partition": pa.int32(),
        "timestamp": pa.timestamp("us", "UTC"),
        "headers": pa.list_(HEADER),
    }
)
data = st.none() | st.binary(max_size=150)
rows = st.fixed_dictionaries(
    {
        "Key": data,
        "value": data,
        "partition": st.none() | st.integers(0, 2),
        "timestamp": st.integers(0, 2**63 - 1),
        "headers": st.none() | st.lists(st.tuples(st.text(max_size=5), data), max_size=3),
    }
)


@pytest.mark.parametrize("loops", ["compiled_loops", "plain_loops"])
@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_rows_become_sound_batches_in_order(request, monkeypatch, loops, compression):
    monkeypatch.setattr(encoding, "_loops", request.getfixturevalue(loops))

    @settings(max_examples=25, deadline=None)
    @given(st.lists(rows, max_size=20), st.integers(0, 20))
    def check(rows, cut):
        expected, found = [[], [], []], [[], [], []]
        for row in rows:
            if (index := row["partition"]) is None and row["Key"] is None:
                index = row["partition"] = 1
            elif index is None:
                index = partition_for_key(row["Key"], 3)
            headers = [(name.encode(), value) for name, value in row["headers"] or []]
            time_ms = row["timestamp"] // 1000
            expected[index].append(Record(0, time_ms, row["Key"], row["value"], headers))
        table = pa.RecordBatch.from_pylist(rows, SCHEMA)
        tables = [table[:cut], table[cut:]]
        for _, index, batch in encoding.encode(
            tables, "t", lambda _: Layout(0, 3, 1024), compression
        ):
            sent = bytes(batch)
            check_batch(memoryview(batch))
            assert batch == sent, "the leader had to correct the header"
            assert len(batch) <= 1024
            for record in decode_batch(batch):
                record.offset = 0
                found[index].append(record)
        assert found == expected

    check()


def test_many_partitions_do_not_hold_all_rows_back():
    table = pa.record_batch({"value": [bytes(1000)] * 1000, "partition": range(1000)})
    tables = iter([table] * 100)
    next(encoding.encode(tables, "t", lambda _: Layout(0, 1000, 1 << 20), "none"))
    assert len(list(tables)) > 60
