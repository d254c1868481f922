"""Replicas that an operator chooses, as the state machine applies them."""

import pytest

from tests.metadata.machines import UUID, create, decide, started
from tinylog_raft.errors import ConflictError, InvalidAssignmentError, InvalidSettingError
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.settings import Settings


def assigned(machine, *chosen):
    settings = Settings(partitions=len(chosen), replicas=len(chosen[0]))
    decide(machine, commands.CreateAssigned("t", UUID, settings, {}, chosen))


def layout(machine):
    partitions = machine.state.partitions_of(machine.state.topic("t"))
    return [(p.replicas, p.leader, p.pinned) for p in partitions]


def test_only_partitions_with_chosen_replicas_are_pinned_and_a_snapshot_keeps_that():
    machine, copy = started(3), started(1)
    assigned(machine, (3, 1))
    decide(machine, commands.AddAssigned("t", UUID, {"partitions": 2}, ((3, 2),)))
    decide(machine, commands.AlterTopic("t", UUID, {"partitions": 3}))
    copy.restore(machine.snapshot())
    assert layout(copy) == [((3, 1), 3, 2), ((3, 2), 3, 2), ((1, 2), 1, 0)]
    assert copy.state.protocol == 3


@pytest.mark.parametrize(
    ("chosen", "reason"),
    [
        (((1,),), "needs 2 replicas"),
        (((1, 2), (1, 2)), "1 partitions are new, not 2"),
        (((3, 4),), r"none of the nodes \[3, 4\] is up"),
    ],
)
def test_a_bad_choice_for_new_partitions_changes_nothing(chosen, reason):
    machine = started(4)
    assigned(machine, (1, 2))
    for node in (3, 4):
        decide(machine, commands.MarkDown(node, machine.state.members[node].incarnation))
    before = machine.snapshot()
    with pytest.raises(InvalidAssignmentError, match=reason):
        decide(machine, commands.AddAssigned("t", UUID, {"partitions": 2}, chosen))
    assert machine.snapshot() == before


def test_no_reassignment_leaves_fewer_replicas_than_min_isr():
    machine = started(3)
    first, _ = create(machine, "t", partitions=2, min_isr=2)
    with pytest.raises(InvalidSettingError, match="could never be met by 1"):
        decide(machine, commands.Reassign(first.id, (1,)))
    decide(machine, commands.Reassign(first.id, (1, 2)))
    with pytest.raises(InvalidSettingError, match="could never be met by 2"):
        decide(machine, commands.AlterTopic("t", UUID, {"min_isr": 3}))


def test_min_isr_cannot_count_on_a_reassignment_that_may_yet_be_cancelled():
    machine = started(3)
    [partition, _] = create(machine, "t", partitions=2, replicas=2)
    decide(machine, commands.Reshape("t", UUID, {"replicas": 3}))
    decide(machine, commands.Reassign(partition.id, partition.replicas))
    decide(machine, commands.Reassign(partition.id, (1, 2, 3)))
    with pytest.raises(InvalidSettingError, match="could never be met by 2"):
        decide(machine, commands.AlterTopic("t", UUID, {"min_isr": 3}))


def test_changing_the_replicas_setting_returns_the_partitions_to_the_planner():
    machine = started(3)
    assigned(machine, (1, 2))
    [key] = machine.state.partitions
    decide(machine, commands.Reassign(key, (2, 3)))
    decide(machine, commands.Reshape("t", UUID, {"replicas": None}))
    assert (machine.state.partitions[key].requested, layout(machine)) == ((), [((1, 2), 1, 0)])


def test_a_node_cannot_leave_if_the_others_cannot_hold_the_chosen_replicas():
    machine = started(3)
    [partition] = create(machine, "t")
    decide(machine, commands.Reassign(partition.id, (3, 2, 1)))
    with pytest.raises(ConflictError, match="t-0 was assigned 3 replicas"):
        decide(machine, commands.Leave(1, False))
