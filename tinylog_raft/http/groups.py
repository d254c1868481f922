"""The routes for consumer groups: looking at them, and keeping offsets without joining."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import islice
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

import msgspec
from aiohttp import web

from tinylog_raft import errors
from tinylog_raft.coordinators.groups.coordinator import Coordinator
from tinylog_raft.coordinators.groups.stored import Offset
from tinylog_raft.coordinators.runtime import CoordinatorRuntime, Rule
from tinylog_raft.http.exchange import (
    INT64_MAX,
    Node,
    find_partition,
    json_reply,
    read_body,
    read_json,
)
from tinylog_raft.http.forwarding import FORWARDED, Forwarder
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import (
    NAME_LENGTH_MAX,
    TOPIC,
    Caller,
    RefusedError,
    TopicPartition,
)

OFFSETS_MAX = 10_000
_GROUPS_AT_ONCE = 500

_Json = dict[str, Any]


class _Position(msgspec.Struct, forbid_unknown_fields=True):
    topic: str
    partition: Annotated[int, msgspec.Meta(ge=0)]
    offset: Annotated[int, msgspec.Meta(ge=0, le=INT64_MAX)]


class _Commit(msgspec.Struct, forbid_unknown_fields=True):
    offsets: Annotated[list[_Position], msgspec.Meta(max_length=OFFSETS_MAX)]


class _Seen(NamedTuple):
    name: str
    state: str
    members: int
    offsets: dict[TopicPartition, Offset]


class GroupRoutes:
    def __init__(self, node: Node, forwarder: Forwarder) -> None:
        self._node = node
        self._forwarder = forwarder

    def routes(self) -> list[web.RouteDef]:
        group = "/v1/groups/{group:[^/]+}"
        return [
            web.get("/v1/groups", self._list),
            web.get(group, self._describe),
            web.delete(group, self._delete),
            web.post(f"{group}/offsets", self._commit),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        groups, cluster = self._node.groups(), self._node.broker().cluster

        async def look(name: str) -> _Seen | None:
            return await (await groups.tenure_for(name)).decide(partial(_glance, name))

        seen = []
        with _translated():
            names = (name for name, _, _ in await groups.list_here())
            while looks := list(map(look, islice(names, _GROUPS_AT_ONCE))):
                seen += await asyncio.gather(*looks)
        listed = await self._with_lag([group for group in seen if group])
        for group in listed:
            del group["offsets"]
        topic = cluster.state.topics.get(TOPIC)
        if topic and FORWARDED not in request.headers:
            leaders = {partition.leader for partition in cluster.state.partitions_of(topic)}
            others = [cluster.state.members[n] for n in leaders if n and n != cluster.me]
            asked = (self._forwarder.send(member, "GET", "/v1/groups") for member in others)
            for answer in await asyncio.gather(*asked):
                assert isinstance(answer.body, bytes)
                listed += msgspec.json.decode(answer.body)["groups"]
        by_name = {group["group"]: group for group in listed}
        return json_reply({"groups": [by_name[name] for name in sorted(by_name)]})

    async def _describe(self, request: web.Request) -> web.Response:
        async def describe(name: str, tenure: CoordinatorRuntime) -> _Json:
            seen = await tenure.decide(partial(_look, name))
            if seen is None:
                raise RefusedError(Code.GROUP_ID_NOT_FOUND)
            return (await self._with_lag([seen]))[0]

        return await self._at_coordinator(request, "", describe)

    async def _delete(self, request: web.Request) -> web.Response:
        async def delete(name: str, tenure: CoordinatorRuntime) -> _Json:
            return await _change(tenure, lambda rules, now: rules.delete(name))

        return await self._at_coordinator(request, "", delete)

    async def _commit(self, request: web.Request) -> web.Response:
        offsets = {}
        for position in (await read_json(request, _Commit)).offsets:
            partition_id = find_partition(self._node, position.topic, position.partition).id
            place = TopicPartition(position.topic, position.partition)
            offsets[place] = Offset(partition_id, position.offset, -1, "")

        async def commit(name: str, tenure: CoordinatorRuntime) -> _Json:
            return await _change(
                tenure, lambda rules, now: rules.commit(name, Caller(), offsets, now)
            )

        return await self._at_coordinator(request, "/offsets", commit)

    async def _at_coordinator(
        self,
        request: web.Request,
        suffix: str,
        act: Callable[[str, CoordinatorRuntime], Awaitable[_Json]],
    ) -> web.Response:
        name, groups = request.match_info["group"], self._node.groups()
        if len(name) > NAME_LENGTH_MAX or name.encode(errors="replace").decode() != name:
            raise errors.InvalidRequestError(
                f"a group's name is UTF-8, of at most {NAME_LENGTH_MAX} characters"
            )

        async def locate() -> NodeInfo:
            with _translated():
                return await groups.find_coordinator(name)

        async def here() -> web.Response:
            with _translated():
                return json_reply(await act(name, await groups.tenure_for(name)))

        async def there(member: NodeInfo) -> web.Response:
            target = f"/v1/groups/{quote(name, safe='')}{suffix}"
            method = "GET" if request.method == "HEAD" else request.method
            body = await read_body(request) or None
            return await self._forwarder.send(member, method, target, body=body)

        return await self._forwarder.route(request, locate, here, there)

    async def _with_lag(self, groups: list[_Seen]) -> list[_Json]:
        ends: dict[TopicPartition, int] = {}

        async def find_ends(topic: str) -> None:
            with contextlib.suppress(errors.UnknownTopicError):
                description: _Json = await self._node.admin().describe_topic(topic)
                for partition in description["partitions"]:
                    if (end := partition["high_watermark"]) is not None:
                        ends[TopicPartition(topic, partition["partition"])] = end

        topics = {place.topic for group in groups for place in group.offsets}
        await asyncio.gather(*map(find_ends, topics))
        described = []
        for group in groups:
            described.append(_description(group, ends))
            if len(described) % _GROUPS_AT_ONCE == 0:
                await asyncio.sleep(0)
        return described


def _glance(name: str, rules: Coordinator, now: float) -> _Seen | None:
    return _seen(name, rules, rules.offsets_for_display(name))


def _look(name: str, rules: Coordinator, now: float) -> _Seen | None:
    return _seen(name, rules, rules.offsets(name))


def _seen(name: str, rules: Coordinator, offsets: dict[TopicPartition, Offset]) -> _Seen | None:
    group = rules.find(name)
    return _Seen(name, group.phase.value, len(group.members), offsets) if group else None


def _description(group: _Seen, ends: dict[TopicPartition, int]) -> _Json:
    offsets = {place: at.offset for place, at in sorted(group.offsets.items())}
    lags = {place: max(ends[place] - at, 0) for place, at in offsets.items() if place in ends}
    return {
        "group": group.name,
        "state": group.state,
        "members": group.members,
        "lag": sum(lags.values()) if len(lags) == len(offsets) else None,
        "offsets": [
            {**place._asdict(), "offset": offset, "lag": lags.get(place)}
            for place, offset in offsets.items()
        ],
    }


async def _change(tenure: CoordinatorRuntime, rule: Rule[object]) -> _Json:
    try:
        await tenure.decide(rule)
    except RefusedError as refusal:
        if refusal.code is Code.NOT_COORDINATOR:
            raise errors.UnknownOutcomeError("the coordinator changed before the commit") from None
        raise
    return {}


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except RefusedError as refusal:
        if refusal.code is Code.GROUP_ID_NOT_FOUND:
            raise errors.UnknownGroupError("no such group; see `tinylog group list`") from None
        if refusal.code in (Code.NON_EMPTY_GROUP, Code.UNKNOWN_MEMBER_ID):
            raise errors.ConflictError("the group has members; stop them first") from None
        if refusal.code is Code.POLICY_VIOLATION:
            raise errors.ConflictError("there are too many groups; delete unused ones") from None
        raise errors.NotLeaderError("a group has no coordinator; see `tinylog status`") from None
