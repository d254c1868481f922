"""The aborted transactions of a log: their memory, and their loss and repair."""

import contextlib
import itertools
import tracemalloc

import pytest

from tests.storage.replica import Crash, Replica, crash_after
from tests.storage.test_cleanup import each_power_loss, on_disk, put, seal
from tests.storage.transaction_model import compact, find_holes, read_stable, spoil, transactional
from tinylog_raft.records.markers import Serial, is_marker, marker
from tinylog_raft.storage import aborted, isolation, transactions
from tinylog_raft.storage.position import Position


def new_replica(**options):
    replica = Replica(**options)
    replica.log.begin_epoch(1)
    return replica


def write(replica, number, *pairs, producer_id=1):
    """Transaction `number` of a producer whose transactions have one batch of one record each."""
    replica.log.append(transactional(producer_id, 0, number, *pairs))


def end(replica, number, is_commit, producer_id=1):
    first = None if is_commit else replica.log.producers.transactions.open[producer_id].first_offset
    replica.log.append(memoryview(marker(Serial(producer_id, 0, number + 1), first, 0)))


def transact(replica, number, value, is_commit, producer_id=1):
    write(replica, number, (value, value), producer_id=producer_id)
    end(replica, number, is_commit, producer_id)


def committed_values(replica):
    log, values, offset = replica.log, [], 0
    log.high_watermark = log.end
    while offset < isolation.last_stable(log):
        records, offset = read_stable(log, offset, 1 << 20)
        values += [record.value for record in records]
    return values


def twin_of(replica):
    twin = Replica(segment_bytes=replica.segment_bytes)
    twin.copy_from(replica)
    return twin


def test_memory_does_not_grow_with_past_aborts(monkeypatch):
    """Each is by a new producer, and the log is synced only when it asks to be."""
    monkeypatch.setattr(aborted, "ABORTS_MAX", 200)
    monkeypatch.setattr(transactions, "MARKERS_MAX", 20)
    replica = new_replica()

    def bytes_after_aborts(producer_ids):
        for producer_id in producer_ids:
            batch = marker(Serial(producer_id, 1), replica.log.end.offset, 0)
            replica.log.append(memoryview(batch))
            if replica.log.durability.is_due:
                replica.sync()
        assert committed_values(replica) == []
        in_storage = [
            tracemalloc.Filter(True, "*/tinylog_raft/storage/*"),
            tracemalloc.Filter(False, "*/checked_file.py"),  # The simulated disk keeps its bytes.
        ]
        return sum(t.size for t in tracemalloc.take_snapshot().filter_traces(in_storage).traces)

    tracemalloc.start()
    try:
        before, after = bytes_after_aborts(range(600)), bytes_after_aborts(range(600, 2600))
    finally:
        tracemalloc.stop()
    assert after - before < 2000 * 8  # An entry takes 24 bytes. The segments take some too.
    replica.start()
    assert not any(segment.aborted.entries for segment in replica.log.segments[:-1])


def test_a_truncated_abort_hides_no_record():
    replica = new_replica()
    transact(replica, 0, b"committed later", False)
    replica.log.truncate(Position(1, 1))
    replica.sync()
    replica.log.begin_epoch(2)
    end(replica, 0, True)
    assert committed_values(replica) == [b"committed later"]


def with_a_marker_in_a_hole():
    """A start has found the hole, so no checkpoint has the marker. Also return a sound twin."""
    replica = new_replica()
    transact(replica, 0, b"committed", True)
    for value in b"a", b"b":
        put(replica, (value, value))
        replica.log.roll()
    put(replica, (b"c", b"c"))
    twin = twin_of(replica)
    spoil(replica, is_marker)
    replica.start()
    return replica, twin


def test_a_repaired_marker_reaches_the_checkpoints_that_were_made_without_it():
    """A start falls back on one of them, and must not take the transaction for open."""
    replica, twin = with_a_marker_in_a_hole()
    replica.mend_from(twin)
    for path in replica.paths(".state")[::2]:
        replica.disk.remove(path)
    replica.start()
    assert committed_values(replica) == [b"committed", b"a", b"b", b"c"]


