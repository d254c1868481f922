"""Plans the steps that recover a partition that cannot repair itself, and says what each loses."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from tinylog_raft.metadata.commands import Appoint
from tinylog_raft.metadata.state import NodeId, Partition
from tinylog_raft.replication.messages import GiveUp, ReplicaReport

Reports = Mapping[NodeId, ReplicaReport]


class Step(msgspec.Struct, frozen=True):
    partition: int
    action: Literal["elect", "skip"]
    summary: str
    node: NodeId
    # The partition's version. With the summary, it shows whether the step is still the one that the
    # operator saw.
    version: int


def plan(partition: Partition, reports: Reports) -> list[tuple[Step, Appoint | GiveUp]]:
    reports = {node: report for node, report in reports.items() if node in partition.replicas}
    missing = [node for node in partition.replicas if node not in reports]
    if partition.leader is None:
        fenced = {node: r for node, r in reports.items() if r.epoch == partition.epoch}
        return [_elect(partition, fenced, missing)] if fenced and missing else []
    return _skips(partition, partition.leader, reports, missing)


def _elect(partition: Partition, reports: Reports, missing: list[NodeId]) -> tuple[Step, Appoint]:
    node = max(reports, key=lambda node: (reports[node].end, not reports[node].holes))
    end = reports[node].end.offset
    committed = max(report.high_watermark.offset for report in reports.values())
    known = f" (at least {committed - end} were committed)" if committed > end else ""
    summary = (
        f"{partition.name}: make node {node} the leader. Any records from offset {end} on, "
        f"held only by {_named(missing)}, are lost for good{known}"
    )
    step = Step(partition.index, "elect", summary, node, partition.version)
    return step, Appoint(partition.id, partition.version, node, reports[node].incarnation, end)


def _skips(
    partition: Partition, leader: NodeId, reports: Reports, missing: list[NodeId]
) -> list[tuple[Step, Appoint | GiveUp]]:
    steps: list[tuple[Step, Appoint | GiveUp]] = []
    for hole in reports[leader].holes if leader in reports else []:
        same = [h for report in reports.values() for h in report.holes if h.start == hole.start]
        holders = [
            report
            for report in reports.values()
            if report.end.epoch >= hole.start.epoch and report.end.offset > hole.start.offset
        ]
        if len(same) < len(holders):
            continue  # A replica has an intact copy, and will repair the others.
        least = min(same, key=lambda found: found.end)
        first, end = least.start.offset, least.end.offset
        unless = f", though {_named(missing)} may still hold them" if missing else ""
        summary = (
            f"{partition.name}: give up the {end - first} damaged records at offsets {first} to "
            f"{end - 1}. Readers will skip them{unless}"
        )
        if reports[leader].last_stable is not None:
            summary += ". A transaction whose outcome is lost with them is aborted here"
        step = Step(partition.index, "skip", summary, leader, partition.version)
        steps.append((step, GiveUp(partition.id, least.start, end)))
    return steps


def _named(nodes: list[NodeId]) -> str:
    return ("node " if len(nodes) == 1 else "nodes ") + ", ".join(map(str, nodes))
