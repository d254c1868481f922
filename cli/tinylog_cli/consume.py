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
from tinylog_cli.streams.offsets import parse_selection
from tinylog_cli.streams.template import Template
from tinylog_raft.client.kafka.coordinators import group_name
from tinylog_raft.client.kafka.membership import Membership
from tinylog_raft.client.kafka.offsets import Selection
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
    help="Where to start in each partition: start, end, an offset (42), a count back from the "
    "end (-5), a range (10:20 reads 10 to 19), or a time (@-1h or @2026-01-31T09:00Z). "
    "With --group, this applies only to partitions with no committed offset.  [default: "
    "start]",
)
@click.option(
    "-n", "--count", type=click.IntRange(0), metavar="N", help="Exit after N records in total."
)
@click.option(
    "-e",
    "--exit",
    "to_end",
    is_flag=True,
    help="Exit at the current end of each partition, instead of waiting for new records.",
)
@click.option(
    "-g",
    "--group",
    type=group_name,
    metavar="GROUP",
    help="Join this consumer group: share the partitions with its other members, resume from "
    "its committed offsets, and commit new ones.",
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print each record, with all its fields, as one line of JSON.",
)
@click.option("--raw", is_flag=True, help="Print values with no newline after them.")
@click.option(
    "-f",
    "--format",
    "template",
    type=Template,
    metavar="FORMAT",
    help="Print each record with this template: %t is the topic, %p the partition, %o the "
    "offset, %k the key, %s the value and %T the timestamp. No newline is added.",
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
    """Print a topic's records, and wait for new ones.

    TOPIC defaults to "log". By default, the command prints each record's value on its own line.

    \b
      tinylog consume -e                 all existing records, then exit
      tinylog consume orders -o end      only new records
      tinylog consume orders -o -1 -e    each partition's last record
      tinylog consume orders -g billing  resume from the group's offsets
      tinylog consume orders -o @-1h -f '%o %k: %s\\n'
    """
    refuse_together("as_json", "raw", "template")
    refuse_together("partition", "group")
    if sys.stdout is None:  # A new socket would get descriptor 1, and receive the output.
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
    # Treat SIGTERM like Ctrl-C, so that the consumer commits its offsets and leaves the group.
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
    """Raise BrokenPipeError if the reader of stdout has exited.

    Without this check, `tinylog consume | head -1` would not exit until the next record arrived.
    """
    closed = select.poll()
    closed.register(STDOUT, 0)
    if any(events & (select.POLLERR | select.POLLHUP) for _, events in closed.poll(0)):
        raise BrokenPipeError
