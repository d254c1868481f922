"""The requests of Kafka's classic group protocol, translated for `groups`.

The library lets any string or bytes be null, so each null is replaced before the core sees it.
"""

import struct
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from tinylog_raft.broker.groups import Groups
from tinylog_raft.coordinators.groups.stored import Offset
from tinylog_raft.coordinators.groups.views import GroupDescription
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.kafka.schemas import ENTRIES_MAX, MalformedRequestError
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import (
    MEMBERS_MAX,
    Caller,
    Commit,
    Join,
    NewId,
    RefusedError,
    TopicPartition,
)
from tinylog_raft.util.address import split_address

T = TypeVar("T")

CONSUMER_GROUP_HEARTBEAT = 68

_GROUP_KEY = 0
_TRANSACTION_KEY = 1
_NO_OFFSET = Offset(0, -1, -1, "")


def apis(groups: Groups) -> list[Api]:
    return [
        Api(8, "OffsetCommit", 2, 7, partial(_commit, groups)),
        Api(9, "OffsetFetch", 1, 7, partial(_fetch_offsets, groups)),
        Api(10, "FindCoordinator", 0, 2, partial(_find_coordinator, groups)),
        Api(11, "JoinGroup", 0, 5, partial(_join, groups)),
        Api(12, "Heartbeat", 0, 3, partial(_heartbeat, groups)),
        Api(13, "LeaveGroup", 0, 3, partial(_leave, groups)),
        Api(14, "SyncGroup", 0, 3, partial(_sync, groups)),
        Api(15, "DescribeGroups", 0, 4, partial(_describe, groups)),
        Api(16, "ListGroups", 0, 4, partial(_list, groups)),
        Api(42, "DeleteGroups", 0, 1, partial(_delete, groups)),
        Api(47, "OffsetDelete", 0, 0, partial(_delete_offsets, groups)),
    ]


def refuse_newer_protocol(correlation_id: int) -> bytes:
    """The whole answer to a ConsumerGroupHeartbeat (KIP-848), for which the library has no class.

    If that request is not advertised, librdkafka waits for ever instead of reporting it.
    """
    text = b"tinylog has only the classic group protocol; set group.protocol=classic"
    body = struct.pack(">ibihB", correlation_id, 0, 0, Code.UNSUPPORTED_VERSION, len(text) + 1)
    body += text + struct.pack(">biibb", 0, 0, 0, -1, 0)  # No id, epoch, interval or assignment.
    return len(body).to_bytes(4) + body


def _few(items: Iterable[T], most: int = ENTRIES_MAX) -> list[T]:
    """Answering more could keep the event loop until the node is taken for dead."""
    taken = list(islice(items, most + 1))
    if len(taken) > most:
        raise MalformedRequestError(f"it has over {most} entries")
    return taken


def _caller(request: Any, generation: int = -1) -> Caller:
    return Caller(request.member_id or "", request.group_instance_id, generation)


async def _find_coordinator(
    groups: Groups, request: Any, version: int, client: RequestContext
) -> Fields:
    code: int
    if request.key_type == _TRANSACTION_KEY:  # The one refusal that clients do not retry.
        code, message = Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, "tinylog has no transactions"
    elif request.key_type != _GROUP_KEY:
        code, message = Code.INVALID_REQUEST, "tinylog coordinates only consumer groups"
    else:
        try:
            member = await groups.find_coordinator(request.key or "")
        except RefusedError as refusal:
            client.send_elsewhere()
            code = refusal.code
            message = refusal.reason or "it has no coordinator; see `tinylog status`"
        else:
            host, port = split_address(member.address_for(client.is_external))
            return {"error_message": None, "node_id": member.id, "host": host, "port": port}
    return {"error_code": code, "error_message": message, "node_id": -1, "host": "", "port": -1}


# Membership.


