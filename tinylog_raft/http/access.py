"""Checks each request's TLS and login, and the rights that its route needs."""

import hmac
import logging
from base64 import b64decode
from collections.abc import Collection
from contextvars import ContextVar

from aiohttp import web

from tinylog_raft import errors
from tinylog_raft.broker.rights import Rights, without_login
from tinylog_raft.core.api.access import Access
from tinylog_raft.http import pages
from tinylog_raft.http.exchange import USER_CHECK, Node
from tinylog_raft.security.acls import CLUSTER, Operation, Resource
from tinylog_raft.security.authorizer import Principal
from tinylog_raft.security.policy import Security
from tinylog_raft.security.users import Users
from tinylog_raft.security.users_file import User
from tinylog_raft.util.rate_limited_log import warn_rate_limited

logger = logging.getLogger(__name__)

CHALLENGE = {"WWW-Authenticate": 'Basic realm="tinylog", charset="UTF-8"'}

# A node that forwards a request sends its client's address in this header, with a signature.
_CLIENT = "Tinylog-Client"
_PROBES = ("GET /healthz", "GET /readyz")
_TOPIC, _GROUP = "/v1/topics/{topic}", "/v1/groups/{group}"
_PARTITION = _TOPIC + "/partitions/{partition}"

# The rights that each route needs, on the cluster or on the resource that its path names. A route
# that is not listed needs an admin. With none listed, any user may ask, and the handler checks or
# filters the names in the body and in the answer.
_NEEDS: dict[str, list[tuple[Operation, Resource]]] = {
    "GET /": [],
    "GET /dashboard/state": [],
    "GET /dashboard/groups": [],
    "GET /metrics": [],
    "GET /v1/openapi.json": [],
    "GET /v1/status": [],
    "GET /v1/nodes": [],
    "DELETE /v1/nodes/{node}": [("alter", "cluster")],
    "GET /v1/topics": [],
    "POST /v1/topics": [],
    "PATCH /v1/topics": [("alter_configs", "cluster")],
    f"GET {_TOPIC}": [],  # See `_check_rights`.
    f"PATCH {_TOPIC}": [("describe", "topic")],
    f"DELETE {_TOPIC}": [],  # See `_check_rights`.
    f"GET {_TOPIC}/recovery": [("alter", "cluster"), ("describe", "topic")],
    f"POST {_TOPIC}/recovery": [("alter", "cluster"), ("describe", "topic")],
    f"POST {_TOPIC}/records": [("write", "topic")],
    f"POST {_TOPIC}/producers": [("write", "topic")],
    f"GET {_TOPIC}/search": [("read", "topic")],
    f"GET {_PARTITION}/records": [("read", "topic")],
    f"GET {_PARTITION}/latest": [("read", "topic")],
    f"POST {_PARTITION}/copy": [("write", "topic")],  # Its body needs more.
    f"POST {_PARTITION}/restore": [("write", "topic"), ("alter", "topic")],
    "GET /v1/groups": [],
    f"GET {_GROUP}": [("describe", "group")],
    f"DELETE {_GROUP}": [("delete", "group")],
    f"POST {_GROUP}/offsets": [("read", "group")],
    "GET /v1/transactions": [],
    "GET /v1/transactions/{transactional_id}": [("describe", "transactional_id")],
    "GET /v1/acls": [("describe", "cluster")],
    "PATCH /v1/acls": [("alter", "cluster")],
    "GET /v1/users": [("describe", "cluster")],
    "POST /v1/users": [("alter", "cluster")],
    "PATCH /v1/users/{user}": [("alter", "cluster")],
    "DELETE /v1/users/{user}": [("alter", "cluster")],
}

# The current request's Authorization header, and its client's address.
_caller: ContextVar[tuple[str, str] | None] = ContextVar("caller", default=None)


def rights_of(request: web.Request) -> Rights:
    rights: Rights = request["rights"]
    return rights


