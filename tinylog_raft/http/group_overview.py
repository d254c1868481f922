"""The dashboard's list of groups. Unlike `/v1/groups`, it shows what it can during a failure."""

import asyncio
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from tinylog_raft.broker.group_overview import Json, groups_here
from tinylog_raft.errors import AccessDeniedError, TinylogError
from tinylog_raft.http.access import rights_of
from tinylog_raft.http.exchange import Node, Query, json_reply
from tinylog_raft.http.forwarding import FORWARDED, Forwarder
from tinylog_raft.protocol.groups import TOPIC, RefusedError

_ROUTE = "/dashboard/groups"
_ANSWER_WAIT_S = 3.0


def routes_of(node: Node, forwarder: Forwarder) -> list[web.RouteDef]:
    async def list_groups(request: web.Request) -> web.Response:
        # The name is not in the path, where a browser would take "." and ".." for directories.
        given = Query(request, "group").binary("group")
        only = None if given is None else given.decode(errors="replace")
        broker, rights = node.broker(), rights_of(request)
        if only is not None:
            rights.require("describe", "group", only)
        state, me = broker.cluster.state, broker.cluster.me

        async def ask(leader: int | None) -> list[Json] | None:
            """Return None if this coordinator's groups are not known."""
            if leader is None:
                return None
            try:
                async with asyncio.timeout(_ANSWER_WAIT_S):
                    if leader == me:
                        return await groups_here(broker, node.admin(), node.groups(), rights, only)
                    target = _ROUTE if only is None else f"{_ROUTE}?{urlencode({'group': only})}"
                    reply = await forwarder.send(state.members[leader], "GET", target)
            except AccessDeniedError:
                raise
            except (RefusedError, TinylogError, TimeoutError):
                return None
            assert isinstance(reply.body, bytes)
            answer = msgspec.json.decode(reply.body)
            return None if answer["is_partial"] else list(answer["groups"])

        partitions = state.partitions_of(state.topics[TOPIC]) if TOPIC in state.topics else []
        leaders = {me} if FORWARDED in request.headers else {each.leader for each in partitions}
        answers = await asyncio.gather(*map(ask, leaders))
        by_name = {group["group"]: group for answer in answers for group in answer or []}
        return json_reply({"groups": list(by_name.values()), "is_partial": None in answers})

    return [web.get(_ROUTE, list_groups)]
