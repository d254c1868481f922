"""`tinylog user`: manage users. Passwords are never arguments, which `ps` would show."""

import sys
from pathlib import Path

import click

from tinylog_cli import output
from tinylog_cli.options import client_options, json_option
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.errors import TinylogError
from tinylog_raft.security import users_file
from tinylog_raft.security.roles import USER_ROLES, UserRole
from tinylog_raft.security.users_file import User

_file_option = click.option(
    "-f",
    "--users-file",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    envvar="TINYLOG_USERS_FILE",
    show_envvar=True,
    help="Use this users file, and not the cluster's users. See `serve --users-file`.",
)
_ROLE = click.Choice(list(USER_ROLES))


class _TakesNoPassword(click.Command):
    """Rejects extra arguments without echoing them, as click would, since one may be a password."""

    allow_extra_args = True

    def invoke(self, ctx: click.Context) -> None:
        if ctx.args:
            ctx.fail("Too many arguments; type the password when asked, or pipe it in.")
        super().invoke(ctx)


@click.group()
def user() -> None:
    """Manage users and their roles.

    The users are those of a running cluster, or with --users-file, those of that file. A node needs
    a file with its first admin, and picks up a change to it within a second.

    On a terminal, the commands prompt for a password. Otherwise they read it from the first line of
    stdin.
    """


@user.command(cls=_TakesNoPassword)
@click.argument("name")
@click.option(
    "--role",
    type=_ROLE,
    default="read",
    show_default=True,
    help="The user's role. 'restricted' has only what ACLs allow, 'read' can consume, 'write' can "
    "also produce, and 'admin' can do everything.",
)
@_file_option
@client_options
def add(name: str, role: UserRole, path: Path | None, brokers: list[str], timeout: float) -> None:
    """Add a user.

    The password is read from a prompt or from the first line of stdin. A users file is created if
    it does not exist.
    """
    users_file.check_name(name)
    password = _ask_for_password(name)
    if path is None:
        AdminClient(brokers, timeout).add_user(name, password.decode(), role)
    else:
        with users_file.editing(path) as users:
            if name in users:
                raise TinylogError(f"{path} already has {name}; see `tinylog user alter`")
            users[name] = User(name, role, users_file.hash_password(password))
    output.remark(f"Added {name} to {path or 'the cluster'}, with the role {role}.")


@user.command(cls=_TakesNoPassword)
@click.argument("name")
@click.option("--role", type=_ROLE, help="The user's new role.")
@click.option(
    "--new-password",
    is_flag=True,
    help="Set a new password, read from a prompt or from the first line of stdin.",
)
@_file_option
@client_options
def alter(
    name: str,
    role: UserRole | None,
    new_password: bool,
    path: Path | None,
    brokers: list[str],
    timeout: float,
) -> None:
    """Change a user's role or password."""
    if not (role or new_password):
        raise click.UsageError("Give --role or --new-password.")
    if path:
        _find(users_file.load(path), name, path)
    password = _ask_for_password(name) if new_password else None
    if path is None:
        AdminClient(brokers, timeout).alter_user(
            name, password.decode() if password else None, role
        )
    else:
        with users_file.editing(path) as users:
            old = _find(users, name, path)
            verifiers = users_file.hash_password(password) if password else old.verifiers
            users[name] = User(name, role or old.role, verifiers)
    output.remark(f"Changed {name}.")


@user.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Do not ask for confirmation.")
@_file_option
@client_options
def remove(name: str, force: bool, path: Path | None, brokers: list[str], timeout: float) -> None:
    """Remove a user.

    Nodes close that user's open connections at their next request. Its ACLs stay, and would apply
    to a new user of the same name. `tinylog acl remove NAME` removes them.
    """
    if path:
        _find(users_file.load(path), name, path)
    if not force:
        output.confirm(f"remove {name}")
    if path is None:
        AdminClient(brokers, timeout).remove_user(name)
    else:
        with users_file.editing(path) as users:
            users.pop(name, None)
    output.remark(f"Removed {name}.")


@user.command("list")
@_file_option
@json_option
@client_options
def list_users(path: Path | None, as_json: bool, brokers: list[str], timeout: float) -> None:
    """List the users and their roles."""
    if path is None:
        rows = AdminClient(brokers, timeout).users()
    else:
        rows = [
            {"name": name, "role": one.role} for name, one in sorted(users_file.load(path).items())
        ]
    if as_json:
        output.print_json({"users": rows})
    else:
        output.print_columns(rows, ["name", "role"] if path else ["name", "role", "source"])


def _find(users: dict[str, User], name: str, path: Path) -> User:
    if name not in users:
        raise TinylogError(f"{path} has no user {name!r}; see `tinylog user list`")
    return users[name]


def _ask_for_password(name: str) -> bytes:
    if sys.stdin is None:
        raise click.UsageError("There is no stdin to read the password from.")
    if sys.stdin.isatty():
        typed = click.prompt(
            f"Password for {name}", hide_input=True, confirmation_prompt=True, err=True
        )
        password: bytes = typed.encode(errors="surrogateescape")
    else:
        line = sys.stdin.buffer.readline(users_file.PASSWORD_BYTES_MAX + len("\r\n"))
        password = line.removesuffix(b"\n").removesuffix(b"\r")
    users_file.check_password(password)
    return password
