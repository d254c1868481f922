"""Lists and changes the ACLs and the cluster's users."""

from collections.abc import Mapping, Sequence

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.broker.rights import Rights
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.errors import ConflictError, TinylogError, UnavailableError
from tinylog_raft.metadata.commands import ChangeAcls, ChangeUser
from tinylog_raft.security.acls import Acl
from tinylog_raft.security.passwords import Verifier
from tinylog_raft.security.roles import UserRole
from tinylog_raft.security.users import Users
from tinylog_raft.security.users_file import User, check_name

_ACLS_AT_ONCE = 20  # This many fit in an entry of the metadata log, even with the longest names.


class AccessAdmin:
    """Acts for one client, which the front end has found to have the right on the cluster."""

    def __init__(
        self, cluster: ClusterView, admin: ClusterAdmin, users: Users | None, rights: Rights
    ) -> None:
        self._cluster = cluster
        self._admin = admin
        self._users = users
        self._rights = rights

    def acls(self) -> list[Acl]:
        """Whoever may change the ACLs sees all of them."""
        rights, acls = self._rights, self._caught_up_acls()
        if rights.allows("alter", "cluster"):
            return list(acls)
        return [acl for acl in acls if not rights.hides(acl.resource, acl.name)]

    def _caught_up_acls(self) -> tuple[Acl, ...]:
        if authorizer := self._cluster.access.authorizer():
            return authorizer.acls
        raise UnavailableError("this node has yet to join the others; see `tinylog status`")

    async def change_acls(self, add: Sequence[Acl], remove: Sequence[Acl]) -> None:
        """Many ACLs take several commands. Those that widen access are sent only once the others
        have succeeded, so that nobody ever has more rights than both before and after.
        """
        for acl in (*add, *remove):
            acl.check()
        # Removals go first, since they make room.
        changes = [(acl, False) for acl in remove] + [(acl, True) for acl in add]
        stages = [changes]
        if len(changes) > _ACLS_AT_ONCE:
            stages = [[c for c in changes if _widens(*c) == widens] for widens in (False, True)]
        outcomes: list[TinylogError | None] = []
        for stage in stages:
            outcomes += await self._admin.change_all(_commands_for(stage))
            if refusal := next(filter(None, outcomes), None):
                if None in outcomes:
                    raise TinylogError(f"only some of the ACLs were changed: {refusal}")
                raise refusal

    def users(self) -> list[tuple[User, bool]]:
        """Return each user, and whether it is in this node's users file."""
        self._caught_up_acls()
        known = self._users
        return [(user, user.name in known.in_file()) for user in known.all()] if known else []

    async def change_user(
        self,
        name: str,
        role: UserRole | None,
        verifiers: Mapping[str, Verifier | None],
        exists: bool | None,
    ) -> None:
        check_name(name)
        if self._users is None:  # Anyone could otherwise plant an admin for later.
            raise ConflictError(
                "this node asks for no login; give every node a --users-file with a first admin"
            )
        is_removal = bool(verifiers) and not any(verifiers.values())
        if name in self._users.in_file() and not (is_removal and name in self._cluster.state.users):
            raise ConflictError(
                f"{name} is in this node's users file; change that with `tinylog user ... -f FILE`"
            )
        texts = {key: each.to_text() if each else None for key, each in verifiers.items()}
        await self._admin.change(ChangeUser(name, role, texts, exists, self._rights.is_admin))


def _widens(acl: Acl, is_added: bool) -> bool:
    return (acl.permission == "allow") == is_added


def _commands_for(changes: list[tuple[Acl, bool]]) -> list[ChangeAcls]:
    commands = []
    for first in range(0, len(changes), _ACLS_AT_ONCE):
        some = changes[first : first + _ACLS_AT_ONCE]
        added = tuple(acl for acl, is_added in some if is_added)
        commands.append(ChangeAcls(added, tuple(acl for acl, is_added in some if not is_added)))
    return commands
