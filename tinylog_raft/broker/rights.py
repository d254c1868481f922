"""What one client may do, in the form that the front ends need."""

import logging

from tinylog_raft.core.api.access import Access
from tinylog_raft.errors import AccessDeniedError, UnavailableError
from tinylog_raft.metadata.settings import is_internal
from tinylog_raft.security.acls import CLUSTER, Operation, Resource
from tinylog_raft.security.authorizer import Authorizer, Principal
from tinylog_raft.util.rate_limited_log import warn_rate_limited

logger = logging.getLogger(__name__)

_ROLES_ONLY = Authorizer(())
_QUOTED_MAX = 250


class NotAuthorizedError(AccessDeniedError):
    resource: Resource  # Kafka has an error code for each kind.


class Rights:
    """Asks the node's current authorizer each time, so a change reaches open connections.

    Until the node has caught up with the ACLs, only an admin is served. For other users the
    methods raise UnavailableError, except for `shows`.
    """

    __slots__ = ("_access", "is_admin", "who")

    def __init__(self, who: Principal, access: Access | None) -> None:
        self.who = who
        self.is_admin = who.role == "admin"
        self._access = access

    def _authorizer(self) -> Authorizer:
        if self.is_admin:
            return _ROLES_ONLY
        if self._access and (authorizer := self._access.authorizer()):
            return authorizer
        raise UnavailableError("this node has yet to learn the cluster's ACLs; try again")

    def check_caught_up(self) -> None:
        self._authorizer()

    def allows(self, operation: Operation, resource: Resource, name: str = CLUSTER) -> bool:
        return self.is_admin or self._authorizer().allows(self.who, operation, resource, name)

    def require(self, operation: Operation, resource: Resource, name: str = CLUSTER) -> None:
        if not (self.is_admin or self._authorizer().allows(self.who, operation, resource, name)):
            raise self.denial(operation, resource, name)

    def require_finding(self, topic: str) -> None:
        """Any user may look up an internal topic by name, as our clients do for coordinators."""
        if not is_internal(topic):
            self.require("describe", "topic", topic)

    def allows_creating(self, topic: str, is_automatic: bool = False) -> bool:
        return self._authorizer().allows_creating(self.who, topic, is_automatic)

    def require_creating(self, topic: str, is_automatic: bool = False) -> None:
        if not self.allows_creating(topic, is_automatic):
            raise self.denial("create", "topic", topic)

    def allows_deleting(self, topic: str) -> bool:
        return self._authorizer().allows_on_topic_or_cluster(self.who, "delete", topic)

    def require_deleting(self, topic: str, is_by_id: bool = False) -> None:
        """To delete by name would show whether a hidden topic exists."""
        if not is_by_id and self.hides("topic", topic):
            raise self.denial("describe", "topic", topic)
        if not self.allows_deleting(topic):
            raise self.denial("delete", "topic", topic)

    def require_idempotence(self) -> None:
        if not self._authorizer().allows_idempotence(self.who):
            raise self.denial("idempotent_write", "cluster", CLUSTER)

    def denial(self, operation: Operation, resource: Resource, name: str) -> NotAuthorizedError:
        """Log a denial, and return its error.

        That has no name that the user may not describe, since the client may have given an id.
        """
        who, named = self.who, f"{resource} {name[:_QUOTED_MAX]!r}"
        told = named if self.shows(resource, name) else f"this {resource}"
        if resource == "cluster":
            named = told = "the cluster"
        line = "denied %s on %s to the user %s at %s"
        warn_rate_limited(logger, line, operation, named, who.user, who.host, about=who.user)
        error = NotAuthorizedError(
            f"the user {who.user}, with the role {who.role}, lacks the right {operation} on "
            f"{told}; see `tinylog acl`"
        )
        error.resource = resource
        return error

    def shows(self, resource: Resource, name: str = CLUSTER) -> bool:
        """Whether the user may see this name, or for the cluster, its figures."""
        try:
            return self.allows("describe", resource, name)
        except UnavailableError:  # A node must be monitored while it cannot join the others.
            return resource == "cluster" and _ROLES_ONLY.allows(self.who, "describe", resource)

    def shows_topic(self, name: str) -> bool:
        return self.shows("topic", name)

    def hides(self, resource: Resource, name: str) -> bool:
        """Whether to leave the name out even of a list that a right on the cluster opens."""
        return self._authorizer().denies(self.who, "describe", resource, name)

    def shows_everything(self) -> bool:
        return self._authorizer().shows_everything(self.who)


_UNLIMITED = Rights(Principal("", "admin", ""), None)


def without_login(access: Access | None) -> Rights:
    """Return the rights of a client of a node that has no users file."""
    if access:
        access.admit_without_login()
    return _UNLIMITED
