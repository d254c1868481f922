"""The `tinylog bench` commands that measure how long writes stop."""

import click

from tinylog_cli.output import print_table, remark
from tinylog_raft.errors import TinylogError

COMMITS = ["isr", "majority"]


@click.command()
@click.option(
    "-p",
    "--partitions",
    type=click.IntRange(20, 10_000),
    metavar="N",
    help="Fill the cluster to this many partitions, in all its topics together.  "
    "[default: 10000, or 100 with --quick]",
)
@click.option(
    "--consumers",
    type=click.IntRange(1, 100),
    metavar="N",
    default=10,
    show_default=True,
    help="Subscribe a group of this many consumers to the large topic.",
)
@click.option(
    "--commit",
    "commits",
    type=click.Choice(COMMITS),
    multiple=True,
    help="Give the topics this commit mode.  [default: both, in turn]",
)
@click.option(
    "--quick", is_flag=True, help="Use few partitions, only to check that the benchmark runs."
)
def stalls(partitions: int | None, consumers: int, commits: tuple[str, ...], quick: bool) -> None:
    """Measure how a large topic stalls other topics.

    This starts three nodes, and writes steadily to a small topic. It times those writes while it
    creates a large topic, stops a node, kills a node, and deletes the large topic.

    The exit code is 1 if an operation does not finish or a record is lost. A missed target does not
    change the exit code.
    """
    from tinylog_bench.stalls.measure import measure

    partitions = partitions or (100 if quick else 10_000)
    table, failures = measure(commits or COMMITS, partitions, consumers, remark)
    print_table([table.header, *table.rows])
    if failures:
        raise TinylogError(failures[0])
