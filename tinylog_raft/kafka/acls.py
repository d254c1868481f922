"""DescribeAcls, CreateAcls and DeleteAcls."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from tinylog_raft.broker.access_admin import AccessAdmin
from tinylog_raft.errors import InvalidRequestError, TinylogError
from tinylog_raft.kafka import outcomes
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.kafka.operations import NUMBERS
from tinylog_raft.kafka.schemas import few
from tinylog_raft.protocol.codes import Code
from tinylog_raft.security.acls import Acl, Pattern, Permission, Resource

T = TypeVar("T")

# It returns None on a node that has no users.
AdminFor = Callable[[RequestContext], AccessAdmin | None]

DISABLED = {
    "error_code": Code.SECURITY_DISABLED,
    "error_message": "this node has no --users-file, so every client may do everything",
}

_ANY, _MATCH = 1, 2  # Only a filter has these.
_RESOURCES: dict[Resource, int] = {"topic": 2, "group": 3, "cluster": 4, "transactional_id": 5}
_PATTERNS: dict[Pattern, int] = {"literal": 3, "prefixed": 4}
_PERMISSIONS: dict[Permission, int] = {"deny": 2, "allow": 3}
_USER = "User:"


def apis(admin_for: AdminFor) -> list[Api]:
    return [
        Api(29, "DescribeAcls", 1, 3, partial(_describe, admin_for)),
        Api(30, "CreateAcls", 1, 3, partial(_create, admin_for)),
        Api(31, "DeleteAcls", 1, 3, partial(_delete, admin_for)),
    ]


async def _describe(
    admin_for: AdminFor, request: Any, version: int, client: RequestContext
) -> Fields:
    if (admin := admin_for(client)) is None:
        return dict(DISABLED)
    try:
        acls = _matching(request, admin.acls())
    except InvalidRequestError as error:
        return outcomes.outcome(error)
    resources: dict[tuple[Resource, str, Pattern], Fields] = {}
    for acl in acls:
        await client.budget.yield_if_spent()
        key = acl.resource, acl.name, acl.pattern
        resources.setdefault(key, _resource(acl) | {"acls": []})["acls"].append(_entry(acl))
    return outcomes.outcome(None) | {"resources": list(resources.values())}


async def _create(
    admin_for: AdminFor, request: Any, version: int, client: RequestContext
) -> Fields:
    if (admin := admin_for(client)) is None:
        return {"results": [dict(DISABLED) for _ in few(request.creations)]}
    acls: list[Acl] = []
    refusals: list[Fields | None] = []
    for creation in few(request.creations):
        await client.budget.yield_if_spent()
        try:
            acls.append(_parse(creation))
            refusals.append(None)
        except TinylogError as error:
            refusals.append(outcomes.outcome(error))
    outcome = await outcomes.attempt(admin.change_acls(acls, []))
    return {"results": [refusal or dict(outcome) for refusal in refusals]}


async def _delete(
    admin_for: AdminFor, request: Any, version: int, client: RequestContext
) -> Fields:
    if (admin := admin_for(client)) is None:
        return {"filter_results": [dict(DISABLED) for _ in few(request.filters)]}
    left = dict.fromkeys(admin.acls())
    matches: list[list[Acl] | TinylogError] = []
    removed: list[Acl] = []
    for wanted in few(request.filters):
        await client.budget.yield_if_spent()
        try:
            matches.append(found := _matching(wanted, list(left)))
        except InvalidRequestError as error:
            matches.append(error)
            continue
        removed += found
        for acl in found:  # Only the first filter reports it, which bounds the response.
            del left[acl]
    outcome = await outcomes.attempt(admin.change_acls([], removed))

    def result(found: list[Acl] | TinylogError) -> Fields:
        if isinstance(found, TinylogError):
            return outcomes.outcome(found)
        return outcome | {"matching_acls": [outcome | _resource(a) | _entry(a) for a in found]}

    return {"filter_results": list(map(result, matches))}


def _parse(creation: Any) -> Acl:
    if not (creation.principal or "").startswith(_USER):
        raise InvalidRequestError("a principal is User:NAME, or User:* for every user")
    acl = Acl(
        creation.principal.removeprefix(_USER),
        _named(_RESOURCES, creation.resource_type, "resource type"),
        creation.resource_name or "",
        _named(NUMBERS, creation.operation, "operation"),
        _named(_PATTERNS, creation.resource_pattern_type, "pattern type"),
        _named(_PERMISSIONS, creation.permission_type, "permission type"),
        creation.host or "",
    )
    acl.check()
    return acl


def _named(numbers: dict[T, int], number: int, what: str) -> T:
    for name, known in numbers.items():
        if known == number:
            return name
    raise InvalidRequestError(f"an ACL cannot have the {what} {number}")


def _matching(wanted: Any, acls: list[Acl]) -> list[Acl]:
    kind, name, pattern = (
        wanted.resource_type_filter,
        wanted.resource_name_filter,
        wanted.pattern_type_filter,
    )
    if min(kind, pattern, wanted.operation, wanted.permission_type) < _ANY:
        raise InvalidRequestError("the filter has an unknown element")
    if name is not None:
        acls = [
            acl for acl in acls if (acl.covers(name) if pattern == _MATCH else acl.name == name)
        ]
    return [
        acl
        for acl in acls
        if kind in (_ANY, _RESOURCES[acl.resource])
        and pattern in (_ANY, _MATCH, _PATTERNS[acl.pattern])
        and wanted.principal_filter in (None, _USER + acl.user)
        and wanted.host_filter in (None, acl.host)
        and wanted.operation in (_ANY, NUMBERS[acl.operation])
        and wanted.permission_type in (_ANY, _PERMISSIONS[acl.permission])
    ]


def _resource(acl: Acl) -> Fields:
    return {
        "resource_type": _RESOURCES[acl.resource],
        "resource_name": acl.name,
        "pattern_type": _PATTERNS[acl.pattern],
    }


def _entry(acl: Acl) -> Fields:
    return {
        "principal": _USER + acl.user,
        "host": acl.host,
        "operation": NUMBERS[acl.operation],
        "permission_type": _PERMISSIONS[acl.permission],
    }
