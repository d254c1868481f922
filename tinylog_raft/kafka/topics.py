"""CreateTopics and DeleteTopics."""

from collections import Counter
from typing import Any
from uuid import UUID

from tinylog_raft.broker.admin import ClusterAdmin, NewTopic
from tinylog_raft.broker.rights import Rights
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.errors import (
    InvalidAssignmentError,
    InvalidRequestError,
    TinylogError,
    UnavailableError,
)
from tinylog_raft.kafka import outcomes
from tinylog_raft.kafka.apis import RequestContext
from tinylog_raft.kafka.configs import Configs, given_settings
from tinylog_raft.kafka.metadata import Metadata
from tinylog_raft.kafka.schemas import Fields, ListResponse
from tinylog_raft.metadata.state import Nodes
from tinylog_raft.protocol.codes import Code


class Topics:
    def __init__(self, cluster: ClusterView, admin: ClusterAdmin, auto_create: bool) -> None:
        self.metadata = Metadata(cluster, admin, auto_create).serve
        self._cluster = cluster
        self._admin = admin
        self.configs = Configs(cluster, admin, auto_create)

    async def create(self, request: Any, version: int, client: RequestContext) -> ListResponse:
        async def answer(topic: Any) -> Fields:
            await client.budget.yield_if_spent()
            if mentions[topic.name] > 1:
                return outcomes.outcome(InvalidRequestError("the topic is named twice"))
            try:
                new = await self._create(topic, request.validate_only)
            except TinylogError as error:
                return outcomes.outcome(error)
            topic_id = None if request.validate_only else UUID(bytes=new.topic.uuid)
            created = outcomes.outcome(None) | {"topic_id": topic_id}
            if not client.rights.allows("describe_configs", "topic", new.topic.name):
                return created | {"topic_config_error_code": Code.TOPIC_AUTHORIZATION_FAILED}
            return created | {
                "num_partitions": new.topic.settings.partitions,
                "replication_factor": new.replicas,
                "configs": self.configs.of_new_topic(new) if version >= 5 else [],
            }

        mentions = Counter(topic.name for topic in request.topics)
        wanted = {topic.name: topic for topic in request.topics}
        results = ListResponse("CreateTopics", "topics", version, request.header.correlation_id)
        for name, topic in wanted.items():
            results.add({"name": name} | await answer(topic))
        return results

    async def _create(self, topic: Any, dry_run: bool) -> NewTopic:
        counts = {"partitions": topic.num_partitions, "replicas": topic.replication_factor}
        counts = {name: count for name, count in counts.items() if count != -1}
        chosen: tuple[Nodes, ...] = ()
        if topic.assignments:
            if counts:
                raise InvalidRequestError("with chosen replicas, both counts must be -1")
            chosen = _chosen(topic.assignments)
            counts = {"partitions": len(chosen), "replicas": len(chosen[0])}
        given = given_settings(topic.configs) | counts
        return await self._admin.create_topic(
            topic.name or "", given, chosen=chosen, dry_run=dry_run
        )

    async def delete(self, request: Any, version: int, client: RequestContext) -> Fields:
        async def answer(name: str | None, topic_id: UUID | None) -> Fields:
            await client.budget.yield_if_spent()
            if (name is None) == (topic_id is None):
                return outcomes.outcome(InvalidRequestError("give either a name or a topic id"))
            if topic_id is None:
                return await outcomes.attempt(self._delete(name or "", None, client.rights))
            if found := names.get(topic_id.bytes):
                outcome = await outcomes.attempt(self._delete(found, topic_id.bytes, client.rights))
                is_shown = client.rights.shows_topic(found) or not outcome["error_code"]
                return {"name": found if is_shown else None} | outcome
            if not self._cluster.knows_every_topic:
                return outcomes.outcome(UnavailableError("this node may not know every topic"))
            return {"error_code": Code.UNKNOWN_TOPIC_ID, "error_message": "no topic has that id"}

        names = {topic.uuid: topic.name for topic in self._cluster.state.topics.values()}
        asked = [(name or "", None) for name in request.topic_names or ()]
        asked += [(topic.name, topic.topic_id) for topic in request.topics or ()]
        return {
            "responses": [
                {"name": name, "topic_id": topic_id} | await answer(name, topic_id)
                for name, topic_id in asked
            ]
        }

    async def _delete(self, name: str, topic_id: bytes | None, rights: Rights) -> None:
        if topic_id is None and not rights.allows_deleting(name):
            rights.require("describe", "topic", name)
            self._cluster.topic(name)  # Kafka first says that it does not exist.
        rights.require_deleting(name, is_by_id=topic_id is not None)
        await self._admin.delete_topic(name, topic_id)


def _chosen(assignments: list[Any]) -> tuple[Nodes, ...]:
    nodes = {each.partition_index: tuple(each.broker_ids or ()) for each in assignments}
    if nodes.keys() != set(range(len(assignments))):
        raise InvalidAssignmentError("the partitions must be numbered from 0, each once")
    if not nodes[0]:
        raise InvalidAssignmentError("a partition needs at least one replica")
    return tuple(nodes[index] for index in range(len(nodes)))
