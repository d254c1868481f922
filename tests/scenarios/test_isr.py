"""Who may be in the ISR, and what its leader may commit."""

from tests.scenarios.stage import Stage
from tests.simulation.checker import require
from tinylog_raft.core.messages import Propose
from tinylog_raft.errors import NotEnoughReplicasError, UnknownOutcomeError
from tinylog_raft.metadata.state import NodeState
from tinylog_raft.replication.messages import ReplicaFetchRequest


def hold_the_proposal_to_add_c(sim):
    """C crashes, returns and catches up. The leader's request to admit it is still on its way."""
    a, b, c = sim.replicas()
    c.crash()
    sim.wait_for_isr(a, b)
    proposals = sim.network.block([a], None, Propose)
    sim.start(c)
    sim.run_until(lambda: proposals.caught, "a proposal to add C")
    return proposals


def test_a_follower_cannot_join_at_a_new_leaders_stale_high_watermark(seed):
    """C has all that the new leader knows to be committed, which is less than what is."""
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"first")
    c.crash()
    sim.wait_for_isr(a, b)
    sim.commit(b"second")
    sim.starve(a, b, c)
    sim.start(c)
    sim.fail_over(to=b)
    assert sim.log(c).end == sim.log(b).high_watermark
    sim.run(1)
    assert c.id not in sim.partition().isr
    sim.ends_with(b"first", b"second")


def test_a_proposed_member_holds_commits_back(seed):
    """C may be admitted, and elected, before the leader hears that it was."""
    sim = Stage(seed)
    a, b, c = sim.replicas()
    proposals = hold_the_proposal_to_add_c(sim)
    sim.starve(c)
    write = sim.send(a, b"not on c")
    sim.run(0.5)
    proposals.release()
    sim.wait_for_isr(a, b, c)
    assert not write.is_answered
    sim.ends_with(b"not on c")


def test_an_old_copy_of_a_proposal_admits_nobody(seed):
    """A retry admits C, C falls behind and is dropped, and then the first request arrives."""
    sim = Stage(seed, replica_lag=300)
    a, b, c = sim.replicas()
    proposals = hold_the_proposal_to_add_c(sim)
    proposals.lift()
    sim.wait_for_isr(a, b, c)
    sim.starve(c)
    sim.commit(b"not on c")
    proposals.release()
    sim.run(0.5)
    assert sim.partition().isr == (a.id, b.id)
    sim.ends_with(b"not on c")


def test_a_stopping_node_is_not_added_back(seed):
    """It has left the ISR but still fetches. Back in it, it would stall commits once it is gone."""
    sim = Stage(seed)
    _, _, c = sim.replicas()
    sim.hide_metadata_from(c)
    c.stop()
    sim.run_until(lambda: sim.checker.state.members[c.id].state is NodeState.STOPPING)
    sim.run(1)
    assert c.core
    c.lose_power()
    sim.commit(b"without c")
    sim.ends_with(b"without c")


def test_catching_up_does_not_count_after_a_restart(seed):
    """The request to admit C arrives after C has come back empty."""
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"first")
    proposals = hold_the_proposal_to_add_c(sim)
    sim.commit(b"second")
    sim.network.block([c], None, ReplicaFetchRequest)
    c.lose_power(survival=0)
    sim.start(c)
    assert b"second" not in sim.values(c)
    proposals.release()
    sim.run(1)
    assert sim.partition().isr == (a.id, b.id)
    sim.ends_with(b"first", b"second")


def test_a_node_appointed_before_it_registers_does_not_lead(seed):
    """B is back from a power loss, empty. The cluster has not heard, and picks it as leader."""
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"first")
    registration = sim.network.block([b], None, Propose)
    b.lose_power(survival=0)
    b.start()
    a.crash()
    sim.run_until(lambda: sim.leader() is b, "B to be appointed")
    sim.run(0.3)
    assert not sim.leadership(b)
    registration.release()
    sim.wait_for_leader(c)
    sim.ends_with(b"first")


def test_the_last_member_of_the_isr_does_not_lead_without_its_tail(seed):
    """A is alone in the ISR when it loses power. B, the last to leave, has everything."""
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.write_back(a)
    c.crash()
    sim.wait_for_isr(a, b)
    sim.commit(b"on a and b")
    b.crash()
    sim.wait_for_isr(a)
    a.lose_power(survival=0)
    sim.start(a)
    sim.stays_leaderless()
    sim.start(b)
    sim.wait_for_leader(b)
    sim.ends_with(b"on a and b")


def test_nothing_commits_below_min_isr(seed):
    """Those who left are still electable, so what A alone holds must not be read."""
    sim = Stage(seed, replica_lag=300)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"first")
    sim.starve(b, c)
    write = sim.send(a, b"only on a")
    sim.wait_for_isr(a)
    assert sim.read(a, 0) == [b"first"]
    assert isinstance(write.error, UnknownOutcomeError)
    assert isinstance(sim.send(a, b"refused", acks_all=False).error, NotEnoughReplicasError)
    a.crash()
    sim.wait_for_leader(b)
    sim.ends_with(b"first")


def test_an_isolated_leader_cannot_shrink_the_isr_to_itself(seed):
    """With min_isr=1 it could commit alone, if the others agreed. They elect B instead."""
    sim = Stage(seed, min_isr=1, replica_lag=300)
    a, b, _ = sim.replicas()
    sim.isolate(a)
    write = sim.send(a, b"on the wrong side")
    sim.wait_for_leader(b)
    sim.commit(b"on the right side")
    assert isinstance(sim.answer(write).error, UnknownOutcomeError)
    sim.ends_with(b"on the right side")


def test_members_without_the_epoch_marker_hold_commits_back(seed):
    """No follower has anything of the new epoch. That does not leave the leader to commit alone."""
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.starve(a, c)
    sim.fail_over(to=b)
    write = sim.send(b, b"only on b")
    sim.run(1)
    assert not write.is_answered
    sim.fail_over(to=a)
    sim.ends_with()


def test_lowering_min_isr_ends_the_claim_of_those_who_left(seed):
    """They were electable only because nothing could be committed without them."""
    sim = Stage(seed, replica_lag=300)
    a, b, c = sim.replicas()
    sim.starve(b, c)
    sim.send(a, b"first")
    sim.wait_for_isr(a)
    assert sim.partition().elr == (b.id, c.id)
    sim.alter(min_isr=1)
    sim.run(0.05)
    sim.commit(b"second")
    a.crash()
    sim.stays_leaderless()
    sim.ends_with(b"first", b"second")


def test_a_distant_follower_rejoins_under_steady_writes(seed):
    """Whenever C reports, the others have committed more. The leader has to wait for it."""
    sim = Stage(seed, replica_lag=2000)
    a, b, c = sim.replicas()
    c.crash()
    sim.wait_for_isr(a, b)
    sim.delay_messages(c, 0.04)
    with sim.steady_writes(every=0.01) as writes:
        sim.start(c)
        sim.run_until(lambda: c.id in sim.partition().isr, "C to rejoin", within=3)
    require(all(write.error is None for write in writes), "no write fails")
    sim.ends_with(*sim.acknowledged(writes))
