"""`tinylog consume`"""

import os
import select
import signal
import sys
from collections.abc import Callable, Iterable

import click

from tinylog_cli.options import client_options
from tinylog_cli.output import remark
from tinylog_cli.streams.flags import refuse_together
from tinylog_cli.streams.template import Template
from tinylog_raft.client.kafka.coordinators import group_name
from tinylog_raft.client.kafka.membership import Membership
from tinylog_raft.client.kafka.offsets import Selection, parse_selection
from tinylog_raft.client.kafka.reader import Reader
from tinylog_raft.client.kafka.topic import DEFAULT_TOPIC, Topic
from tinylog_raft.records.codec import Record
from tinylog_raft.records.json_lines import format_lines

STDOUT = 1


@click.command()
@click.argument("name", metavar="[TOPIC]", default=DEFAULT_TOPIC)
@click.option(
    "-p", "--partition", type=click.IntRange(0), metavar="N", help="Read only this partition."
)
@click.option(
    "-o",
    "--offset",
    "selection",
    type=parse_selection,
    default="start",
    metavar="OFFSET",
    help="Where to begin in each partition: start, end, 42, -5 (the last five), "
    "10:20 (10 to 19), @-1h or @2026-01-31T09:00Z.",
)
@click.option("-n", "--count", type=click.IntRange(0), metavar="N", help="Stop after N records.")
@click.option("-e", "--exit", "to_end", is_flag=True, help="Stop at the end as it is now.")
@click.option(
    "-g",
    "--group",
    type=group_name,
    metavar="GROUP",
    help="Share the topic with this group's members, and go on where it left off.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each whole record as a line of JSON.")
@click.option("--raw", is_flag=True, help="Print values with no newline after them.")
@click.option(
    "-f",
    "--format",
    "template",
    type=Template,
    metavar="FORMAT",
    help="Print %t topic, %p partition, %o offset, %k key, %s value, %T timestamp.",
)
@client_options
def consume(
    name: str,
    partition: int | None,
    selection: Selection,
    count: int | None,
    to_end: bool,
    group: str | None,
    as_json: bool,
    raw: bool,
    template: Template | None,
    brokers: list[str],
    timeout: float,
) -> None:
    """Print the records of TOPIC, by default "log", and follow new ones.

    \b
      tinylog consume -e                 everything so far
      tinylog consume orders -o end      only what comes from now on
      tinylog consume orders -o -1 -e    the latest record
      tinylog consume orders -g billing  what the group has not had yet
      tinylog consume orders -o @-1h -f '%o %k: %s\\n'
    """
    refuse_together("as_json", "raw", "template")
    refuse_together("partition", "group")
    if sys.stdout is None:  # A socket would take its descriptor.
        raise click.UsageError("standard output is closed")
    render = format_lines if as_json else template or Template("%s" if raw else r"%s\n")

    topic = Topic(name, brokers, timeout, create=False)

    def show(number: int, records: list[Record]) -> None:
        _print(render(name, number, records))

    if group is None:
        if partition is not None:
            topic.check_partition(partition)
        partitions = list(range(topic.partition_count)) if partition is None else [partition]
        _copy(Reader(topic, partitions, selection, follow=not to_end), count, show)
        return
    # To commit and leave on the way out, as after Ctrl-C.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with Membership(group, topic, selection, follow=not to_end, warn=remark) as membership:
        _copy(membership, count, show, membership.mark_done)


def _copy(
    source: Iterable[tuple[int, list[Record]]],
    count: int | None,
    *steps: Callable[[int, list[Record]], None],
) -> None:
    if count == 0:
        return
    for partition, records in source:
        if not records:
            _check_stdout_is_read()
            continue
        for step in steps:
            step(partition, records[:count])
        if count is not None and (count := count - len(records)) <= 0:
            return


def _print(output: bytes) -> None:
    unwritten = memoryview(output)
    while unwritten:
        try:
            unwritten = unwritten[os.write(STDOUT, unwritten) :]
        except BlockingIOError:  # Another program on the same terminal or pipe set O_NONBLOCK.
            select.select([], [STDOUT], [])


def _check_stdout_is_read() -> None:
    """Without this, `tinylog consume | head -1` would wait for one more record before it ended."""
    closed = select.poll()
    closed.register(STDOUT, 0)
    if any(events & (select.POLLERR | select.POLLHUP) for _, events in closed.poll(0)):
        raise BrokenPipeError
