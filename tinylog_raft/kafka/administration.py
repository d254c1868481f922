"""DescribeCluster, CreatePartitions and DeleteRecords, listed with the config requests."""

import asyncio
from itertools import islice
from typing import Any

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.broker.broker import Broker
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.errors import (
    EndNotKnownError,
    InvalidAssignmentError,
    InvalidPartitionsError,
    TinylogError,
)
from tinylog_raft.kafka import metadata, operations, outcomes
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.kafka.configs import Configs
from tinylog_raft.kafka.schemas import ENTRIES_MAX, MalformedRequestError
from tinylog_raft.metadata.settings import is_internal
from tinylog_raft.protocol.codes import Code, code_of
from tinylog_raft.util.address import split_address

_BROKERS = 1  # The endpoint type for brokers. Kafka's controllers have a type of their own.
_TO_THE_END = -1
_TRIMS_AT_ONCE = 1000


def apis(broker: Broker, admin: ClusterAdmin, configs: Configs) -> list[Api]:
    rest = _Administration(broker.cluster, admin)
    return [
        Api(21, "DeleteRecords", 0, 2, rest.delete_records),
        Api(32, "DescribeConfigs", 1, 4, configs.describe),
        Api(33, "AlterConfigs", 0, 2, configs.replace),
        Api(37, "CreatePartitions", 0, 3, rest.create_partitions),
        Api(44, "IncrementalAlterConfigs", 0, 1, configs.change),
        Api(60, "DescribeCluster", 0, 2, rest.describe_cluster),
        Api(74, "ListConfigResources", 0, 1, configs.list_resources),
    ]


class _Administration:
    def __init__(self, cluster: ClusterView, admin: ClusterAdmin) -> None:
        self._cluster = cluster
        self._admin = admin

    async def describe_cluster(self, request: Any, version: int, client: RequestContext) -> Fields:
        if request.endpoint_type != _BROKERS:
            message = "tinylog's controller has no listener of its own; connect as to a broker"
            return {"error_code": Code.MISMATCHED_ENDPOINT_TYPE, "error_message": message}
        cluster = self._cluster
        serving, brokers = cluster.brokers(), []
        for node, member in sorted(cluster.state.members.items()):
            if node in serving or request.include_fenced_brokers:
                host, port = split_address(member.address_for(client.is_external))
                place = {"host": host, "port": port, "rack": member.rack or None}
                brokers.append({"broker_id": node, "is_fenced": node not in serving} | place)
        is_asked = request.include_cluster_authorized_operations
        allowed = operations.allowed(client.rights, "cluster") if is_asked else None
        return {
            "authorized_operations": allowed,
            "brokers": brokers,
            "cluster_id": cluster.state.cluster_id,
            "controller_id": metadata.controller_id(cluster),
        }

    async def create_partitions(self, request: Any, version: int, client: RequestContext) -> Fields:
        async def answer(topic: Any) -> Fields:
            await client.budget.yield_if_spent()
            return await outcomes.attempt(self._grow(topic, request.validate_only))

        return {"results": [{"name": t.name} | await answer(t) for t in request.topics]}

    async def _grow(self, topic: Any, dry_run: bool) -> None:
        name, count = topic.name, topic.count
        if count == self._cluster.topic(name).settings.partitions:
            raise InvalidPartitionsError(f"{name!r} has {count} partitions already")
        if topic.assignments is None:
            await self._admin.alter_topic(name, {"partitions": count}, dry_run=dry_run)
        elif chosen := tuple(tuple(each.broker_ids or ()) for each in topic.assignments):
            await self._admin.add_partitions(name, count, chosen, dry_run=dry_run)
        else:
            raise InvalidAssignmentError("the list of replicas is empty; fill it, or send null")

    async def delete_records(self, request: Any, version: int, client: RequestContext) -> Fields:
        async def answer(topic: Any) -> Fields:
            offsets = {each.partition_index: each.offset for each in topic.partitions}
            results, left = [], iter(offsets.items())
            # Trim them concurrently, so that they share one entry of the metadata log.
            while trims := [
                self._trim(topic.name or "", *each) for each in islice(left, _TRIMS_AT_ONCE)
            ]:
                results += await asyncio.gather(*trims)
            return {"name": topic.name, "partitions": results}

        if sum(len(topic.partitions) for topic in request.topics) > ENTRIES_MAX:
            raise MalformedRequestError("it names too many partitions")
        return {"topics": [await answer(topic) for topic in request.topics]}

    async def _trim(self, topic: str, index: int, offset: int) -> Fields:
        known = self._cluster.state.topics.get(topic)
        if known and known.settings.cleanup == "compact" and not is_internal(topic):
            return _trimmed(index, Code.POLICY_VIOLATION)
        try:
            before = None if offset == _TO_THE_END else offset
            start = await self._admin.delete_records(topic, index, before)
        except EndNotKnownError:  # Clients retry this error's usual code only for ListOffsets.
            return _trimmed(index, Code.LEADER_NOT_AVAILABLE)
        except TinylogError as error:
            return _trimmed(index, code_of(error))
        return _trimmed(index, Code.NONE, start)


def _trimmed(index: int, code: int, log_start: int = -1) -> Fields:
    return {"partition_index": index, "low_watermark": log_start, "error_code": code}
