"""tinylog apply"""

from pathlib import Path

import click

from tinylog_cli.options import client_options, json_option
from tinylog_cli.output import confirm, count, print_json, print_line, remark
from tinylog_cli.topic_plan import Step, carry_out, make_plan, read_topics
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.errors import TinylogError
from tinylog_raft.metadata.setting_text import as_text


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

    The command prints the planned changes first. A setting that the file omits is reset to the
    cluster's default, except for `partitions` and `commit`, which keep their values. A table
    [defaults] sets those defaults. An example file:

    \b
      [defaults]
      retention = "30d"
      [topics.orders]
      partitions = 6
      retention = "7d"
    """
    wanted = read_topics(path)
    admin = AdminClient(brokers, timeout)
    plan = make_plan(admin, wanted)
    if prune and not wanted.topics:
        raise click.UsageError(f"{path} has no topic, so --prune would delete them all.")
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
