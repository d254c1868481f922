"""Kafka's access control lists. Each ACL allows or denies one operation to one user."""

import ipaddress
import re
from collections.abc import Iterable
from typing import Any, Literal, get_args

import msgspec

from tinylog_raft.errors import InvalidRequestError

Resource = Literal["topic", "group", "cluster", "transactional_id"]
Pattern = Literal["literal", "prefixed"]
Permission = Literal["deny", "allow"]
Operation = Literal[
    "all",
    "read",
    "write",
    "create",
    "delete",
    "alter",
    "describe",
    "cluster_action",
    "describe_configs",
    "alter_configs",
    "idempotent_write",
]
RESOURCES: tuple[Resource, ...] = get_args(Resource)
OPERATIONS: tuple[Operation, ...] = get_args(Operation)

ANY = "*"  # As a literal name, a user or a host, this matches every one.
CLUSTER = "kafka-cluster"  # The name of the one resource of the kind "cluster".
ACLS_MAX = 10_000
_NAME_BYTES_MAX = 1000
_HOST_LENGTH_MAX = 100
_TOPIC_NAME = re.compile("[A-Za-z0-9._-]+")


class Acl(msgspec.Struct, frozen=True, order=True, forbid_unknown_fields=True):
    """It is stored by field name, in the metadata and in backups."""

    user: str
    resource: Resource
    name: str
    operation: Operation
    pattern: Pattern = "literal"
    permission: Permission = "allow"
    host: str = ANY  # The client's IP address, or a network such as 10.0.0.0/8.

    def check(self) -> None:
        """Refuse an ACL that could never match, since its author would rely on it."""
        for what, text in (("user", self.user), ("name", self.name)):
            data = text.encode(errors="replace")
            if not 0 < len(data) <= _NAME_BYTES_MAX or data.decode() != text:
                raise InvalidRequestError(
                    f"an ACL's {what} is 1 to {_NAME_BYTES_MAX} bytes of UTF-8"
                )
        if self.user.startswith("User:"):
            raise InvalidRequestError("give the user's name without `User:`")
        if self.resource == "cluster" and (self.name, self.pattern) != (CLUSTER, "literal"):
            raise InvalidRequestError(f"the cluster's name in an ACL is {CLUSTER}")
        is_wildcard = (self.name, self.pattern) == (ANY, "literal")
        if self.resource == "topic" and not (is_wildcard or _TOPIC_NAME.fullmatch(self.name)):
            raise InvalidRequestError(f"no topic's name is or begins with {self.name[:80]!r}")
        if self.host != ANY and not _is_network(self.host):
            raise InvalidRequestError(
                f"an ACL's host is *, an IP address or a network, not {self.host[:80]!r}"
            )

    def covers(self, name: str) -> bool:
        if self.pattern == "prefixed":
            return name.startswith(self.name)
        return self.name in (ANY, name)

    def applies_at(self, host: str) -> bool:
        if self.host == ANY:
            return True
        return bool(host) and ipaddress.ip_address(host) in ipaddress.ip_network(self.host)

    def __str__(self) -> str:
        what = f"{self.resource} {self.name}{'*' if self.pattern == 'prefixed' else ''}"
        where = "" if self.host == ANY else f" from {self.host}"
        return f"{self.permission} {self.user} {self.operation} on {what}{where}"


def _is_network(text: str) -> bool:
    try:
        ipaddress.ip_network(text)
    except ValueError:
        return False
    return len(text) <= _HOST_LENGTH_MAX  # An IPv6 address may name a zone of any length.


def under_prefix(user: str, prefix: str) -> list[Acl]:
    """Return the ACLs that give a user every topic, group and transactional id under a prefix."""
    name = prefix.removesuffix(ANY)
    acls = [Acl(user, kind, name, "all", "prefixed") for kind in RESOURCES if kind != "cluster"]
    acls[0].check()
    return acls


def to_json(acls: Iterable[Acl]) -> list[dict[str, Any]]:
    return [msgspec.structs.asdict(acl) for acl in acls]
