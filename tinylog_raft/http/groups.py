"""The routes for consumer groups: looking at them, and keeping offsets without joining."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

import msgspec
from aiohttp import web

from tinylog_raft import errors
from tinylog_raft.broker.groups import GROUPS_AT_ONCE
from tinylog_raft.broker.rights import Rights
from tinylog_raft.coordinators.groups.views import GroupProgress
from tinylog_raft.http.access import rights_of
from tinylog_raft.http.exchange import (
    INT64_MAX,
    Node,
    find_partition,
    json_reply,
    read_body,
    read_json,
)
from tinylog_raft.http.forwarding import Forwarder
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import (
    NAME_LENGTH_MAX,
    TOPIC,
    AbandonedError,
    Caller,
    Commit,
    RefusedError,
    TopicPartition,
    group_lag,
)

OFFSETS_MAX = 10_000

_Json = dict[str, Any]


class _Position(msgspec.Struct, forbid_unknown_fields=True):
    topic: str
    partition: Annotated[int, msgspec.Meta(ge=0)]
    offset: Annotated[int, msgspec.Meta(ge=0, le=INT64_MAX)]


class _Commit(msgspec.Struct, forbid_unknown_fields=True):
    offsets: Annotated[list[_Position], msgspec.Meta(max_length=OFFSETS_MAX)]


class _Bounds(NamedTuple):
    log_start: int
    high_watermark: int


class GroupRoutes:
    """Sends each request to the group's coordinator, and adds the lag to what that answers."""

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
        here = partial(self._list_here, rights_of(request))
        return await self._forwarder.join_lists(request, TOPIC, "groups", "group", here)

    async def _list_here(self, rights: Rights) -> list[_Json]:
        with _translated():
            found = await self._node.groups().progress_here()
        found = [group for group in found if rights.allows("describe", "group", group.name)]
        listed = await self._with_lag(found, rights)
        for group in listed:
            del group["offsets"]
        return listed

    async def _describe(self, request: web.Request) -> web.Response:
        async def describe(name: str) -> _Json:
            progress = await self._node.groups().fetch_progress(name)
            if progress is None:
                raise RefusedError(Code.GROUP_ID_NOT_FOUND)
            return (await self._with_lag([progress], rights_of(request)))[0]

        return await self._at_coordinator(request, "", describe)

    async def _delete(self, request: web.Request) -> web.Response:
        async def delete(name: str) -> _Json:
            with _changing():
                await self._node.groups().delete(name)
            return {}

        return await self._at_coordinator(request, "", delete)

    async def _commit(self, request: web.Request) -> web.Response:
        commits = {}
        for position in (await read_json(request, _Commit)).offsets:
            rights_of(request).require("read", "topic", position.topic)
            find_partition(self._node, position.topic, position.partition)
            commits[TopicPartition(position.topic, position.partition)] = Commit(position.offset)

        async def commit(name: str) -> _Json:
            with _changing():
                codes, refusal = await self._node.groups().commit_offsets(name, Caller(), commits)
                if refusal or any(codes.values()):
                    raise refusal or RefusedError(next(filter(None, codes.values())))
            return {}

        return await self._at_coordinator(request, "/offsets", commit)

    async def _at_coordinator(
        self,
        request: web.Request,
        suffix: str,
        act: Callable[[str], Awaitable[_Json]],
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
                return json_reply(await act(name))

        async def there(member: NodeInfo) -> web.Response:
            target = f"/v1/groups/{quote(name, safe='')}{suffix}"
            method = "GET" if request.method == "HEAD" else request.method
            body = await read_body(request) or None
            return await self._forwarder.send(member, method, target, body=body)

        return await self._forwarder.route(request, locate, here, there)

    async def _with_lag(self, groups: list[GroupProgress], rights: Rights) -> list[_Json]:
        bounds: dict[TopicPartition, _Bounds] = {}

        async def find_bounds(topic: str) -> None:
            with contextlib.suppress(errors.UnknownTopicError):
                description: _Json = await self._node.admin().describe_topic(topic)
                for partition in description["partitions"]:
                    if (end := partition["high_watermark"]) is not None:
                        place = TopicPartition(topic, partition["partition"])
                        bounds[place] = _Bounds(partition["log_start"], end)

        topics = {place.topic for group in groups for place in group.offsets}
        topics = set(filter(rights.shows_topic, topics))
        await asyncio.gather(*map(find_bounds, topics))
        described = []
        for group in groups:
            described.append(_description(group, topics, bounds))
            if len(described) % GROUPS_AT_ONCE == 0:
                await asyncio.sleep(0)
        return described


def _description(
    group: GroupProgress, topics: set[str], bounds: dict[TopicPartition, _Bounds]
) -> _Json:
    offsets = {
        place: at.offset for place, at in sorted(group.offsets.items()) if place.topic in topics
    }
    lags = {
        place: group_lag(at, *bounds[place]) for place, at in offsets.items() if place in bounds
    }
    return {
        "group": group.name,
        "type": group.type,
        "state": group.state,
        "members": group.members,
        "lag": sum(lags.values()) if len(lags) == len(offsets) else None,
        "offsets": [
            {**place._asdict(), "offset": offset, "lag": lags.get(place)}
            for place, offset in offsets.items()
        ],
    }


@contextlib.contextmanager
def _changing() -> Iterator[None]:
    try:
        yield
    except AbandonedError:
        raise errors.UnknownOutcomeError("the coordinator changed before the commit") from None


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
        if refusal.code is Code.UNKNOWN_TOPIC_OR_PARTITION:
            raise errors.UnknownTopicError("a topic was deleted before the commit") from None
        reason = refusal.reason or "a group has no coordinator; see `tinylog status`"
        raise errors.NotLeaderError(reason) from None
