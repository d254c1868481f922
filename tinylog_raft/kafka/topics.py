"""Metadata, CreateTopics and DeleteTopics."""

import asyncio
import contextlib
import uuid
from collections import Counter
from typing import Any

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.core.core import Core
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
from tinylog_raft.metadata.state import NodeId, NodeState, Partition, Topic
from tinylog_raft.protocol.codes import Code, code_of
from tinylog_raft.security.roles import UserRole
from tinylog_raft.util.address import split_address

_FAILOVER_WAIT_S = 0.5
_FAILOVER_POLL_S = 0.005

NO_ASSIGNMENTS = {
    "error_code": Code.INVALID_REPLICA_ASSIGNMENT,
    "error_message": "tinylog places replicas itself",
}


class Topics:
    def __init__(self, core: Core, admin: ClusterAdmin, auto_create: bool) -> None:
        self._core = core
        self._admin = admin
        self._auto_create = auto_create
        self._slow_elections: set[tuple[int, int]] = set()  # Partitions and epochs.

    async def metadata(self, request: Any, version: int, client: RequestContext) -> Fields:
        core = self._core
        asked = request.topics if request.topics or version else None
        if asked:
            asked = list({(wanted.name or wanted.topic_id): wanted for wanted in asked}.values())
        wants_them = version < 4 or request.allow_auto_topic_creation
        may_create = self._auto_create and wants_them and client.role >= UserRole.WRITE
        refusals = {}
        for name in (wanted.name for wanted in asked or ()):
            if name is not None and name not in core.state.topics:
                await client.budget.yield_if_spent()
                refusals[name] = await self._missing(name, may_create)
        await self._outwait_failover()
        await client.budget.yield_if_spent()
        present = _present(core)
        if asked is None:
            topics = [_describe(core, topic, present) for topic in core.state.topics.values()]
        else:
            has_ids = any(not wanted.name for wanted in asked)
            by_id = {topic.uuid: topic for topic in core.state.topics.values()} if has_ids else {}
            topics = [self._look_up(wanted, present, refusals, by_id) for wanted in asked]
        return describe_cluster(core, client) | {"topics": topics}

    async def _outwait_failover(self) -> None:
        """A client asks the moment its leader goes. Answering later spares it a back-off."""
        core, context = self._core, self._core.context
        await self._admin.roll_call()  # The client may have noticed before this node has.
        resigned = [partition.id for partition in self._resigned()]
        for _ in range(round(_FAILOVER_WAIT_S / _FAILOVER_POLL_S)):
            members = core.state.members.values()
            gone = [m for m in members if context.liveness.is_gone(m, context.now)]
            has_quorum = 2 * len(gone) < len(members)
            is_failing_over = any(core.state.is_up(member.id) for member in gone)
            if not (
                has_quorum and (is_failing_over or any(map(self._is_changing_hands, resigned)))
            ):
                return
            await asyncio.sleep(_FAILOVER_POLL_S)
        self._slow_elections = {(partition.id, partition.epoch) for partition in self._resigned()}

    def _resigned(self) -> list[Partition]:
        machine = self._core.context.machine
        leaderless = (machine.state.partitions[key] for key in machine.leaderless)
        return [partition for partition in leaderless if partition.shunned]

    def _is_changing_hands(self, partition_id: int) -> bool:
        """With every replica up, an election takes a moment. One that did not is stuck."""
        state = self._core.state
        partition = state.partitions.get(partition_id)
        if partition is None or partition.leader is not None:
            return False
        is_stuck = (partition_id, partition.epoch) in self._slow_elections
        return not is_stuck and all(map(state.is_up, partition.replicas))

    async def _missing(self, name: str, may_create: bool) -> Code:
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
        return Code.UNKNOWN_TOPIC_OR_PARTITION if self._core.replicas else Code.LEADER_NOT_AVAILABLE

    def _look_up(
        self,
        wanted: Any,
        present: set[NodeId],
        refusals: dict[str, Code],
        by_id: dict[bytes, Topic],
    ) -> Fields:
        topics = self._core.state.topics
        if wanted.name is None or (wanted.topic_id and not wanted.name):
            topic = by_id.get(wanted.topic_id.bytes) if wanted.topic_id else None
            code = Code.UNKNOWN_TOPIC_ID
        else:
            topic = topics.get(wanted.name)
            code = refusals.get(wanted.name, Code.UNKNOWN_TOPIC_OR_PARTITION)
        if topic:
            return _describe(self._core, topic, present)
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


def describe_cluster(core: Core, client: RequestContext) -> Fields:
    present, members = _present(core), core.state.members
    addresses = {
        node: split_address(members[node].address_for(client.is_external))
        for node in sorted(present)
    }
    controller = core.metadata_log.raft.leader
    return {
        "brokers": [
            {"node_id": node, "host": host, "port": port, "rack": members[node].rack or None}
            for node, (host, port) in addresses.items()
        ],
        "cluster_id": core.state.cluster_id,
        "controller_id": controller if controller in present else core.context.me,
    }


def _present(core: Core) -> set[NodeId]:
    return {
        node
        for node, member in core.state.members.items()
        if member.state in (NodeState.UP, NodeState.STOPPING) or node == core.context.me
    }


def _describe(core: Core, topic: Topic, present: set[NodeId]) -> Fields:
    def describe(partition: Partition) -> Fields:
        is_led = partition.leader in present
        return {
            "error_code": Code.NONE if is_led else Code.LEADER_NOT_AVAILABLE,
            "partition_index": partition.index,
            "leader_id": partition.leader if is_led else -1,
            "leader_epoch": partition.epoch,
            "replica_nodes": list(partition.replicas),
            "isr_nodes": list(partition.isr),
            "offline_replicas": [node for node in partition.replicas if node not in present],
        }

    return {
        "error_code": Code.NONE,
        "name": topic.name,
        "topic_id": uuid.UUID(bytes=topic.uuid),
        "is_internal": is_internal(topic.name),
        "partitions": list(map(describe, core.state.partitions_of(topic))),
    }
