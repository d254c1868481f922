"""Applies the commands that change the ACLs and the cluster's users."""

from tinylog_raft.errors import AccessDeniedError, ConflictError, UnknownUserError
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.state import ClusterState, ClusterUser
from tinylog_raft.security.acls import ACLS_MAX

USERS_MAX = 10_000


def apply(state: ClusterState, command: commands.AccessCommand) -> None:
    if isinstance(command, commands.ChangeAcls):
        _change_acls(state, command)
    else:
        _change_user(state, command)


def _change_acls(state: ClusterState, command: commands.ChangeAcls) -> None:
    acls = dict.fromkeys(state.acls)
    for acl in command.remove:
        acls.pop(acl, None)
    acls.update(dict.fromkeys(command.add))
    if len(acls) > ACLS_MAX:
        raise ConflictError(f"a cluster holds at most {ACLS_MAX} ACLs; use prefixes")
    state.acls = tuple(acls)


def _change_user(state: ClusterState, command: commands.ChangeUser) -> None:
    name, old = command.name, state.users.get(command.name)
    if old and command.exists is False:
        raise ConflictError(f"the user {name!r} exists already; see `tinylog user alter`")
    if not old and command.exists:
        raise UnknownUserError(f"the cluster has no user {name!r}; see `tinylog user list`")
    old = old or ClusterUser("restricted", {})
    role = command.role or old.role
    # Otherwise whoever may alter the cluster could become an admin, or lock one out.
    if not command.is_by_admin and (old.role, role) != ("restricted", "restricted"):
        raise AccessDeniedError("only an admin may manage users that are not restricted")
    verifiers = {key: text for key, text in old.verifiers.items() if key not in command.verifiers}
    verifiers |= {key: text for key, text in command.verifiers.items() if text}
    by_others = [key for key in old.set_by_others if key not in command.verifiers]
    if not command.is_by_admin:
        by_others += [key for key, text in command.verifiers.items() if text]
    if by_others and role != "restricted":  # Whoever set that password would get the role too.
        raise ConflictError(
            f"a password of {name!r} was not set by an admin, so a new role needs a new password; "
            "add --new-password"
        )
    if not verifiers:
        state.users.pop(name, None)
    elif name in state.users or len(state.users) < USERS_MAX:
        state.users[name] = ClusterUser(role, verifiers, tuple(by_others))
    else:
        raise ConflictError(f"a cluster holds at most {USERS_MAX} users")
