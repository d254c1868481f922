"""Retention, compaction and truncation wait for their syncs, and other things happen meanwhile."""

import pytest

from tests.scenarios.stage import Stage
from tests.simulation.checker import require
from tests.simulation.cluster import make_batch
from tinylog_raft.metadata.commands import Trim
from tinylog_raft.replication.syncer import CHANGE_SYNCS_MAX
from tinylog_raft.storage.checkpoint import STATE


def hold_syncs(node):
    """Returns the work on its logs that has begun. Each piece ends only when it is called."""
    held, in_background = [], node.in_background
    node.in_background = lambda job, done: held.append(lambda: in_background(job, done))
    return held


def release(node, held):
    del node.in_background
    for each in held:
        each()


def with_keys_to_compact(seed, **settings):
    sim = Stage(seed, segment_bytes=1024, segment_age=100, **settings)
    values = [b"%d" % number for number in range(40)]
    sim.commit_everywhere(*(make_batch([(b"key", value)]) for value in values))
    sim.history().compacts = True
    return sim, sim.leader(), values


def test_writes_go_on_while_retention_waits_for_its_sync(seed):
    sim = Stage(seed, segment_bytes=1024)
    a = sim.leader()
    sim.commit_everywhere(*[bytes(600)] * 4)
    log, held = sim.log(a), hold_syncs(a)
    first = log.segments[0].path
    sim.history().log_start = 3  # Deleted on request, so not for the checker to find due.
    sim.command(Trim(sim.partition().id, 3))
    sim.run_until(lambda: log.start_offset == 3, "retention")
    sim.commit(b"live")
    require(a.disk.size(first), "a segment stays until the log start is synced")
    release(a, held)
    sim.run_until(lambda: not any(n.disk.size(first) for n in sim.replicas()), "the removal")
    sim.ends_with(bytes(600), b"live")


def cut_but_not_synced(seed):
    """A has truncated its log, which had a checkpoint past the cut, and its syncs are held."""
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"shared")
    sim.starve(b, c)
    sim.send(a, b"cut" * 500)
    sim.log(a).durability.checkpoint()
    sim.write_back(a)
    held = hold_syncs(a)
    sim.fail_over(to=b)
    sim.run_until(lambda: sim.log(a).end.offset == 1, "the cut")
    return sim, a, held


def test_a_file_is_cut_only_once_its_checkpoint_is_gone_for_good(seed):
    sim, a, held = cut_but_not_synced(seed)
    segment = sim.log(a).segments[0]
    sim.run(0.5)
    assert not a.disk.size(segment.stem + STATE)
    require(a.disk.size(segment.path) > segment.size, "a checkpoint never outlives its bytes")
    require(len(held) == 1, "no sync vouches for a file that is not cut yet")
    release(a, held)
    sim.feed(*sim.replicas())
    sim.ends_with(b"shared")


@pytest.mark.parametrize("sync_ends", [True, False])
def test_a_new_leader_syncs_its_cut_before_its_epoch_marker(seed, sync_ends):
    sim, a, held = cut_but_not_synced(seed)
    sim.fence()
    sim.wait_for_leader(a)
    sim.feed(*sim.replicas())
    epoch = sim.partition().epoch
    assert sim.send(a, b"refused").error
    if sync_ends:
        release(a, held)
        sim.run_until(lambda: sim.log(a).end.epoch == epoch, "the epoch marker", within=0.05)
    else:
        sim.run(6.0)
        require(sim.partition().epoch > epoch, "a leader that cannot write resigns")
        release(a, held)
    sim.settle()
    sim.commit(b"next")
    sim.ends_with(b"shared", b"next")


def test_a_clean_stop_finishes_a_cut(seed):
    sim, a, _ = cut_but_not_synced(seed)
    sim.feed(*sim.replicas())
    sim.stop(a)
    del a.in_background
    a.lose_power()
    a.start()
    assert (sim.partition().id in a.store.trusted, sim.values(a)) == (True, [b"shared"])


def test_a_log_syncs_until_its_synced_flag_is_gone_for_good(seed):
    """A power loss would bring the flag back, and the shorter log would be trusted."""
    sim = Stage(seed, fsync="always")
    b = sim.replicas()[1]
    sim.commit_everywhere(b"synced")
    held = hold_syncs(b)
    sim.alter(fsync="never")
    sim.run(0.3)
    write = sim.send(sim.leader(), b"not synced")
    sim.run(0.3)
    require(not write.is_answered, "a log with the synced flag acknowledges only synced records")
    release(b, held)
    assert sim.answer(write).offset == 1
    sim.run_until(lambda: not sim.log(b).durability.syncing, "the change")


def test_changes_to_many_logs_leave_threads_for_the_syncs(seed):
    sim = Stage(seed, nodes=3, partitions=12, fsync="always")
    node = sim.nodes[0]
    sim.run(1.0)
    held = hold_syncs(node)
    sim.alter(fsync="never")
    sim.run(0.5)
    require(len(held) == CHANGE_SYNCS_MAX, "changes leave threads for the syncs", len(held))
    release(node, held)
    logs = node.store.logs.values()
    sim.run_until(lambda: not any(log.durability.syncing for log in logs), "every change")


def test_a_log_counts_as_compacted_only_once_that_is_durable(seed):
    """The others would drop a tombstone, and a power loss here would then bring its key back."""
    sim, a, values = with_keys_to_compact(seed, nodes=1, replicas=1)
    log = sim.log(a)
    sim.alter(cleanup="compact")
    sim.run_until(lambda: log.segments[0].is_being_replaced, "a draft")
    first = log.segments[0]
    sim.run_until(lambda: log.segments[0] is not first, "the rename")
    require(log.compacted_to == 0, "compaction counts only once it is durable")
    sim.run_until(lambda: log.compacted_to == len(values), "compaction")
    sim.ends_with(values[-1])


def test_segments_get_their_checkpoints_back_if_their_draft_is_abandoned(seed):
    sim, a, values = with_keys_to_compact(seed)
    first = sim.log(a).segments[0]
    sim.alter(cleanup="compact")
    sim.run_until(lambda: first.is_being_replaced, "a draft")
    held = hold_syncs(a)
    sim.run_until(lambda: not a.disk.size(first.stem + STATE))
    assert sim.read(a, 1, max_bytes=1) == [values[1]]
    sim.log(a).on_segments_changed()  # As when a read finds a hole.
    release(a, held)
    sim.run_until(lambda: not first.is_being_replaced, "the sync")
    require(sim.log(a).segments[0] is first, "an outdated draft is not used")
    require(a.disk.size(first.stem + STATE), "an abandoned draft costs no checkpoint")
