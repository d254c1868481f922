"""Applies the steps of a move (Kafka's partition reassignment), in either commit mode.

    learning   `target` is set. Its new nodes copy the log, and count toward no commit or election.
    joint      `former` is set too, and `replicas` has both sets. With majority commits, a commit
               needs a majority of each set, and an election compares the former set.
    finished   `replicas` is the target, and the other nodes delete their copies.

Each step begins a new epoch under the same leader, so that no acknowledgement from before the step
counts after it.
"""

from msgspec.structs import replace

from tinylog_raft.errors import ConflictError
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.rule import CommitRule
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.metadata.state import ClusterState, NodeId, Nodes, Partition


def after(state: ClusterState, rule: CommitRule, command: commands.MoveCommand) -> Partition:
    """Return the partition as it is after the command, or raise ConflictError."""
    partition = state.partitions.get(command.partition_id)
    if partition is None or partition.version != command.version:
        raise ConflictError("the partition has changed since")
    settings = state.topics[partition.topic].settings
    match command:
        case commands.Move() if partition.former:
            if command.target != rule.way_out(partition):
                raise ConflictError(f"{partition.name} cannot leave its move that way")
            return _settle(rule, partition, command.target)
        case commands.Move() if set(command.target) == set(partition.replicas):
            if partition.target:
                return _settle(rule, partition, command.target)
            return with_replicas(partition, command.target)
        case commands.Move():
            _require_usable(state, *(n for n in command.target if n not in partition.replicas))
            return _begin(partition, command.target)
        case commands.Admit():
            return _admit(partition)
        case commands.FinishMove():
            min_isr = rule.min_isr(settings, len(partition.target))
            return _settle(rule, replace(partition, min_isr=min_isr), partition.target)
        case commands.StartOver():
            _require_usable(state, command.node)
            return alone(rule, partition, settings, command.node, command.node == partition.leader)


def alone(
    rule: CommitRule, partition: Partition, settings: Settings, node: NodeId, is_complete: bool
) -> Partition:
    """Return the partition with `node` as its only replica.

    Unless that replica is known to be complete, it is marked suspect, so its election reports a
    loss.
    """
    partition = replace(partition, isr=(node,), elr=(), min_isr=rule.min_isr(settings, 1))
    partition = _settle(rule, partition, (node,))
    return partition if is_complete else rule.with_suspect(partition, node)


def called_off(rule: CommitRule, partition: Partition) -> Partition:
    """Return the partition without its move, which must not be joint yet."""
    return _settle(rule, partition, partition.replicas)


def fenced(partition: Partition) -> Partition:
    """Return the partition in a new epoch with no leader.

    A replica that has applied this acknowledges nothing from an older epoch.
    """
    return replace(partition, leader=None, epoch=partition.epoch + 1, led_since=0)


def _next_epoch(partition: Partition) -> Partition:
    if partition.leader not in partition.replicas:
        return fenced(partition)
    return replace(
        partition, epoch=partition.epoch + 1, led_since=partition.led_since or partition.epoch
    )


def _require_usable(state: ClusterState, *nodes: NodeId) -> None:
    if not dict(state.usable).keys() >= set(nodes):
        raise ConflictError("a node has gone since")


def _begin(partition: Partition, target: Nodes) -> Partition:
    if partition.leader is None:
        raise ConflictError(f"{partition.name} cannot begin a move now")
    return _next_epoch(replace(partition, target=target, move_epoch=partition.epoch + 1))


def _admit(partition: Partition) -> Partition:
    outgoing = (node for node in partition.replicas if node not in partition.target)
    joint = replace(partition, former=partition.replicas)
    return _next_epoch(with_replicas(joint, (*partition.target, *outgoing)))


def _settle(rule: CommitRule, partition: Partition, replicas: Nodes) -> Partition:
    partition = with_replicas(replace(partition, target=(), former=(), move_epoch=0), replicas)
    return _next_epoch(rule.with_isr(partition, set(partition.isr)))


def with_replicas(partition: Partition, replicas: Nodes) -> Partition:
    partition = replace(partition, replicas=replicas)
    return replace(
        partition,
        isr=partition.among_replicas(set(partition.isr)),
        elr=partition.among_replicas(set(partition.elr)),
        suspects=partition.among_replicas(set(partition.suspects)),
    )
