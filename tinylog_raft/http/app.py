"""Putting the routes together. An error is {"error": code, "message": line}."""

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tinylog_raft import errors
from tinylog_raft.http import access, administration, observe, openapi, restoring
from tinylog_raft.http.appending import Appending
from tinylog_raft.http.exchange import BODY_BYTES_MAX, Node, json_reply
from tinylog_raft.http.forwarding import Forwarder
from tinylog_raft.http.groups import GroupRoutes
from tinylog_raft.http.reading import Reading
from tinylog_raft.security.credentials import TLS_REQUIRED
from tinylog_raft.security.policy import UNSECURED, Security

URL_BYTES_MAX = 16 << 10  # The longest group name, escaped, has 12,000.

_STATUSES: dict[type, int] = {
    errors.InvalidRequestError: 400,
    errors.UnauthenticatedError: 401,
    errors.AccessDeniedError: 403,
    errors.UnknownTopicError: 404,
    errors.UnknownGroupError: 404,
    errors.UnknownNodeError: 404,
    errors.NoRecordError: 404,
    errors.ConflictError: 409,
    errors.BatchTooLargeError: 413,
    errors.UnavailableError: 503,
    errors.UnknownOutcomeError: 504,
    errors.TinylogError: 500,
}


def create_app(
    node: Node,
    own_host: str,
    auto_create_topics: bool,
    security: Security = UNSECURED,
    is_external: bool = False,
) -> web.Application:
    app = web.Application(
        middlewares=[_errors_as_json, _guarding(security, own_host)], client_max_size=BODY_BYTES_MAX
    )
    forwarder = Forwarder(node, security.client_tls, is_external)
    app.cleanup_ctx.append(forwarder.lifetime)
    app.add_routes(Appending(node, forwarder, auto_create_topics).routes())
    app.add_routes(Reading(node, forwarder).routes())
    app.add_routes(GroupRoutes(node, forwarder).routes())
    app.add_routes(administration.routes_of(node, is_external))
    app.add_routes(restoring.routes_of(node, forwarder))
    app.router.add_get("/v1/openapi.json", _describe_api)
    observe.add_routes(app, node)
    return app


async def _describe_api(request: web.Request) -> web.Response:
    return json_reply(openapi.document())


def _guarding(security: Security, own_host: str) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        await access.check(request, security, own_host)
        reply = await handler(request)
        if security.server_tls and not request.secure:
            reply.headers[TLS_REQUIRED] = "1"
        return reply

    return guard


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except errors.TinylogError as error:
        status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
        reply = json_reply(errors.to_json(error), status)
        if status == 401:
            reply.headers.update(access.CHALLENGE)
        return reply
    except web.HTTPClientError as error:
        code = error.reason.lower().replace(" ", "_")
        reply = _error(code, f"{request.method} {request.path!r}: {error.reason}", error.status)
        if "Allow" in error.headers:
            reply.headers["Allow"] = error.headers["Allow"]
        return reply


def _error(code: str, message: str, status: int) -> web.Response:
    return json_reply(errors.to_json(errors.TinylogError(message)) | {"error": code}, status)
