"""Nodes that join, leave, die for good and lose their disks."""

from collections import Counter

import pytest

from tests.scenarios.stage import Stage, in_both_modes
from tests.simulation.checker import require
from tinylog_raft.errors import ConflictError, NotLeaderError
from tinylog_raft.metadata.commands import Leave
from tinylog_raft.replication.context import NodeSettings


def rest(sim):
    sim.run(0.5)
    sim.run_until(sim.membership.is_at_rest, "rest")


def voters(sim):
    return sorted(sim.controller().core.metadata_log.raft.voters)


def spread(sim):
    """By how much the busiest node exceeds the idlest, in replicas and in leaders."""
    partitions, nodes = sim.checker.state.partitions.values(), sim.checker.state.members
    holds = Counter(node for partition in partitions for node in partition.replicas)
    leads = Counter(partition.leader for partition in partitions)
    return max(max(c[n] for n in nodes) - min(c[n] for n in nodes) for c in (holds, leads))


@in_both_modes
def test_a_cluster_grows_from_one_node_to_five_and_sheds_the_first_two(seed, commit):
    sim = Stage(seed, nodes=1, replicas=None, partitions=7, commit=commit)
    with sim.steady_writes(every=0.02) as writes:
        for size, voting in (2, 1), (3, 3), (4, 3), (5, 5):
            sim.membership.join()
            rest(sim)
            assert (len(voters(sim)), len(sim.replicas())) == (voting, min(size, 3))
            assert spread(sim) <= 1
        for node in sim.nodes[:2]:
            sim.command(Leave(node.id, False))
            rest(sim)
            sim.run_until(lambda node=node: node.is_gone, "it to hear that it has left")
            assert spread(sim) <= 1
    assert voters(sim) == [3, 4, 5]
    assert {type(write.error) for write in writes if write.error} <= {NotLeaderError}
    sim.ends_with(*sim.acknowledged(writes))


@in_both_modes
def test_a_wiped_node_is_a_new_member_that_replaces_the_old(seed, commit):
    """Under its old id, it would deny records and votes that the others count on."""
    sim = Stage(seed, nodes=3, commit=commit, replica_lag=500)
    sim.commit_everywhere(b"before")
    wiped = sim.leader()
    wiped.destroy()
    sim.membership.join(wiped.address)
    sim.run_until(lambda: wiped.id not in sim.checker.state.members, "the replacement")
    rest(sim)
    assert voters(sim) == sorted({1, 2, 3, 4} - {wiped.id})
    sim.ends_with(b"before")


@in_both_modes
def test_a_node_that_stays_dead_has_its_replicas_and_vote_given_to_others(seed, commit):
    profile = NodeSettings(rebuild_after_s=10)
    sim = Stage(seed, nodes=4, commit=commit, replica_lag=500, profile=profile)
    sim.commit_everywhere(b"before")
    dead = sim.leader()
    dead.crash()
    sim.run(9)
    assert dead in sim.replicas()
    assert dead.id in voters(sim)
    sim.run(3)
    assert dead not in sim.replicas()
    assert len(sim.partition().isr) == 3
    assert voters(sim) == sorted({1, 2, 3, 4} - {dead.id})
    sim.ends_with(b"before")


@in_both_modes
def test_an_only_copy_is_given_up_only_by_an_operator(seed, commit):
    sim = Stage(seed, nodes=3, replicas=1, commit=commit, profile=NodeSettings(rebuild_after_s=1))
    sim.commit_everywhere(b"lost")
    [only] = sim.replicas()
    only.destroy()
    sim.stays_leaderless()
    with pytest.raises(ConflictError, match="may have the only copy of records in t-0"):
        sim.command(Leave(only.id, False))
    sim.membership.join(only.address)
    sim.stays_leaderless(5)
    sim.history().loss_is_possible = True
    sim.command(Leave(only.id, True))
    rest(sim)
    assert sim.partition().forced.offset == 0
    sim.write(b"anew")
    sim.ends_with(b"anew")


def test_a_node_that_slept_through_a_change_of_every_other_catches_up(seed):
    sim = Stage(seed, nodes=3, replicas=None, replica_lag=500)
    sim.commit_everywhere(b"before")
    sleeper, *others = sim.nodes
    sleeper.crash()
    for _ in range(4):
        sim.membership.join()
    sim.run(5)
    for node in others:
        sim.command(Leave(node.id, False))
        sim.run_until(lambda node=node: node.is_gone, "it to leave")
    sleeper.start()
    rest(sim)
    assert voters(sim) == [1, 4, 5, 6, 7]
    sim.ends_with(b"before")


def test_the_voters_are_spread_so_that_any_one_rack_can_fail(seed):
    """Three machines run several nodes each. The first machine's nodes joined before the others."""
    sim = Stage(seed, nodes=7, replica_lag=500)
    racks = dict(zip(sim.nodes, "abcaabc", strict=True))
    sim.run_until(lambda: voters(sim) == [1, 2, 3, 4, 5], "five voters")
    for node, rack in racks.items():
        node.core.context.profile = node.profile = NodeSettings(rack=rack)
    sim.run(2)
    rest(sim)
    shares = sorted(Counter(racks[sim.nodes[voter - 1]] for voter in voters(sim)).values())
    require(shares == [1, 2, 2], "no rack has a majority of the voters", shares)
    settled = voters(sim)
    sim.run(2)
    require(voters(sim) == settled, "the voters then stay as they are")
    for node in sim.nodes:
        if racks[node] == "a":
            node.crash()
    sim.run_until(lambda: sim.leader() and sim.leadership(sim.leader()), "a leader")
    sim.commit(b"without rack a")
