"""Disks that tear, rot, fill up, fail, or come back from a backup."""

import copy
import errno
from unittest.mock import patch

import pytest

from tests.scenarios.stage import Stage, in_both_modes
from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC, make_batch
from tinylog_raft.errors import StorageError, UnknownOutcomeError, UnreadableError
from tinylog_raft.metadata.commands import DeleteTopic
from tinylog_raft.storage.checkpoint import INDEX, STATE
from tinylog_raft.storage.damage import SET_ASIDE


def with_one_replica(seed, **settings):
    sim = Stage(seed, nodes=1, replicas=1, **settings)
    return sim, sim.leader()


def content(node, path):
    return node.disk.read(path, 0, node.disk.size(path))


def overwrite(node, path, data):
    node.disk.truncate(path, 0)
    node.disk.write(path, 0, data)
    node.disk.sync(path)


def lose_power_and_damage(sim, node, value):
    path = sim.log(node).segments[-1].path
    node.lose_power()
    sim.flip_bit(node, path, content(node, path).index(value))
    return path


def test_a_last_batch_behind_damage_is_not_moved_by_a_flip_in_its_offset(seed):
    """No checksum covers an offset, and after a power cut nothing says where the log ended."""
    sim, node = with_one_replica(seed)
    sim.commit_everywhere(b"sound", b"rots")
    last_at = sim.log(node).segments[-1].size
    sim.commit_everywhere(b"last")
    path = lose_power_and_damage(sim, node, b"rots")
    sim.flip_bit(node, path, last_at + 4)
    sim.start(node)
    require(sim.log(node).end.offset <= 3, "no record moves to another offset", sim.log(node).end)
    assert any(SET_ASIDE in name for name in node.disk.names(sim.log(node).directory))


def test_damage_in_the_middle_is_not_a_torn_tail(seed):
    """Cut there, B would agree with C that two committed records never existed."""
    sim = Stage(seed, commit="majority", fsync="always")
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"shared")
    sim.starve(c)
    sim.commit(b"rots on b")
    sim.commit(b"after it")
    a.crash()
    lose_power_and_damage(sim, b, b"rots on b")
    sim.start(b)
    sim.stays_leaderless()
    assert sim.log(b).damaged
    sim.ends_with(b"shared", b"rots on b", b"after it")


def test_an_only_copy_keeps_its_damaged_bytes_and_says_so(seed):
    """The records on both sides are still served, at their own offsets."""
    sim, node = with_one_replica(seed)
    sim.commit_everywhere(b"before", b"rots", b"after")
    path = lose_power_and_damage(sim, node, b"rots")
    damaged = content(node, path)
    sim.start(node)
    require(content(node, path).startswith(damaged), "an only copy keeps its bytes")
    sim.wait_for_leader(node)
    sim.run(0.1)
    assert sim.read(node, 0) == [b"before"]
    with pytest.raises(UnreadableError, match="offsets 1 to 1 are damaged"):
        sim.read(node, 1)
    assert sim.read(node, 2) == [b"after"]


def test_a_log_is_deleted_only_by_a_committed_delete(seed):
    """B starts with metadata from before the topic existed, so its log looks like an orphan."""
    sim = Stage(seed)
    _, b, _ = sim.replicas()
    sim.commit_everywhere(b"kept")
    sim.starve(b)
    b.crash()
    b.raft_rows = sim.bootstrap_rows()
    sim.start(b)
    sim.run(0.1)
    assert sim.values(b) == [b"kept"]
    b.crash()
    sim.command(DeleteTopic(TOPIC, bytes(16)))
    sim.start(b)
    sim.run(0.1)
    assert b.disk.names("/data/logs") == []


def test_a_failed_fsync_is_never_retried(seed):
    """The kernel has dropped the bytes, and a second sync would report success."""
    sim, node = with_one_replica(seed)
    sim.commit(b"synced")
    node.disk.failing_syncs = 1
    write = sim.answer(sim.send(node, b"dropped"))
    node.lose_power(survival=0)
    sim.ends_with(b"synced")
    assert isinstance(write.error, UnknownOutcomeError)


def half_a_batch(node, segments):
    node.disk.write(segments[-1].path, segments[-1].size, make_batch([b"torn" * 99]).data[:40])


def zeros(node, segments):
    node.disk.write(segments[-1].path, segments[-1].size, bytes(4096))


def a_stale_index(node, segments):
    overwrite(node, segments[1].stem + INDEX, content(node, segments[0].stem + INDEX))


def empty_checkpoints(node, segments):
    for segment in segments:
        overwrite(node, segment.stem + STATE, b"")


