"""Retention and compaction of one log, with the power failing at every step of each."""

import contextlib
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.storage.replica import Crash, Replica, batch, crash_after
from tinylog_raft.errors import OutOfSequenceError
from tinylog_raft.records.batch import gap, read_header
from tinylog_raft.records.codec import Record, decode_batch, encode_batch
from tinylog_raft.records.compression import COMPRESSIONS
from tinylog_raft.records.runs import batches_in
from tinylog_raft.storage import compaction, damage, retention
from tinylog_raft.storage.checkpoint import INDEX
from tinylog_raft.storage.inspection import Finding, StoredBatch, contents
from tinylog_raft.storage.log_start_snapshot import LogStartSnapshot
from tinylog_raft.storage.position import START, Position
from tinylog_raft.storage.segment import valid_run


def put(replica, *pairs, **options):
    records = [Record(0, 1000, key, value, [(b"h", key)]) for key, value in pairs]
    replica.log.append(memoryview(encode_batch(records, **options)))


def commit(replica):
    replica.log.high_watermark = replica.log.end
    replica.sync()


def seal(replica):
    replica.log.roll()
    commit(replica)


def compact(replica, tombstone_age_ms=0, may_merge=True):
    for step in compaction.Pass(replica.log, tombstone_age_ms, may_merge).steps():
        if isinstance(step, str):
            replica.disk.sync(step)
        replica.log.changes.finish_now()


def drop_before(replica, offset):
    retention.drop_before(replica.log, offset)
    replica.log.changes.finish_now()


def read_all(replica):
    """As a client would: offset to key and value."""
    log, found = replica.log, {}
    log.high_watermark, offset = log.end, log.start_offset
    while offset < log.end.offset:
        run = log.read_to_high_watermark(offset, 1)
        found |= {r.offset: (r.key, r.value) for r in decode_batch(run) if r.offset >= offset}
        offset = read_header(run).end_offset
    return found


def on_disk(replica):
    found = list(contents(replica.disk, replica.log.directory))
    assert not [item for item in found if isinstance(item, Finding) and item.is_damage]
    return [item.header for item in found if isinstance(item, StoredBatch)]


def keyed_log(**options):
    replica = Replica(segment_bytes=400, **options)
    for number in range(40):
        if number % 15 == 0:
            replica.log.begin_epoch(1 + number // 15)
        put(replica, (b"k%d" % (number % 4), b"%d" % number))
    seal(replica)
    return replica, {number: (b"k%d" % (number % 4), b"%d" % number) for number in range(36, 40)}


def each_power_loss(prepare, act):
    """Yields what `prepare` made, restarted after a power loss at each step of `act` in turn."""
    ways = [(0, None), (0.5, None), (1, None), (0, 1000), *((0.5, n) for n in (4, 6, 8, 10))]
    for changes, (survival, restarts) in ((n, way) for n in itertools.count() for way in ways):
        replica, expected = prepare(seed=changes, syncing=True)
        replica.checkpoint()
        crash_after(replica.disk, changes)
        try:
            act(replica)
        except Crash:
            if restarts is not None:  # The power fails later, in or after a start that saw it all.
                crash_after(replica.disk, restarts)
                with contextlib.suppress(Crash):
                    replica.open_store()
                replica.disk.before_change = None
            replica.lose_power(survival)
            replica.start()
            yield replica, expected
        else:
            assert changes > 3
            return


batches = st.lists(
    st.tuples(
        st.sampled_from([b"a", b"b", b"c", b"", b"k" * 99, None]), st.sampled_from([b"v", None])
    ),
    min_size=1,
    max_size=4,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.lists(batches, min_size=1, max_size=8), max_size=3), st.sampled_from(COMPRESSIONS)
)
def test_compaction_leaves_each_keys_newest_record_at_its_offset(rounds, compression):
    replica, written = Replica(segment_bytes=300), []
    for epoch, round_ in enumerate(rounds, 1):
        replica.log.begin_epoch(epoch)
        for pairs in round_:
            put(replica, *pairs, compression=compression)
            written += pairs
        seal(replica)
        compact(replica)
        newest = {key: offset for offset, (key, _) in enumerate(written)}
        kept = {
            n: pair for n, pair in enumerate(written) if pair[0] is None or newest[pair[0]] == n
        }
        for _ in range(2):
            assert read_all(replica) == kept
            assert [h.epoch for h in on_disk(replica) if h.is_epoch_marker] == list(
                range(1, epoch + 1)
            )
            replica.stop()
            replica.start()
            assert replica.trusted


