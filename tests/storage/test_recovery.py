"""Starting again after torn writes, lost files, a full disk and failed syncs."""

import contextlib

import pytest

from tests.storage.replica import PARTITION_ID, Crash, Replica, batch, crash_after, stamped
from tinylog_raft.errors import StorageError
from tinylog_raft.records.batch import read_header
from tinylog_raft.storage import index
from tinylog_raft.storage.position import Position


def started(*values, **options):
    replica = Replica(**options)
    replica.log.begin_epoch(1)
    replica.append(*values)
    return replica


@pytest.mark.parametrize("power_is_lost", [False, True])
@pytest.mark.parametrize("value", [b"plain", stamped(3, 1, b"forged") + stamped(4, 1, b"too")])
def test_half_a_batch_that_was_never_acknowledged_is_cut_at_any_byte(value, power_is_lost):
    unfinished = stamped(2, 1, value)
    for size in range(1, len(unfinished)):
        replica = started(b"a", b"b", syncing=True)
        replica.sync()
        [path], [sound] = replica.paths(), replica.files()
        replica.overwrite(path, len(sound), unfinished[:size])
        if power_is_lost:
            replica.lose_power()
        replica.start()
        assert (replica.trusted, replica.files(), replica.paths(".damaged")) == (True, [sound], [])


@pytest.mark.parametrize("stops_cleanly", [False, True])
def test_a_log_that_lost_any_of_its_acknowledged_tail_is_suspect(stops_cleanly):
    for size in range(len(started(b"a", b"b").files()[0])):
        replica = started(b"a", b"b")
        if stops_cleanly:
            replica.stop()
        replica.disk.truncate(replica.paths()[0], size)
        replica.start()
        assert not replica.trusted
        assert replica.values() == ([b"a"] if size >= 61 + 69 else [])


def test_a_tail_of_zeros_from_a_file_that_grew_before_its_data_landed_is_cut():
    replica = started(b"a", syncing=True)
    replica.sync()
    [sound] = replica.files()
    replica.disk.truncate(replica.paths()[0], 4096)
    replica.lose_power(1.0)
    replica.start()
    assert (replica.trusted, replica.files()) == (True, [sound])


def test_batches_after_an_unwritten_sector_are_not_kept_behind_a_hole_that_nobody_can_mend():
    replica = started(b"a", syncing=True)
    replica.sync()
    replica.append(b"x" * 2000, b"y")
    replica.overwrite(replica.paths()[0], 1024, bytes(512))
    replica.lose_power()
    replica.start()
    assert (replica.values(), replica.log.damaged) == ([b"a"], False)


@pytest.mark.parametrize("kept", [61 + 69, 61 + 69 + 30])
def test_an_old_segment_that_was_never_synced_ends_the_log(kept):
    replica = started(b"a", b"b", b"c", b"d", segment_bytes=200)
    replica.disk.truncate(replica.paths()[0], kept)
    replica.lose_power(1.0)
    replica.start()
    assert (replica.trusted, replica.values()) == (False, [b"a"])
    replica.log.begin_epoch(2)
    replica.append(b"x", b"y")
    replica.start()
    assert replica.values() == [b"a", b"x", b"y"]


