"""tinylog apply"""

from pathlib import Path

import click

from tinylog_cli.acl import warn_if_idle
from tinylog_cli.options import client_options, json_option
from tinylog_cli.output import confirm, count, print_json, print_line, remark
from tinylog_cli.topic_plan import Step, carry_out, make_plan, read_file
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.errors import TinylogError
from tinylog_raft.metadata.setting_text import as_text
from tinylog_raft.security.acls import to_json


@click.command()
@click.option(
    "-f",
    "--file",
    "path",
    type=click.Path(path_type=Path),
    required=True,
    metavar="FILE",
    help="The TOML file that lists the topics, their settings and the ACLs.",
)
@click.option("--dry-run", is_flag=True, help="Print the planned changes without making them.")
@click.option(
    "--prune",
    is_flag=True,
    help="Also delete the topics that are not in the file, and the ACLs if it has any.",
)
@click.option("--force", is_flag=True, help="Do not ask for confirmation before deleting.")
@json_option
@client_options
def apply(
    path: Path,
    dry_run: bool,
    prune: bool,
    force: bool,
    as_json: bool,
    brokers: list[str],
    timeout: float,
) -> None:
    """Make topics and ACLs match a TOML file.

    The command prints the planned changes first. A setting that the file omits is reset to the
    cluster's default, except for `partitions` and `commit`, which keep their values. A table
    [defaults] sets those defaults. An example file:

    \b
      [defaults]
      retention = "30d"
      [topics.orders]
      partitions = 6
      retention = "7d"
      [[acls]]
      user = "shop"
      allow = ["read", "write"]
      topic = "orders"
    """
    wanted = read_file(path)
    admin = AdminClient(brokers, timeout)
    plan = make_plan(admin, wanted)
    if wanted.acls is not None and not wanted.topics:  # Such a file says nothing about topics.
        plan = [step for step in plan if step.action != "delete"]
    elif prune and not wanted.topics:
        raise click.UsageError(f"{path} has no topic, so --prune would delete them all.")
    unlisted = [step.topic for step in plan if step.action == "delete"]
    steps = [step for step in plan if prune or step.action != "delete"]
    existing = set() if wanted.acls is None else set(admin.acls())
    added, surplus = (set(wanted.acls or ()) - existing), existing.difference(wanted.acls or ())
    add, remove = sorted(added), sorted(surplus) if prune else []
    if as_json:
        acls = {"add_acls": to_json(add), "remove_acls": to_json(remove)}
        print_json(
            {"steps": [step._asdict() for step in steps]} | ({} if wanted.acls is None else acls)
        )
    else:
        acl_lines = [f"add ACL: {acl}" for acl in add] + [f"remove ACL: {acl}" for acl in remove]
        for line in [*acl_lines, *map(_describe, steps)]:
            print_line(line)
    if (unlisted or surplus) and not prune:
        kept = unlisted + [count(len(surplus), "ACL")] * bool(surplus)
        remark(f"Not in the file, and kept without --prune: {', '.join(kept)}.")
    changes = len(steps) + len(add) + len(remove)
    if not changes:
        remark("Nothing to change.")
    elif dry_run:
        remark(f"{count(changes, 'change')} planned; none was made.")
    else:
        doomed = [f"{count(len(unlisted), 'topic')} with all records"] * bool(unlisted)
        doomed += [count(len(remove), "ACL")] * bool(remove)
        if doomed and prune and not force:
            confirm(f"delete {' and '.join(doomed)}")
        if add or remove:  # They go first, so that a new topic is never without its denials.
            admin.change_acls(add, remove)
            warn_if_idle(admin, add)
        _carry_out_all(admin, steps, len(add) + len(remove))
        remark(f"Made {count(changes, 'change')}.")


def _carry_out_all(admin: AdminClient, steps: list[Step], earlier: int) -> None:
    for done, step in enumerate(steps, earlier):
        try:
            if warning := carry_out(admin, step):
                remark(f"Warning: {warning}.")
        except TinylogError as error:
            raise TinylogError(
                f"stopped at {_subject(step)}, after {count(done, 'change')}: {error}"
            ) from None


def _describe(step: Step) -> str:
    changes = [
        f"{key} {as_text(step.before[key])} -> {as_text(value)}"
        if key in step.before
        else f"{key}={as_text(value)}"
        for key, value in step.after.items()
    ]
    return _subject(step) + (f": {', '.join(changes)}" if changes else "")


def _subject(step: Step) -> str:
    return f"{step.action} {step.topic}".strip()
