"""tinylog bench"""

import math
import signal
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tinylog_cli.bench_moves import moves
from tinylog_cli.bench_spark import spark
from tinylog_cli.options import client_options, duration, json_option
from tinylog_cli.output import print_json, print_line, print_table, remark
from tinylog_raft.errors import TinylogError
from tinylog_raft.util.units import parse_size

if TYPE_CHECKING:
    from tinylog_bench.peers.results import PeersResults
    from tinylog_bench.quorum.results import QuorumResults

RECORD_BYTES_MAX = 64 << 20
SCENARIOS = [
    "healthy",
    "slow-follower",
    "jitter",
    "paused-follower",
    "leader-killed",
    "equal-tolerance",
]
SYSTEMS = ["tinylog", "kafka", "jetstream"]
MEASURES = [
    "throughput-100b-1p",
    "throughput-100b-12p",
    "throughput-1kb-1p",
    "throughput-1kb-12p",
    "write-latency",
    "delivery-latency",
    "cpu",
    "failover",
    "memory",
    "startup",
    "partitions",
    "stored-data",
]
NO_MATPLOTLIB = "plots need matplotlib, which tinylog's `bench` extra installs"

out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write the results.  [default: bench-results/DATE-TIME]",
)
repeats_option = click.option(
    "--repeats",
    type=click.IntRange(1, 100),
    metavar="N",
    help="How often to run each.  [default: 3, or 1 with --quick]",
)


def _record_size(text: str) -> int:
    size = parse_size(text)
    if not 8 <= size <= RECORD_BYTES_MAX:
        raise ValueError(f"{text!r} is out of range; give 8 bytes to 64MiB")
    return size


@click.group()
def bench() -> None:
    """Measure throughput and latency."""
    # So that a terminated run still deletes its topic and stops its nodes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


bench.add_command(moves)
bench.add_command(spark)


@bench.command()
@client_options
@click.option(
    "--record-size",
    type=_record_size,
    metavar="SIZE",
    default="1KB",
    show_default=True,
    help="The size of each value.",
)
@click.option(
    "-p",
    "--partitions",
    type=click.IntRange(1, 10_000),
    metavar="N",
    default=1,
    show_default=True,
    help="Records go to each in turn.",
)
@click.option(
    "-r",
    "--replicas",
    type=click.IntRange(1, 99),
    metavar="N",
    help="Copies of each partition.  [default: 3, or all nodes if fewer]",
)
@click.option(
    "--rate", type=click.IntRange(1), metavar="N", help="Records a second.  [default: flat out]"
)
@click.option("--one-at-a-time", is_flag=True, help="Wait for each acknowledgement.")
@click.option(
    "--duration",
    "duration_s",
    type=duration,
    metavar="DURATION",
    help="Stop after this long.  [default: 5s, without --count]",
)
@click.option("-n", "--count", type=click.IntRange(1), metavar="N", help="Stop after N records.")
@click.option("--acks", type=click.Choice(["all", "1", "0"]), default="all", show_default=True)
@click.option(
    "--commit", type=click.Choice(["isr", "majority"]), help="The commit mode; tinylog only."
)
@click.option(
    "--fsync",
    type=click.Choice(["auto", "always", "never"]),
    help="The fsync setting; tinylog only.",
)
@json_option
def run(
    brokers: list[str],
    timeout: float,
    record_size: int,
    partitions: int,
    replicas: int | None,
    rate: int | None,
    one_at_a_time: bool,
    duration_s: float | None,
    count: int | None,
    acks: str,
    commit: str | None,
    fsync: str | None,
    as_json: bool,
) -> None:
    """Put load on any Kafka-protocol cluster.

    Writes to a new topic, reads every record back, and deletes the topic. Exits 1 if a record is
    missing. Flat out, it can write gigabytes to each replica.
    """
    if rate and one_at_a_time:
        raise click.UsageError("give --rate or --one-at-a-time, not both")
    import msgspec

    from tinylog_bench.load import Load
    from tinylog_bench.run import run as run_load

    load = Load(
        record_size,
        duration_s=duration_s or (math.inf if count else 5.0),
        count=count,
        rate=rate,
        one_at_a_time=one_at_a_time,
        acks=acks,
        timeout_s=timeout,
    )
    config = {name: value for name, value in [("commit", commit), ("fsync", fsync)] if value}
    result = run_load(",".join(brokers), load, partitions, replicas, config, remark)
    if as_json:
        print_json(msgspec.to_builtins(result))
        return
    latency = result.latency
    print_table(
        [
            ("Records", f"{result.records:,} in {result.seconds:.2f} s, all read back"),
            ("Throughput", f"{result.records_per_s:,.0f} records/s, {result.mb_per_s:,.2f} MB/s"),
            ("Latency p50", f"{latency.p50_ms:,.3f} ms"),
            ("Latency p99", f"{latency.p99_ms:,.3f} ms"),
            ("Latency p99.9", f"{latency.p999_ms:,.3f} ms"),
            ("Latency max", f"{latency.max_ms:,.3f} ms"),
            ("Client CPU", f"{result.client_cores:.2f} cores"),
        ]
    )


