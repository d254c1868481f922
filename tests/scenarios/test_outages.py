"""Every replica goes down, and not all come back whole."""

import pytest

from tests.scenarios.stage import Stage, in_both_modes
from tests.simulation.cluster import make_batch
from tinylog_raft.errors import StaleEpochError


@in_both_modes
def test_a_restarted_leader_reuses_offsets_only_in_a_new_epoch(seed, commit):
    """Power fails when B has synced a batch and the leader has not. The leader returns first."""
    sim = Stage(seed, commit=commit, fsync="always")
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"shared")
    sim.delay_syncs(a, 60)
    sim.starve(c)
    sim.send(a, make_batch([b"old 1", b"old 2", b"old 3"]))
    sim.wait_for_copy(b)
    a.lose_power(survival=0)
    b.lose_power(survival=0)
    sim.start(a)
    sim.wait_for_leader(a)
    sim.send(a, b"new 1")
    sim.send(a, make_batch([b"new 2", b"new 3", b"new 4"]))
    sim.ends_with(b"shared", b"new 1", b"new 2", b"new 3", b"new 4")


@in_both_modes
def test_all_nodes_die_and_the_leader_returns_first_without_its_tail(seed, commit):
    """With the bystanders it has a controller, and still it waits for the other replicas."""
    sim = Stage(seed, commit=commit)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"first")
    sim.write_back(a)
    sim.commit_everywhere(b"second")
    for node in sim.nodes:
        node.crash()
    a.lose_power(survival=0)
    sim.start(a, *sim.bystanders)
    assert sim.values(a) == [b"first"]
    sim.run(2)
    sim.stays_leaderless()
    sim.start(b, c)
    sim.ends_with(b"first", b"second")
    assert sim.partition().forced is None


@in_both_modes
def test_after_power_fails_everywhere_the_longest_log_is_awaited(seed, commit):
    """Every replica is suspect, and the only one that kept the record is the last to return."""
    sim = Stage(seed, commit=commit)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"kept by c")
    for node in a, b, c:
        node.lose_power(survival=node is c)
    sim.start(a, b)
    sim.run(2)
    sim.stays_leaderless()
    sim.ends_with(b"kept by c")
    assert sim.partition().forced.offset == 1


def test_positions_from_before_the_fence_are_not_compared(seed):
    """What B and C reported after one outage arrives during the next. Their logs have grown."""
    sim = Stage(seed, min_isr=1, fsync="never", replica_lag=300)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"first")
    old_reports = sim.hold_log_end_reports(b, c)
    for node in a, b, c:
        node.lose_power(survival=1)
    for node in a, b, c:
        sim.start(node)  # Together, they could elect a controller among themselves.
    sim.stays_leaderless(0.5)
    old_reports.lift()
    sim.wait_until_quiet()
    sim.write_back(a)
    sim.commit_everywhere(b"second")
    sim.cut_records(a)
    sim.wait_for_isr(a)
    sim.hold_log_end_reports(b, c)
    a.lose_power(survival=0)
    sim.start(a)
    sim.run(0.3)
    old_reports.release()
    sim.stays_leaderless()
    sim.ends_with(b"first", b"second")


def lose_the_only_complete_replicas(sim):
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"shared")
    c.crash()
    sim.wait_for_isr(a, b)
    sim.commit(b"missed 1")
    sim.commit(b"missed 2")
    assert sim.read(a, 0) == [b"shared", b"missed 1", b"missed 2"]
    a.crash()
    b.crash()
    sim.start(c)


@in_both_modes
def test_a_stale_replica_is_not_elected_by_default(seed, commit):
    """Only C is up, and it missed two records. The partition waits for one that has them."""
    sim = Stage(seed, commit=commit)
    lose_the_only_complete_replicas(sim)
    sim.run(2)
    sim.stays_leaderless()
    sim.ends_with(b"shared", b"missed 1", b"missed 2")


@in_both_modes
def test_unclean_election_takes_a_stale_replica_and_records_the_loss(seed, commit):
    """The topic prefers writing to waiting, so the complete replicas give way when they return."""
    sim = Stage(seed, commit=commit, unclean_election=True)
    sim.checker.loss_was_accepted = True
    lose_the_only_complete_replicas(sim)
    sim.wait_for_leader(sim.replicas()[2])
    assert sim.partition().forced == (sim.partition().epoch, 1)
    sim.ends_with(b"shared")


def test_a_consumer_can_tell_that_a_forced_election_cut_what_it_read(seed):
    """It stands at offset 3. An operator elects a shorter log, which then grows past offset 3."""
    sim = Stage(seed)
    a, _, c = sim.replicas()
    epoch_read = sim.partition().epoch
    lose_the_only_complete_replicas(sim)
    sim.run(2)
    sim.stays_leaderless(0.1)
    sim.recover()
    sim.wait_for_leader(c)
    sim.start(a)
    sim.wait_for_isr(a, c)
    sim.commit(make_batch([b"new 1", b"new 2", b"new 3"]))
    with pytest.raises(StaleEpochError):
        sim.read(c, 3, epoch=epoch_read)
    assert sim.log(c).epoch_end(epoch_read) == (epoch_read, 1)
    sim.ends_with(b"shared", b"new 1", b"new 2", b"new 3")
