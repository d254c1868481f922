"""Status and topic administration. An error is {"error": code, "message": line}."""

import ipaddress
from collections.abc import Awaitable, Callable
from typing import Literal, Protocol, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from tinylog_raft import errors
from tinylog_raft.groups.service import Groups
from tinylog_raft.service.admin import Admin
from tinylog_raft.service.recovery_plan import Step
from tinylog_raft.service.service import Service

T = TypeVar("T")

_BODY_BYTES_MAX = 16 << 20
_MESSAGE_LENGTH_MAX = 1000
_OWN_HOST = web.AppKey("own_host", str)
_STATUSES: dict[type, int] = {
    errors.InvalidRequestError: 400,
    errors.UnknownTopicError: 404,
    errors.ConflictError: 409,
    errors.UnavailableError: 503,
    errors.UnknownOutcomeError: 504,
    errors.TinylogError: 500,
}

_Config = dict[str, str | int | float | bool]


class Node(Protocol):
    def status(self) -> dict[str, object]: ...
    def admin(self) -> Admin:
        """Raises UnavailableError until the node has a cluster, as do the next two."""

    def service(self) -> Service: ...
    def groups(self) -> Groups: ...


class _NewTopic(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    partitions: int | None = None
    replicas: int | Literal["auto"] | None = None
    config: _Config = {}


class _Change(msgspec.Struct, forbid_unknown_fields=True):
    config: _Config


class _Recovery(msgspec.Struct, forbid_unknown_fields=True):
    steps: list[Step]


def create_app(node: Node, own_host: str) -> web.Application:
    routes = web.RouteTableDef()

    @routes.get("/v1/status")
    async def status(request: web.Request) -> web.Response:
        return _json(node.status())

    @routes.get("/v1/topics")
    async def list_topics(request: web.Request) -> web.Response:
        return _json({"topics": node.admin().list_topics()})

    @routes.post("/v1/topics")
    async def create_topic(request: web.Request) -> web.Response:
        topic = await _body(request, _NewTopic)
        for name, value in (("partitions", topic.partitions), ("replicas", topic.replicas)):
            if value is not None and str(topic.config.setdefault(name, value)) != str(value):
                raise errors.InvalidSettingError(f"{name} is given twice, with different values")
        await node.admin().create_topic(topic.name, topic.config)
        return _json(await node.admin().describe_topic(topic.name), 201)

    @routes.get("/v1/topics/{topic}")
    async def describe_topic(request: web.Request) -> web.Response:
        return _json(await node.admin().describe_topic(request.match_info["topic"]))

    @routes.patch("/v1/topics/{topic}")
    async def alter_topic(request: web.Request) -> web.Response:
        change = await _body(request, _Change)
        await node.admin().alter_topic(request.match_info["topic"], change.config)
        return _json(await node.admin().describe_topic(request.match_info["topic"]))

    @routes.delete("/v1/topics/{topic}")
    async def delete_topic(request: web.Request) -> web.Response:
        await node.admin().delete_topic(request.match_info["topic"])
        return _json({})

    @routes.get("/v1/topics/{topic}/recovery")
    async def plan_recovery(request: web.Request) -> web.Response:
        return _json({"steps": list(await node.admin().plan_recovery(request.match_info["topic"]))})

    @routes.post("/v1/topics/{topic}/recovery")
    async def recover(request: web.Request) -> web.Response:
        recovery = await _body(request, _Recovery)
        await node.admin().recover(request.match_info["topic"], recovery.steps)
        return _json({})

    app = web.Application(middlewares=[_guard], client_max_size=_BODY_BYTES_MAX)
    app[_OWN_HOST] = own_host.lower()
    app.add_routes(routes)
    return app


@web.middleware
async def _guard(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    if request.method not in ("GET", "HEAD") and _is_from_foreign_page(request):
        # Or any page that the operator visits could change a cluster on their machine.
        return _error("cross_origin", "a page from another origin may not change anything", 403)
    try:
        return await handler(request)
    except errors.TinylogError as error:
        status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
        return _error(error.code, str(error), status)
    except web.HTTPClientError as error:
        code = error.reason.lower().replace(" ", "_")
        reply = _error(code, f"{request.method} {request.path!r}: {error.reason}", error.status)
        if "Allow" in error.headers:
            reply.headers["Allow"] = error.headers["Allow"]
        return reply


def _is_from_foreign_page(request: web.Request) -> bool:
    origin = request.headers.get("Origin")
    if origin is None:
        return False
    if origin != f"http://{request.host}":
        return True
    # Any site can point its own name at this node, and is then of the same origin.
    name, colon, port = request.host.rpartition(":")
    host = (name if colon and port.isdigit() else request.host).strip("[]").lower()
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host not in ("localhost", request.app[_OWN_HOST])
    return False


async def _body(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise errors.InvalidRequestError(f"bad request body: {error}") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise errors.InvalidRequestError("the body is cut short or wrongly encoded") from None


def _json(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value) + b"\n"
    return web.Response(body=body, status=status, content_type="application/json")


def _error(code: str, message: str, status: int) -> web.Response:
    line = " ".join(message[:_MESSAGE_LENGTH_MAX].splitlines())
    return _json({"error": code, "message": line}, status)
