"""The `tinylog bench` commands that measure how long writes stop."""

import click

from tinylog_cli.options import duration
from tinylog_cli.output import print_line, print_table, remark
from tinylog_raft.errors import TinylogError

COMMITS = ["isr", "majority"]
FAULTS = ["killed", "silent", "cut"]
SYSTEMS = ["tinylog", "kafka"]

system_option = click.option(
    "--system",
    "systems",
    type=click.Choice(SYSTEMS),
    multiple=True,
    help="Measure this system.  [default: both, in turn]",
)


@click.command()
@system_option
@click.option(
    "--fault",
    "faults",
    type=click.Choice(FAULTS),
    multiple=True,
    help="Give the leader this fault. Repeat the option to measure several.  [default: all]",
)
@click.option(
    "--repeats",
    type=click.IntRange(1, 100),
    metavar="N",
    default=1,
    show_default=True,
    help="Run each trial this many times.",
)
@click.option(
    "--timeout",
    "bound_s",
    type=duration,
    metavar="DURATION",
    help='End a trial once a write has waited for this long, and report its gap as "over".  '
    "[default: 90s, or 5s with --quick]",
)
@click.option("--quick", is_flag=True, help="End trials early, only to check that they run.")
def failover(
    systems: tuple[str, ...],
    faults: tuple[str, ...],
    repeats: int,
    bound_s: float | None,
    quick: bool,
) -> None:
    """Measure the write gap when a leader fails.

    This starts three nodes of tinylog, and then three of Apache Kafka, which needs java and mvn. A
    partition's leader is killed, goes silent, or is cut from its peers while clients still reach
    it. The client is confluent-kafka, on its default settings.

    The exit code is 1 if a trial fails or a record is lost.
    """
    if bound_s is None:
        bound_s = 5.0 if quick else 90.0
    # The producer fails a record that has waited for five minutes.
    if not 1 <= bound_s <= 280:
        raise click.BadParameter("give 1s to 280s", param_hint="'--timeout'")
    from tinylog_bench.failover.compare import compare

    results = compare(systems or SYSTEMS, faults or FAULTS, repeats, bound_s, remark)
    table = results.table()
    print_table([table.header, *table.rows])
    print_line()
    for note in results.notes:
        print_line(note)
    if results.failures:
        raise TinylogError(results.failures[0])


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
