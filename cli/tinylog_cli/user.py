"""`tinylog user`: edit a users file. Passwords are never arguments, which `ps` would show."""

import sys
from pathlib import Path

import click

from tinylog_cli import output
from tinylog_cli.options import json_option
from tinylog_raft.errors import TinylogError
from tinylog_raft.security import users_file
from tinylog_raft.security.passwords import Verifier
from tinylog_raft.security.roles import USER_ROLES
from tinylog_raft.security.users_file import User

_file_option = click.option(
    "-f",
    "--users-file",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    envvar="TINYLOG_USERS_FILE",
    show_envvar=True,
    help="The users file to use. Nodes read it through `serve --users-file`.",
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
    """Manage the users and roles in a users file.

    A node that uses the file picks up a change within a second. On a terminal, the commands prompt
    for a password. Otherwise they read it from the first line of stdin.
    """


@user.command(cls=_TakesNoPassword)
@click.argument("name")
@click.option(
    "--role",
    type=_ROLE,
    default="read",
    show_default=True,
    help="The user's role. 'read' can consume, 'write' can also produce, and 'admin' can do "
    "everything.",
)
@_file_option
def add(name: str, role: str, path: Path) -> None:
    """Add a user.

    The password is read from a prompt or from the first line of stdin. The users file is created if
    it does not exist.
    """
    users_file.check_name(name)
    verifiers = _ask_for_password(name)
    with users_file.editing(path) as users:
        if name in users:
            raise TinylogError(f"{path} already has {name}; see `tinylog user alter`")
        users[name] = User(name, USER_ROLES[role], verifiers)
    output.remark(f"Added {name}, with the role {role}.")


@user.command(cls=_TakesNoPassword)
@click.argument("name")
@click.option("--role", type=_ROLE, help="The user's new role.")
@click.option(
    "--new-password",
    is_flag=True,
    help="Set a new password, read from a prompt or from the first line of stdin.",
)
@_file_option
def alter(name: str, role: str | None, new_password: bool, path: Path) -> None:
    """Change a user's role or password."""
    if not (role or new_password):
        raise click.UsageError("Give --role or --new-password.")
    _find(_load(path), name, path)
    verifiers = _ask_for_password(name) if new_password else None
    with users_file.editing(path) as users:
        old = _find(users, name, path)
        users[name] = User(name, USER_ROLES[role] if role else old.role, verifiers or old.verifiers)
    output.remark(f"Changed {name}.")


@user.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Do not ask for confirmation.")
@_file_option
def remove(name: str, force: bool, path: Path) -> None:
    """Remove a user.

    Nodes close that user's open connections at their next request.
    """
    _find(_load(path), name, path)
    if not force:
        output.confirm(f"remove {name}")
    with users_file.editing(path) as users:
        users.pop(name, None)
    output.remark(f"Removed {name}.")


@user.command("list")
@_file_option
@json_option
def list_users(path: Path, as_json: bool) -> None:
    """List the users and their roles."""
    rows = [{"name": name, "role": one.role.label} for name, one in sorted(_load(path).items())]
    if as_json:
        output.print_json({"users": rows})
    else:
        output.print_columns(rows, ["name", "role"])


def _load(path: Path) -> dict[str, User]:
    return users_file.parse(users_file.read(path), path)


def _find(users: dict[str, User], name: str, path: Path) -> User:
    if name not in users:
        raise TinylogError(f"{path} has no user {name!r}; see `tinylog user list`")
    return users[name]


def _ask_for_password(name: str) -> dict[str, Verifier]:
    if sys.stdin is None:
        raise click.UsageError("There is no stdin to read the password from.")
    if sys.stdin.isatty():
        typed = click.prompt(
            f"Password for {name}", hide_input=True, confirmation_prompt=True, err=True
        )
        return users_file.hash_password(typed.encode(errors="surrogateescape"))
    line = sys.stdin.buffer.readline(users_file.PASSWORD_BYTES_MAX + len("\r\n"))
    return users_file.hash_password(line.removesuffix(b"\n").removesuffix(b"\r"))