@pytest.mark.parametrize("debris", [half_a_batch, zeros, a_stale_index, empty_checkpoints])
def test_what_a_power_loss_leaves_behind_costs_no_record(seed, debris):
    """Every record is found at its offset, the log stays trusted, and it takes new writes."""
    sim, node = with_one_replica(seed, segment_bytes=50_000)
    values = [b"%x" % number * (6000 + 100 * number) for number in range(16)]
    sim.commit_everywhere(*values)
    segments = sim.log(node).segments
    assert len(segments) == 3
    node.lose_power(survival=1)
    debris(node, segments)
    sim.start(node)
    sim.wait_until_quiet()
    for offset in reversed(range(len(values))):  # Backwards, so that each read needs the index.
        try:
            assert sim.read(node, offset, max_bytes=1) == [values[offset]]
        except UnreadableError as error:
            require(False, "sound records stay readable", error)
    assert sim.partition().forced is None
    sim.commit(b"new")
    sim.ends_with(*values, b"new")


def test_a_sync_covers_segments_that_are_already_closed(seed):
    """Three writes arrive at once, and each fills a segment. All are acknowledged; power fails."""
    sim, node = with_one_replica(seed, segment_bytes=1024)
    values = [b"%d" % number * 700 for number in range(3)]
    writes = [sim.send(node, value) for value in values]
    assert [sim.answer(write).offset for write in writes] == [0, 1, 2]
    node.lose_power(survival=0)
    sim.ends_with(*values)


def test_a_cut_is_synced_before_anything_is_appended(seed):
    """Power fails just after the first append. The disk keeps writes, but no unsynced cut."""
    sim = Stage(seed, fsync="always")
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"shared")
    sim.starve(b, c)
    sim.send(a, b"cut" * 500)
    sim.run(0.1)
    sim.delay_syncs(a, 0.1)
    sim.fail_over(to=b)
    sim.run_until(lambda: sim.log(a).end == sim.log(b).end, "A to copy the epoch marker")
    log = sim.log(a)
    file = a.disk._find(log.segments[-1].path)
    file.unsynced = [(at, data) for at, data in file.unsynced if data is not None]
    a.lose_power(survival=1)
    a.start()
    set_aside = [name for name in a.disk.names(log.directory) if name.endswith(SET_ASIDE)]
    require(not set_aside, "old and new bytes are never mixed", *set_aside)
    assert sim.partition().id in a.store.trusted
    sim.ends_with(b"shared")


def test_a_full_disk_refuses_writes_and_keeps_the_log(seed):
    """The part of a batch that fitted is taken back. Reads go on, and so do writes once it can."""
    sim, node = with_one_replica(seed)
    sim.commit(b"before")
    path = sim.log(node).segments[-1].path
    before = content(node, path)
    node.disk.is_full = True
    refusal = sim.send(node, b"refused" * 200).error
    require(isinstance(refusal, StorageError), "a full disk only refuses the write", refusal)
    require(content(node, path) == before, "a refused write leaves no bytes")
    sim.run(5)
    assert sim.read(node, 0) == [b"before"]
    node.disk.is_full = False
    assert sim.commit(b"after") == 1
    sim.ends_with(b"before", b"after")


def test_a_topic_can_be_deleted_from_a_full_disk(seed):
    """That is how an operator frees disk space."""
    sim, node = with_one_replica(seed)
    sim.commit(b"in the way")
    node.disk.is_full = True
    sim.command(DeleteTopic(TOPIC, bytes(16)))
    sim.run(0.1)
    assert node.disk.names("/data/logs") == []


def judging_only_registered_nodes(checker):
    """A directory cannot know that it is an old copy until it hears from the cluster."""
    lacks = checker._lacks

    def is_registered_and_lacks(history, node):
        return node.core and node.core.context.incarnation and lacks(history, node)

    return patch.object(checker, "_lacks", is_registered_and_lacks)


def test_a_directory_restored_from_an_old_copy_is_suspect(seed):
    """The copy was taken after a clean stop, so nothing in it shows that a record is missing."""
    sim = Stage(seed, commit="majority", fsync="always")
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"in the copy")
    sim.stop(b)
    backup = copy.deepcopy((b.disk, b.raft_rows))
    sim.start(b)
    sim.wait_until_quiet()
    sim.starve(c)
    sim.commit(b"on a and b")
    a.crash()
    b.lose_power()
    b.disk, b.raft_rows = backup
    with judging_only_registered_nodes(sim.checker):
        for _ in range(3):  # More starts than it has missed must not make up for those.
            b.start()
            b.crash()
        sim.start(b)
    sim.stays_leaderless()
    assert sim.partition().suspects == (b.id,)
    sim.ends_with(b"in the copy", b"on a and b")


@in_both_modes
def test_a_stopped_replica_is_not_taken_back_on_what_it_held_before(seed, commit):
    """Its node goes on fetching another partition from the same leader, and so seems alive."""
    sim = Stage(seed, nodes=3, partitions=4, commit=commit)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"held")
    b.step(b.core.replicas.fail, sim.partition().id, OSError(errno.EIO, "Input/output error"))
    sim.run(1.0)
    settled = sim.partition()
    sim.run(5.0)
    assert sim.partition() == settled
    assert settled.isr == (a.id, c.id)
