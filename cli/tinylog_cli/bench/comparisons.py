"""tinylog bench quorum, peers and report, which share a directory of saved results."""

import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tinylog_cli.options import duration
from tinylog_cli.output import print_line, print_table, remark
from tinylog_raft.errors import TinylogError

if TYPE_CHECKING:
    from tinylog_bench.peers.results import PeersResults
    from tinylog_bench.quorum.results import QuorumResults

SCENARIOS = [
    "healthy",
    "slow-follower",
    "jitter",
    "paused-follower",
    "leader-killed",
    "equal-tolerance",
]
SYSTEMS = ["tinylog", "kafka", "jetstream"]
JAVA_MEASURES = [
    "java-default",
    "java-one-writer",
    "java-32-writers",
    "java-tailing",
    "java-keyed",
    "java-flushing",
]
MEASURES = [
    "throughput-100b-1p",
    "throughput-100b-12p",
    "throughput-1kb-1p",
    "throughput-1kb-12p",
    "write-latency",
    "delivery-latency",
    *JAVA_MEASURES,
    "cpu",
    "failover",
    "distant-follower",
    "memory",
    "startup",
    "partitions",
    "stored-data",
]
NO_MATPLOTLIB = "plots need matplotlib, which tinylog's `bench` extra installs"

out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the results to this directory.  [default: bench-results/DATE-TIME]",
)
repeats_option = click.option(
    "--repeats",
    type=click.IntRange(1, 100),
    metavar="N",
    help="Run each measurement this many times.  [default: 3, or 1 with --quick]",
)


@click.command()
@click.option(
    "--scenario",
    "scenarios",
    type=click.Choice(SCENARIOS),
    multiple=True,
    help="Run this scenario. Repeat the option to run several.  [default: all]",
)
@click.option(
    "-r",
    "--replicas",
    type=click.IntRange(3, 7),
    metavar="N",
    help="Start this many nodes, with a replica on each.  "
    "[default: 3; the healthy and equal-tolerance scenarios also run with 5]",
)
@click.option(
    "--min-isr",
    type=click.IntRange(1),
    metavar="N",
    help="Set min_isr on the isr topics.  "
    "[default: the highest that survives as many failures as majority does]",
)
@click.option(
    "--fsync",
    type=click.Choice(["always", "never"]),
    help="Set fsync on the topics of both modes.  "
    "[default: never; the healthy scenario also runs with always]",
)
@click.option(
    "--replica-lag",
    "replica_lag_s",
    type=duration,
    metavar="DURATION",
    default="2s",
    show_default=True,
    help="Drop a follower from the ISR once it has lagged for this long.",
)
@click.option(
    "--rate",
    type=click.IntRange(10),
    metavar="N",
    default=1000,
    show_default=True,
    help="Write this many 1 KB records a second.",
)
@click.option(
    "--duration",
    "duration_s",
    type=duration,
    metavar="DURATION",
    help="Write for this long in each run. A run with a fault takes longer.  "
    "[default: 3s, or 1s with --quick]",
)
@repeats_option
@click.option(
    "--seed",
    type=int,
    default=0,
    show_default=True,
    help="Seed the random jitter, and the order in which the modes run.",
)
@click.option(
    "--quick", is_flag=True, help="Use short runs and fewer delays. This takes about a minute."
)
@out_option
def quorum(
    scenarios: tuple[str, ...],
    replicas: int | None,
    min_isr: int | None,
    fsync: str | None,
    replica_lag_s: float,
    rate: int,
    duration_s: float | None,
    repeats: int | None,
    seed: int,
    quick: bool,
    out: Path | None,
) -> None:
    """Compare the isr and majority commit modes.

    This starts its own nodes on free loopback ports. It runs both modes on them in turn, both on a
    healthy cluster and under faults.

    Every run reads its records back. The exit code is 1 if a record is missing.
    """
    if min_isr and min_isr > (replicas or 3):
        raise click.BadParameter("it cannot exceed --replicas", param_hint="'--min-isr'")
    if not 0.1 <= replica_lag_s <= 600:
        raise click.BadParameter("give 100ms to 10m", param_hint="'--replica-lag'")
    from tinylog_bench.quorum.compare import compare
    from tinylog_bench.quorum.plan import Plan

    plan = Plan(
        scenarios=[name for name in SCENARIOS if name in (scenarios or SCENARIOS)],
        replicas=replicas,
        fsync=fsync,
        min_isr=min_isr,
        replica_lag_s=replica_lag_s,
        rate=rate,
        duration_s=duration_s or (1.0 if quick else 3.0),
        repeats=repeats or (1 if quick else 3),
        seed=seed,
        delays_ms=[0, 20] if quick else [0, 5, 20, 50],
    )
    directory = _results_directory(out)
    _publish(compare(plan, remark), directory)


