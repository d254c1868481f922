"""The routes for ACLs and users."""

import asyncio
from typing import Annotated

import msgspec
from aiohttp import web

from tinylog_raft.broker.access_admin import AccessAdmin
from tinylog_raft.errors import InvalidRequestError
from tinylog_raft.http.access import rights_of
from tinylog_raft.http.exchange import Node, Query, json_reply, read_json
from tinylog_raft.security.acls import ACLS_MAX, Acl
from tinylog_raft.security.passwords import HASHES, Verifier
from tinylog_raft.security.roles import UserRole
from tinylog_raft.security.users import Users
from tinylog_raft.security.users_file import hash_password

_Acls = Annotated[list[Acl], msgspec.Meta(max_length=ACLS_MAX)]


class _AclChange(msgspec.Struct, forbid_unknown_fields=True):
    add: _Acls = []
    remove: _Acls = []


class _NewUser(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    password: str
    role: UserRole = "restricted"


class _UserChange(msgspec.Struct, forbid_unknown_fields=True):
    password: str | None = None
    role: UserRole | None = None


def routes_of(node: Node, users: Users | None) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    def admin(request: web.Request) -> AccessAdmin:
        Query(request)
        return AccessAdmin(node.broker().cluster, node.admin(), users, rights_of(request))

    @routes.get("/v1/acls")
    async def list_acls(request: web.Request) -> web.Response:
        acls, sees_all = admin(request).acls(), rights_of(request).shows_everything()
        return json_reply({"acls": acls, "sees_all": sees_all})

    @routes.patch("/v1/acls")
    async def change_acls(request: web.Request) -> web.Response:
        change = await read_json(request, _AclChange)
        if both := set(change.add) & set(change.remove):
            raise InvalidRequestError(f"an ACL is both added and removed: {min(both)}")
        await admin(request).change_acls(change.add, change.remove)
        return json_reply({})

    @routes.get("/v1/users")
    async def list_users(request: web.Request) -> web.Response:
        listed = [
            {"name": user.name, "role": user.role, "source": "file" if is_in_file else "cluster"}
            for user, is_in_file in admin(request).users()
        ]
        return json_reply({"users": listed})

    @routes.post("/v1/users")
    async def add_user(request: web.Request) -> web.Response:
        new = await read_json(request, _NewUser)
        await admin(request).change_user(new.name, new.role, await _hashed(new.password), False)
        return json_reply({}, 201)

    @routes.patch("/v1/users/{user}")
    async def alter_user(request: web.Request) -> web.Response:
        change = await read_json(request, _UserChange)
        verifiers = {} if change.password is None else await _hashed(change.password)
        await admin(request).change_user(request.match_info["user"], change.role, verifiers, True)
        return json_reply({})

    @routes.delete("/v1/users/{user}")
    async def remove_user(request: web.Request) -> web.Response:
        name = request.match_info["user"]
        await admin(request).change_user(name, None, dict.fromkeys(HASHES), True)
        return json_reply({})

    return routes


async def _hashed(password: str) -> dict[str, Verifier]:
    return await asyncio.to_thread(hash_password, password.encode())