def test_a_repair_that_was_interrupted_still_reaches_every_checkpoint():
    """A truncation falls back on the one before the last, and must not reopen the transaction."""
    for changes in itertools.count():
        replica, twin = with_a_marker_in_a_hole()
        before = replica.log.end
        transact(replica, 0, b"dropped", True, producer_id=2)
        replica.checkpoint()
        crash_after(replica.disk, changes)
        with contextlib.suppress(Crash):
            replica.mend_from(twin)
            break
        replica.start()
        replica.mend_from(twin)
        replica.log.truncate(before)
        assert committed_values(replica) == [b"committed", b"a", b"b", b"c"]
    assert changes > 3


def test_a_repaired_batch_does_not_reopen_a_transaction_whose_marker_is_forgotten(monkeypatch):
    monkeypatch.setattr(transactions, "MARKERS_MAX", 1)
    replica = new_replica()
    transact(replica, 0, b"first", True, producer_id=1)
    transact(replica, 0, b"second", True, producer_id=2)
    twin = twin_of(replica)
    spoil(replica, lambda header: header.base_offset == 0)
    find_holes(replica)
    replica.mend_from(twin)
    assert committed_values(replica) == [b"first", b"second"]


def test_a_truncation_brings_back_a_marker_that_a_later_one_had_pushed_out(monkeypatch):
    monkeypatch.setattr(transactions, "MARKERS_MAX", 1)
    replica = new_replica()
    transact(replica, 0, b"open again", True, producer_id=1)
    transact(replica, 0, b"dropped", True, producer_id=2)
    replica.log.truncate(Position(1, 1))
    assert list(replica.log.producers.transactions.open) == [1]


def test_compaction_removes_each_marker_but_a_producers_last():
    replica = new_replica()
    for number in range(4):
        transact(replica, number, b"%d" % number, number % 2)
    seal(replica)
    compact(replica)
    assert sum(map(is_marker, on_disk(replica))) == 4  # Another replica may not have compacted.
    replica.log.tombstones_before = replica.log.compacted_to
    compact(replica)
    assert [header.base_offset for header in on_disk(replica) if is_marker(header)] == [7]
    assert committed_values(replica) == [b"1", b"3"]
    assert twin_of(replica).log.producers.transactions.next_serial(1) == Serial(1, 0, 4)


def with_overlapping_transactions(**options):
    replica = new_replica(segment_bytes=200, **options)
    write(replica, 0, (b"key", b"committed"), producer_id=1)
    write(replica, 0, (b"key", b"aborted"), producer_id=2)
    end(replica, 0, True, producer_id=1)
    put(replica, (b"other", b"plain"))
    end(replica, 0, False, producer_id=2)
    transact(replica, 1, b"last", True, producer_id=2)
    seal(replica)
    return replica, [b"committed", b"plain", b"last"]


@pytest.mark.long
def test_a_power_loss_at_any_step_of_compaction_shows_the_same_records():
    def compact_twice(replica):
        compact(replica)
        replica.log.tombstones_before = replica.log.compacted_to
        compact(replica)

    for replica, expected in each_power_loss(with_overlapping_transactions, compact_twice):
        assert committed_values(replica) == expected


@pytest.mark.long
@pytest.mark.parametrize("is_copy_compacted", [False, True])
@pytest.mark.parametrize("offset", [1, 4], ids=["batch", "marker"])
def test_a_power_loss_at_any_step_of_a_repair_shows_the_same_records(is_copy_compacted, offset):
    twin, _ = with_overlapping_transactions()
    if is_copy_compacted:
        compact(twin)

    def damaged(**options):
        replica, expected = with_overlapping_transactions(**options)
        spoil(replica, lambda header: header.base_offset == offset)
        replica.stop()
        for path in replica.paths(".state"):
            replica.disk.remove(path)
        replica.start()
        return replica, expected

    for replica, expected in each_power_loss(damaged, lambda replica: replica.mend_from(twin)):
        find_holes(replica)
        replica.mend_from(twin)
        assert committed_values(replica) == expected
