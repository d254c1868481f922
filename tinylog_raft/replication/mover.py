"""When a leader may take a move a step further. `metadata.moves` has the steps."""

from collections.abc import Mapping

from tinylog_raft.metadata.machine import MetadataStateMachine
from tinylog_raft.metadata.state import NodeId, Partition
from tinylog_raft.replication.progress import Progress
from tinylog_raft.storage.position import START, Position

LEARNER_LAG_S = 2.0  # In place of a longer `replica_lag`.


def has_caught_up(learner: Progress, held: Position, end: Position, now: float) -> bool:
    """One that is far behind would hold up commits, and so would one that has stopped since."""
    keeps_up = learner.keeps_up and not learner.is_late(now, LEARNER_LAG_S / 4)
    return held != START and (held == end or keeps_up)


def may_finish(
    machine: MetadataStateMachine,
    partition: Partition,
    held: Mapping[NodeId, Position],
    in_step: set[NodeId],
) -> bool:
    target, isr, rule = set(partition.target), set(partition.isr), machine.rule(partition)
    if partition.leader not in target or not rule.target_holds_all(partition, held):
        return False
    # The others are about to delete their copies, and those left must be enough to have committed.
    min_isr = rule.min_isr(machine.state.topics[partition.topic].settings, len(target))
    needed = max(len(isr.intersection(partition.former)), min_isr)
    # A new epoch gives even a dead node its `replica_lag` afresh.
    awaited = {node for node in in_step if node in isr or machine.state.is_up(node)}
    return len(isr & target) >= min(needed, len(target)) and isr & target == awaited & target