async def _join(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    name, rebalance_ms = request.group_id or "", request.rebalance_timeout_ms
    join = Join(
        _caller(request),
        client.id,
        client.host,
        request.session_timeout_ms,
        rebalance_ms if rebalance_ms >= 0 else request.session_timeout_ms,
        request.protocol_type or "",
        {offer.name or "": bytes(offer.metadata or b"") for offer in request.protocols},
        can_ask_twice=version >= 4,
    )
    try:
        answer = await groups.join(name, join)
    except RefusedError as refusal:
        return {"error_code": refusal.code, "member_id": join.caller.member_id}
    if isinstance(answer, NewId):
        return {"error_code": Code.MEMBER_ID_REQUIRED, "member_id": answer.member_id}
    return {
        "generation_id": answer.generation,
        "protocol_name": answer.protocol,
        "leader": answer.leader,
        "member_id": answer.member_id,
        "members": [
            {"member_id": member_id, "group_instance_id": instance_id, "metadata": subscription}
            for member_id, instance_id, subscription in answer.members
        ],
    }


async def _sync(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    name, caller = request.group_id or "", _caller(request, request.generation_id)
    assignments = {each.member_id: bytes(each.assignment or b"") for each in request.assignments}
    try:
        return {"assignment": await groups.sync(name, caller, assignments)}
    except RefusedError as refusal:
        return {"error_code": refusal.code}


async def _heartbeat(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    name, caller = request.group_id or "", _caller(request, request.generation_id)
    try:
        await groups.heartbeat(name, caller)
    except RefusedError as refusal:
        return {"error_code": refusal.code}
    return {}


async def _leave(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    name = request.group_id or ""
    callers = (
        [*map(_caller, _few(request.members, MEMBERS_MAX))]
        if version >= 3
        else [Caller(request.member_id or "")]
    )
    try:
        outcomes = await groups.leave(name, callers)
    except RefusedError as refusal:
        return {"error_code": refusal.code}
    if version < 3:
        return {"error_code": outcomes[0]}
    return {
        "members": [
            {"member_id": who.member_id, "group_instance_id": who.instance_id, "error_code": code}
            for who, code in zip(callers, outcomes, strict=True)
        ]
    }


# Offsets.


def _named(request: Any) -> list[tuple[TopicPartition, Any]]:
    return _few(
        (TopicPartition(topic.name or "", entry.partition_index), entry)
        for topic in request.topics
        for entry in topic.partitions
    )


def _by_topic(entries: dict[TopicPartition, Fields]) -> list[Fields]:
    topics: dict[str, list[Fields]] = {}
    for place, fields in entries.items():
        topics.setdefault(place.topic, []).append({"partition_index": place.partition, **fields})
    return [{"name": name, "partitions": partitions} for name, partitions in topics.items()]


def _outcomes(outcomes: dict[TopicPartition, Code]) -> Fields:
    return {"topics": _by_topic({place: {"error_code": code} for place, code in outcomes.items()})}


async def _commit(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    name, caller = request.group_id or "", _caller(request, request.generation_id_or_member_epoch)
    commits = {
        place: Commit(at.committed_offset, at.committed_leader_epoch, at.committed_metadata or "")
        for place, at in _named(request)
    }
    return _outcomes((await groups.commit_offsets(name, caller, commits)).codes)


async def _fetch_offsets(
    groups: Groups, request: Any, version: int, client: RequestContext
) -> Fields:
    name, code = request.group_id or "", Code.NONE
    try:
        offsets = await groups.fetch_offsets(name)
    except RefusedError as refusal:
        offsets, code = {}, refusal.code
    if request.topics is None:
        wanted = sorted(offsets)
    elif code and version >= 2:  # The error has a field of its own.
        wanted = []
    else:
        wanted = _few(
            TopicPartition(topic.name or "", index)
            for topic in request.topics
            for index in topic.partition_indexes
        )

    def describe(at: Offset) -> Fields:
        return {
            "committed_offset": at.offset,
            "committed_leader_epoch": at.epoch,
            "metadata": at.metadata,
            "error_code": code,
        }

    entries = {place: describe(offsets.get(place, _NO_OFFSET)) for place in wanted}
    return {"error_code": code, "topics": _by_topic(entries)}


async def _delete_offsets(
    groups: Groups, request: Any, version: int, client: RequestContext
) -> Fields:
    name, places = request.group_id or "", [place for place, _ in _named(request)]
    try:
        return _outcomes(await groups.delete_offsets(name, places))
    except RefusedError as refusal:
        return {"error_code": refusal.code}


# Administration.


async def _describe(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    async def describe(name: str) -> Fields:
        await client.budget.yield_if_spent()
        try:
            return _description(name, await groups.describe(name))
        except RefusedError as refusal:
            return {"group_id": name, "error_code": refusal.code}

    return {"groups": [await describe(name or "") for name in dict.fromkeys(_few(request.groups))]}


def _description(name: str, group: GroupDescription) -> Fields:
    return {
        "group_id": name,
        "group_state": group.state,
        "protocol_type": group.protocol_type,
        "protocol_data": group.protocol,
        "members": [
            {
                "member_id": member.member_id,
                "group_instance_id": member.instance_id,
                "client_id": member.client_id,
                "client_host": f"/{member.host}",  # As Java prints an address; tools expect it.
                "member_metadata": member.subscription,
                "member_assignment": member.assignment,
            }
            for member in group.members
        ],
    }


async def _list(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    wanted = {(state or "").lower() for state in request.states_filter or ()}
    try:
        listed = await groups.list_here()
    except RefusedError as refusal:
        return {"error_code": refusal.code}
    return {
        "groups": [
            {"group_id": name, "protocol_type": protocol_type, "group_state": state}
            for name, protocol_type, state in listed
            if not wanted or state.lower() in wanted
        ]
    }


async def _delete(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    async def delete(name: str) -> Fields:
        await client.budget.yield_if_spent()
        try:
            await groups.delete(name)
        except RefusedError as refusal:
            return {"group_id": name, "error_code": refusal.code}
        return {"group_id": name}

    return {
        "results": [await delete(name or "") for name in dict.fromkeys(_few(request.groups_names))]
    }
