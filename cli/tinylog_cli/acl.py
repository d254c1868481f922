"""tinylog acl"""

from collections.abc import Callable
from typing import Any

import click

from tinylog_cli import output
from tinylog_cli.options import Command, client_options, json_option
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.errors import TinylogError
from tinylog_raft.security.acl_text import acls_of, parse_operation
from tinylog_raft.security.acls import ANY, OPERATIONS, Acl, to_json, under_prefix


def _resource_options(command: Command) -> Command:
    ending = "End NAME with * for a prefix. It can be repeated."
    options: list[Callable[[Command], Command]] = [
        click.option("--topic", multiple=True, metavar="NAME", help=f"A topic. {ending}"),
        click.option("--group", multiple=True, metavar="NAME", help=f"A group. {ending}"),
        click.option(
            "--transactional-id",
            multiple=True,
            metavar="NAME",
            help=f"A transactional id. {ending}",
        ),
        click.option("--cluster", is_flag=True, help="The cluster itself."),
        click.option(
            "--host",
            default=ANY,
            metavar="IP",
            help="Only for clients at this IP address, or in a network such as 10.0.0.0/8.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _operations(text: str) -> list[str]:
    try:
        return [parse_operation(part) for part in text.split(",")]
    except TinylogError as error:
        raise ValueError(str(error)) from None


_operations_argument = click.argument("operations", type=_operations, metavar="OPERATION,...")


@click.group(epilog=f"The operations are {', '.join(OPERATIONS)}.")
def acl() -> None:
    """Manage users' rights on topics and groups.

    A user may do what its role or an ACL allows, unless an ACL denies it. An admin may do
    everything. The user * stands for every user.

    \b
      tinylog acl grant shop shop.
      tinylog acl allow shop read --topic prices
      tinylog acl deny '*' all --topic 'payroll.*'
    """


@acl.command()
@click.argument("user")
@click.argument("prefix")
@client_options
def grant(user: str, prefix: str, brokers: list[str], timeout: float) -> None:
    """Give a user everything under a prefix.

    This allows every operation on the topics, groups and transactional ids whose names begin with
    PREFIX. End it with a dot or a dash, or `shop` would also cover `shopping`.
    """
    _add(AdminClient(brokers, timeout), under_prefix(user, prefix))


@acl.command()
@click.argument("user")
@_operations_argument
@_resource_options
@client_options
def allow(user: str, operations: list[str], brokers: list[str], timeout: float, **on: Any) -> None:
    """Allow a user some operations."""
    _add(AdminClient(brokers, timeout), acls_of(user, "allow", operations, **on))


@acl.command()
@click.argument("user")
@_operations_argument
@_resource_options
@client_options
def deny(user: str, operations: list[str], brokers: list[str], timeout: float, **on: Any) -> None:
    """Deny a user some operations.

    A denial wins over the user's role and over any ACL that allows. To hide a name from the user,
    deny `all`.
    """
    _add(AdminClient(brokers, timeout), acls_of(user, "deny", operations, **on))


@acl.command()
@click.argument("user")
@click.argument("operations", type=_operations, metavar="[OPERATION,...]", required=False)
@_resource_options
@click.option("--force", is_flag=True, help="Do not ask for confirmation.")
@client_options
def remove(
    user: str,
    operations: list[str] | None,
    host: str,
    force: bool,
    brokers: list[str],
    timeout: float,
    **on: Any,
) -> None:
    """Remove a user's ACLs.

    This removes all of them, both those that allow and those that deny, or only those with the
    given operations, resources and host.
    """
    admin = AdminClient(brokers, timeout)
    named = set(map(_target, acls_of(user, "allow", ["all"], **on) if any(on.values()) else []))
    found = [
        each
        for each in sorted(admin.acls())
        if each.user == user
        and (not operations or each.operation in operations)
        and (not named or _target(each) in named)
        and host in (ANY, each.host)
    ]
    if not found:
        raise TinylogError("there is no such ACL; see `tinylog acl list`")
    for each in found:
        output.print_line(str(each))
    if not force:
        output.confirm(f"remove {output.count(len(found), 'ACL')}")
    admin.change_acls(remove=found)
    output.remark(f"Removed {output.count(len(found), 'ACL')}.")


@acl.command("list")
@click.argument("user", required=False)
@json_option
@client_options
def list_acls(user: str | None, as_json: bool, brokers: list[str], timeout: float) -> None:
    """List the ACLs, or those that apply to one user."""
    acls = sorted(AdminClient(brokers, timeout).acls())
    rows = to_json(each for each in acls if user is None or each.user in (user, ANY))
    if as_json:
        output.print_json({"acls": rows})
    else:
        columns = ["user", "permission", "operation", "resource", "name", "pattern", "host"]
        output.print_columns(rows, columns)


def _target(each: Acl) -> tuple[str, str, str]:
    return each.resource, each.name, each.pattern


def _add(admin: AdminClient, acls: list[Acl]) -> None:
    admin.change_acls(add=acls)
    for each in acls:
        output.print_line(str(each))
    warn_if_idle(admin, acls)


def warn_if_idle(admin: AdminClient, added: list[Acl]) -> None:
    """Say why ACLs that were stored have no effect, since a denial would be relied on."""
    roles = {user["name"]: user["role"] for user in admin.users()}
    if not roles:
        output.remark("Warning: ACLs have no effect until the nodes have a --users-file.")
        return
    for name in sorted({each.user for each in added} - {ANY}):
        if name not in roles:
            output.remark(f"Warning: there is no user {name} yet; see `tinylog user add`.")
        elif roles[name] == "admin":
            output.remark(f"Warning: {name} is an admin, and no ACL applies to an admin.")
