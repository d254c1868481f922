"""tinylog bench run, which puts load on a cluster that is already running."""

import math

import click

from tinylog_cli.options import client_options, duration, json_option
from tinylog_cli.output import print_json, print_table, remark
from tinylog_raft.util.units import parse_size

RECORD_BYTES_MAX = 64 << 20


def _record_size(text: str) -> int:
    size = parse_size(text)
    if not 8 <= size <= RECORD_BYTES_MAX:
        raise ValueError(f"{text!r} is out of range; give 8 bytes to 64MiB")
    return size


@click.command()
@client_options
@click.option(
    "--record-size",
    type=_record_size,
    metavar="SIZE",
    default="1KB",
    show_default=True,
    help="Give each record a value of this size.",
)
@click.option(
    "-p",
    "--partitions",
    type=click.IntRange(1, 10_000),
    metavar="N",
    default=1,
    show_default=True,
    help="Create this many partitions, and write to each in turn.",
)
@click.option(
    "-r",
    "--replicas",
    type=click.IntRange(1, 99),
    metavar="N",
    help="Keep this many replicas of each partition.  [default: 3, or all nodes if fewer]",
)
@click.option(
    "--rate",
    type=click.IntRange(1),
    metavar="N",
    help="Write this many records a second.  [default: as fast as possible]",
)
@click.option(
    "--one-at-a-time",
    is_flag=True,
    help="Wait for each record's acknowledgement before writing the next.",
)
@click.option(
    "--duration",
    "duration_s",
    type=duration,
    metavar="DURATION",
    help="Stop after this long.  [default: 5s, unless --count is given]",
)
@click.option("-n", "--count", type=click.IntRange(1), metavar="N", help="Stop after N records.")
@click.option(
    "--acks",
    type=click.Choice(["all", "1", "0"]),
    default="all",
    show_default=True,
    help="Wait for the commit (all), for the leader alone (1), or for nothing (0).",
)
@click.option(
    "--commit",
    type=click.Choice(["isr", "majority"]),
    help="Set the topic's commit mode. Only tinylog has this setting.",
)
@click.option(
    "--fsync",
    type=click.Choice(["auto", "always", "never"]),
    help="Set when the topic syncs to disk. Only tinylog has this setting.",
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
    """Put load on a running tinylog or Kafka cluster.

    This creates a topic, writes to it, reads every record back, and deletes the topic. At full
    speed, it can write gigabytes to each replica.

    The exit code is 1 if a record is missing.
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