SPOILERS = {
    "empty": lambda now, stale, other: b"",
    "half": lambda now, stale, other: now[: len(now) // 2],
    "zeros": lambda now, stale, other: bytes(len(now)),
    "ones": lambda now, stale, other: b"\xff" * 8,
    "garbage": lambda now, stale, other: now[::-1],
    "stale": lambda now, stale, other: stale,
    "of another kind": lambda now, stale, other: other,
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
@pytest.mark.parametrize("suffix", [".state", ".index"])
def test_an_empty_stale_or_garbled_checkpoint_or_index_is_rebuilt(monkeypatch, suffix, spoil):
    monkeypatch.setattr(index, "INTERVAL_BYTES", 100)
    replica = started(segment_bytes=700)
    values = [b"%d" % number for number in range(25)]
    stale = {}
    for number, value in enumerate(values):
        last = batch(value, timestamp=number, producer_id=3, producer_epoch=0, base_sequence=number)
        replica.log.append(last)
        replica.checkpoint()
        for path in replica.paths(suffix):
            stale.setdefault(path, replica.content(path))
    replica.stop()
    other = replica.files(".index" if suffix == ".state" else ".state")[0]
    for path in replica.paths(suffix):
        replica.replace(path, spoil(replica.content(path), stale[path], other))
    replica.start()
    assert (replica.trusted, replica.values()) == (True, values)
    assert [replica.log.first_batch_since(time) for time in range(26)] == [*range(25), None]
    assert replica.log.producers.find_duplicate(read_header(last)).base_offset == 24


def test_a_start_reads_only_what_follows_the_last_checkpoint():
    replica = started(*[b"x" * 100] * 50, segment_bytes=2000)
    replica.checkpoint()
    replica.append(b"new")
    read, real_read = [], replica.disk.read
    replica.disk.read = lambda path, *span: read.append((path, span[1])) or real_read(path, *span)
    replica.start()
    assert sum(size for path, size in read if path.endswith(".log")) == len(batch(b"new"))


@pytest.mark.parametrize("restarts_after_the_cut", [False, True])
@pytest.mark.parametrize("segment_bytes", [1500, 1 << 20])
@pytest.mark.parametrize("cut", [1, 2, 3])
def test_a_power_loss_cannot_undo_a_truncation_and_mix_old_bytes_with_new(
    cut, segment_bytes, restarts_after_the_cut
):
    old = [bytes([letter]) * 600 for letter in b"abcdef"]
    for seed in range(25):
        replica = started(*old, seed=seed, segment_bytes=segment_bytes)
        replica.checkpoint()
        replica.log.truncate(Position(1, cut))
        if restarts_after_the_cut:
            replica.log.changes.finish_now()  # The files are cut, but that is not synced.
            replica.start()
        replica.log.begin_epoch(2)
        replica.append(b"N" * 600, b"M" * 600)
        replica.lose_power()
        replica.start()
        assert replica.values()[:cut] == old[:cut]
        assert not any(value in file for value in old[cut:] for file in replica.files(""))


def test_a_sync_planned_before_a_cut_does_not_vouch_for_what_came_after():
    replica = started(b"a", b"b", b"c", syncing=True)
    durability = replica.log.durability
    durability.checkpoint()
    sync = durability.plan()
    replica.log.truncate(Position(1, 1))
    replica.log.begin_epoch(2)
    durability.finish(sync)
    assert (durability.acknowledgeable_end, replica.paths(".state")) == (Position(1, 1), [])


@pytest.mark.parametrize("segment_bytes", [200, 1 << 20])
def test_a_full_disk_refuses_writes_and_keeps_the_log_through_restarts(segment_bytes):
    replica = started(b"a", b"b", segment_bytes=segment_bytes, syncing=True)
    before = replica.files()
    replica.disk.is_full = True
    for stops_cleanly in False, True, False:
        with pytest.raises(StorageError, match="the disk is full"):
            replica.append(b"x" * 1000, producer_id=1, producer_epoch=0, base_sequence=0)
        assert (replica.files(), replica.values()) == (before, [b"a", b"b"])
        assert replica.log.producers.batches == {}
        replica.checkpoint()
        if stops_cleanly:
            assert not replica.store.close()  # The clean-stop mark does not fit, so the page stays.
        replica.start()
        assert replica.trusted
    replica.disk.is_full = False
    replica.append(b"c")
    assert replica.values() == [b"a", b"b", b"c"]


def test_a_full_disk_refuses_a_new_log_and_still_cuts_and_deletes():
    replica = started(b"a", b"b")
    replica.disk.is_full = True
    with pytest.raises(StorageError, match="full"):
        replica.store.take(8, "new", 0)
    assert replica.store.partition_ids == [PARTITION_ID]
    replica.log.truncate(Position(1, 1))
    assert replica.values() == [b"a"]
    replica.disk.remove_tree(replica.store.discard(PARTITION_ID))
    assert replica.disk.names("/data/logs") == []


@pytest.mark.parametrize("stop", ["crash", "clean", "crash without a page"])
def test_bytes_that_a_failed_sync_dropped_are_written_again_before_they_count(stop):
    replica = started(b"a", syncing=True)
    replica.sync()
    replica.append(b"b")
    replica.disk.failing_syncs = 1
    with pytest.raises(OSError, match="Input/output"):
        replica.sync()
    assert replica.log.durability.acknowledgeable_end == Position(1, 1)
    replica.store.fail(PARTITION_ID, "EIO")
    if stop == "clean":
        replica.stop()
    elif stop == "crash without a page":
        replica.lose_page()
    replica.start()
    assert replica.trusted == (stop == "crash without a page")
    assert replica.log.durability.acknowledgeable_end == Position(1, 2)
    replica.lose_power(0.0)
    replica.start()
    assert replica.values() == [b"a", b"b"]


def test_a_sync_that_fails_at_a_start_stops_only_that_replica():
    replica = started(b"a")
    replica.store.take(8, "other", 0).begin_epoch(1)
    replica.disk.failing_syncs = 1
    replica.open_store()
    assert (list(replica.store.failed), replica.store.trusted) == ([PARTITION_ID], [8])
    replica.start()
    assert (replica.trusted, replica.values()) == (False, [b"a"])


def test_a_sync_that_fails_at_a_stop_leaves_the_replica_suspect():
    replica = started(b"a")
    replica.disk.failing_syncs = 1
    replica.stop()
    replica.start()
    assert not replica.trusted


@pytest.mark.parametrize("changes", range(16))
def test_a_crash_in_recovery_cannot_restore_trust_by_removing_the_evidence(changes):
    replica = started(b"a", b"b", syncing=True)
    replica.sync()
    replica.disk.flip(replica.paths()[0], 61 + 69 + 65)
    replica.lose_power()
    crash_after(replica.disk, changes)
    with contextlib.suppress(Crash):
        replica.open_store()
    replica.disk.before_change = None
    replica.lose_power()
    replica.start()
    assert (replica.trusted, replica.values()) == (False, [b"a"])
