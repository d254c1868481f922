"""Runs one load on a cluster that is already running."""

from collections.abc import Callable, Mapping

import msgspec

from tinylog_bench.latency import Percentiles
from tinylog_bench.load import Load, write
from tinylog_bench.read_back import read_back
from tinylog_bench.topics import log_in, metadata, scratch_topic
from tinylog_raft.security.credentials import Credentials


class RunResult(msgspec.Struct, frozen=True):
    records: int
    record_bytes: int
    partitions: int
    replicas: int
    seconds: float
    records_per_s: float
    mb_per_s: float
    latency: Percentiles
    client_cores: float


def run(
    brokers: str,
    load: Load,
    partitions: int,
    replicas: int | None,
    config: Mapping[str, str],
    announce: Callable[[str], None],
) -> RunResult:
    log_in(brokers, Credentials())
    nodes = len(metadata(brokers, min(load.timeout_s, 5.0)).brokers)
    replicas = replicas or min(3, nodes)
    with scratch_topic(brokers, partitions, replicas, config, load.timeout_s) as topic:
        announce(f"Writing to {topic.name}")
        outcome = write(topic, load)
        announce(f"Reading {outcome.sent:,} records back")
        read_back(topic, load, outcome.sent)
    # At a fixed rate, the last record also counts for a whole interval.
    seconds = max(outcome.elapsed_s, outcome.sent / load.rate if load.rate else 0)
    return RunResult(
        records=outcome.sent,
        record_bytes=load.record_bytes,
        partitions=partitions,
        replicas=replicas,
        seconds=seconds,
        records_per_s=outcome.sent / seconds,
        mb_per_s=outcome.sent * load.record_bytes / seconds / 1e6,
        latency=outcome.latencies.summary(),
        client_cores=outcome.client_cpu_s / seconds,
    )
