"""The requests of the consumer protocol (KIP-848), translated for `groups`."""

from functools import partial
from typing import Any
from uuid import UUID

from tinylog_raft.broker.groups import Groups
from tinylog_raft.broker.rights import Rights
from tinylog_raft.coordinators.groups.views import ConsumerDescription, TopicAssignment
from tinylog_raft.kafka import operations, outcomes
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.kafka.groups import refused
from tinylog_raft.kafka.schemas import ListResponse, few
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Caller, ConsumerHeartbeat, RefusedError

_CLASSIC_MEMBER, _CONSUMER_MEMBER = 0, 1


def apis(groups: Groups) -> list[Api]:
    return [
        Api(68, "ConsumerGroupHeartbeat", 0, 1, partial(_heartbeat, groups)),
        Api(69, "ConsumerGroupDescribe", 0, 1, partial(_describe, groups)),
    ]


async def _heartbeat(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    if version >= 1 and not request.member_id:
        return refused(RefusedError(Code.INVALID_REQUEST, "a member must choose its own id"))
    names = request.subscribed_topic_names
    beat = ConsumerHeartbeat(
        Caller(request.member_id or "", request.instance_id, request.member_epoch),
        client.id,
        client.host,
        request.rack_id,
        request.rebalance_timeout_ms if request.rebalance_timeout_ms >= 0 else None,
        None if names is None else tuple(name or "" for name in names),
        request.subscribed_topic_regex,
        request.server_assignor,
        None if request.topic_partitions is None else _owned(request.topic_partitions),
        None if client.rights.is_admin else client.rights.who,
    )
    try:
        answer = await groups.consumer_heartbeat(request.group_id or "", beat)
    except RefusedError as refusal:
        return refused(refusal)
    fields: Fields = {
        "member_id": answer.member_id,
        "member_epoch": answer.epoch,
        "heartbeat_interval_ms": answer.interval_ms,
    }
    if answer.partitions is not None:
        # The member's target may be older than a change of its rights.
        topics = [
            {"topic_id": UUID(bytes=topic_id), "partitions": partitions}
            for topic_id, partitions in answer.partitions.items()
            if client.shows_topic_id(topic_id)
        ]
        fields["assignment"] = {"topic_partitions": topics}
    return fields


def _owned(topics: list[Any]) -> dict[bytes, list[int]]:
    owned: dict[bytes, list[int]] = {}
    for topic in topics:  # A topic may come more than once.
        topic_id = topic.topic_id.bytes if topic.topic_id else b""
        owned.setdefault(topic_id, []).extend(topic.partitions or ())
    return owned


async def _describe(
    groups: Groups, request: Any, version: int, client: RequestContext
) -> ListResponse:
    async def describe(name: str) -> Fields:
        await client.budget.yield_if_spent()
        try:
            group = await groups.describe_consumer_group(name)
        except RefusedError as refusal:
            return {"group_id": name} | refused(refusal)
        for topic in {topic for member in group.members for topic in member.settings.topics}:
            if not client.rights.shows_topic(topic):
                denial = client.rights.denial("describe", "topic", topic)
                return {"group_id": name} | outcomes.outcome(denial)
        return {
            "group_id": name,
            "group_state": group.state,
            "group_epoch": group.epoch,
            "assignment_epoch": group.assignment_epoch,
            "assignor_name": group.assignor,
            "members": [_member(member, client.rights) for member in group.members],
            **operations.on_group(request, client.rights, name),
        }

    response = ListResponse(
        "ConsumerGroupDescribe", "groups", version, request.header.correlation_id
    )
    for name in dict.fromkeys(few(request.group_ids)):
        response.add(await describe(name or ""))
    return response


def _member(member: ConsumerDescription, rights: Rights) -> Fields:
    settings = member.settings
    return {
        "member_id": member.member_id,
        "instance_id": settings.instance_id,
        "rack_id": settings.rack,
        "member_epoch": member.epoch,
        "client_id": settings.client_id,
        "client_host": f"/{settings.host}",
        "subscribed_topic_names": settings.topics,
        "subscribed_topic_regex": settings.pattern,
        "assignment": _assignment(member.assigned, rights),
        "target_assignment": _assignment(member.target, rights),
        "member_type": _CLASSIC_MEMBER if settings.protocols else _CONSUMER_MEMBER,
    }


def _assignment(topics: list[TopicAssignment], rights: Rights) -> Fields:
    return {
        "topic_partitions": [
            {"topic_id": UUID(bytes=topic_id), "topic_name": name, "partitions": partitions}
            for topic_id, name, partitions in topics
            if rights.shows_topic(name)
        ]
    }
