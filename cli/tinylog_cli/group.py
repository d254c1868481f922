"""tinylog group"""

from contextlib import suppress

import click

from tinylog_cli.options import client_options, json_option
from tinylog_cli.output import confirm, print_columns, print_json, print_line, print_table
from tinylog_cli.streams.offsets import parse_selection
from tinylog_cli.topic import force_option
from tinylog_raft.client import routes
from tinylog_raft.client.admin import AdminClient, Json
from tinylog_raft.client.kafka import group_requests
from tinylog_raft.client.kafka.coordinators import Coordinators, group_name
from tinylog_raft.client.kafka.offsets import Between, Selection
from tinylog_raft.client.kafka.reader import Reader
from tinylog_raft.client.kafka.topic import DEFAULT_TOPIC, Topic
from tinylog_raft.errors import TinylogError, UnknownGroupError, UnknownTopicError
from tinylog_raft.protocol.groups import Caller, TopicPartition, group_lag

name_argument = click.argument("name", metavar="GROUP", type=group_name)


@click.group()
def group() -> None:
    """Inspect, reset and delete consumer groups."""


@group.command("list")
@json_option
@client_options
def list_groups(as_json: bool, brokers: list[str], timeout: float) -> None:
    """List the consumer groups and their lag."""
    columns = ["name", "type", "state", "members", "lag"]
    rows = [
        {column: g[column] for column in columns} | {"members": len(g["members"])}
        for g in _describe_groups(None, brokers, timeout)
    ]
    if as_json:
        print_json(rows)
    else:
        print_columns(rows, columns)


@group.command()
@name_argument
@json_option
@client_options
def describe(name: str, as_json: bool, brokers: list[str], timeout: float) -> None:
    """Show a group's members, offsets and lag.

    The committed offset and the lag are shown for each partition.
    """
    found = _describe_group(name, brokers, timeout)
    if as_json:
        print_json(found)
        return
    print_table([field, found[field]] for field in ("name", "type", "state", "assignor", "lag"))
    if found["members"]:
        print_line()
        print_columns(found["members"], ["member", "client_id", "host"])
    if found["partitions"]:
        print_line()
        print_columns(found["partitions"], list(found["partitions"][0]))


@group.command()
@name_argument
@click.argument("topic_name", metavar="[TOPIC]", default=DEFAULT_TOPIC)
@click.option(
    "-o",
    "--offset",
    "selection",
    type=parse_selection,
    required=True,
    metavar="OFFSET",
    help="The new offset in each partition: start, end, an offset (42), a count back from the "
    "end (-5), or a time (@-1h or @2026-01-31T09:00Z).",
)
@click.option(
    "-p", "--partition", type=click.IntRange(0), metavar="N", help="Reset only this partition."
)
@force_option
@client_options
def reset(
    name: str,
    topic_name: str,
    selection: Selection,
    partition: int | None,
    force: bool,
    brokers: list[str],
    timeout: float,
) -> None:
    """Set a group's committed offsets for a topic.

    TOPIC defaults to "log". The group must have no members, so stop its consumers first. The
    command prints the old and new offsets, and asks for confirmation.
    """
    if isinstance(selection, Between) and selection.until is not None:
        raise click.UsageError("-o takes one offset here, not a range.")
    topic = Topic(topic_name, brokers, timeout, create=False)
    if partition is not None:
        topic.check_partition(partition)
    partitions = list(range(topic.partition_count)) if partition is None else [partition]
    offsets = Reader(topic, partitions, selection, follow=False).offsets()
    coordinators = Coordinators(brokers, timeout, create=True)
    if coordinators.get(name, group_requests.describe(name)).members:
        raise TinylogError(f"group {name!r} has members; stop them first")
    before = coordinators.get(name, group_requests.offsets(name))
    moves = [[p, before.get(TopicPartition(topic_name, p)), offsets[p]] for p in partitions]
    print_table([["PARTITION", "FROM", "TO"], *moves])
    if not force:
        confirm(f"move {name} to these offsets of {topic_name}")
    coordinators.get(name, group_requests.commit(name, Caller(), topic_name, offsets))
    print_line(f"Reset {name}.")


@group.command()
@name_argument
@force_option
@client_options
def delete(name: str, force: bool, brokers: list[str], timeout: float) -> None:
    """Delete a group and its committed offsets.

    The group must have no members, so stop its consumers first.
    """
    if _describe_group(name, brokers, timeout)["members"]:
        raise TinylogError(f"group {name!r} has members; stop them first")
    if not force:
        confirm(f"delete {name} and its offsets")
    Coordinators(brokers, timeout, create=False).get(name, group_requests.delete(name))
    print_line(f"Deleted {name}.")


def _describe_group(name: str, brokers: list[str], timeout: float) -> Json:
    if found := _describe_groups(name, brokers, timeout):
        return found[0]
    raise TinylogError(f"there is no group {name!r}; see `tinylog group list`")


def _describe_groups(only: str | None, brokers: list[str], timeout: float) -> list[Json]:
    try:
        coordinators = Coordinators(brokers, timeout, create=False)
    except UnknownTopicError:
        return []
    groups = []
    for name in coordinators.names() if only is None else [only]:
        description = coordinators.get(name, group_requests.describe(name))
        if description.state != "Dead":
            groups.append((name, description, coordinators.get(name, group_requests.offsets(name))))
    # Fetch the end offsets last, so that none is older than the commit that it is compared with.
    topics = {place.topic for _, _, offsets in groups for place in offsets}
    topics |= {p.topic for _, found, _ in groups for m in found.members for p in m.partitions}
    admin = AdminClient(brokers, timeout)
    logs, types = _logs(topics, admin), _types(only, admin)
    return [
        {"name": name, "type": types.get(name) or "classic", **_report(description, offsets, logs)}
        for name, description, offsets in groups
    ]


def _types(only: str | None, admin: AdminClient) -> dict[str, str | None]:
    """A node of an earlier release gives no type, and has only classic groups."""
    try:
        answer = admin.request(*routes.describe_group(only) if only else routes.LIST_GROUPS)
    except UnknownGroupError:
        return {}
    return {each["group"]: each.get("type") for each in ([answer] if only else answer["groups"])}


def _logs(topics: set[str], admin: AdminClient) -> dict[TopicPartition, Json]:
    logs = {}
    for topic in topics:
        with suppress(UnknownTopicError):
            for log in admin.describe_topic(topic)["partitions"]:
                logs[TopicPartition(topic, log["partition"])] = log
    return logs


def _report(
    description: group_requests.Description,
    offsets: dict[TopicPartition, int],
    logs: dict[TopicPartition, Json],
) -> Json:
    owners = {place: member.id for member in description.members for place in member.partitions}
    partitions = [
        {
            **place._asdict(),
            "committed": offsets.get(place),
            "end": logs[place]["high_watermark"],
            "lag": _lag(offsets.get(place), logs[place]),
            "member": owners.get(place),
        }
        for place in sorted((offsets.keys() | owners.keys()) & logs.keys())
    ]
    lags = [row["lag"] for row in partitions if row["committed"] is not None]
    return {
        "state": description.state,
        "assignor": description.assignor or None,
        "lag": sum(lags) if lags and None not in lags else None,
        "members": [
            {"member": member.id, "client_id": member.client_id, "host": member.host}
            for member in description.members
        ],
        "partitions": partitions,
    }


def _lag(committed: int | None, log: Json) -> int | None:
    if committed is None or log["high_watermark"] is None:
        return None
    return group_lag(committed, log["log_start"], log["high_watermark"])
