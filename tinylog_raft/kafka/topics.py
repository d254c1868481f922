"""CreateTopics and DeleteTopics."""

from collections import Counter
from typing import Any

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.errors import (
    InvalidRequestError,
)
from tinylog_raft.kafka import outcomes
from tinylog_raft.kafka.apis import RequestContext
from tinylog_raft.kafka.configs import given_settings
from tinylog_raft.kafka.metadata import Metadata
from tinylog_raft.kafka.schemas import Fields
from tinylog_raft.protocol.codes import Code

NO_ASSIGNMENTS = {
    "error_code": Code.INVALID_REPLICA_ASSIGNMENT,
    "error_message": "tinylog places replicas itself",
}


class Topics:
    def __init__(self, cluster: ClusterView, admin: ClusterAdmin, auto_create: bool) -> None:
        self.metadata = Metadata(cluster, admin, auto_create).serve
        self._admin = admin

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
