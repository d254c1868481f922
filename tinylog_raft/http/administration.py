"""The routes for status, nodes and topics."""

import contextlib
from typing import Literal

import msgspec
from aiohttp import web

from tinylog_raft import errors
from tinylog_raft.core.api.recovery_plan import Step
from tinylog_raft.http.access import rights_of
from tinylog_raft.http.exchange import INT32_MAX, Node, Query, json_reply, parse_integer, read_json

_Config = dict[str, str | int | float | bool]


class _NewTopic(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    partitions: int | None = None
    replicas: int | Literal["auto"] | None = None
    config: _Config = {}


class _Change(msgspec.Struct, forbid_unknown_fields=True):
    config: _Config


class _Defaults(msgspec.Struct, forbid_unknown_fields=True):
    defaults: _Config


class _Recovery(msgspec.Struct, forbid_unknown_fields=True):
    steps: list[Step]


def routes_of(node: Node, is_external: bool) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    @routes.get("/v1/status")
    async def status(request: web.Request) -> web.Response:
        moves, is_shown = [], rights_of(request).shows_topic
        with contextlib.suppress(errors.UnavailableError):
            moves = [move for move in await node.admin().moves() if is_shown(str(move["topic"]))]
        return json_reply(node.status(is_external, is_shown) | {"moves": moves})

    @routes.get("/v1/nodes")
    async def list_nodes(request: web.Request) -> web.Response:
        status = node.status(is_external, rights_of(request).shows_topic)
        return json_reply({"nodes": status["nodes"]})

    @routes.delete("/v1/nodes/{node}")
    async def remove_node(request: web.Request) -> web.Response:
        accept_loss = Query(request, "accept_loss").flag("accept_loss")
        node_id = parse_integer("node", request.match_info["node"], 1, INT32_MAX)
        await node.admin().remove_node(node_id, accept_loss)
        return json_reply({})

    @routes.get("/v1/topics")
    async def list_topics(request: web.Request) -> web.Response:
        admin, rights = node.admin(), rights_of(request)
        topics = [
            t for t in admin.list_topics() if rights.allows("describe", "topic", str(t["name"]))
        ]
        return json_reply({"topics": topics, "defaults": admin.describe_defaults()})

    @routes.patch("/v1/topics")
    async def alter_defaults(request: web.Request) -> web.Response:
        await node.admin().alter_defaults((await read_json(request, _Defaults)).defaults)
        return json_reply({"defaults": node.admin().describe_defaults()})

    @routes.post("/v1/topics")
    async def create_topic(request: web.Request) -> web.Response:
        topic = await read_json(request, _NewTopic)
        rights_of(request).require_creating(topic.name)
        for name, value in (("partitions", topic.partitions), ("replicas", topic.replicas)):
            if value is not None and str(topic.config.setdefault(name, value)) != str(value):
                raise errors.InvalidSettingError(f"{name} is given twice, with different values")
        await node.admin().create_topic(topic.name, topic.config)
        return json_reply(await node.admin().describe_topic(topic.name), 201)

    @routes.get("/v1/topics/{topic}")
    async def describe_topic(request: web.Request) -> web.Response:
        return json_reply(await node.admin().describe_topic(request.match_info["topic"]))

    @routes.patch("/v1/topics/{topic}")
    async def alter_topic(request: web.Request) -> web.Response:
        change = await read_json(request, _Change)
        name, rights = request.match_info["topic"], rights_of(request)
        if "partitions" in change.config:  # In Kafka, that is not a setting.
            rights.require("alter", "topic", name)
        if change.config.keys() != {"partitions"}:
            rights.require("alter_configs", "topic", name)
        await node.admin().alter_topic(name, change.config)
        return json_reply(await node.admin().describe_topic(name))

    @routes.delete("/v1/topics/{topic}")
    async def delete_topic(request: web.Request) -> web.Response:
        await node.admin().delete_topic(request.match_info["topic"])
        return json_reply({})

    @routes.get("/v1/topics/{topic}/recovery")
    async def plan_recovery(request: web.Request) -> web.Response:
        return json_reply(
            {"steps": list(await node.admin().plan_recovery(request.match_info["topic"]))}
        )

    @routes.post("/v1/topics/{topic}/recovery")
    async def recover(request: web.Request) -> web.Response:
        recovery = await read_json(request, _Recovery)
        await node.admin().recover(request.match_info["topic"], recovery.steps)
        return json_reply({})

    return routes
