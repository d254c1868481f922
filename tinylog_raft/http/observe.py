"""Probes for whoever runs the node."""

from aiohttp import web


def add_routes(app: web.Application, node: object) -> None:
    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    app.router.add_get("/healthz", healthz)
