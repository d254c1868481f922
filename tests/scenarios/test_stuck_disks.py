"""Disks that do not finish their syncs."""

import itertools

import pytest

from tests.scenarios.stage import Stage, in_both_modes
from tests.scenarios.test_cut_off import require_service
from tests.simulation.checker import require
from tests.simulation.clients import Consumer, IdempotentProducer
from tinylog_raft.broker.status import status
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.settings import Settings


def begin(seed, commit="isr", is_controller=False):
    sim = Stage(seed, nodes=3, commit=commit, fsync="always", replica_lag=2000)
    a, b, _ = sim.replicas()
    sim.move_controller(a if is_controller else b)
    sim.run(1)
    return sim, a


@in_both_modes
@pytest.mark.parametrize("is_controller", [False, True])
def test_clients_leave_a_leader_whose_disk_is_stuck(seed, commit, is_controller):
    sim, a = begin(seed, commit, is_controller)
    clients = producer, consumer = IdempotentProducer(sim, 0), Consumer(sim, 0)
    sim.run_until(lambda: producer.successes and consumer.successes, "a first write and read")
    a.disk_is_hung = True
    require_service(sim, clients, a)
    for node in sim.nodes:
        assert f"{a.address} has a disk that is stuck" in str(status(node.core)["problems"])
    producer.is_running = False
    sim.settle()


def test_a_stuck_leader_is_replaced_in_time_even_if_another_disk_is_slow(seed):
    sim, a = begin(seed)
    sim.replicas()[2].disk.write_delay_s = 0.05
    a.disk_is_hung = True
    sim.send(a, b"stuck")
    is_replaced = sim.clock.run(15, lambda: sim.leader() not in (None, a))
    require(is_replaced, "a slow disk is preferred to a stuck one")
    sim.commit(b"served")


def test_a_new_topic_is_not_left_with_a_leader_whose_disk_is_stuck(seed):
    """The node cannot save the entry that creates the topic, so it never takes its roles."""
    sim, a = begin(seed)
    a.disk_is_hung = True
    sim.command(commands.CreateTopic("new", bytes(16), Settings(partitions=3)))

    def leaders():
        state = sim.checker.state
        return {partition.leader for partition in state.partitions_of(state.topics["new"])}

    assert a.id in leaders()
    sim.run_until(lambda: not leaders() & {a.id, None}, "other leaders", within=5)


def test_nobody_is_replaced_if_every_disk_is_stuck(seed):
    """Only the leader has a sync running at first, so the others look well."""
    sim = Stage(seed, nodes=3, replicas=1, fsync="always")
    [a] = sim.replicas()
    sim.run(1)
    for node in sim.nodes:
        node.disk_is_hung = True
    write = sim.send(a, b"slow")
    sim.run(2.9)
    sim.heal()
    sim.run(3)
    require(sim.partition().epoch == 1, "slow disks depose nobody", sim.partition())
    assert write.offset == 0


@pytest.mark.parametrize("slow", ["controller", "followers", "all"])
def test_a_slow_save_of_the_metadata_causes_no_election(seed, slow):
    """Raft's messages wait for the save, for longer than any election timeout."""
    sim, a = begin(seed, is_controller=True)
    raft = a.core.metadata_log.raft
    term, outcomes = raft.term, []
    for node in sim.nodes:
        node.disk_is_hung = slow in ("all", "controller" if node is a else "followers")
    sim.submit(a, commands.CreateTopic("new", bytes(16), Settings()), outcomes.append)
    has_changed = sim.clock.run(6 if slow == "all" else 1.8, lambda: not raft.is_leader)
    sim.heal()
    sim.run_until(lambda: outcomes, "the command")
    require(not has_changed and raft.term == term, "a slow sync causes no election")


@pytest.mark.parametrize("other", ["slow", "unprobed"])
def test_a_controller_whose_save_never_ends_is_replaced(seed, other):
    """A node reports no probes if it runs an older release, or if its disk has no room for them."""
    sim = Stage(seed, nodes=3, fsync="always", replica_lag=2000)
    a, b, c = sim.replicas()
    sim.move_controller(c)
    if other == "slow":
        b.sync_delay_s = 0.45
    else:
        b.probe_disk = lambda done: done(None)
    c.disk_is_hung = True
    sim.send(a, b"waits for C")
    is_served = sim.clock.run(20, lambda: sim.log(a).high_watermark.offset == 1)
    require(is_served, "a stuck controller is not waited for without end")


