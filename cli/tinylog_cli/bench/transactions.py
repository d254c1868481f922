"""tinylog bench transactions"""

import click

from tinylog_cli.bench.comparisons import repeats_option
from tinylog_cli.bench.faults import SYSTEMS, system_option
from tinylog_cli.bench.features import quick_option
from tinylog_cli.options import duration
from tinylog_cli.output import print_line, print_table, remark
from tinylog_raft.errors import TinylogError


@click.command()
@system_option
@click.option(
    "--duration",
    "duration_s",
    type=duration,
    metavar="DURATION",
    help="Run each load for this long.  [default: 10s, or 500ms with --quick]",
)
@click.option(
    "--warm-up",
    "warm_up_s",
    type=duration,
    metavar="DURATION",
    help="First run the loads on each system for this long.  [default: 90s, or 1s with --quick]",
)
@repeats_option
@quick_option
def transactions(
    systems: tuple[str, ...],
    duration_s: float | None,
    warm_up_s: float | None,
    repeats: int | None,
    quick: bool,
) -> None:
    """Compare the rate and the latency of transactions with Kafka's.

    This starts three nodes of tinylog, and then three of Apache Kafka. The client is Kafka's Java
    client on its default settings, so both need a JDK and mvn.

    The exit code is 1 if a transaction fails or a record is lost. A missed target does not change
    the exit code.
    """
    from tinylog_bench.transactions.compare import Effort, compare

    default = Effort(1.0, 0.5, 1) if quick else Effort(90.0, 10.0, 3)
    effort = Effort(
        default.warm_up_s if warm_up_s is None else warm_up_s,
        default.duration_s if duration_s is None else duration_s,
        repeats or default.repeats,
    )
    results = compare(systems or SYSTEMS, effort, remark)
    table = results.table()
    print_table([table.header, *table.rows])
    print_line()
    verdicts = ["With --quick nothing is warmed up, so these figures mean nothing."]
    for note in (*(verdicts if quick else results.targets()), *results.notes):
        print_line(note)
    if results.failures:
        raise TinylogError(results.failures[0])
