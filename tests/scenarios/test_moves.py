"""Changing which nodes hold a partition."""

import pytest

from tests.scenarios.stage import Stage, in_both_modes
from tests.simulation.checker import require
from tests.simulation.cluster import make_batch
from tinylog_raft.core.messages import Propose
from tinylog_raft.errors import ConflictError, NotLeaderError
from tinylog_raft.metadata.commands import Admit, Appoint, FinishMove, Leave

STEPS = {
    "learning": lambda partition: partition.learners,
    "joint": lambda partition: partition.former,
    "transferred": lambda partition: partition.former and partition.leader in partition.target,
    "finished": lambda partition: not partition.target,
}


def begin(seed, commit="majority", **settings):
    """D holds nothing, and is not the controller."""
    sim = Stage(seed, commit=commit, **settings)
    sim.commit_everywhere(b"shared")
    return sim, *sim.replicas(), sim.bystanders[1]


def hold(sim, step):
    def proposes_it(message):
        return any(isinstance(command, step) for command in getattr(message.entry, "commands", ()))

    return sim.network.block(None, None, Propose, proposes_it)


def learn_without_admission(sim, *target):
    admission = hold(sim, Admit)
    sim.move(*target)
    sim.run_until(lambda: admission.caught, "the learner to catch up")
    return admission


def wait_for_replicas(sim, *nodes):
    sim.run_until(lambda: sim.replicas() == list(nodes) and not sim.partition().target, "the move")


@in_both_modes
def test_a_move_fails_no_write_and_frees_the_old_disk(seed, commit):
    sim, a, b, c, d = begin(seed, commit)
    with sim.steady_writes(every=0.002) as writes:
        sim.move(a, b, d)
        wait_for_replicas(sim, a, b, d)
        sim.run(0.1)
    require(not any(write.error for write in writes), "a move fails no write")
    sim.ends_with(b"shared", *sim.acknowledged(writes))
    sim.run_until(lambda: not c.disk.names("/data/logs"), "C to delete its copy")


@in_both_modes
def test_a_leader_that_moves_away_leaves_no_outcome_unknown(seed, commit):
    sim, _, b, c, d = begin(seed, commit)
    with sim.steady_writes(every=0.002) as writes:
        sim.move(d, b, c)
        wait_for_replicas(sim, d, b, c)
    assert {type(write.error) for write in writes if write.error} <= {NotLeaderError}
    sim.ends_with(b"shared", *sim.acknowledged(writes))


@in_both_modes
@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("victim", ["outgoing", "staying", "incoming", "controller"])
def test_a_move_survives_a_power_loss_at_each_step(seed, commit, step, victim):
    sim, a, b, c, d = begin(seed, commit, replica_lag=500)
    node = {"outgoing": a, "staying": b, "incoming": d, "controller": sim.controller()}[victim]
    with sim.steady_writes(every=0.02, leader_may_die=True) as writes:
        sim.move(d, b, c)
        sim.run_until(lambda: STEPS[step](sim.partition()), step)
        node.lose_power()
        sim.run(2.5)
        node.start()
        sim.run_until(sim.membership.is_at_rest, "rest")
    sim.settle()
    # Only the death of a learner calls a move off.
    assert set(sim.replicas()) == {b, c, d} or (victim, step) == ("incoming", "learning")
    assert set(sim.values(sim.leader())) >= {b"shared", *sim.acknowledged(writes)}


def test_a_learner_counts_for_nothing(seed):
    sim, a, b, c, d = begin(seed)
    learn_without_admission(sim, a, b, d)
    sim.starve(b, c)
    write = sim.send(a, b"on A and D alone")
    sim.run(0.3)
    assert write.offset is None


def test_a_joint_election_hears_the_former_replicas(seed):
    """A and C commit a record. B and D, a majority of the target, have never seen it."""
    sim, a, b, c, d = begin(seed)
    admission = learn_without_admission(sim, a, b, d)
    sim.starve(b, d)
    sim.commit(b"on A and C")
    admission.release()
    sim.run_until(lambda: d in sim.replicas(), "the admission")
    report_of_c = sim.hold_log_end_reports(c)
    a.crash()
    sim.stays_leaderless()
    report_of_c.lift()
    sim.wait_for_leader(c)
    sim.ends_with(b"shared", b"on A and C")


def test_a_move_finishes_only_once_the_target_has_its_epoch_marker(seed):
    sim, a, b, c, d = begin(seed)
    admission = learn_without_admission(sim, a, b, d)
    sim.starve(b, d)
    sim.commit(b"on A and C")
    admission.release()
    sim.run(0.5)
    assert sim.replicas() == [a, b, d, c]
    sim.ends_with(b"shared", b"on A and C")


@pytest.mark.parametrize("left_out", ["former", "target"])
def test_a_joint_commit_needs_a_majority_of_both_sets(seed, left_out):
    """The leader cannot tell which way the move has since ended."""
    sim, a, b, c, d = begin(seed)
    finish = hold(sim, FinishMove)
    sim.move(a, b, d)
    sim.run_until(lambda: finish.caught, "the leader to propose the end")
    for node in a, c:
        sim.hide_metadata_from(node)
    if left_out == "target":
        finish.release()
        wait_for_replicas(sim, a, b, d)
    sim.starve(b, d if left_out == "target" else c)
    sim.hide_metadata_from(d)
    write = sim.send(a, b"on a majority of one set")
    sim.run(0.3)
    assert write.offset is None


