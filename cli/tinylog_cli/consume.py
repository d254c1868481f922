"""`tinylog consume`"""

import os
import select
import signal
import sys
from collections.abc import Callable

import click

from tinylog_cli.options import client_options
from tinylog_cli.output import remark
from tinylog_cli.streams.flags import refuse_together
from tinylog_cli.streams.offsets import parse_selection
from tinylog_cli.streams.template import Template
from tinylog_raft.client.kafka.coordinators import Coordinators, group_name
from tinylog_raft.client.kafka.isolation import LEVELS, Isolation
from tinylog_raft.client.kafka.joining import Member
from tinylog_raft.client.kafka.membership import Membership
from tinylog_raft.client.kafka.offsets import Selection
from tinylog_raft.client.kafka.reader import FETCH_WAIT_S, Page, Reader
from tinylog_raft.client.kafka.topic import DEFAULT_TOPIC, Topic
from tinylog_raft.records.json_lines import format_lines

STDOUT = 1
REBALANCE_S = 30  # While stdout is blocked, a rebalance waits this long for the command.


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
    "--isolation",
    type=click.Choice(sorted(LEVELS)),
    default="read_committed",
    show_default=True,
    help="With read_uncommitted, also print the records of open and aborted transactions.",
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
    isolation: Isolation,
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

    def open_reader(topic: Topic, partitions: list[int], resume: dict[int, int]) -> Reader:
        return Reader(topic, partitions, selection, not to_end, resume, isolation)

    def show(page: Page) -> None:
        _print(render(*page.place, page.records))

    left = sys.maxsize if count is None else count
    if group is None:
        if partition is not None:
            topic.check_partition(partition)
        partitions = list(range(topic.partition_count)) if partition is None else [partition]
        _copy(open_reader(topic, partitions, {}), left, show)
        return
    # Treat SIGTERM like Ctrl-C, so that the consumer commits its offsets and leaves the group.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    coordinators = Coordinators(topic.leaders.nodes(), timeout, create=True)
    member = Member(group, [topic], coordinators, REBALANCE_S)
    with Membership(
        member, open_reader, lambda text: remark(f"tinylog: {text}"), follow=not to_end
    ) as membership:
        _copy_as_member(membership, left, show)


def _copy(reader: Reader, left: int, show: Callable[[Page], None]) -> None:
    for page in reader if left else ():
        if not page.records:
            _check_stdout_is_read()
            continue
        show(page._replace(records=page.records[:left]))
        if (left := left - len(page.records)) <= 0:
            return


def _copy_as_member(membership: Membership, left: int, show: Callable[[Page], None]) -> None:
    while left and not membership.is_exhausted:
        if page := membership.take(left):
            show(page)
            membership.finish()
            left -= len(page.records)
        else:
            _check_stdout_is_read()
            membership.wait(FETCH_WAIT_S)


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
