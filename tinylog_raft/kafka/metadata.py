"""Metadata."""

import contextlib
from typing import Any

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.broker.rights import NotAuthorizedError, Rights
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.errors import InvalidTopicError, TinylogError, TopicExistsError
from tinylog_raft.kafka import operations
from tinylog_raft.kafka.apis import RequestContext
from tinylog_raft.kafka.outcomes import code_for
from tinylog_raft.metadata.settings import check_topic_name, is_internal
from tinylog_raft.metadata.state import Nodes, Partition, Topic
from tinylog_raft.protocol import metadata as layout
from tinylog_raft.protocol.codes import Code
from tinylog_raft.security.acls import CLUSTER, Resource
from tinylog_raft.util.address import split_address


class Metadata:
    """Serves Metadata, and keeps each topic's encoding until the metadata changes.

    It also creates a missing topic, if the node, the request and the user's rights all allow it.
    """

    def __init__(self, cluster: ClusterView, admin: ClusterAdmin, auto_create: bool) -> None:
        self._cluster = cluster
        self._admin = admin
        self._auto_create = auto_create
        self._encoded: dict[tuple[str, int, int], bytes] = {}  # By topic, version and operations.
        self._encoded_for: int | None = None

    async def serve(self, request: Any, version: int, client: RequestContext) -> bytes:
        cluster = self._cluster
        asked = request.topics if request.topics or version else None
        if asked:
            asked = list({(wanted.name or wanted.topic_id): wanted for wanted in asked}.values())
        wants_them = version < 4 or request.allow_auto_topic_creation
        may_create, rights = (
            self._auto_create and wants_them and not cluster.is_cut_off,
            client.rights,
        )
        refusals = {}
        for name in (wanted.name for wanted in asked or ()):
            if name is not None and name not in cluster.state.topics:
                await client.budget.yield_if_spent()
                refusals[name] = await self._missing(name, may_create, rights)
        if refusals:
            client.send_elsewhere()
        await self._admin.wait_out_failover()
        await client.budget.yield_if_spent()
        # A node that is cut off hears of new leaders without applying an entry.
        index = None if cluster.is_cut_off else self._admin.applied_index
        if index is None or index != self._encoded_for:
            self._encoded, self._encoded_for = {}, index
        is_asked = request.include_topic_authorized_operations

        def describe(topic: Topic) -> bytes:
            return self._describe(
                topic, version, _operations(is_asked, rights, "topic", topic.name)
            )

        if asked is None:
            known = cluster.state.topics.values()
            topics = [describe(t) for t in known if rights.allows("describe", "topic", t.name)]
        else:
            has_ids = any(not wanted.name for wanted in asked)
            by_id = (
                {topic.uuid: topic for topic in cluster.state.topics.values()} if has_ids else {}
            )
            found = (self._look_up(wanted, version, rights, refusals, by_id) for wanted in asked)
            topics = [each if isinstance(each, bytes) else describe(each) for each in found]
        return layout.encode_response(
            version,
            request.header.correlation_id,
            brokers(cluster, client),
            cluster.state.cluster_id,
            controller_id(cluster),
            topics,
            _operations(request.include_cluster_authorized_operations, rights, "cluster", CLUSTER),
        )

    async def _missing(self, name: str, may_create: bool, rights: Rights) -> Code:
        """Create a missing topic if allowed. Return the code to send if it is still missing."""
        try:
            rights.require("describe", "topic", name)
            # Java's consumers ask to create by default, and would give up on a denial.
            may_create &= rights.who.role != "read" or rights.allows_creating(name)
            if may_create:
                rights.require_creating(name, is_automatic=True)
            check_topic_name(name)
            if may_create:
                with contextlib.suppress(TopicExistsError):
                    await self._admin.create_topic(name, {})
        except (InvalidTopicError, NotAuthorizedError) as error:
            return code_for(error)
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
        version: int,
        rights: Rights,
        refusals: dict[str, Code],
        by_id: dict[bytes, Topic],
    ) -> Topic | bytes:
        """Return the topic, or its encoded error."""
        topic_id = wanted.topic_id.bytes if wanted.topic_id else layout.NO_TOPIC_ID
        if wanted.name is None or (wanted.topic_id and not wanted.name):
            topic = by_id.get(topic_id) if wanted.topic_id else None
            code = Code.UNKNOWN_TOPIC_ID
        else:
            topic = self._cluster.state.topics.get(wanted.name)
            code = refusals.get(wanted.name, Code.UNKNOWN_TOPIC_OR_PARTITION)
        if topic:
            try:
                rights.require_finding(topic.name)
            except NotAuthorizedError as error:
                code = code_for(error)
            else:
                return topic
        return layout.encode_topic(version, code, wanted.name or "", topic_id)

    def _describe(self, topic: Topic, version: int, allowed: int) -> bytes:
        key = topic.name, version, allowed
        if key not in self._encoded:
            state = self._cluster.state
            absent = state.members.keys() - self._cluster.brokers().keys()
            entries = (self._entry(partition, absent) for partition in state.partitions_of(topic))
            self._encoded[key] = layout.encode_topic(
                version,
                Code.NONE,
                topic.name,
                topic.uuid,
                is_internal(topic.name),
                entries,
                allowed,
            )
        return self._encoded[key]

    def _entry(self, partition: Partition, absent: set[int]) -> layout.PartitionEntry:
        leader, epoch = self._cluster.leader_of(partition)
        replicas = partition.replicas
        offline: Nodes = tuple(filter(absent.__contains__, replicas)) if absent else ()
        code = 0 if leader else Code.LEADER_NOT_AVAILABLE
        return code, partition.index, leader or -1, epoch, replicas, partition.isr, offline


def _operations(is_asked: bool, rights: Rights, resource: Resource, name: str) -> int:
    return operations.allowed_bits(rights, resource, name) if is_asked else layout.NOT_ASKED


def brokers(cluster: ClusterView, client: RequestContext) -> list[layout.BrokerEntry]:
    return broker_entries(cluster, client.is_external)


def broker_entries(cluster: ClusterView, is_external: bool) -> list[layout.BrokerEntry]:
    return [
        layout.BrokerEntry(
            node, *split_address(member.address_for(is_external)), member.rack or None
        )
        for node, member in cluster.brokers().items()
    ]


def controller_id(cluster: ClusterView) -> int:
    controller = cluster.controller
    return controller if controller and controller in cluster.brokers() else cluster.me
