"""The ACLs and users that a node may go by."""

from collections.abc import Mapping

from tinylog_raft.core.api.partitions import Partitions
from tinylog_raft.core.versions import Versions
from tinylog_raft.errors import ConflictError, UnavailableError
from tinylog_raft.metadata.commands import AccessCommand, Command, protocol_of
from tinylog_raft.metadata.state import ClusterUser
from tinylog_raft.replication.context import Context
from tinylog_raft.security.authorizer import Authorizer


class Access:
    """It has no answers until this start of the node is registered.

    Until then the node's metadata is as old as its last snapshot. That may lack a denial, or have
    a password that has since been changed.
    """

    def __init__(self, context: Context, partitions: Partitions, versions: Versions) -> None:
        self._machine = context.machine
        self._partitions = partitions
        self._versions = versions
        self._authorizer = Authorizer(())
        self._has_served_without_login = False

    def authorizer(self) -> Authorizer | None:
        if self._partitions.replicas is None:
            return None
        if (acls := self._machine.state.acls) is not self._authorizer.acls:
            self._authorizer = Authorizer(acls)
        return self._authorizer

    def users(self) -> Mapping[str, ClusterUser] | None:
        return None if self._partitions.replicas is None else self._machine.state.users

    def admit_without_login(self) -> None:
        """Let in a client of a node that has no users file, unless the cluster has users."""
        self._has_served_without_login = True
        if self._machine.state.users:
            raise UnavailableError("the cluster has users, so this node needs a --users-file too")

    def check_still_admitted(self) -> None:
        """A client may have been let in by old metadata, and have waited for the newer."""
        if self._has_served_without_login:
            self.admit_without_login()

    def check_upgraded(self, command: Command) -> None:
        """Refuse to change access while any member may be older, even one that is down.

        It could return and serve its clients with no regard to the ACLs.
        """
        if isinstance(command, AccessCommand) and not self._versions.allows(protocol_of(command)):
            raise ConflictError(
                "a node that is down may run an older release, which knows no ACLs or cluster "
                "users; upgrade it or remove it first"
            )
