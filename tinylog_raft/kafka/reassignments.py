"""AlterPartitionReassignments and ListPartitionReassignments."""

from functools import partial
from typing import Any

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.core.api.partitions import check_not_internal
from tinylog_raft.errors import InvalidAssignmentError, InvalidReplicasError, TinylogError
from tinylog_raft.kafka import outcomes
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.metadata.commands import Reassign
from tinylog_raft.metadata.membership import MEMBERS_MAX
from tinylog_raft.metadata.state import Partition


def apis(cluster: ClusterView, admin: ClusterAdmin) -> list[Api]:
    return [
        Api(45, "AlterPartitionReassignments", 0, 1, partial(_alter, cluster, admin)),
        Api(46, "ListPartitionReassignments", 0, 0, partial(_list, cluster)),
    ]


async def _alter(
    cluster: ClusterView, admin: ClusterAdmin, request: Any, version: int, client: RequestContext
) -> Fields:
    may_resize = request.allow_replication_factor_change
    wanted = {
        (t.name or "", p.partition_index): p.replicas for t in request.topics for p in t.partitions
    }
    refusals: dict[tuple[str, int], TinylogError | None] = {}
    changes: dict[tuple[str, int], Reassign] = {}
    for key, nodes in wanted.items():
        await client.budget.yield_if_spent()
        try:
            changes[key] = _command(cluster.partition(*key), nodes, may_resize)
        except TinylogError as refusal:
            refusals[key] = refusal
    refusals.update(zip(changes, await admin.change_all(list(changes.values())), strict=True))
    topics: dict[str, list[Fields]] = {}
    for name, index in wanted:
        await client.budget.yield_if_spent()
        outcome = outcomes.outcome(refusals[name, index])
        topics.setdefault(name, []).append({"partition_index": index} | outcome)
    return outcomes.outcome(None) | {
        "allow_replication_factor_change": may_resize,
        "responses": [{"name": name, "partitions": found} for name, found in topics.items()],
    }


def _command(partition: Partition, nodes: list[int] | None, may_resize: bool) -> Reassign:
    check_not_internal(partition.topic)
    if nodes is None:
        return Reassign(partition.id, None)
    if len(nodes) > MEMBERS_MAX:  # The command has to fit in an entry of the metadata log.
        raise InvalidAssignmentError(f"a partition has at most {MEMBERS_MAX} replicas")
    copies = len(partition.requested or partition.target or partition.replicas)
    if not may_resize and len(nodes) != copies:
        raise InvalidReplicasError(f"{partition.name} has {copies} replicas, not {len(nodes)}")
    return Reassign(partition.id, tuple(nodes))


async def _list(cluster: ClusterView, request: Any, version: int, client: RequestContext) -> Fields:
    wanted = {(t.name, index) for t in request.topics or () for index in t.partition_indexes or ()}
    topics: dict[str, list[Fields]] = {}
    for partition in [p for p in cluster.state.partitions.values() if p.requested or p.target]:
        await client.budget.yield_if_spent()
        if request.topics is None or (partition.topic, partition.index) in wanted:
            topics.setdefault(partition.topic, []).append(_progress(partition))
    listed = [{"name": name, "partitions": found} for name, found in topics.items()]
    return outcomes.outcome(None) | {"topics": listed}


def _progress(partition: Partition) -> Fields:
    before, after = partition.former or partition.replicas, partition.requested or partition.target
    removing = [node for node in before if node not in after]
    return {
        "partition_index": partition.index,
        "replicas": [*after, *removing],
        "adding_replicas": [node for node in after if node not in before],
        "removing_replicas": removing,
    }
