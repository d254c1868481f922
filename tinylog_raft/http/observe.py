"""Watching a node: its probes, its metrics and the dashboard."""

import asyncio
import contextlib
import time
from functools import partial
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tinylog_raft.broker import metric_families
from tinylog_raft.broker.overview import overview
from tinylog_raft.errors import UnavailableError
from tinylog_raft.http import metrics_text, shown
from tinylog_raft.http.access import rights_of
from tinylog_raft.http.exchange import Node
from tinylog_raft.http.forwarding import FORWARDED

_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_PAGE_HEADERS = {
    # Trusted Types make the browser refuse any string as markup, whoever wrote it.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_routes(app: web.Application, node: Node) -> None:
    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        reason = _why_not_ready(node)
        return web.Response(text=f"{reason or 'ok'}\n", status=503 if reason else 200)

    async def scrape(request: web.Request) -> web.Response:
        families = [metric_families.readiness(_why_not_ready(node) is None)]
        with contextlib.suppress(UnavailableError):
            families += await metric_families.collect(node.broker(), node.admin(), node.groups())
        rights = rights_of(request)
        families = await shown.metrics(families, rights)
        body = await asyncio.to_thread(metrics_text.render, families, rights.shows("cluster"))
        return web.Response(body=body, headers={"Content-Type": metrics_text.CONTENT_TYPE})

    async def state(request: web.Request) -> web.Response:
        seen: dict[str, object] = {"node": None, "partitions": [], "events": [], "conditions": {}}
        with contextlib.suppress(UnavailableError):
            seen = await overview(node.broker(), node.admin())
        rights = rights_of(request)
        status = node.status(False, rights.shows_topic)
        body = msgspec.json.encode(shown.overview(seen, rights) | {"status": status})
        return web.Response(body=body, content_type="application/json")

    app.router.add_get("/healthz", healthz)
    app.router.add_get("/readyz", readyz)
    app.router.add_get("/metrics", scrape)
    app.router.add_get("/dashboard/state", state)
    for path in _STATIC.iterdir():
        if path.suffix in _TYPES:
            route = "/" if path.name == "index.html" else f"/dashboard/{path.name}"
            app.router.add_get(route, partial(_file, path))
    app.middlewares.insert(0, _counting(node))  # Outermost, so that it sees errors as replies.


def _why_not_ready(node: Node) -> str | None:
    """This looks only at this node. Otherwise one failure could make every node unready."""
    try:
        cluster = node.broker().cluster
    except UnavailableError as error:
        return str(error)
    if cluster.is_stopping:
        return "this node is stopping"
    return None if cluster.has_joined else "this node has yet to join the others"


async def _file(path: Path, request: web.Request) -> web.Response:
    return web.Response(
        body=await asyncio.to_thread(path.read_bytes),
        content_type=_TYPES[path.suffix],
        charset="utf-8",
        headers=_PAGE_HEADERS,
    )


def _counting(node: Node) -> Middleware:
    @web.middleware
    async def count(request: web.Request, handler: Handler) -> web.StreamResponse:
        resource = request.match_info.route.resource
        is_for_records = resource and resource.canonical.endswith(
            ("/records", "/latest", "/search")
        )
        if not is_for_records or FORWARDED in request.headers:  # Its sender counts that.
            return await handler(request)
        began = time.perf_counter()
        reply = await handler(request)
        try:
            traffic = node.broker().metrics.http
        except UnavailableError:
            return reply
        if request.method == "POST":
            traffic.appends += 1
            traffic.received_bytes += request.content.total_bytes
            if reply.status < 300:
                traffic.commits.add(time.perf_counter() - began)
            else:
                traffic.failed_appends += 1
        elif request.method == "GET" and reply.status < 300:
            traffic.sent_bytes += reply.content_length or 0
        return reply

    return count
