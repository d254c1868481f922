from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner.default import murmur2

from tests.records.strategies import quick
from tinylog_raft.records.partitioning import partition_for_key


@quick
@given(key=st.binary(), partitions=st.integers(1, 1000))
def test_keys_go_where_kafka_python_sends_them(compiled_loops, plain_loops, key, partitions):
    assert compiled_loops.murmur2(key) == plain_loops.murmur2(key) == murmur2(key)
    assert partition_for_key(key, partitions) == (murmur2(key) & 0x7FFFFFFF) % partitions
