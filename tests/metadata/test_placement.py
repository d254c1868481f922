from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.metadata.machines import create, started
from tinylog_raft.errors import InvalidReplicasError
from tinylog_raft.metadata import commands


def spread(counts, nodes):
    values = [counts[node] for node in nodes]
    return max(values) - min(values)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(1, 7), st.integers(1, 5), st.lists(st.integers(1, 25), min_size=1, max_size=6))
def test_leaders_and_replicas_are_spread_evenly(nodes, replicas, sizes):
    machine = started(nodes)
    for number, size in enumerate(sizes):
        create(machine, f"t{number}", partitions=size, replicas=min(replicas, nodes))
    partitions = list(machine.state.partitions.values())
    members = machine.state.members
    assert all(len(set(p.replicas)) == min(replicas, nodes) for p in partitions)
    assert spread(Counter(p.leader for p in partitions), members) <= 1
    assert spread(Counter(node for p in partitions for node in p.replicas), members) <= 2
    for name in machine.state.topics:
        assert spread(Counter(p.leader for p in partitions if p.topic == name), members) <= 1


@pytest.mark.parametrize("nodes", [3, 5])
def test_one_entry_shares_a_dead_nodes_partitions_among_all_the_others(nodes):
    machine = started(nodes)
    create(machine, "t", partitions=120 * nodes)
    machine.apply(commands.Decision([commands.MarkDown(1, machine.state.members[1].incarnation)]))
    leaders = Counter(p.leader for p in machine.state.partitions.values())
    assert set(leaders) == set(range(2, nodes + 1))
    assert spread(leaders, leaders) <= 2


def test_a_node_that_is_down_gets_replicas_only_when_it_must():
    machine = started(3)
    machine.apply(commands.Decision([commands.MarkDown(3, machine.state.members[3].incarnation)]))
    create(machine, "two", partitions=6, replicas=2)
    create(machine, "three", partitions=6)
    for partition in machine.state.partitions.values():
        assert (3 in partition.replicas) == (partition.topic == "three")
        assert partition.leader in (1, 2)
        assert sorted(partition.isr) == [1, 2]


def test_roles_keep_user_topics_and_internal_ones_apart():
    machine = started(3)
    for node, member in machine.state.members.items():
        member.roles = ("groups",) if node == 3 else ("logs",)
    assert {node for p in create(machine, "t", partitions=4) for node in p.replicas} == {1, 2}
    assert {p.replicas for p in create(machine, "__internal", partitions=4)} == {(3,)}
    with pytest.raises(InvalidReplicasError, match="3 replicas need 3 nodes"):
        create(machine, "wide", replicas=3)
