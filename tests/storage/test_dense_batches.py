"""Compacting batches that hold far more than their size suggests. Older nodes stored any such."""

import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.records.dense import batch_of, with_headers
from tests.records.strategies import compressions, quick
from tests.storage.replica import Replica
from tests.storage.test_cleanup import compact, on_disk, seal
from tinylog_raft.records import slices
from tinylog_raft.records.batch import read_header
from tinylog_raft.records.codec import Record, decode_batch, encode_batch
from tinylog_raft.records.compression import GZIP, ZSTD
from tinylog_raft.records.runs import batches_in
from tinylog_raft.replication.cleaner import WORK_PER_TICK
from tinylog_raft.storage import compaction


def sealed_log(*batches):
    replica = Replica()
    replica.log.begin_epoch(1)
    for batch in batches:
        replica.log.append(memoryview(batch))
    seal(replica)
    return replica


def stored(replica):
    return [batch for file in replica.files() for _, batch in batches_in(file)]


def work_of_a_pass(replica):
    steps = compaction.Pass(replica.log, 0, may_merge=True).steps()
    work = []
    for step in steps:
        replica.log.changes.finish_now()
        work += [step] if isinstance(step, int) else []
    return work


keys = st.sampled_from([None, b"", b"a", b"b", b"c", b"long" * 20])
rows = st.tuples(st.integers(0, 9), keys, st.sampled_from([None, b"", b"v"]))


@quick
@given(st.lists(st.lists(rows, min_size=1, max_size=9), min_size=1, max_size=3), compressions)
def test_passes_that_end_within_a_batch_keep_exactly_the_newest_of_each_key(shares, compression):
    shares = [[Record(0, *row, [(b"h", None)]) for row in share] for share in shares]
    replica = sealed_log(*(encode_batch(share, compression=compression) for share in shares))
    sent = [record for batch in stored(replica) for record in decode_batch(batch)]
    with patch.object(slices, "SLICE_RECORDS", 2), patch.object(compaction, "KEYS_MAX", 1):
        for _ in sent:
            compact(replica)
    newest = {record.key: record for record in sent}
    expected = [record for record in sent if record.key is None or newest[record.key] is record]
    assert [record for batch in stored(replica) for record in decode_batch(batch)] == expected
    assert replica.log.segments[0].compacted_to == len(sent)
    tombstones = (r.offset for r in expected if r.key is not None and r.value is None)
    assert replica.log.segments[0].first_tombstone == next(tombstones, None)
    for batch in stored(replica):
        times = [record.timestamp for record in decode_batch(batch)]
        assert read_header(batch).max_timestamp == max(times, default=-1)


@pytest.mark.parametrize("compression", [GZIP, ZSTD])
def test_millions_of_headers_are_copied_and_never_decoded(compression):
    dense = with_headers(5_000_000, delta=1)
    replica = sealed_log(batch_of(with_headers(0) + dense, 2, compression))
    tracemalloc.start()
    try:
        work = work_of_a_pass(replica)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * len(dense)
    assert sum(work) > 2 * WORK_PER_TICK, "it must not pass for a small batch"
    [batch] = stored(replica)[1:]
    [part] = slices.slices_of(read_header(batch), batch)
    assert (list(part.offsets), part.body) == ([1], dense)


def test_one_batch_of_many_keys_takes_many_steps_and_passes(monkeypatch):
    monkeypatch.setattr(compaction, "KEYS_MAX", 10_000)
    records = [Record(0, 1, b"%d" % (number % 20_000), b"", []) for number in range(30_000)]
    replica = sealed_log(encode_batch(records, compression="gzip"))
    assert max(work_of_a_pass(replica)) <= WORK_PER_TICK
    assert 10_000 <= replica.log.segments[0].compacted_to < 15_000
    while compaction.is_due(replica.log, 0, -1):
        compact(replica)
    assert on_disk(replica)[-1].record_count == 20_000
