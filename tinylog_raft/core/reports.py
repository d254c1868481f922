"""Builds the reports that a node sends to the others about its own replicas."""

from itertools import islice

from tinylog_raft.metadata.state import ClusterState, NodeId
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.messages import ReplicaReport
from tinylog_raft.replication.replicas import Replicas
from tinylog_raft.storage import isolation
from tinylog_raft.storage.position import START

_TROUBLES_MAX = 20
DISK_FULL = "its disk is full; free some space or delete a topic"


def replicas(context: Context, own: Replicas | None, wanted: list[int]) -> list[ReplicaReport]:
    partitions = context.machine.state.partitions
    return [
        ReplicaReport(
            key,
            partitions[key].epoch,
            context.incarnation,
            log_start := max(partitions[key].log_start, log.start_offset),
            log.end,
            log.high_watermark,
            log.holes,
            isolation.stable_end(log, log_start, log.high_watermark.offset)
            if log.producers.transactions.is_used
            else None,
            sum(segment.size for segment in log.segments),
        )
        for key in wanted
        if own and key in partitions and (log := own.store.logs.get(key))
    ]


def matches(own: Replicas | None, wanted: list[int]) -> dict[int, dict[NodeId, int]]:
    """Return the followers' known log ends, for each wanted partition that this node leads."""
    return {
        key: {
            node: position.offset
            for node, position in leader.matches.items()
            if position != START and node != leader.partition.leader
        }
        for key in wanted
        if own and (leader := own.leaders.get(key))
    }


def troubles(state: ClusterState, own: Replicas) -> list[str]:
    """Return this node's disk and replica problems, as lines for `tinylog status`."""
    lines = []
    if own.without_disk_space or (
        any(leader.disk_is_full for leader in own.leaders.values())
        or any(follower.lacks_disk_space for follower in own.followers.values())
    ):
        lines.append(DISK_FULL)
    for key, reason in islice(own.store.failed.items(), _TROUBLES_MAX):
        if key in state.partitions:
            name = state.partitions[key].name
            lines.append(f"{name} stopped ({reason}); check the disk, then restart the node")
    for key, log in own.store.logs.items():
        if log.damaged and key in state.partitions and len(lines) < _TROUBLES_MAX:
            partition = state.partitions[key]
            lines.append(
                f"{partition.name}: {log.holes[0].describe()}; if no replica can repair "
                f"them, see `tinylog topic recover {partition.topic}`"
            )
    return lines