@click.command()
@click.option(
    "--system",
    "systems",
    type=click.Choice(SYSTEMS),
    multiple=True,
    help="Measure this system. Repeat the option to measure several.  [default: all]",
)
@click.option(
    "--measure",
    "measures",
    type=click.Choice([*MEASURES, "java"]),
    metavar="NAME",
    multiple=True,
    help=f"Take this measure. The choices are {', '.join(MEASURES)}. "
    "The name java stands for all six loads of the Java client. "
    "Repeat the option to take several.  [default: all]",
)
@click.option(
    "--warm-up",
    "warm_up_bound_s",
    type=duration,
    metavar="DURATION",
    help="End the warm-up on each load of the Java client after this long, even if the system "
    "still improves.  [default: 3m, or 500ms with --quick]",
)
@repeats_option
@click.option(
    "--quick",
    is_flag=True,
    help="Use tiny loads and a cold JVM, only to check that the benchmark runs.",
)
@out_option
def peers(
    systems: tuple[str, ...],
    measures: tuple[str, ...],
    warm_up_bound_s: float | None,
    repeats: int | None,
    quick: bool,
    out: Path | None,
) -> None:
    """Compare tinylog with Apache Kafka and NATS JetStream.

    This starts three nodes of each system in turn, on free loopback ports. Kafka and the Java
    client need a JDK and mvn, and JetStream needs nats-server. A system that is not installed is
    reported and left out.

    The exit code is 1 if a measure fails. A missed target does not change the exit code.
    """
    from msgspec.structs import replace

    from tinylog_bench.peers.compare import compare
    from tinylog_bench.peers.results import Effort

    effort = Effort.quick(repeats or 1) if quick else Effort(repeats or 3)
    effort = replace(effort, warm_up_bound_s=warm_up_bound_s or effort.warm_up_bound_s)
    if "java" in measures:
        measures += tuple(JAVA_MEASURES)
    directory = _results_directory(out)
    results = compare(systems or SYSTEMS, measures or MEASURES, effort, remark)
    _publish(results, directory)
    if results.failures:
        raise TinylogError(results.failures[0])


@click.command()
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
def report(directory: Path) -> None:
    """Draw the plots and the HTML page from saved results.

    DIRECTORY is where `tinylog bench quorum` or `tinylog bench peers` wrote its results. This needs
    matplotlib.
    """
    if not find_spec("matplotlib"):
        raise TinylogError(NO_MATPLOTLIB)
    from tinylog_bench.report.page import draw_report

    print_line(str(draw_report(directory)))


def _results_directory(out: Path | None) -> Path:
    """Create the directory before the run, so that a bad path fails at once."""
    directory = out or Path("bench-results", time.strftime("%Y%m%d-%H%M%S"))
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _publish(results: "QuorumResults | PeersResults", directory: Path) -> None:
    from tinylog_bench.report.files import save

    save(directory, results)
    for table in results.tables():
        print_line()
        print_table([table.header, *table.rows])
    if find_spec("matplotlib"):
        from tinylog_bench.report.page import draw_report

        remark(f"Report: {draw_report(directory)}")
    else:
        remark(f"Results are in {directory}; {NO_MATPLOTLIB}. Then run `tinylog bench report`.")
