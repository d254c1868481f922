"""Refuses the requests that another site's page makes through its visitor's browser."""

import ipaddress
from collections.abc import Collection

from aiohttp import web

from tinylog_raft.errors import CrossOriginError
from tinylog_raft.security.credentials import NOT_A_PAGE

# Like a name with no dot, these are not in the public DNS, so no site can own one.
_PRIVATE_SUFFIXES = (".localhost", ".internal", ".svc", ".cluster.local")


def check_change(request: web.Request, own_hosts: Collection[str]) -> None:
    """Otherwise any page that an operator visits could change a cluster that they can reach."""
    if "Origin" in request.headers and (_is_cross_origin(request) or _alias(request, own_hosts)):
        raise CrossOriginError("a page from another origin may not change anything")


def check_read(request: web.Request, own_hosts: Collection[str]) -> None:
    """A browser sends no Origin when a page reads from its own origin, so Host has to decide."""
    if _is_cross_origin(request) and not _is_through_proxy(request, own_hosts):
        raise CrossOriginError("a page from another origin may not read anything")
    alias = "" if NOT_A_PAGE in request.headers else _alias(request, own_hosts)
    if "." in alias and not alias.endswith(_PRIVATE_SUFFIXES):
        raise CrossOriginError(
            f"{alias[:250]!r} is not a name of this node; if it is, add it to --allowed-hosts"
        )


def _is_cross_origin(request: web.Request) -> bool:
    origin = request.headers.get("Origin")
    return origin is not None and origin != f"{request.scheme}://{request.host}"


def _is_through_proxy(request: web.Request, own_hosts: Collection[str]) -> bool:
    """Chromium sends an Origin for a page's modules, and a proxy may change the scheme or Host."""
    _, _, place = request.headers["Origin"].partition("://")
    return place == request.host or _without_port(place) in own_hosts


def _without_port(place: str) -> str:
    name, colon, port = place.rpartition(":")
    return (name if colon and port.isdigit() else place).strip("[]").lower()


def _alias(request: web.Request, own_hosts: Collection[str]) -> str:
    """Return the request's host name, unless it is known to belong to this node.

    With DNS rebinding, any site can point its name at this node and so have the same origin.
    """
    if request.secure:  # The browser has checked the name against the certificate.
        return ""
    host = _without_port(request.host)
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return "" if host == "localhost" or host in own_hosts else host
    return ""
