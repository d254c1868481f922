"""tinylog apply"""

from pathlib import Path

import click

from tinylog_cli.options import client_options, json_option
from tinylog_cli.output import confirm, count, print_json, print_line, remark
from tinylog_cli.topic_plan import Step, carry_out, make_plan, read_topics
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.errors import TinylogError


@click.command()
@click.option(
    "-f",
    "--file",
    "path",
    type=click.Path(path_type=Path),
    required=True,
    metavar="FILE",
    help="The TOML file that lists the topics and their settings.",
)
@click.option("--dry-run", is_flag=True, help="Print the planned changes without making them.")
@click.option("--prune", is_flag=True, help="Also delete the topics that are not in the file.")
@click.option("--force", is_flag=True, help="Do not ask for confirmation before deleting topics.")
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
    """Create and alter topics to match a TOML file.

    The command prints the planned changes first. A setting that the file omits is reset to its
    default, except for `partitions` and `commit`, which keep their values. An example file:

    \b
      [topics.orders]
      partitions = 6
      retention = "7d"
    """
    wanted = read_topics(path)
    admin = AdminClient(brokers, timeout)
    plan = make_plan(admin, wanted)
    unlisted = [step.topic for step in plan if step.action == "delete"]
    steps = [step for step in plan if prune or step.action != "delete"]
    if as_json:
        print_json({"steps": [step._asdict() for step in steps]})
    else:
        for step in steps:
            print_line(_describe(step))
    if unlisted and not prune:
        remark(f"Not in the file, and kept without --prune: {', '.join(unlisted)}.")
    if not steps:
        remark("Nothing to change.")
    elif dry_run:
        remark(f"{count(len(steps), 'change')} planned; none was made.")
    else:
        if unlisted and prune and not force:
            confirm(f"delete {count(len(unlisted), 'topic')} with all records")
        _carry_out_all(admin, steps)
        remark(f"Made {count(len(steps), 'change')}.")


def _carry_out_all(admin: AdminClient, steps: list[Step]) -> None:
    for done, step in enumerate(steps):
        try:
            carry_out(admin, step)
        except TinylogError as error:
            raise TinylogError(
                f"stopped at {step.action} {step.topic}, after {count(done, 'change')}: {error}"
            ) from None


def _describe(step: Step) -> str:
    changes = [
        f"{key} {_text(step.before[key])} -> {_text(value)}"
        if key in step.before
        else f"{key}={_text(value)}"
        for key, value in step.after.items()
    ]
    return f"{step.action} {step.topic}" + (f": {', '.join(changes)}" if changes else "")


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
