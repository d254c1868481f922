"""Putting the routes together. An error is {"error": code, "message": line}."""

import ipaddress
from collections.abc import Awaitable, Callable

from aiohttp import web

from tinylog_raft import errors
from tinylog_raft.http import administration, observe, openapi
from tinylog_raft.http.appending import Appending
from tinylog_raft.http.exchange import BODY_BYTES_MAX, Node, json_reply
from tinylog_raft.http.forwarding import Forwarder
from tinylog_raft.http.groups import GroupRoutes
from tinylog_raft.http.reading import Reading

URL_BYTES_MAX = 16 << 10  # The longest group name, escaped, has 12,000.

_OWN_HOST = web.AppKey("own_host", str)
_STATUSES: dict[type, int] = {
    errors.InvalidRequestError: 400,
    errors.UnknownTopicError: 404,
    errors.UnknownGroupError: 404,
    errors.NoRecordError: 404,
    errors.ConflictError: 409,
    errors.BatchTooLargeError: 413,
    errors.UnavailableError: 503,
    errors.UnknownOutcomeError: 504,
    errors.TinylogError: 500,
}


def create_app(node: Node, own_host: str, auto_create_topics: bool) -> web.Application:
    app = web.Application(middlewares=[_guard], client_max_size=BODY_BYTES_MAX)
    app[_OWN_HOST] = own_host.lower()
    forwarder = Forwarder(node)
    app.cleanup_ctx.append(forwarder.lifetime)
    app.add_routes(Appending(node, forwarder, auto_create_topics).routes())
    app.add_routes(Reading(node, forwarder).routes())
    app.add_routes(GroupRoutes(node, forwarder).routes())
    app.add_routes(administration.routes_of(node))
    app.router.add_get("/v1/openapi.json", _describe_api)
    observe.add_routes(app, node)
    return app


async def _describe_api(request: web.Request) -> web.Response:
    return json_reply(openapi.document())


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
        return json_reply(errors.to_json(error), status)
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


def _error(code: str, message: str, status: int) -> web.Response:
    return json_reply(errors.to_json(errors.TinylogError(message)) | {"error": code}, status)