def test_an_uncommitted_record_replaces_nothing():
    replica = Replica()
    replica.log.begin_epoch(1)
    put(replica, (b"k", b"committed"))
    seal(replica)
    put(replica, (b"k", b"may be truncated"))
    replica.log.roll()
    replica.sync()
    compact(replica)
    replica.log.truncate(Position(1, 1))
    assert read_all(replica) == {0: (b"k", b"committed")}


def test_few_keys_at_a_time_reach_the_same_end_and_files_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(compaction, "KEYS_MAX", 2)
    replica, expected = keyed_log()
    passes = 0
    while compaction.is_due(replica.log, 0, -1):
        compact(replica)
        passes += 1
    assert passes == 20
    assert read_all(replica) == expected
    assert len(replica.paths()) <= 3


def test_a_tombstone_stays_until_it_is_old_and_every_replica_has_compacted_past_it():
    replica = Replica()
    replica.log.begin_epoch(1)
    put(replica, (b"k", b"v"), (b"k", None))
    seal(replica)
    replica.log.set_time(0)
    for now_ms, everyone_at, left in [(400, 2, 1), (500, 2, 1), (501, 1, 1), (501, 2, 0)]:
        replica.log.now_ms, replica.log.tombstones_before = now_ms, everyone_at
        compact(replica, tombstone_age_ms=100)
        assert len(read_all(replica)) == left
        assert not compaction.is_due(replica.log, 100, 0)


def test_a_read_has_a_record_and_no_two_empty_batches_in_a_row():
    replica = Replica()
    log = replica.log
    log.begin_epoch(1)
    put(replica, (b"first", b"v"))
    for sequence in range(5):
        put(replica, (b"k", b"old"), producer_id=5, producer_epoch=0, base_sequence=sequence)
        if sequence == 2:
            seal(replica)
            log.begin_epoch(2)
    seal(replica)
    put(replica, (b"k", b"new"))
    seal(replica)
    compact(replica, may_merge=False)

    def read(offset):
        found = batches_in(log.read_to_high_watermark(offset, 1 << 20))
        return [(header.base_offset, header.end_offset, header.record_count) for header, _ in found]

    assert read(0) == [(0, 1, 1), (1, 4, 0)]
    assert read(2) == [(2, 6, 0), (6, 7, 1)]
    log.high_watermark = log.segments[1].end
    assert read(2) == [(2, 6, 0)]


def test_a_copy_of_a_compacted_log_still_knows_a_retry():
    leader, follower = Replica(), Replica()
    leader.log.begin_epoch(1)
    for sequence in range(9):
        put(leader, (b"k", b"old"), producer_id=5, producer_epoch=0, base_sequence=sequence)
    put(leader, (b"k", b"new"))
    seal(leader)
    compact(leader)
    follower.copy_from(leader)
    assert read_all(follower) == {9: (b"k", b"new")}

    def original(sequence):
        retry = batch(b"old", producer_id=5, producer_epoch=0, base_sequence=sequence)
        return follower.log.producers.find_duplicate(read_header(retry))

    assert [original(sequence).base_offset for sequence in range(4, 9)] == [4, 5, 6, 7, 8]
    assert original(9) is None


def test_a_follower_inside_a_gap_goes_on_without_truncating():
    leader, expected = keyed_log()
    follower = Replica()
    while follower.log.end.offset < 7:
        run = leader.log.read_from(follower.log.end, 1)
        follower.log.extend(*valid_run(run.data, follower.log.end))
    compact(leader)
    follower.copy_from(leader)
    assert list(read_all(follower)) == [*range(7), *expected]


def test_compaction_survives_a_power_loss_at_every_step():
    for replica, expected in each_power_loss(keyed_log, compact):
        assert replica.trusted
        assert expected.items() <= read_all(replica).items()
        seal(replica)
        compact(replica)
        assert read_all(replica) == expected
        assert not replica.paths(".draft")


@pytest.mark.parametrize("compacted", ["the damaged one", "its twin"])
def test_a_hole_is_mended_from_a_replica_that_compacted_differently(compacted):
    for offset in 3, 14, 15, 37, 39:
        (replica, expected), (twin, _) = keyed_log(), keyed_log()
        compact(replica if compacted == "the damaged one" else twin)
        segment, at, _ = replica.log.locate(replica.log.epochs.position_before(offset))
        replica.disk.flip(segment.path, at + 30)
        replica.scrub()
        assert replica.log.damaged
        replica.mend_from(twin, max_bytes=1)
        replica.stop()
        replica.start()
        assert replica.trusted
        seal(replica)
        compact(replica)
        assert read_all(replica) == expected
        assert on_disk(replica)[-1].end_offset == 40


