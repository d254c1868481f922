"""DescribeUserScramCredentials and AlterUserScramCredentials, which manage the cluster's users."""

import hashlib
from collections import Counter, defaultdict
from functools import partial
from typing import Any

from tinylog_raft.broker.access_admin import AccessAdmin
from tinylog_raft.errors import AccessDeniedError, InvalidSettingError, TinylogError
from tinylog_raft.kafka import outcomes
from tinylog_raft.kafka.acls import DISABLED, AdminFor
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.kafka.schemas import few
from tinylog_raft.protocol.codes import Code
from tinylog_raft.security.passwords import HASHES, ITERATIONS, ITERATIONS_MIN, Verifier
from tinylog_raft.security.users_file import User

_MECHANISMS = dict(enumerate(HASHES, 1))
_SALT_BYTES_MAX = 256


def apis(admin_for: AdminFor) -> list[Api]:
    return [
        Api(48, "DescribeClientQuotas", 0, 1, _describe_quotas),
        Api(50, "DescribeUserScramCredentials", 0, 0, partial(_describe, admin_for)),
        Api(51, "AlterUserScramCredentials", 0, 0, partial(_alter, admin_for)),
    ]


async def _describe_quotas(request: Any, version: int, client: RequestContext) -> Fields:
    """There are none. kafka-configs.sh asks for them before it describes users."""
    return outcomes.outcome(None) | {"entries": []}


def _refused(code: Code, message: str) -> Fields:
    return {"error_code": code, "error_message": message}


async def _describe(
    admin_for: AdminFor, request: Any, version: int, client: RequestContext
) -> Fields:
    admin = admin_for(client)
    users = {user.name: user for user, _ in admin.users()} if admin else {}
    mentions = Counter([each.name or "" for each in few(request.users)] or list(users))

    def describe(name: str) -> Fields:
        if mentions[name] > 1:
            return _refused(Code.DUPLICATE_RESOURCE, "the user is named twice")
        if name not in users:
            return _refused(Code.RESOURCE_NOT_FOUND, "there is no such user")
        infos = [
            {"mechanism": number, "iterations": verifier.iterations}
            for number, mechanism in _MECHANISMS.items()
            if (verifier := users[name].verifiers.get(mechanism))
        ]
        return outcomes.outcome(None) | {"credential_infos": infos}

    return outcomes.outcome(None) | {"results": [{"user": n} | describe(n) for n in mentions]}


async def _alter(admin_for: AdminFor, request: Any, version: int, client: RequestContext) -> Fields:
    admin = admin_for(client)
    users = {user.name: user for user, _ in admin.users()} if admin else {}
    changes: defaultdict[str, list[Any]] = defaultdict(list)
    for change in few(request.deletions) + few(request.upsertions):
        changes[change.name or ""].append(change)
    results = []
    for name, its_changes in changes.items():
        await client.budget.yield_if_spent()
        outcome = await _change(admin, name, users.get(name), its_changes) if admin else DISABLED
        results.append({"user": name} | outcome)
    return {"results": results}


async def _change(admin: AccessAdmin, name: str, user: User | None, changes: list[Any]) -> Fields:
    if len(changes) > 1:
        return _refused(Code.DUPLICATE_RESOURCE, "a request may change a user only once")
    [change] = changes
    if (mechanism := _MECHANISMS.get(change.mechanism)) is None:
        return _refused(Code.UNSUPPORTED_SASL_MECHANISM, "use SCRAM-SHA-256 or SCRAM-SHA-512")
    is_deletion = not hasattr(change, "salt")
    if is_deletion and not (user and mechanism in user.verifiers):
        return _refused(Code.RESOURCE_NOT_FOUND, "there is no such credential")
    try:
        verifier = None if is_deletion else _verifier(change, HASHES[mechanism])
        await admin.change_user(name, None, {mechanism: verifier}, None)
    except InvalidSettingError as error:
        return _refused(Code.UNACCEPTABLE_CREDENTIAL, str(error))
    except AccessDeniedError as error:
        return _refused(Code.CLUSTER_AUTHORIZATION_FAILED, str(error))
    except TinylogError as error:
        return outcomes.outcome(error)
    return outcomes.outcome(None)


def _verifier(change: Any, hash_name: str) -> Verifier:
    salt, salted = bytes(change.salt or b""), bytes(change.salted_password or b"")
    if not ITERATIONS_MIN <= change.iterations <= ITERATIONS:
        raise InvalidSettingError(f"the iterations are {ITERATIONS_MIN} to {ITERATIONS}")
    if not 0 < len(salt) <= _SALT_BYTES_MAX or len(salted) != hashlib.new(hash_name).digest_size:
        raise InvalidSettingError("the salt or the salted password has the wrong length")
    return Verifier.of_salted(salted, hash_name, salt, change.iterations)
