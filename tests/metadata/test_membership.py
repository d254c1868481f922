"""Who may leave, who votes, and where the planner puts things."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.metadata.machines import UUID, create, decide, register, started
from tinylog_raft.errors import ConflictError, UnavailableError, UnknownNodeError
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.planner import Plan
from tinylog_raft.metadata.voters import next_voters

ROLES = ("logs", "groups")


def mark_down(machine, *nodes):
    for node in nodes:
        decide(machine, commands.MarkDown(node, machine.state.members[node].incarnation))


def join(machine, rack=""):
    node = machine.state.last_node_id + 1
    decide(machine, commands.Join(f"identity{node}", f"node{node}:1", ROLES, rack))
    register(machine, node)


def carry_out_plans(machine):
    """With leaders and learners that are always ready. Returns how many replicas were copied."""
    state, copied = machine.state, 0
    for _ in range(200):
        planned = Plan(machine, []).commands([], [])
        if not planned:
            return copied
        for command in planned:
            decide(machine, command)
        for key in [key for key, partition in state.partitions.items() if partition.target]:
            copied += len(state.partitions[key].learners)
            decide(machine, commands.Admit(key, state.partitions[key].version))
            joint = state.partitions[key]
            decide(machine, commands.ChangeIsr(key, joint.version, joint.replicas, ()))
            decide(machine, commands.FinishMove(key, joint.version + 1))
    pytest.fail("the planner never rests")


def spread(state, nodes_of):
    counts = Counter(node for p in state.partitions.values() for node in nodes_of(p))
    return max(counts[n] for n in state.members) - min(counts[n] for n in state.members)


@settings(max_examples=60, deadline=None)
@given(
    st.integers(1, 5),
    st.lists(st.integers(1, 20), min_size=1, max_size=4),
    st.lists(st.integers(-3, 2), max_size=5),
)
def test_replicas_and_leaders_end_even_to_within_one(nodes, topics, changes):
    machine = started(nodes)
    state = machine.state
    for number, partitions in enumerate(topics):
        create(machine, f"t{number}", partitions=partitions)
    for change in changes:
        if change > 0 and len(state.members) > change:
            decide(machine, commands.Leave(list(state.members)[change], False))
        else:
            join(machine)
        carry_out_plans(machine)
        assert len(state.staying) == len(state.members)
        assert not state.wants_balancing
        assert {len(p.replicas) for p in state.partitions.values()} == {min(len(state.members), 3)}
        assert spread(state, lambda p: p.replicas) <= 1
        assert spread(state, lambda p: p.replicas[:1]) <= 1


def test_a_joiner_is_copied_only_its_share_and_gets_some_of_each_topic():
    machine = started(3)
    for name in "ab":
        create(machine, name, partitions=12)
    join(machine)
    assert carry_out_plans(machine) == 24 * 3 // 4
    partitions = machine.state.partitions.values()
    assert Counter(p.topic for p in partitions if 4 in p.replicas) == {"a": 9, "b": 9}
    assert Counter(p.topic for p in partitions if p.replicas[0] == 4) == {"a": 3, "b": 3}


def test_replicas_spread_over_racks_both_when_placed_and_when_a_rack_appears():
    machine = started(4)
    state = machine.state

    def racks(topic):
        partitions = state.partitions_of(state.topic(topic))
        return {len({state.members[node].rack for node in p.replicas}) for p in partitions}

    for node, rack in zip(state.members, "aabb", strict=True):
        decide(machine, commands.Describe(node, rack, ""))
    create(machine, "early", partitions=8)
    assert racks("early") == {2}
    join(machine, "c")
    create(machine, "late", partitions=8)
    assert racks("late") == {3}
    carry_out_plans(machine)
    assert racks("early") == racks("late") == {3}


@pytest.mark.parametrize("replicas", [1, 2, 4, None])
def test_a_topic_takes_another_number_of_replicas(replicas):
    machine = started(4)
    create(machine, "t", partitions=4, replicas=3)
    decide(machine, commands.Reshape("t", UUID, {"replicas": replicas}))
    carry_out_plans(machine)
    shapes = {(len(p.replicas), p.min_isr) for p in machine.state.partitions.values()}
    assert shapes == {(replicas or 3, min(replicas or 3, 2))}


@pytest.mark.parametrize(
    ("nodes", "topic", "down", "reason"),
    [
        (1, {}, [], "no other node would hold logs"),
        (3, {"replicas": 3}, [], "'t' has replicas=3, which the 2 other nodes cannot meet"),
        (3, {"min_isr": 3}, [1], "'t' has min_isr=3"),
        (3, {}, [2], "only 1 of the other 2 nodes are up"),
        (3, {"replicas": 1}, [1], "only copy of records in t-0"),
    ],
)
def test_a_removal_that_would_cost_data_or_the_quorum_is_refused(nodes, topic, down, reason):
    machine = started(nodes)
    create(machine, "t", **topic)
    mark_down(machine, *down)
    machine.state.protocol = 2
    before = machine.snapshot()
    with pytest.raises(ConflictError, match=reason):
        decide(machine, commands.Leave(1, False))
    assert machine.snapshot() == before


def test_a_removed_id_is_never_given_out_or_heard_again():
    machine = started(3)
    late = commands.Request(3, machine.state.members[3].incarnation, 1, [commands.Stop(3)])
    decide(machine, commands.Leave(3, False))
    carry_out_plans(machine)
    join(machine)
    assert list(machine.state.members) == [1, 2, 4]
    assert machine.apply(late) is None
    with pytest.raises(UnknownNodeError):
        decide(machine, commands.Leave(3, False))


def test_a_joiner_replaces_only_a_dead_member_at_its_address():
    machine = started(3)
    joining = commands.Join("new", "node2:1", ROLES, "")
    with pytest.raises(UnavailableError):
        decide(machine, joining)
    mark_down(machine, 2)
    for _ in range(2):
        decide(machine, joining)
    assert [member.id for member in machine.state.staying] == [1, 3, 4]


@pytest.mark.parametrize(
    ("is_dead", "steps"), [(True, [{1, 3}, {1, 3, 4}]), (False, [{1, 2, 3, 4}, {1, 3, 4}])]
)
def test_a_dead_voter_goes_before_its_successor_comes_and_a_live_one_after(is_dead, steps):
    machine = started(4)
    mark_down(machine, *[2] * is_dead)
    decide(machine, commands.Leave(2, False))
    voters = frozenset({1, 2, 3})
    for expected in *steps, steps[-1]:
        voters = next_voters(machine.state, voters, 1, [], lambda node: True)
        assert voters == expected


def test_one_voter_does_not_become_two_while_the_third_is_behind():
    state = started(3).state
    assert next_voters(state, frozenset({1}), 1, [], lambda node: node == 2) == {1}
