"""Checks each request's TLS, login and role, and rejects changes from other sites' pages."""

import ipaddress
import logging
from base64 import b64decode
from contextvars import ContextVar

from aiohttp import web

from tinylog_raft import errors
from tinylog_raft.security.policy import Security
from tinylog_raft.security.roles import UserRole
from tinylog_raft.security.users import Users
from tinylog_raft.util.rate_limited_log import warn_rate_limited

logger = logging.getLogger(__name__)

CHALLENGE = {"WWW-Authenticate": 'Basic realm="tinylog", charset="UTF-8"'}

# The current request's Authorization header. It is sent with a forwarded request, and the receiving
# node checks it again.
authorization: ContextVar[str | None] = ContextVar("authorization", default=None)

_ROLES = {
    "GET /healthz": UserRole.ANYONE,
    "GET /readyz": UserRole.ANYONE,
    "GET /": UserRole.READ,
    "GET /metrics": UserRole.READ,
    "GET /v1/openapi.json": UserRole.READ,
    "GET /v1/status": UserRole.READ,
    "GET /v1/nodes": UserRole.READ,
    "GET /v1/topics": UserRole.READ,
    "GET /v1/topics/{topic}": UserRole.READ,
    "GET /v1/topics/{topic}/partitions/{partition}/records": UserRole.READ,
    "GET /v1/topics/{topic}/partitions/{partition}/latest": UserRole.READ,
    "GET /v1/groups": UserRole.READ,
    "GET /v1/groups/{group}": UserRole.READ,
    "POST /v1/groups/{group}/offsets": UserRole.READ,
    "POST /v1/topics/{topic}/records": UserRole.WRITE,
    "POST /v1/topics/{topic}/producers": UserRole.WRITE,
}


def role_for(method: str, route: str) -> UserRole:
    wanted = f"{'GET' if method == 'HEAD' else method} {route}"
    return (
        UserRole.READ
        if wanted.startswith("GET /dashboard/")
        else _ROLES.get(wanted, UserRole.ADMIN)
    )


async def check(request: web.Request, security: Security, own_host: str) -> None:
    """Raise AccessDeniedError unless the request is allowed."""
    if request.method not in ("GET", "HEAD") and _is_from_foreign_page(request, own_host):
        # Otherwise any page that an operator visits could change a cluster that they can reach.
        raise errors.CrossOriginError("a page from another origin may not change anything")
    if not (security.server_tls or security.users):
        return
    resource = request.match_info.route.resource  # If no route matches, the response is 404 or 405.
    needed = role_for(request.method, resource.canonical) if resource else UserRole.READ
    if needed is UserRole.ANYONE:
        return
    if security.server_tls and not request.secure:
        raise errors.TlsRequiredError("this node needs TLS; use https, or set TINYLOG_TLS_CA")
    if security.users:
        role = await _log_in(request, security.users)
        if role < needed:
            raise errors.AccessDeniedError(
                f"this needs a user with the role {needed.label}, and this user has {role.label}"
            )


async def _log_in(request: web.Request, users: Users) -> UserRole:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        raise errors.UnauthenticatedError(
            "this node needs a user; use HTTP Basic, or set TINYLOG_USER and TINYLOG_PASSWORD"
        )
    try:
        name, _, password = b64decode(token.strip(), validate=True).partition(b":")
    except ValueError:
        raise errors.UnauthenticatedError("the Authorization header is not valid base64") from None
    user = await users.log_in(name.decode(errors="replace"), password)
    if user is None:
        warn_rate_limited(logger, "refused an HTTP login from %s", request.remote)
        raise errors.UnauthenticatedError("wrong user name or password")
    authorization.set(f"Basic {token.strip()}")
    return users.role_now(user)


def _is_from_foreign_page(request: web.Request, own_host: str) -> bool:
    origin = request.headers.get("Origin")
    if origin is None:
        return False
    if origin != f"{request.scheme}://{request.host}":
        return True
    if request.secure:  # The browser has checked the name against the certificate.
        return False
    # With DNS rebinding, any site can point its name at this node and so have the same origin.
    name, colon, port = request.host.rpartition(":")
    host = (name if colon and port.isdigit() else request.host).strip("[]").lower()
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host not in ("localhost", own_host.lower())
    return False