def numbered_log(**options):
    replica = Replica(segment_bytes=400, **options)
    for number in range(20):
        if number % 8 == 0:
            replica.log.begin_epoch(1 + number // 8)
        producer = {"producer_id": 5, "producer_epoch": 0, "base_sequence": number}
        replica.append(b"%d" % number, timestamp=2**60, **producer if number < 3 else {})
        replica.log.set_time(1000 * number)
    commit(replica)
    return replica, {number: (None, b"%d" % number) for number in range(20)}


def test_what_expires_follows_the_nodes_clock_and_the_size_limit():
    replica, _ = numbered_log()
    replica.stop()
    replica.start()
    log = replica.log
    ends = [segment.end.offset for segment in log.segments]
    log.now_ms = 20_000
    assert retention.expired_until(log, None, None) == 0
    assert retention.expired_until(log, 21_000 - 1000 * ends[1] - 1, None) == ends[1]
    assert retention.expired_until(log, 0, None) == 20
    assert retention.expired_until(log, None, log.segments[-1].size) == ends[-2]
    assert retention.expired_until(log, None, log.segments[-1].size + 1) == ends[-3]
    log.high_watermark = Position(1, 2)
    assert retention.expired_until(log, 0, 0) == 2


@pytest.mark.parametrize("offset", [10, 20])
def test_retention_survives_a_power_loss_at_every_step(offset):
    def trimmed_once(**options):
        replica, values = numbered_log(**options)
        drop_before(replica, 5)
        return replica, values

    for replica, values in each_power_loss(trimmed_once, lambda r: drop_before(r, offset)):
        log = replica.log
        assert (replica.trusted, log.end) == (True, Position(3, 20))
        assert read_all(replica) == {n: values[n] for n in range(log.start_offset, 20)}
        assert log.start_offset <= offset


def test_a_log_that_is_reset_is_trusted_after_a_power_loss_only_if_it_is_still_whole():
    snapshot = LogStartSnapshot(Position(4, 30))

    def reset(replica):
        retention.reset(replica.log, snapshot)
        replica.log.changes.finish_now()

    for replica, values in each_power_loss(numbered_log, reset):
        assert not replica.trusted or read_all(replica) == values
        assert replica.log.start in (START, snapshot.start)


def test_a_rewritten_segment_gets_no_index_file_until_its_name_is_synced():
    """The old bytes could come back under that name, with their batches at other places."""
    replica, _ = numbered_log()
    log, old = replica.log, replica.log.segments[0]
    replica.disk.flip(old.path, old.size - 1)
    replica.scrub()
    [hole] = log.holes
    copy = gap(hole.start.offset, hole.end.offset, hole.start.epoch)
    for paths in damage.repairing(log, hole.start, copy):
        if log.segments[0] is not old:
            break
        for path in paths:
            replica.disk.sync(path)
    assert len(read_all(replica)) == 19
    assert log.segments[0].index
    assert not replica.disk.size(old.stem + INDEX)


def test_a_producer_is_remembered_after_its_records_have_expired():
    replica, _ = numbered_log()
    drop_before(replica, 20)
    follower = Replica()
    retention.reset(follower.log, retention.snapshot_before(replica.log, replica.log.segments[0]))
    for each in replica, follower:
        each.sync()
        each.lose_power(0.0)
        each.start()
        assert (each.log.start, each.log.end) == (Position(3, 20), Position(3, 20))
        retry, skipped = (
            batch(b"", producer_id=5, producer_epoch=0, base_sequence=n) for n in (2, 4)
        )
        assert each.log.producers.find_duplicate(read_header(retry)).base_offset == 2
        with pytest.raises(OutOfSequenceError):
            each.log.producers.find_duplicate(read_header(skipped))


def test_retention_frees_space_on_a_full_disk_and_survives_a_damaged_log_start_snapshot():
    replica, values = numbered_log()
    drop_before(replica, 5)
    [path] = replica.paths("base")
    replica.disk.truncate(path, 0)
    replica.disk.is_full = True
    before = replica.log.start_offset
    drop_before(replica, 15)
    start = replica.log.start_offset
    assert before < start <= 15
    replica.disk.is_full = False
    replica.lose_power(0.0)
    replica.start()
    assert read_all(replica) == {n: values[n] for n in range(start, 20)}
