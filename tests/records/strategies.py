from hypothesis import settings
from hypothesis import strategies as st

from tinylog_raft.records.codec import MAX_TIMESTAMP, Record
from tinylog_raft.records.compression import COMPRESSIONS

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)

# Lengths on both sides of each step in the size of a varint.
fields = st.none() | st.binary() | st.sampled_from([63, 64, 8191, 8192]).map(bytes)
compressions = st.sampled_from(COMPRESSIONS)


def record_lists(names=st.binary(), timestamps=st.integers(-1, MAX_TIMESTAMP)):  # noqa: B008
    parts = st.tuples(timestamps, fields, fields, st.lists(st.tuples(names, fields), max_size=3))
    return st.lists(parts, min_size=1, max_size=6).map(
        lambda rows: [Record(offset, *row) for offset, row in enumerate(rows)]
    )
