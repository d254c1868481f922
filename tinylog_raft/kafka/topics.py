"""Metadata, CreateTopics and DeleteTopics."""

import contextlib
import uuid
from collections import Counter
from typing import Any

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.errors import (
    InvalidRequestError,
    InvalidTopicError,
    TinylogError,
    TopicExistsError,
)
from tinylog_raft.kafka import outcomes
from tinylog_raft.kafka.apis import RequestContext
from tinylog_raft.kafka.configs import given_settings
from tinylog_raft.kafka.schemas import Fields
from tinylog_raft.metadata.settings import check_topic_name, is_internal
from tinylog_raft.metadata.state import NodeId, NodeInfo, Partition, Topic
from tinylog_raft.protocol.codes import Code, code_of
from tinylog_raft.security.roles import UserRole
from tinylog_raft.util.address import split_address

NO_ASSIGNMENTS = {
    "error_code": Code.INVALID_REPLICA_ASSIGNMENT,
    "error_message": "tinylog places replicas itself",
}


class Topics:
    """Serves Metadata, CreateTopics and DeleteTopics.

    Metadata also creates a missing topic, if the node, the request and the user's role all allow
    it.
    """

    def __init__(self, cluster: ClusterView, admin: ClusterAdmin, auto_create: bool) -> None:
        self._cluster = cluster
        self._admin = admin
        self._auto_create = auto_create

    async def metadata(self, request: Any, version: int, client: RequestContext) -> Fields:
        cluster = self._cluster
        asked = request.topics if request.topics or version else None
        if asked:
            asked = list({(wanted.name or wanted.topic_id): wanted for wanted in asked}.values())
        wants_them = version < 4 or request.allow_auto_topic_creation
        may_create = self._auto_create and wants_them and client.role >= UserRole.WRITE
        may_create &= not cluster.is_cut_off
        refusals = {}
        for name in (wanted.name for wanted in asked or ()):
            if name is not None and name not in cluster.state.topics:
                await client.budget.yield_if_spent()
                refusals[name] = await self._missing(name, may_create)
        if refusals:
            client.send_elsewhere()
        await self._admin.wait_out_failover()
        await client.budget.yield_if_spent()
        present = set(cluster.brokers())
        if asked is None:
            topics = [_describe(cluster, topic, present) for topic in cluster.state.topics.values()]
        else:
            has_ids = any(not wanted.name for wanted in asked)
            by_id = (
                {topic.uuid: topic for topic in cluster.state.topics.values()} if has_ids else {}
            )
            topics = [self._look_up(wanted, present, refusals, by_id) for wanted in asked]
        return describe_cluster(cluster, client) | {"topics": topics}

    async def _missing(self, name: str, may_create: bool) -> Code:
        """Create a missing topic if allowed. Return the code to send if it is still missing."""
        try:
            check_topic_name(name)
            if may_create:
                with contextlib.suppress(TopicExistsError):
                    await self._admin.create_topic(name, {})
        except InvalidTopicError as error:
            return code_of(error)
        except TinylogError:
            return Code.LEADER_NOT_AVAILABLE
        # A node that has yet to catch up cannot say that a topic does not exist.
        return (
            Code.UNKNOWN_TOPIC_OR_PARTITION
            if self._cluster.knows_every_topic
            else Code.LEADER_NOT_AVAILABLE
        )

    def _look_up(
        self,
        wanted: Any,
        present: set[NodeId],
        refusals: dict[str, Code],
        by_id: dict[bytes, Topic],
    ) -> Fields:
        topics = self._cluster.state.topics
        if wanted.name is None or (wanted.topic_id and not wanted.name):
            topic = by_id.get(wanted.topic_id.bytes) if wanted.topic_id else None
            code = Code.UNKNOWN_TOPIC_ID
        else:
            topic = topics.get(wanted.name)
            code = refusals.get(wanted.name, Code.UNKNOWN_TOPIC_OR_PARTITION)
        if topic:
            return _describe(self._cluster, topic, present)
        return {"error_code": code, "name": wanted.name or "", "topic_id": wanted.topic_id}

    async def create(self, request: Any, version: int, client: RequestContext) -> Fields:
        async def answer(topic: Any) -> Fields:
            await client.budget.yield_if_spent()
            if topic.assignments:
                return NO_ASSIGNMENTS
            if mentions[topic.name] > 1:
                return outcomes.outcome(InvalidRequestError("the topic is named twice"))
            return await outcomes.attempt(self._create(topic, request.validate_only))

        mentions = Counter(topic.name for topic in request.topics)
        wanted = {topic.name: topic for topic in request.topics}
        return {"topics": [{"name": name} | await answer(t) for name, t in wanted.items()]}

    async def _create(self, topic: Any, dry_run: bool) -> None:
        counts = {"partitions": topic.num_partitions, "replicas": topic.replication_factor}
        given = given_settings(topic.configs) | {k: n for k, n in counts.items() if n != -1}
        await self._admin.create_topic(topic.name or "", given, dry_run=dry_run)

    async def delete(self, request: Any, version: int, client: RequestContext) -> Fields:
        async def answer(name: str) -> Fields:
            return {"name": name} | await outcomes.attempt(self._admin.delete_topic(name))

        return {"responses": [await answer(name or "") for name in request.topic_names]}


def describe_cluster(cluster: ClusterView, client: RequestContext) -> Fields:
    def describe(broker: NodeInfo) -> Fields:
        host, port = split_address(broker.address_for(client.is_external))
        return {"node_id": broker.id, "host": host, "port": port, "rack": broker.rack or None}

    brokers = cluster.brokers()
    return {
        "brokers": list(map(describe, brokers.values())),
        "cluster_id": cluster.state.cluster_id,
        "controller_id": cluster.controller if cluster.controller in brokers else cluster.me,
    }


def _describe(cluster: ClusterView, topic: Topic, present: set[NodeId]) -> Fields:
    def describe(partition: Partition) -> Fields:
        leader, epoch = cluster.leader_of(partition)
        return {
            "error_code": Code.NONE if leader else Code.LEADER_NOT_AVAILABLE,
            "partition_index": partition.index,
            "leader_id": leader or -1,
            "leader_epoch": epoch,
            "replica_nodes": list(partition.replicas),
            "isr_nodes": list(partition.isr),
            "offline_replicas": [node for node in partition.replicas if node not in present],
        }

    return {
        "error_code": Code.NONE,
        "name": topic.name,
        "topic_id": uuid.UUID(bytes=topic.uuid),
        "is_internal": is_internal(topic.name),
        "partitions": list(map(describe, cluster.state.partitions_of(topic))),
    }
