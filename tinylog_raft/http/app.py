"""Builds the aiohttp application. Every error is sent as {"error": code, "message": line}."""

import asyncio
from collections.abc import Iterable

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tinylog_raft import errors
from tinylog_raft.http import (
    access,
    access_routes,
    administration,
    group_overview,
    observe,
    openapi,
    restoring,
)
from tinylog_raft.http.appending import Appending
from tinylog_raft.http.connection import HttpConnection
from tinylog_raft.http.copying import Copying
from tinylog_raft.http.exchange import Node, check_user_again, json_reply
from tinylog_raft.http.forwarding import Forwarder
from tinylog_raft.http.groups import GroupRoutes
from tinylog_raft.http.reading import Reading
from tinylog_raft.http.search import SearchRoutes
from tinylog_raft.http.transactions import TransactionRoutes
from tinylog_raft.net.memory_pool import SMALL_BYTES
from tinylog_raft.security.credentials import TLS_REQUIRED
from tinylog_raft.security.policy import UNSECURED, Security

URL_BYTES_MAX = 16 << 10  # The longest group name takes 12,000 bytes when escaped.

_PROBES = ("/healthz", "/readyz", "/metrics", "/v1/status")

_STATUSES: dict[type, int] = {
    errors.InvalidRequestError: 400,
    errors.UnauthenticatedError: 401,
    errors.AccessDeniedError: 403,
    errors.UnknownTopicError: 404,
    errors.UnknownGroupError: 404,
    errors.UnknownTransactionError: 404,
    errors.UnknownNodeError: 404,
    errors.UnknownUserError: 404,
    errors.NoRecordError: 404,
    errors.ConflictError: 409,
    errors.BatchTooLargeError: 413,
    errors.UnavailableError: 503,
    errors.UnknownOutcomeError: 504,
    errors.TinylogError: 500,
}


def create_app(
    node: Node,
    own_hosts: Iterable[str],
    auto_create_topics: bool,
    security: Security = UNSECURED,
    is_external: bool = False,
) -> web.Application:
    app = web.Application(
        middlewares=[_within_limits, _errors_as_json, _guarding(node, security, own_hosts)]
    )
    forwarder = Forwarder(node, security, is_external)
    app.cleanup_ctx.append(forwarder.lifetime)
    app.add_routes(Appending(node, forwarder, auto_create_topics).routes())
    app.add_routes(Copying(node, forwarder).routes())
    app.add_routes(Reading(node, forwarder).routes())
    app.add_routes(SearchRoutes(node, forwarder).routes())
    app.add_routes(GroupRoutes(node, forwarder).routes())
    app.add_routes(TransactionRoutes(node, forwarder).routes())
    app.add_routes(administration.routes_of(node, is_external))
    app.add_routes(access_routes.routes_of(node, security.users))
    app.add_routes(restoring.routes_of(node, forwarder))
    app.router.add_get("/v1/openapi.json", _describe_api)
    app.add_routes(group_overview.routes_of(node, forwarder))
    observe.add_routes(app, node)
    return app


async def _describe_api(request: web.Request) -> web.Response:
    return json_reply(openapi.document())


def _guarding(node: Node, security: Security, own_hosts: Iterable[str]) -> Middleware:
    hosts = {host.lower() for host in own_hosts}

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if HttpConnection.of(request).is_overflow and request.path not in _PROBES:
            raise errors.UnavailableError(
                "this node has too many connections; close some, or raise its limit on open files"
            )
        await access.check(request, node, security, hosts)
        reply = await handler(request)
        if request.method in ("GET", "HEAD"):  # A long poll may outlast the right to read.
            check_user_again(request)
        if security.server_tls and not request.secure:
            reply.headers[TLS_REQUIRED] = "1"
        return reply

    return guard


@web.middleware
async def _within_limits(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Run a request within the loop budget, and release its memory as soon as it is done."""
    connection = HttpConnection.of(request)
    connection.begin(changes_nothing=request.method in ("GET", "HEAD"))
    try:
        await connection.pool.budget.yield_if_spent()
        reply = await handler(request)
    finally:
        request.pop("body", None)  # aiohttp keeps a request until the connection's next one.
        connection.end()
    if connection.is_overflow:
        reply.force_close()
    connection.answer_bytes = reply.content_length or 0
    if isinstance(reply, web.Response) and connection.answer_bytes > SMALL_BYTES:
        sending = asyncio.current_task()
        assert sending
        # aiohttp keeps the response too, so drop its body once it is sent.
        sending.add_done_callback(lambda _: setattr(reply, "body", None))
    return reply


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
        reason = f"{error.reason}; {error.text}" if error.status == 413 else error.reason
        reply = _error(code, f"{request.method} {request.path!r}: {reason}", error.status)
        if "Allow" in error.headers:
            reply.headers["Allow"] = error.headers["Allow"]
        return reply


def _error(code: str, message: str, status: int) -> web.Response:
    return json_reply(errors.to_json(errors.TinylogError(message)) | {"error": code}, status)