@pytest.mark.parametrize("delay_s", [1, 4])
def test_nobody_is_replaced_if_every_disk_is_slow(seed, delay_s):
    sim, _ = begin(seed)
    sim.alter(replica_lag=60_000)
    for node in sim.nodes:
        node.disk_delay_s = delay_s
    with sim.steady_writes(every=0.2):
        sim.run(20)
        require(sim.partition().epoch == 1, "slow disks depose nobody", sim.partition())
        sim.heal()


def test_a_node_that_hears_the_controller_is_not_cut_off_while_raft_is_late(seed):
    sim, a = begin(seed)
    sim.hide_metadata_from(a)
    sim.run_until(lambda: a.core.metadata_log.raft.leader is None, "an election timeout")
    require(not sim.clock.run(3, lambda: a.core.context.is_cut_off), "it is not cut off")


def test_slow_disks_stop_no_write_that_needs_no_sync(seed):
    sim = Stage(seed, nodes=3, fsync="never")
    for node in sim.nodes:
        node.disk_delay_s = 1
    with sim.steady_writes(every=0.1) as writes:
        for number in range(10):
            sim.submit(sim.nodes[0], commands.CreateTopic(f"t{number}", bytes(16), Settings()))
            sim.run(3)
    errors = {str(write.error) for write in writes if write.error}
    require(not errors, "slow disks refuse no write", errors)


@pytest.mark.parametrize("nodes", [1, 2, 3])
def test_nobody_is_replaced_if_only_the_raft_stores_are_quick(seed, nodes):
    sim = Stage(seed, nodes=nodes, replicas=1, partitions=nodes, fsync="always")
    for index in range(nodes):
        sim.delay_syncs(sim.leader(index), 6)
        sim.send(sim.leader(index), b"slow", index)
    sim.run(5)
    down = [node for node in sim.nodes if not sim.checker.state.is_up(node.id)]
    require(not down, "slow disks depose nobody", down)


def is_ever_stuck(sim, node, within_s):
    context = node.core.context
    return sim.clock.run(within_s, lambda: context.syncs.is_stuck(context.now))


def test_a_queue_of_quick_syncs_is_no_stuck_disk(seed):
    """One thread runs ten syncs of half a second each."""
    sim = Stage(seed, nodes=1, replicas=1, partitions=10, fsync="always")
    [node] = sim.nodes
    in_background, turns = node.in_background, itertools.count(1)
    node.in_background = lambda *job: sim.clock.after(next(turns) / 2, in_background, *job)
    for index in range(10):
        sim.send(node, b"queued", index)
    require(not is_ever_stuck(sim, node, 6), "a busy disk is not stuck")


def test_a_learners_long_sync_is_no_stuck_disk(seed):
    """It may be syncing a whole backlog, and no commit waits for it."""
    sim = Stage(seed)
    a, b, _ = sim.replicas()
    learner = sim.bystanders[-1]
    sim.commit_everywhere(b"backlog")
    sim.delay_syncs(learner, 4)
    sim.move(a, b, learner)
    require(not is_ever_stuck(sim, learner, 3.5), "a busy disk is not stuck")


def test_a_node_stays_down_until_its_sync_ends(seed):
    """Its Raft store works, so it knows that it was marked down."""
    sim, a = begin(seed)
    sim.delay_syncs(a, 8)
    sim.send(a, b"stuck")
    is_up = lambda: sim.checker.state.is_up(a.id)  # noqa: E731
    sim.run_until(lambda: not is_up(), "the node to be marked down")
    for node in sim.replicas()[1:]:
        node.sync_delay_s = 0.45  # It would not be marked down now.
    require(not sim.clock.run(3, is_up), "a node with a stuck disk stays down")
    sim.run_until(is_up, "the node to be marked up")