@in_both_modes
def test_a_joint_move_is_called_off_when_its_new_node_dies(seed, commit):
    sim = Stage(seed, replicas=1, commit=commit, replica_lag=500)
    [a], d = sim.replicas(), sim.bystanders[1]
    admission = learn_without_admission(sim, d)
    sim.starve(d)
    admission.release()
    sim.run_until(lambda: sim.partition().former, "the admission")
    d.crash()
    wait_for_replicas(sim, a)
    sim.write(b"after")
    sim.ends_with(b"after")


@pytest.mark.parametrize("finish", ["prompt", "late"])
def test_a_move_does_not_end_by_dropping_one_of_two_copies(seed, finish):
    """A's process dies, so B and D commit. Neither set has both of them."""
    sim = Stage(seed, replicas=2, commit="isr", replica_lag=500)
    (_, a), d = sim.replicas(), sim.bystanders[1]
    if finish == "late":
        hold(sim, FinishMove)
    with sim.steady_writes(every=0.01) as writes:
        sim.move(d, a)
        sim.run_until(lambda: d.id in sim.partition().isr, "D to join")
        a.crash()
        sim.run(7)
    sim.leader().lose_power(0.0)
    sim.settle()
    assert set(sim.values(sim.leader())) >= set(sim.acknowledged(writes))


@in_both_modes
def test_records_that_were_on_disk_are_on_disk_after_a_move(seed, commit):
    sim = Stage(seed, replicas=2, commit=commit)
    sim.commit_everywhere(b"old")
    for node in sim.replicas():
        sim.write_back(node)
    new = sim.bystanders[1:]
    sim.move(*new)
    wait_for_replicas(sim, *new)
    for node in new:
        node.lose_power(0.0)
    sim.ends_with(b"old")


@in_both_modes
def test_a_learner_is_not_elected_but_keeps_what_may_be_the_last_copy(seed, commit):
    sim = Stage(seed, replicas=1, commit=commit)
    [a], d = sim.replicas(), sim.bystanders[1]
    sim.commit_everywhere(b"only")
    learn_without_admission(sim, d)
    a.destroy()
    sim.stays_leaderless()
    assert sim.recovery_steps() == []
    partition = sim.partition()
    with pytest.raises(ConflictError):
        sim.command(Appoint(partition.id, partition.version, d.id, d.core.context.incarnation, 1))
    sim.stop(d)
    sim.run(1)
    sim.start(d)
    sim.command(Leave(a.id, True))
    sim.ends_with(b"only")


def test_a_leader_resigns_though_the_former_replicas_cannot_commit(seed):
    sim = Stage(seed, replicas=2, commit="majority", replica_lag=500)
    a, b = sim.replicas()
    sim.commit_everywhere(b"kept")
    b.destroy()
    sim.run(2)
    sim.submit(sim.controller(), Leave(b.id, False))
    sim.command(Leave(a.id, False))
    sim.run_until(lambda: a.is_gone, "A to leave")
    sim.ends_with(b"kept")


def test_a_joint_election_does_not_wait_for_the_target(seed):
    sim = Stage(seed, replicas=1, commit="majority", replica_lag=500)
    [a], d = sim.replicas(), sim.bystanders[1]
    sim.commit_everywhere(b"kept")
    sim.move(d)
    sim.run_until(
        lambda: sim.partition().former and sim.leader() is not a, "the leadership transfer"
    )
    d.destroy()
    wait_for_replicas(sim, a)
    sim.ends_with(b"kept")


@in_both_modes
def test_a_learner_with_a_full_disk_gives_way(seed, commit):
    sim, a, b, c, d = begin(seed, commit)
    sim.bystanders[0].disk.is_full = True
    sim.command(Leave(c.id, False))
    wait_for_replicas(sim, a, b, d)


@in_both_modes
def test_a_move_does_not_wait_for_a_replica_that_is_silently_dead(seed, commit):
    sim, a, b, c, _ = begin(seed, commit, replica_lag=10_000)
    b.lose_power()
    sim.wait_for_isr(a, c)
    sim.command(Leave(c.id, False))
    sim.run_until(lambda: c.is_gone, "C to leave", within=4)


def test_min_isr_rises_only_once_the_copies_are_there(seed):
    sim = Stage(seed, replicas=1, commit="isr")
    admission = hold(sim, Admit)
    sim.alter(replicas=3, min_isr=3)
    sim.run(1)
    sim.write(b"meanwhile")
    admission.release()
    sim.ends_with(b"meanwhile")
    assert sim.partition().min_isr == 3


def test_a_copy_that_comes_back_does_not_bring_a_deleted_key(seed):
    """C hears all at once that it was dropped, and that it is wanted again."""
    settings = {"cleanup": "compact", "segment_age": 100, "tombstone_retention": 0}
    sim, a, b, c, d = begin(seed, "isr", replica_lag=500, **settings)
    sim.commit_everywhere(make_batch([(b"key", b"value")]))
    sim.keep_unaware(c)
    barriers = [sim.hide_metadata_from(c), *sim.cut_records(c)]
    sim.move(a, b, d)
    wait_for_replicas(sim, a, b, d)
    sim.commit_everywhere(make_batch([(b"key", None)]), b"last")
    sim.run_until(lambda: not any(r.key for r in sim.records(a)), "the tombstone to go")
    sim.move(a, b, c)
    for barrier in barriers:
        barrier.lift()
    wait_for_replicas(sim, a, b, c)
    sim.settle()