@bench.command()
@click.option(
    "--scenario",
    "scenarios",
    type=click.Choice(SCENARIOS),
    multiple=True,
    help="Repeat it for several.  [default: all]",
)
@click.option(
    "-r",
    "--replicas",
    type=click.IntRange(3, 7),
    metavar="N",
    help="Nodes and replicas.  [default: 3; also 5 in healthy and equal-tolerance]",
)
@click.option(
    "--min-isr",
    type=click.IntRange(1),
    metavar="N",
    help="For the isr topics.  [default: survives as many failures as majority]",
)
@click.option(
    "--fsync",
    type=click.Choice(["always", "never"]),
    help="For both modes.  [default: never; also always in healthy]",
)
@click.option(
    "--replica-lag",
    "replica_lag_s",
    type=duration,
    metavar="DURATION",
    default="2s",
    show_default=True,
    help="How long a follower may lag before it leaves the ISR.",
)
@click.option(
    "--rate",
    type=click.IntRange(10),
    metavar="N",
    default=1000,
    show_default=True,
    help="Records of 1 KB a second.",
)
@click.option(
    "--duration",
    "duration_s",
    type=duration,
    metavar="DURATION",
    help="Of a run with no fault.  [default: 3s, or 1s with --quick]",
)
@repeats_option
@click.option(
    "--seed", type=int, default=0, show_default=True, help="For jitter and the order of the modes."
)
@click.option("--quick", is_flag=True, help="Short runs and fewer delays: about a minute.")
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

    Starts its own nodes on free loopback ports, and runs both modes on them in turn, healthy and
    under faults. Every run reads its records back, and exits 1 if one is missing.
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


@bench.command()
@click.option(
    "--system",
    "systems",
    type=click.Choice(SYSTEMS),
    multiple=True,
    help="Repeat it for several.  [default: all]",
)
@click.option(
    "--measure",
    "measures",
    type=click.Choice(MEASURES),
    metavar="NAME",
    multiple=True,
    help=f"One of {', '.join(MEASURES)}. Repeat it for several.  [default: all]",
)
@repeats_option
@click.option("--quick", is_flag=True, help="Only check that it runs: tiny loads, and a cold JVM.")
@out_option
def peers(
    systems: tuple[str, ...],
    measures: tuple[str, ...],
    repeats: int | None,
    quick: bool,
    out: Path | None,
) -> None:
    """Compare tinylog with Apache Kafka and NATS JetStream.

    Starts three nodes of each in turn, on free loopback ports. Kafka needs java and mvn, and
    JetStream needs nats-server; a system that is not installed is reported and left out. Exits 1
    if a measure fails, but not if a target is missed.
    """
    from tinylog_bench.peers.compare import compare
    from tinylog_bench.peers.results import Effort

    effort = Effort.quick(repeats or 1) if quick else Effort(repeats or 3)
    directory = _results_directory(out)
    results = compare(systems or SYSTEMS, measures or MEASURES, effort, remark)
    _publish(results, directory)
    if results.failures:
        raise TinylogError(results.failures[0])


@bench.command()
@click.option("--quick", is_flag=True, help="Only check that it runs.")
def groups(quick: bool) -> None:
    """Hold 100 consumer groups, and time a coordinator's failover. Prints JSON."""
    import tempfile

    import msgspec

    from tinylog_bench.groups import FULL, QUICK, measure_groups

    with tempfile.TemporaryDirectory(prefix="tinylog-bench-") as directory:
        results = measure_groups(Path(directory), QUICK if quick else FULL, remark)
    print_json(msgspec.to_builtins(results))


@bench.command()
@click.option("--quick", is_flag=True, help="Only check that it runs.")
def clients(quick: bool) -> None:
    """Compare the Python client with confluent-kafka, and weigh idle long polls."""
    from importlib.util import find_spec

    from tinylog_bench.clients import FULL, QUICK, lines, measure

    if not find_spec("pyarrow"):
        raise click.ClickException("this benchmark needs pyarrow; run `pip install pyarrow`")
    for line in lines(measure(QUICK if quick else FULL)):
        print_line(line)


@bench.command()
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
def report(directory: Path) -> None:
    """Redraw the plots and the page of saved results."""
    if not find_spec("matplotlib"):
        raise TinylogError(NO_MATPLOTLIB)
    from tinylog_bench.report.page import draw_report

    print_line(str(draw_report(directory)))


def _results_directory(out: Path | None) -> Path:
    """Made before the run, so that a bad path costs no time."""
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
