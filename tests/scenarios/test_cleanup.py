"""Retention and compaction, with replicas that are away meanwhile."""

from unittest.mock import patch

from tests.scenarios.stage import Stage, in_both_modes
from tests.simulation.checker import require
from tests.simulation.cluster import make_batch
from tinylog_raft.metadata.commands import Trim
from tinylog_raft.records.batch import HEADER_BYTES
from tinylog_raft.replication.repair import SCRUB_REST_S

PRODUCER = 7
COMPACTED = {"cleanup": "compact", "segment_age": 100, "tombstone_retention": 0}


def wait_for_expiry(sim, offset, *nodes):
    sim.run_until(lambda: all(sim.log(node).start_offset == offset for node in nodes), "expiry")
    sim.alter(retention=None)


@in_both_modes
def test_a_producer_is_remembered_after_retention_has_taken_its_records(seed, commit):
    """Forgotten, it would have its retry stored twice, or its next batch refused."""
    sim = Stage(seed, commit=commit, retention=1000)
    a, b, c = sim.replicas()
    first, second = (make_batch([b"%d" % number], PRODUCER, number) for number in range(2))
    b.crash()
    sim.commit(first)
    wait_for_expiry(sim, 1, a, c)
    sim.start(b)
    sim.wait_until_quiet()
    a.crash()
    sim.wait_for_leader(b)  # It never saw the batch; it has only the leader's log start snapshot.
    assert [sim.commit(first), sim.commit(second)] == [0, 1]
    sim.ends_with(b"1")


@in_both_modes
def test_a_follower_behind_the_leaders_retention_starts_again_from_its_snapshot(seed, commit):
    """What it would fetch next is gone, and so is the epoch marker of its last epoch."""
    sim = Stage(seed, commit=commit)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"seen by all")
    c.crash()
    sim.commit(b"missed")
    sim.fail_over(to=b)
    sim.commit(b"missed too")
    sim.alter(retention=1000)
    wait_for_expiry(sim, 3, a, b)
    assert sim.commit(b"kept") == 3
    sim.ends_with(b"kept")


@in_both_modes
def test_a_tombstone_waits_for_a_replica_that_still_has_its_key(seed, commit):
    """Had the others dropped it, the absent replica would keep the key for ever."""
    sim = Stage(seed, commit=commit, **COMPACTED)
    a, _, c = sim.replicas()
    sim.commit_everywhere(make_batch([(b"key", b"value")]))
    c.crash()
    sim.commit(make_batch([(b"key", None)]))
    sim.run(8.0)
    require(sim.values(a) == [None], "the tombstone alone is left", sim.values(a))
    sim.settle()
    sim.run_until(lambda: not any(map(sim.values, sim.replicas())), "the tombstone to go")


def test_an_uncommitted_record_does_not_compact_a_committed_one_away(seed):
    """The leader's newer value is truncated after a failover, so the older has to be there."""
    sim = Stage(seed, **COMPACTED)
    a, b, c = sim.replicas()
    sim.commit_everywhere(make_batch([(b"key", b"committed")]))
    sim.starve(b, c)
    sim.send(a, make_batch([(b"key", b"never committed")]))
    sim.run(6.0)
    a.crash()
    sim.feed(b, c)
    sim.wait_for_leader(b)
    sim.ends_with(b"committed")


def test_a_deposed_leader_cannot_expire_records_by_settings_since_changed(seed):
    """It has not heard that retention was turned off, and its verdict arrives late."""
    sim = Stage(seed, retention=8000)
    a, b, _ = sim.replicas()
    sim.commit_everywhere(b"kept")
    sim.isolate(a)
    sim.wait_for_leader(b)
    sim.alter(retention=None)
    sim.run(10.0)
    sim.settle()
    sim.run(2.0)
    sim.ends_with(b"kept")


@patch("tinylog_raft.replication.cleaner.WORK_PER_TICK", 1)
def test_a_pass_ends_when_compaction_is_turned_off(seed):
    """Someone who turned it on by mistake keeps what is left."""
    sim = Stage(seed, nodes=1, replicas=1, segment_bytes=1024)
    values = [b"%d" % number for number in range(40)]
    sim.commit_everywhere(*(make_batch([(b"key", value)]) for value in values))
    sim.alter(cleanup="compact")
    sim.run(1.5)
    sim.alter(cleanup="delete")
    sim.run(10.0)
    sim.ends_with(*values)


def test_a_pause_does_not_age_the_records_written_after_it(seed):
    """The write is handled before the node has next looked at the date."""
    sim = Stage(seed, nodes=1, replicas=1, retention=5000)
    [node] = sim.nodes
    node.pause()
    sim.send(node, b"new")
    sim.run(60.0)
    node.resume()
    sim.run(3.0)
    sim.ends_with(b"new")


def test_damage_in_expired_records_needs_no_other_copy(seed):
    """Only this follower's segment still has them, and its hole would keep it out of the ISR."""
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"expired")
    for node in a, c:
        node.step(sim.log(node).roll)
    sim.commit_everywhere(b"kept")
    sim.history().log_start = 1  # Deleted on request, so not for the checker to find due.
    sim.command(Trim(sim.partition().id, 1))
    sim.run_until(lambda: sim.log(a).start_offset == sim.log(c).start_offset == 1, "expiry")
    sim.flip_bit(b, sim.log(b).segments[0].path, 2 * HEADER_BYTES + 3)
    sim.run(SCRUB_REST_S + 2)
    sim.ends_with(b"kept")


def test_followers_hear_of_a_quiet_partitions_commit_beside_a_busy_one(seed):
    """They share a fetch stream that is never idle. Untold, the followers would never expire."""
    sim = Stage(seed, nodes=3, partitions=4, retention=2000)
    quiet = next(index for index in range(1, 4) if sim.replicas(index)[0] is sim.replicas()[0])
    with sim.steady_writes(every=0.05):
        sim.write(b"quiet", quiet)
        logs = [sim.log(node, quiet) for node in sim.nodes]
        sim.run_until(lambda: all(log.start_offset == 1 for log in logs), "every copy to expire")
