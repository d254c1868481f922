"""The requests of Kafka's classic group protocol, translated for `groups`.

The library lets any string or bytes be null, so each null is replaced before the core sees it.
"""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from tinylog_raft.broker.groups import Groups
from tinylog_raft.broker.rights import Rights
from tinylog_raft.broker.transactions import Transactions
from tinylog_raft.coordinators.groups.views import GroupDescription
from tinylog_raft.kafka import operations
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.kafka.schemas import ListResponse, few
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import (
    MEMBERS_MAX,
    Caller,
    Join,
    NewId,
    RefusedError,
)
from tinylog_raft.protocol.subscriptions import encode_assignment, read_assignment
from tinylog_raft.util.address import split_address

_GROUP_KEY = 0
_TRANSACTION_KEY = 1

_Finders = Mapping[int, Callable[[str], Awaitable[NodeInfo]]]  # By the kind of key.


def apis(groups: Groups, transactions: Transactions) -> list[Api]:
    finders = {_GROUP_KEY: groups.find_coordinator, _TRANSACTION_KEY: transactions.find_coordinator}
    return [
        Api(10, "FindCoordinator", 0, 6, partial(_find_coordinators, finders)),
        Api(11, "JoinGroup", 0, 9, partial(_join, groups)),
        Api(12, "Heartbeat", 0, 4, partial(_heartbeat, groups)),
        Api(13, "LeaveGroup", 0, 5, partial(_leave, groups)),
        Api(14, "SyncGroup", 0, 5, partial(_sync, groups)),
        Api(15, "DescribeGroups", 0, 6, partial(_describe, groups)),
        Api(16, "ListGroups", 0, 5, partial(_list, groups)),
        Api(42, "DeleteGroups", 0, 3, partial(_delete, groups)),
    ]


def caller_of(request: Any, generation: int = -1) -> Caller:
    return Caller(request.member_id or "", request.group_instance_id, generation)


def refused(refusal: RefusedError) -> Fields:
    return {"error_code": refusal.code, "error_message": refusal.reason or None}


async def _find_coordinators(
    finders: _Finders, request: Any, version: int, client: RequestContext
) -> Fields:
    if version < 4:
        return await _find_coordinator(finders, request.key_type, request.key or "", client)
    found: dict[str, Fields] = {}
    refusal: Fields = {}  # It answers the remaining keys too, since each could wait for a second.
    for key in few(key or "" for key in request.coordinator_keys):
        await client.budget.yield_if_spent()
        found[key] = refusal or await _find_coordinator(finders, request.key_type, key, client)
        if "error_code" in found[key]:
            refusal = found[key]
    return {"coordinators": [{"key": key, **fields} for key, fields in found.items()]}


async def _find_coordinator(
    finders: _Finders, kind: int, key: str, client: RequestContext
) -> Fields:
    code: int
    if kind not in finders:
        code, message = Code.INVALID_REQUEST, "tinylog coordinates only groups and transactions"
    else:
        try:
            member = await finders[kind](key)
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
        caller_of(request),
        client.id,
        client.host,
        request.session_timeout_ms,
        rebalance_ms if rebalance_ms >= 0 else request.session_timeout_ms,
        request.protocol_type or "",
        {offer.name or "": bytes(offer.metadata or b"") for offer in request.protocols},
        can_ask_twice=version >= 4,
        can_skip_assignment=version >= 9,
        user=None if client.rights.is_admin else client.rights.who,
    )
    try:
        answer = await groups.join(name, join)
    except RefusedError as refusal:
        return {"error_code": refusal.code, "member_id": join.caller.member_id}
    if isinstance(answer, NewId):
        return {"error_code": Code.MEMBER_ID_REQUIRED, "member_id": answer.member_id}
    return {
        "generation_id": answer.generation,
        "protocol_type": join.protocol_type,
        "protocol_name": answer.protocol,
        "skip_assignment": answer.skip_assignment,
        "leader": answer.leader,
        "member_id": answer.member_id,
        "members": [
            {"member_id": member_id, "group_instance_id": instance_id, "metadata": subscription}
            for member_id, instance_id, subscription in answer.members
        ],
    }


async def _sync(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    name, caller = request.group_id or "", caller_of(request, request.generation_id)
    told = {"protocol_type": request.protocol_type, "protocol_name": request.protocol_name}
    if version >= 5 and None in told.values():
        return {"error_code": Code.INCONSISTENT_GROUP_PROTOCOL}
    caller = caller._replace(protocol_type=request.protocol_type, protocol=request.protocol_name)
    assignments = {each.member_id: bytes(each.assignment or b"") for each in request.assignments}
    try:
        return told | {"assignment": await groups.sync(name, caller, assignments)}
    except RefusedError as refusal:
        return {"error_code": refusal.code}


async def _heartbeat(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    name, caller = request.group_id or "", caller_of(request, request.generation_id)
    try:
        await groups.heartbeat(name, caller)
    except RefusedError as refusal:
        return {"error_code": refusal.code}
    return {}


async def _leave(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    name = request.group_id or ""
    callers = (
        [*map(caller_of, few(request.members, MEMBERS_MAX))]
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


# Administration.


async def _describe(
    groups: Groups, request: Any, version: int, client: RequestContext
) -> ListResponse:
    async def describe(name: str) -> Fields:
        await client.budget.yield_if_spent()
        try:
            group = await groups.describe(name)
        except RefusedError as refusal:
            return {"group_id": name, "error_code": refusal.code}
        # An older client cannot ask for a consumer-protocol group in any other way.
        if version >= 6 and (group.state == "Dead" or group.type != "classic"):
            missing = RefusedError(Code.GROUP_ID_NOT_FOUND, "there is no such classic group")
            return {"group_id": name, "group_state": "Dead"} | refused(missing)
        rights = client.rights
        return _description(name, group, rights) | operations.on_group(request, rights, name)

    response = ListResponse("DescribeGroups", "groups", version, request.header.correlation_id)
    for name in dict.fromkeys(few(request.groups)):
        response.add(await describe(name or ""))
    return response


def _description(name: str, group: GroupDescription, rights: Rights) -> Fields:
    def shown(assignment: bytes) -> bytes:
        """A classic group's assignments are its members' own bytes. The others are made here."""
        if group.type == "classic" or rights.is_admin:
            return assignment
        places = read.partitions if (read := read_assignment(assignment)) else []
        return encode_assignment(place for place in places if rights.shows_topic(place.topic))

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
                "member_assignment": shown(member.assignment),
            }
            for member in group.members
        ],
    }


async def _list(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    states = {(state or "").lower() for state in request.states_filter or ()}
    types = {(kind or "").lower() for kind in request.types_filter or ()}
    try:
        listed = await groups.list_here()
    except RefusedError as refusal:
        return {"error_code": refusal.code}
    return {
        "groups": [
            {
                "group_id": name,
                "protocol_type": protocol_type,
                "group_state": state,
                "group_type": kind,
            }
            for name, protocol_type, state, kind in listed
            if (not states or state.lower() in states) and (not types or kind in types)
        ]
    }


async def _delete(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    async def delete(name: str) -> Fields:
        await client.budget.yield_if_spent()
        try:
            await groups.delete(name)
        except RefusedError as refusal:
            return {"group_id": name} | refused(refusal)
        return {"group_id": name}

    return {
        "results": [await delete(name or "") for name in dict.fromkeys(few(request.groups_names))]
    }
