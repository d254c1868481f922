"""The requests of admin clients, other than those for creating topics and for groups."""

from typing import Any

from tinylog_raft.errors import InvalidPartitionsError, TinylogError
from tinylog_raft.kafka import codes
from tinylog_raft.kafka.apis import Api, Client, Fields
from tinylog_raft.service.admin import Admin
from tinylog_raft.service.service import Service


def apis(service: Service, admin: Admin) -> list[Api]:
    async def grow(topic: Any, dry_run: bool) -> Fields:
        if topic.assignments:
            message = "tinylog places replicas itself"
            return {"error_code": codes.INVALID_REPLICA_ASSIGNMENT, "error_message": message}
        try:
            current = service.core.state.topic(topic.name)
            if topic.count == current.settings.partitions:
                raise InvalidPartitionsError(f"{topic.name!r} has {topic.count} partitions already")
            fields = {"partitions": topic.count}
            service.core.context.machine.check_altered_topic(current, fields)
            if not dry_run:
                await admin.alter_topic(topic.name, fields)
        except TinylogError as error:
            return {"error_code": codes.code_of(error), "error_message": str(error)[:1000]}
        return {"error_code": codes.NONE}

    async def create_partitions(request: Any, version: int, client: Client) -> Fields:
        dry_run = request.validate_only
        return {"results": [{"name": t.name} | await grow(t, dry_run) for t in request.topics]}

    return [Api(37, "CreatePartitions", 0, 3, create_partitions)]
