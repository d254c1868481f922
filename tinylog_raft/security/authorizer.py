"""Decides what a user may do, from its role and the ACLs.

An admin may do everything. Anyone else may do what its role or an ACL allows, unless an ACL denies
it. Apart from the roles, these are the rules of Kafka's standard authorizer.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tinylog_raft.security.acls import ANY, CLUSTER, Acl, Operation, Resource
from tinylog_raft.security.roles import UserRole

_Grants = frozenset[tuple[Resource, Operation]]

_READ: _Grants = frozenset(
    [
        ("topic", "read"),
        ("topic", "describe"),
        ("topic", "describe_configs"),
        ("group", "read"),
        ("group", "describe"),
        ("group", "describe_configs"),
        ("transactional_id", "describe"),
        ("cluster", "describe"),
        ("cluster", "describe_configs"),
    ]
)
_WRITE: _Grants = frozenset(
    [("topic", "write"), ("transactional_id", "write"), ("cluster", "idempotent_write")]
)
_GRANTS: dict[UserRole, _Grants] = {
    "restricted": frozenset(),
    "read": _READ,
    "write": _READ | _WRITE,
}

# Allowing one of the operations on the right also allows the one on the left. Denying does not.
_IMPLIED_BY: dict[Operation, tuple[Operation, ...]] = {
    "describe": ("read", "write", "delete", "alter"),
    "describe_configs": ("alter_configs",),
}
_UNNAMED = "\0"  # A name that ends in this stands for one that no literal ACL has.
_REMEMBERED_MAX = 1 << 14
_REMEMBERED_LENGTH_MAX = 256


class Principal(NamedTuple):
    user: str
    role: UserRole
    host: str  # The client's IP address.


class Authorizer:
    """Decides by one set of ACLs. A change to the ACLs makes a new authorizer.

    A decision looks up the name's prefixes in an index, and is then remembered. So its cost does
    not depend on the number of ACLs.
    """

    def __init__(self, acls: tuple[Acl, ...]) -> None:
        self.acls = acls
        self._index: defaultdict[tuple[str, Resource], dict[str, list[Acl]]] = defaultdict(dict)
        self._prefix_lengths: set[int] = set()
        self._denied_users = {acl.user for acl in acls if acl.permission == "deny"}
        self._decisions: dict[tuple[Principal, Operation, Resource, str], bool] = {}
        for acl in acls:
            self._index[acl.user, acl.resource].setdefault(acl.name, []).append(acl)
            if acl.pattern == "prefixed":
                self._prefix_lengths.add(len(acl.name))

    def allows(
        self, who: Principal, operation: Operation, resource: Resource, name: str = CLUSTER
    ) -> bool:
        key = who, operation, resource, name
        if (decision := self._decisions.get(key)) is None:
            decision = self._decide(*key)
            if len(self._decisions) >= _REMEMBERED_MAX:
                self._decisions.clear()
            if len(name) <= _REMEMBERED_LENGTH_MAX:
                self._decisions[key] = decision
        return decision

    def _decide(self, who: Principal, operation: Operation, resource: Resource, name: str) -> bool:
        if who.role == "admin":  # Otherwise one ACL could leave nobody who may remove it.
            return True
        if self.denies(who, operation, resource, name):
            return False
        # The internal topics have the name of every group, transactional id and topic.
        reads_internal = (resource, operation) == ("topic", "read") and name.startswith("__")
        is_withheld = reads_internal and self._has_denials(who)
        if (resource, operation) in _GRANTS[who.role] and not is_withheld:
            return True
        enough = ("all", operation, *_IMPLIED_BY.get(operation, ()))
        return any(
            acl.permission == "allow" and acl.operation in enough
            for acl in self._matching(who, resource, name)
            if not reads_internal or acl.name.startswith("__")
        )

    def denies(self, who: Principal, operation: Operation, resource: Resource, name: str) -> bool:
        """Whether an ACL denies the operation, as opposed to nothing allowing it."""
        return who.role != "admin" and any(
            acl.permission == "deny" and acl.operation in ("all", operation)
            for acl in self._matching(who, resource, name)
        )

    def allows_on_topic_or_cluster(self, who: Principal, operation: Operation, topic: str) -> bool:
        """The right to create or delete on the cluster covers each topic that is not denied it."""
        return self.allows(who, operation, "topic", topic) or (
            self.allows(who, operation, "cluster")
            and not self.denies(who, operation, "topic", topic)
        )

    def allows_creating(self, who: Principal, topic: str, is_automatic: bool) -> bool:
        """The role `write` creates a topic by writing to it, but may not choose its settings."""
        if self.allows_on_topic_or_cluster(who, "create", topic):
            return True
        is_writer = who.role == "write" and self.allows(who, "write", "topic", topic)
        return is_automatic and is_writer and not self.denies(who, "create", "topic", topic)

    def allows_idempotence(self, who: Principal) -> bool:
        """Whoever may write to some topic may have a producer id."""
        names = (
            acl.name + _UNNAMED * (acl.pattern == "prefixed") for acl in self._naming(who, "topic")
        )
        return (
            self.allows(who, "idempotent_write", "cluster")
            or self.allows(who, "write", "topic", _UNNAMED)
            or any(self.allows(who, "write", "topic", name) for name in names)
        )

    def shows_everything(self, who: Principal) -> bool:
        """Whether the user's lists of topics, groups and ACLs are sure to be complete."""
        kinds: tuple[Resource, ...] = ("topic", "group")
        return who.role == "admin" or not (
            any(
                acl.permission == "deny" and acl.operation in ("all", "describe")
                for kind in (*kinds, "transactional_id")
                for acl in self._naming(who, kind)
            )
            or not all(self.allows(who, "describe", kind, _UNNAMED) for kind in kinds)
        )

    def _has_denials(self, who: Principal) -> bool:
        return not self._denied_users.isdisjoint((who.user, ANY))

    def _matching(self, who: Principal, resource: Resource, name: str) -> Iterator[Acl]:
        for user in (who.user, ANY):
            if by_name := self._index.get((user, resource)):
                for key in {name, ANY, *[name[:length] for length in self._prefix_lengths]}:
                    for acl in by_name.get(key, ()):
                        if acl.covers(name) and acl.applies_at(who.host):
                            yield acl

    def _naming(self, who: Principal, resource: Resource) -> Iterator[Acl]:
        for user in (who.user, ANY):
            for acls in self._index.get((user, resource), {}).values():
                yield from acls
