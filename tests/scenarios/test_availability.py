"""Faults and planned changes that writes should outlast."""

from tests.scenarios.stage import Stage, in_both_modes
from tests.simulation.checker import require
from tinylog_raft.errors import StorageError, UnknownOutcomeError


def seconds_to_commit_with_a_paused_follower(sim):
    sim.replicas()[2].pause()
    began = sim.clock.now
    sim.commit(b"during the pause")
    return sim.clock.now - began


def test_a_majority_commits_at_once_with_one_follower_paused(seed):
    """The other two replicas are enough."""
    sim = Stage(seed, commit="majority", replica_lag=2000)
    waited = seconds_to_commit_with_a_paused_follower(sim)
    require(waited < 0.05, "a slow minority delays nothing", waited)
    sim.ends_with(b"during the pause")


def test_an_isr_waits_replica_lag_for_a_paused_follower_and_goes_on(seed):
    """The first write waits until the follower is dropped, and the next does not wait."""
    sim = Stage(seed, replica_lag=2000)
    assert 1.7 < seconds_to_commit_with_a_paused_follower(sim) < 2.5
    dropped_at = sim.clock.now
    sim.commit(b"after the drop")
    assert sim.clock.now - dropped_at < 0.05
    sim.ends_with(b"during the pause", b"after the drop")


@in_both_modes
def test_a_leader_cut_off_from_its_followers_resigns(seed, commit):
    """Its heartbeats still arrive, so the controller sees nothing wrong."""
    sim = Stage(seed, commit=commit, replica_lag=300)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"before")
    sim.cut_records(a)
    sim.wait_for_leader(b)
    sim.wait_for_isr(b, c)
    sim.commit(b"after")
    sim.ends_with(b"before", b"after")


@in_both_modes
def test_a_leader_with_a_full_disk_resigns(seed, commit):
    """Another replica has disk space, and writes go on there."""
    sim = Stage(seed, commit=commit, replica_lag=300)
    a, b, _ = sim.replicas()
    large = b"." * 1000
    a.disk.is_full = True
    assert isinstance(sim.send(a, large).error, StorageError)
    sim.wait_for_leader(b)
    sim.commit(large)
    sim.ends_with(large)


def test_only_the_first_partition_waits_for_a_full_disk(seed):
    """A transaction writes to several in turn, and would wait for each of them."""
    sim = Stage(seed, nodes=3, partitions=3, replica_lag=2000)
    large, full = b"." * 1000, sim.replicas()[1]
    full.disk.is_full = True
    sim.commit(large)
    began = sim.clock.now
    writes = [sim.answer(sim.send(sim.leader(index), large, index)) for index in (1, 2)]
    is_quick = sim.clock.now - began < 0.5 and not any(write.error for write in writes)
    require(is_quick, "no other partition waits for the full disk", writes)
    full.disk.is_full = False
    sim.run_until(sim.is_healthy, "the node to rejoin")


def test_a_cluster_recovers_after_every_disk_was_full(seed):
    sim = Stage(seed, nodes=3, replica_lag=2000)
    for node in sim.nodes:
        node.disk.is_full = True
    with sim.steady_writes(every=0.1, leader_may_die=True):
        sim.run(8)
    for node in sim.nodes:
        node.disk.is_full = False
    sim.run_until(sim.is_healthy, "a healthy cluster")
    sim.run_until(lambda: sim.leader() is sim.replicas()[0], "the preferred leader")


def require_known_outcomes(sim, writes):
    unknown = [w.error for w in writes if isinstance(w.error, UnknownOutcomeError)]
    require(not unknown, "a leadership transfer leaves no outcome unknown", *unknown[:1])
    sim.ends_with(*sim.acknowledged(writes))


@in_both_modes
def test_a_stopping_leader_finishes_its_writes_and_transfers_leadership(seed, commit):
    """Its followers are slow, so writes are always pending. Each is acknowledged or refused."""
    sim = Stage(seed, commit=commit)
    a, b, c = sim.replicas()
    sim.delay_messages(b, 0.03)
    sim.delay_messages(c, 0.03)
    with sim.steady_writes(every=0.01) as writes:
        sim.run(0.2)
        sim.stop(a)
        require(sim.leader() is not a, "a leader transfers leadership before it stops")
        sim.run(0.8)
    assert writes[-1].offset is not None
    require_known_outcomes(sim, writes)


@in_both_modes
def test_the_preferred_leader_gets_its_partition_back(seed, commit):
    """Once it has been in sync for a while, and after the pending writes are finished."""
    sim = Stage(seed, commit=commit)
    a, b, c = sim.replicas()
    sim.fail_over(to=b)
    sim.delay_messages(a, 0.03)
    sim.delay_messages(c, 0.03)
    sim.run(2.5)
    with sim.steady_writes(every=0.01) as writes:
        sim.run_until(lambda: sim.leadership(a), "A to lead again", within=2)
        sim.run(0.1)
    assert writes[0].offset == 0
    assert writes[-1].offset is not None
    require_known_outcomes(sim, writes)


@in_both_modes
def test_a_leadership_transfer_refuses_writes_no_longer_than_it_must(seed, commit):
    """A leader resigns when its last write commits, not at its next reconcile."""
    sim = Stage(seed, commit=commit)
    a, b, _ = sim.replicas()
    sim.fail_over(to=b)
    sim.delay_messages(a, 0.005)
    sim.run(2.5)
    with sim.steady_writes(every=0.002) as writes:
        sim.run_until(lambda: sim.leadership(a), "A to lead again", within=2)
    refused_s = 0.002 * sum(write.offset is None for write in writes)
    require(0 < refused_s < 0.1, "a leadership transfer is brief", refused_s)


def test_a_node_that_hears_nobody_does_not_unseat_the_controller(seed):
    """Its own messages arrive, so each election that it called would raise everyone's term."""
    sim = Stage(seed)
    controller, deaf = sim.bystanders
    term = controller.core.metadata_log.raft.term
    sim.network.block(None, [deaf])
    sim.run(3)
    sim.heal()
    sim.run(1)
    require(controller.core.metadata_log.raft.term == term, "a deaf node raises no term")
    assert sim.controller() is controller


def test_a_controller_that_hears_nobody_steps_down(seed):
    """Its heartbeats would keep the others from electing one that can replace a dead leader."""
    sim = Stage(seed)
    a, b, _ = sim.replicas()
    sim.network.block(None, [sim.controller()])
    a.crash()
    sim.wait_for_leader(b)
    sim.commit(b"after the failover")
    sim.ends_with(b"after the failover")
