"""tinylog bench"""

import math
import signal

import click

from tinylog_cli.options import client_options, duration, json_option
from tinylog_cli.output import print_json, print_table, remark
from tinylog_raft.units import parse_size

RECORD_BYTES_MAX = 64 << 20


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
