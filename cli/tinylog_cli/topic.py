"""tinylog topic. The nodes validate names and settings; these commands only pass them on."""

import click

from tinylog_cli.options import client_options, json_option
from tinylog_cli.output import (
    confirm,
    count,
    print_columns,
    print_json,
    print_line,
    print_table,
    remark,
)
from tinylog_raft.client.admin import AdminClient, Json

PARTITION_COLUMNS = (
    "partition",
    "leader",
    "epoch",
    "replicas",
    "isr",
    "log_start",
    "high_watermark",
)
COLUMNS_SHOWN_WHEN_SET = ("elr", "suspects", "pinned", "requested")


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ValueError(f"{text!r} is not a setting; write it like min_isr=2")
    return name, value


def _replicas(text: str) -> int | str:
    if text == "auto":
        return text
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"{text!r} is neither a number above 0 nor 'auto'")
    return int(text)


config_option = click.option(
    "-c",
    "--config",
    "settings",
    type=_setting,
    multiple=True,
    metavar="KEY=VALUE",
    help="A topic setting, such as retention=7d. Repeat the option for more settings. `tinylog "
    "topic describe` lists them all. The value 'default' resets one.",
)
force_option = click.option("--force", is_flag=True, help="Do not ask for confirmation.")


@click.group()
def topic() -> None:
    """Create, inspect, change and delete topics."""


@topic.command()
@click.argument("name")
@click.option(
    "-p",
    "--partitions",
    type=click.IntRange(min=1),
    metavar="N",
    help="The number of partitions.  [default: 1]",
)
@click.option(
    "-r",
    "--replicas",
    type=_replicas,
    metavar="N|auto",
    help="The replication factor. 'auto' means 3, or the number of nodes if there are fewer.  "
    "[default: auto]",
)
@click.option(
    "--commit",
    type=click.Choice(["isr", "majority"]),
    help="When a record is committed and acknowledged: once all in-sync replicas have it "
    "(isr), or once a majority of the replicas have it (majority). This cannot be changed "
    "later.  [default: isr]",
)
@config_option
@json_option
@client_options
def create(
    name: str,
    partitions: int | None,
    replicas: int | str | None,
    commit: str | None,
    settings: tuple[tuple[str, str], ...],
    as_json: bool,
    brokers: list[str],
    timeout: float,
) -> None:
    """Create a topic.

    \b
      tinylog topic create orders -p 6
      tinylog topic create payments --commit majority -c fsync=always
    """
    config = _config(*settings, *([("commit", commit)] if commit else []))
    description = AdminClient(brokers, timeout).create_topic(name, partitions, replicas, config)
    if as_json:
        print_json(description)
        return
    created = description["partitions"]
    print_line(
        f"Created {name}: {count(len(created), 'partition')}, "
        f"{count(len(created[0]['replicas']), 'replica')}, "
        f"{description['config']['commit']} commits."
    )
    _warn(description)


@topic.command("list")
@json_option
@client_options
def list_topics(as_json: bool, brokers: list[str], timeout: float) -> None:
    """List the topics."""
    topics = AdminClient(brokers, timeout).topics()
    if as_json:
        print_json({"topics": topics})
    else:
        print_columns(topics, ["name", "partitions", "replicas", "commit"])


@topic.command()
@click.argument("name")
@json_option
@client_options
def describe(name: str, as_json: bool, brokers: list[str], timeout: float) -> None:
    """Show a topic's settings and partitions."""
    description = AdminClient(brokers, timeout).describe_topic(name)
    if as_json:
        print_json(description)
        return
    print_table([("name", description["name"]), *description["config"].items()])
    print_line()
    partitions = description["partitions"]
    # A node of an earlier release omits the last two.
    unusual = [name for name in COLUMNS_SHOWN_WHEN_SET if any(p.get(name) for p in partitions)]
    print_columns(partitions, [*PARTITION_COLUMNS, *unusual])
    _warn(description)


@topic.command()
@click.argument("name")
@click.option(
    "-p",
    "--partitions",
    type=click.IntRange(min=1),
    metavar="N",
    help="The new number of partitions. It can only be increased.",
)
@click.option(
    "-r",
    "--replicas",
    type=_replicas,
    metavar="N|auto",
    help="The new replication factor. 'auto' means 3, or the number of nodes if there are fewer.",
)
@config_option
@json_option
@client_options
def alter(
    name: str,
    partitions: int | None,
    replicas: int | str | None,
    settings: tuple[tuple[str, str], ...],
    as_json: bool,
    brokers: list[str],
    timeout: float,
) -> None:
    """Change a topic's partitions, replicas or settings.

    New replicas are copied in the background. `tinylog status` shows their progress.

    \b
      tinylog topic alter orders -p 12 -r 3
      tinylog topic alter orders -c replica_lag=5s -c fsync=always
    """
    counts = {"partitions": partitions, "replicas": replicas}
    config = _config(*((key, str(value)) for key, value in counts.items() if value), *settings)
    if not config:
        raise click.UsageError("Nothing to change; give -p, -r or -c KEY=VALUE.")
    description = AdminClient(brokers, timeout).alter_topic(name, config)
    if as_json:
        print_json(description)
    else:
        print_line(f"Changed {name}: {', '.join(map('='.join, config.items()))}.")
        _warn(description)


@topic.command()
@config_option
@json_option
@client_options
def defaults(
    settings: tuple[tuple[str, str], ...], as_json: bool, brokers: list[str], timeout: float
) -> None:
    """Show or change the cluster's defaults for new topics and groups.

    A change leaves the existing topics as they are.

    \b
      tinylog topic defaults
      tinylog topic defaults -c partitions=6 -c retention=7d
    """
    admin, config = AdminClient(brokers, timeout), _config(*settings)
    current = admin.alter_defaults(config) if config else admin.defaults()
    if as_json:
        print_json({"config": current})
    elif config:
        print_line(f"Changed the defaults: {', '.join(map('='.join, config.items()))}.")
    else:
        print_table(list(current.items()))


@topic.command()
@click.argument("name")
@force_option
@client_options
def delete(name: str, force: bool, brokers: list[str], timeout: float) -> None:
    """Delete a topic and all its records."""
    admin = AdminClient(brokers, timeout)
    if not force:
        admin.describe_topic(name)  # Fail on a mistyped name before asking to confirm.
        confirm(f"delete {name} and all its records")
    admin.delete_topic(name)
    print_line(f"Deleted {name}.")


@topic.command()
@click.argument("name")
@force_option
@client_options
def recover(name: str, force: bool, brokers: list[str], timeout: float) -> None:
    """Make stuck partitions available, which can lose records.

    A partition is stuck when every replica that has all its committed records is missing or
    damaged. The command prints which records would be lost, and asks for confirmation. If you can
    still start a missing node, do that instead, because it loses nothing.
    """
    admin = AdminClient(brokers, timeout)
    steps = admin.plan_recovery(name)
    if not steps:
        print_line(f"Nothing in {name} needs recovery.")
        return
    for step in steps:
        print_line(f"Partition {step['partition']}: {step['summary']}")
    if not force:
        confirm(f"recover {name} and accept that loss")
    admin.recover(name, steps)
    print_line(f"Recovered {count(len({step['partition'] for step in steps}), 'partition')}.")


def _warn(description: Json) -> None:
    if warning := description.get("warning"):
        remark(f"Warning: {warning}.")


def _config(*settings: tuple[str, str]) -> dict[str, str]:
    config: dict[str, str] = {}
    for name, value in settings:
        if config.setdefault(name, value) != value:
            raise click.UsageError(f"{name} is given as both {config[name]!r} and {value!r}.")
    return config
