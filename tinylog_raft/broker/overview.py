"""Collects a snapshot of every replica in the cluster, for the dashboard."""

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.broker.broker import Broker
from tinylog_raft.core.core import Core
from tinylog_raft.metadata.settings import is_internal
from tinylog_raft.metadata.state import NodeId, NodeInfo, Partition
from tinylog_raft.replication.messages import ReplicaReport

_ANSWER_WAIT_S = 0.5


async def overview(broker: Broker, admin: ClusterAdmin) -> dict[str, object]:
    core = broker.core
    answers = await admin.inspect(core.state.partitions, _ANSWER_WAIT_S, with_matches=True)
    reports = {node: {r.partition_id: r for r in a.replicas} for node, a in answers.items()}
    rows = []
    for key, partition in core.state.partitions.items():
        found = {n: reports[n][key] for n in partition.replicas if key in reports.get(n, ())}
        from_leader = answers.get(partition.leader or 0)
        matches = from_leader.matches.get(key, {}) if from_leader else {}
        commit = core.state.topics[partition.topic].settings.commit
        rows.append(_row(partition, commit, found, matches))
    started_ms = broker.metrics.started_ms  # The core learns the time only at its first tick.
    events = [e._asdict() | {"at_ms": max(e.at_ms, started_ms)} for e in core.events.recent]
    conditions = {node: _condition(core, member) for node, member in core.state.members.items()}
    return {"node": core.context.me, "partitions": rows, "events": events, "conditions": conditions}


def leaders_report(
    partition: Partition, reports: dict[NodeId, ReplicaReport]
) -> ReplicaReport | None:
    """Return the leader's report, unless the leader does not know its high watermark yet."""
    report = reports.get(partition.leader or 0)
    return report if report and report.high_watermark.epoch == partition.epoch else None


def _condition(core: Core, member: NodeInfo) -> str | None:
    liveness, now = core.context.liveness, core.context.now
    conditions = {
        "stuck disk": liveness.has_stuck_disk(member, now),
        "slow disk": liveness.disk(member, now).is_slow,
        "cut off": liveness.is_cut_off(member, now),
        "unsteady": liveness.is_unsteady(member, now),
    }
    return next((name for name, holds in conditions.items() if holds), None)


def _row(
    partition: Partition,
    commit: str,
    reports: dict[NodeId, ReplicaReport],
    matches: dict[NodeId, int],
) -> dict[str, object]:
    # Prefer the leader's figures. They were taken at one instant, and include followers that did
    # not answer.
    ends = {node: report.end.offset for node, report in reports.items()} | matches
    report = leaders_report(partition, reports)
    sizes = [each.size for each in ([report] if report else reports.values())]
    return {
        "id": partition.id,
        "topic": partition.topic,
        "index": partition.index,
        "internal": is_internal(partition.topic),
        "commit": commit,
        "leader": partition.leader,
        "epoch": partition.epoch,
        "isr": partition.isr,
        "min_isr": partition.min_isr,
        "start": report.log_start if report else None,
        "committed": report.high_watermark.offset if report else None,
        "stable": report.stable_end if report else None,
        "size": max((size for size in sizes if size is not None), default=None),
        "ends": [(node, ends.get(node)) for node in sorted(partition.replicas)],
    }
