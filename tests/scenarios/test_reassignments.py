"""Replicas that an operator chooses."""

import pytest

from tests.scenarios.stage import Stage, in_both_modes
from tests.scenarios.test_moves import STEPS, begin, hold, wait_for_replicas
from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC
from tinylog_raft.errors import ConflictError, TinylogError
from tinylog_raft.metadata.commands import Admit, FinishMove, Leave, Reassign, Reshape


def reassign(sim, *nodes, index=0):
    sim.command(Reassign(sim.partition(index).id, tuple(node.id for node in nodes)))


def cancel(sim):
    """Return the refusal, if there is one."""
    try:
        sim.command(Reassign(sim.partition().id, None))
    except TinylogError as refusal:
        return refusal
    return None


def reassign_without_admission(sim, *nodes):
    admission = hold(sim, Admit)
    reassign(sim, *nodes)
    sim.run_until(lambda: admission.caught, "the learner to catch up")
    return admission


@in_both_modes
@pytest.mark.parametrize("step", ["learning", "joint"])
@pytest.mark.parametrize("victim", ["incoming", "controller"])
def test_a_reassignment_outlasts_a_power_loss(seed, commit, step, victim):
    sim, _, b, c, d = begin(seed, commit, replica_lag=500)
    node = d if victim == "incoming" else sim.controller()
    with sim.steady_writes(every=0.05, leader_may_die=True) as writes:
        reassign(sim, d, b, c)
        sim.run_until(lambda: STEPS[step](sim.partition()), step)
        node.lose_power()
        sim.run(7 if node is d else 2.5)
        node.start()
        wait_for_replicas(sim, d, b, c)
    sim.settle()
    assert (sim.partition().requested, sim.partition().pinned) == ((), 3)
    assert set(sim.values(sim.leader())) >= {b"shared", *sim.acknowledged(writes)}


@in_both_modes
def test_a_reassignment_changes_the_number_of_replicas_for_good(seed, commit):
    sim, a, b, c, d = begin(seed, commit)
    for nodes, min_isr in ([d], 1), ([a, b, c], 2):
        reassign(sim, *nodes)
        wait_for_replicas(sim, *nodes)
        sim.run(1)
        assert (sim.replicas(), sim.partition().min_isr) == (nodes, min_isr)
        assert sim.checker.state.topics[TOPIC].settings.replicas == len(nodes)
    sim.ends_with(b"shared")


def test_the_planner_leaves_chosen_replicas_alone(seed):
    sim = Stage(seed, replicas=1, partitions=6)
    a, b = sim.nodes[:2]
    chosen = [[a]] * 5 + [[a, b]]
    for index, nodes in enumerate(chosen):
        reassign(sim, *nodes, index=index)
    sim.run_until(lambda: not any(sim.partition(i).requested for i in range(6)), "the moves")
    sim.stop(sim.nodes[-1])
    sim.start(sim.nodes[-1])  # A node that returns has the planner balance again.
    sim.run(2)
    found = [sim.replicas(index) for index in range(6)]
    require(found == chosen, "chosen replicas stay", found)


@in_both_modes
def test_chosen_replicas_still_leave_a_node_that_leaves(seed, commit):
    sim, a, b, c, _ = begin(seed, commit)
    reassign(sim, a, b, c)
    sim.command(Leave(c.id, False))
    sim.run_until(lambda: c.is_gone, "C to leave")
    assert (len(sim.replicas()), sim.partition().pinned) == (3, 3)
    sim.ends_with(b"shared")


def test_a_reassignment_that_waits_for_a_node_delays_no_repair(seed):
    sim, a, b, c, d = begin(seed)
    sim.stop(d)
    reassign(sim, a, b, d)
    sim.command(Leave(c.id, False))
    sim.run_until(lambda: c not in sim.replicas(), "C to be emptied", within=4)
    sim.start(d)
    wait_for_replicas(sim, a, b, d)
    sim.ends_with(b"shared")


@in_both_modes
def test_a_cancelled_reassignment_leaves_the_replicas_as_they_were(seed, commit):
    sim, a, b, c, d = begin(seed, commit)
    admission = reassign_without_admission(sim, a, b, d)
    assert cancel(sim) is None
    admission.release()
    sim.run_until(lambda: not d.store.partition_ids, "D to delete its copy")
    sim.run(1)
    assert (sim.replicas(), sim.partition().pinned) == ([a, b, c], 0)
    sim.ends_with(b"shared")


def test_a_cancellation_pins_no_partition_below_min_isr(seed):
    """It would commit with one copy for good, and refuse every write after its next move."""
    sim = Stage(seed, replicas=1, commit="isr")
    sim.commit_everywhere(b"only")
    admission = hold(sim, Admit)
    uuid = sim.checker.state.topic(TOPIC).uuid
    sim.command(Reshape(TOPIC, uuid, {"replicas": 3, "min_isr": 2}))
    sim.run_until(lambda: admission.caught, "the learners to catch up")
    cancel(sim)
    admission.release()
    sim.run(2)
    require(sim.partition().min_isr == 2, "the topic gets its min_isr", sim.partition())
    sim.ends_with(b"only")


def test_a_cancellation_pins_no_more_replicas_than_there_are_nodes(seed):
    sim = Stage(seed, nodes=3, replicas=None)
    *staying, leaving = sim.replicas()
    sim.commit_everywhere(b"kept")
    leaving.pause()
    sim.submit(staying[0], Leave(leaving.id, False))
    sim.run_until(lambda: sim.partition().target, "the move to begin")
    cancel(sim)
    leaving.resume()
    sim.run_until(lambda: leaving.is_gone, "the removal to finish")
    sim.ends_with(b"kept")


def test_a_growth_that_ends_early_still_raises_min_isr(seed):
    """The leader dies in the joint step, so that ends with both sets. Those are the wanted ones."""
    sim = Stage(seed, replicas=1, commit="isr")
    [a] = sim.replicas()
    sim.commit_everywhere(b"only")
    reassign(sim, a, *sim.bystanders[1:3])
    sim.run_until(lambda: sim.partition().former, "the joint step")
    a.lose_power()
    sim.run_until(lambda: not sim.partition().target, "the move to end")
    sim.run(1)
    assert sim.partition().min_isr == 1  # The new replicas are not in sync yet.
    a.start()
    sim.wait_until_quiet()
    sim.run(2)
    require(sim.partition().min_isr == 2, "the topic gets its min_isr", sim.partition())
    sim.ends_with(b"only")


def test_a_joint_move_cannot_be_cancelled(seed):
    sim, a, b, c, d = begin(seed)
    finish = hold(sim, FinishMove)
    reassign(sim, a, b, d)
    sim.run_until(lambda: finish.caught, "the leader to propose the end")
    require(isinstance(cancel(sim), ConflictError), "a joint move is not cancelled")
    reassign(sim, a, b, c)
    finish.release()
    wait_for_replicas(sim, a, b, d)
    wait_for_replicas(sim, a, b, c)
    sim.ends_with(b"shared")


def test_a_cancellation_does_not_drop_what_may_be_the_last_copy(seed):
    sim = Stage(seed, replicas=1, commit="isr")
    [a], d = sim.replicas(), sim.bystanders[1]
    sim.commit_everywhere(b"only")
    reassign_without_admission(sim, d)
    a.destroy()
    sim.stays_leaderless()
    cancel(sim)
    sim.run(1)
    require(d.store.partition_ids, "the last copy is kept")
    sim.command(Leave(a.id, True))
    sim.ends_with(b"only")
