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
    alias = _alias(request, own_hosts) if _may_be_browser(request) else ""
    if "." in alias and not alias.removesuffix(".").endswith(_PRIVATE_SUFFIXES):
        raise CrossOriginError(
            f"a web page may have sent this, and {alias[:250]!r} is not a name of this node; add "
            f"it to the node's --allowed-hosts, or send the header `{NOT_A_PAGE}: 1`"
        )


def _may_be_browser(request: web.Request) -> bool:
    """Any one of a browser's signs is enough, since each of them can be missing.

    A page can replace Accept-Language, and in Firefox also User-Agent. It cannot set Connection or
    Accept-Encoding, but a proxy may. A browser accepts gzip unless the page asks for a range.
    """
    headers = request.headers
    if NOT_A_PAGE in headers:
        return False
    is_mozilla = headers.get("User-Agent", "").startswith("Mozilla/")
    if is_mozilla or "Accept-Language" in headers or "Origin" in headers:
        return True
    return "keep-alive" in headers.get("Connection", "").lower() and (
        "gzip" in headers.get("Accept-Encoding", "") or "Range" in headers
    )


def _is_cross_origin(request: web.Request) -> bool:
    origin = request.headers.get("Origin")
    return origin is not None and origin != f"{request.scheme}://{request.host}"


def _is_through_proxy(request: web.Request, own_hosts: Collection[str]) -> bool:
    """Chromium sends an Origin for a page's modules, and a proxy may change the scheme or Host."""
    _, _, place = request.headers["Origin"].partition("://")
    return place == request.host or _is_among(_without_port(place), own_hosts)


def _is_among(host: str, names: Collection[str]) -> bool:
    """A name may be written with a dot at its end."""
    bare = host.removesuffix(".")
    return bare in names or f"{bare}." in names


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
        return "" if _is_among(host, ["localhost", *own_hosts]) else host
    return ""
