"""Checks and applies an operator's choice of replicas.

A reassignment only sets `Partition.requested`. The planner then makes the move, at its usual pace,
and makes it again if it is called off. Once the partition has those replicas, it is pinned to them.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from tinylog_raft.errors import ConflictError, InvalidAssignmentError, NoReassignmentError
from tinylog_raft.metadata import commands, moves
from tinylog_raft.metadata.rule import CommitRule
from tinylog_raft.metadata.state import ClusterState, Nodes, Partition, Topic


def check_new(state: ClusterState, topic: str, chosen: tuple[Nodes, ...], wanted: int) -> None:
    """Check the replicas of new partitions, which each need `wanted` of them."""
    distinct = dict.fromkeys(chosen)
    _check_nodes(state, topic, distinct)
    for nodes in distinct:
        if len(nodes) != wanted:
            raise InvalidAssignmentError(f"each partition of {topic!r} needs {wanted} replicas")
        if not any(map(state.is_up, nodes)):
            raise InvalidAssignmentError(f"none of the nodes {list(nodes)} is up")


def check_target(state: ClusterState, rule: CommitRule, partition: Partition, nodes: Nodes) -> None:
    _check_nodes(state, partition.topic, [nodes])
    rule.check_min_isr(state.topics[partition.topic].settings, len(nodes))


def _check_nodes(state: ClusterState, topic: str, chosen: Iterable[Nodes]) -> None:
    hosts = {member.id for member in state.hosts_of(topic)}
    for nodes in chosen:
        if not nodes:
            raise InvalidAssignmentError("a partition needs at least one replica")
        if len(set(nodes)) < len(nodes):
            raise InvalidAssignmentError("a node can hold only one replica of a partition")
        if others := set(nodes) - hosts:
            raise InvalidAssignmentError(
                f"node {min(others)} cannot hold {topic!r}; choose among {sorted(hosts)}"
            )


def after(
    state: ClusterState, rule: CommitRule, partition: Partition, command: commands.Reassign
) -> Partition:
    """Return the partition as it is after the command, or raise the reason to refuse it."""
    if command.target is None:
        return _cancelled(state, rule, partition)
    check_target(state, rule, partition, command.target)
    if partition.target not in ((), command.target) and _may_call_off(partition):
        partition = moves.called_off(rule, partition)
    if not partition.target and set(command.target) == set(partition.replicas):
        partition = moves.with_replicas(partition, command.target)
    return pinned_if_done(replace(partition, requested=command.target))


def _may_call_off(partition: Partition) -> bool:
    # A joint move's new replicas may already count toward commits. Without a leader, a learner may
    # have the last copy.
    return not partition.former and partition.leader is not None


def _cancelled(state: ClusterState, rule: CommitRule, partition: Partition) -> Partition:
    if not (partition.requested or partition.target):
        raise NoReassignmentError(f"{partition.name} is not being reassigned")
    if partition.target:
        if not _may_call_off(partition):
            why = "has admitted its new replicas" if partition.former else "has no leader"
            raise ConflictError(f"{partition.name} {why}, so its move cannot be cancelled now")
        partition = moves.called_off(rule, partition)
    # Without a pin, the planner would begin its own move again.
    pinned = partition.pinned or (0 if partition.requested else len(partition.replicas))
    if pinned != partition.pinned:
        if pinned > len(state.hosts_of(partition.topic)):  # The removal could never finish.
            why = "is moving off a node that is being removed"
            raise ConflictError(f"{partition.name} {why}, so its move cannot be cancelled")
        rule.check_min_isr(state.topics[partition.topic].settings, pinned)
    return replace(partition, requested=(), pinned=pinned)


def pinned_if_done(partition: Partition) -> Partition:
    if partition.requested != partition.replicas or partition.target:
        return partition
    return replace(partition, requested=(), pinned=len(partition.replicas))


def with_pinned_replicas(state: ClusterState, topic: Topic, copies: int) -> Topic:
    """Return the topic with `replicas=copies`, if all its partitions are pinned to that many."""
    if copies == state.copies_wanted(topic.name, topic.settings):
        return topic
    # The planner begins with the first partitions, so the last ones end this search soonest.
    if any(state.partitions[key].pinned != copies for key in reversed(topic.partition_ids)):
        return topic
    return replace(topic, settings=replace(topic.settings, replicas=copies))