def forwarded_headers(security: Security) -> dict[str, str]:
    """Return the headers with which another node checks the current request again."""
    if (caller := _caller.get()) is None:
        return {}
    authorization, host = caller
    signatures = _signatures(security, authorization, host)
    return {"Authorization": authorization, _CLIENT: " ".join([host, *signatures])}


async def check(
    request: web.Request, node: Node, security: Security, own_hosts: Collection[str]
) -> None:
    """Raise AccessDeniedError unless the request is allowed."""
    is_read = request.method in ("GET", "HEAD")
    if not is_read:
        pages.check_change(request, own_hosts)
    if _route_of(request) in _PROBES:
        return
    if security.server_tls and not request.secure:
        raise errors.TlsRequiredError("this node needs TLS; use https, or set TINYLOG_TLS_CA")
    access = _access_of(node)
    if not security.users:
        if is_read:
            pages.check_read(request, own_hosts)
        request["rights"] = without_login(access)
        if access is None or access.users() is None:  # It may yet learn that there are users.
            request[USER_CHECK] = lambda _: without_login(_access_of(node))
        return
    authorization = request.headers.get("Authorization", "")
    user = await _log_in(request, authorization, security.users)
    users, host = security.users, _client_host(request, authorization, security)
    _caller.set((authorization, host))

    def check_user(request: web.Request) -> None:
        if (role := users.role_now(user)) is None:
            raise errors.UnauthenticatedError("wrong user name or password")
        request["rights"] = Rights(Principal(user.name, role, host), access)
        _check_rights(request)

    request[USER_CHECK] = check_user
    check_user(request)


def _access_of(node: Node) -> Access | None:
    try:
        return node.broker().cluster.access
    except errors.UnavailableError:
        return None


def _check_rights(request: web.Request) -> None:
    route, rights = _route_of(request), rights_of(request)
    # With no route, the response is 404 or 405.
    if rights.is_admin or not route or _is_file(route):
        return
    if route == f"GET {_TOPIC}":
        rights.require_finding(request.match_info["topic"])
    elif route == f"DELETE {_TOPIC}":
        rights.require_deleting(request.match_info["topic"])
    if route not in _NEEDS:
        raise errors.AccessDeniedError("this needs a user with the role admin")
    for operation, resource in _NEEDS[route]:
        name = CLUSTER if resource == "cluster" else request.match_info[resource]
        rights.require(operation, resource, name)


def _is_file(route: str) -> bool:
    return route.startswith("GET /dashboard/") and "." in route


def _route_of(request: web.Request) -> str:
    resource, method = request.match_info.route.resource, request.method
    return f"{'GET' if method == 'HEAD' else method} {resource.canonical}" if resource else ""


async def _log_in(request: web.Request, authorization: str, users: Users) -> User:
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "basic":
        raise errors.UnauthenticatedError(
            "this node needs a user; use HTTP Basic, or set TINYLOG_USER and TINYLOG_PASSWORD"
        )
    try:
        name, _, password = b64decode(token.strip(" "), validate=True).partition(b":")
    except ValueError:
        raise errors.UnauthenticatedError("the Authorization header is not valid base64") from None
    user = await users.log_in(name.decode(errors="replace"), password)
    if user is None:
        warn_rate_limited(logger, "refused an HTTP login from %s", request.remote)
        raise errors.UnauthenticatedError("wrong user name or password")
    return user


def _client_host(request: web.Request, authorization: str, security: Security) -> str:
    """An ACL may depend on the client's address, so only another node may say what that is."""
    claim = request.headers.get(_CLIENT, "")
    if claim and claim.isascii():
        host, *given = claim.split(" ")
        for signature in _signatures(security, authorization, host):
            if any(hmac.compare_digest(signature, each) for each in given):
                return host
    return request.remote or ""


def _signatures(security: Security, authorization: str, host: str) -> list[str]:
    message = f"tinylog client {host} {authorization}".encode()
    return [hmac.digest(secret, message, "sha256").hex() for secret in security.secrets]
