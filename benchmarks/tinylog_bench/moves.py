"""Adds a fourth node under load, and measures write latency and how evenly replicas spread."""

import os
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from tinylog_bench.latency import Latencies, Percentiles
from tinylog_bench.load import Load, Outcome, write
from tinylog_bench.read_back import read_back
from tinylog_bench.table import Table, figure
from tinylog_bench.topics import BenchError, Topic
from tinylog_raft.client.admin import Json
from tinylog_raft.testing.cluster import Cluster

P99_RATIO_TARGET = 3.0
_PARTITIONS = 12
_RECORD_BYTES = 1000
_RATE = 2000.0
_STORED_RECORD_BYTES = 100_000
_POLL_S = 0.2
_JOIN_S_MAX = 300.0


@dataclass(frozen=True)
class Plan:
    stored_bytes: int
    normal_s: float
    repeats: int


FULL, QUICK = Plan(600_000_000, 8.0, 3), Plan(12_000_000, 0.5, 1)


@dataclass(frozen=True)
class Trial:
    normal: Percentiles
    moving: Percentiles
    moving_s: float
    replicas: list[int]  # This and `leaders` have a count for each node.
    leaders: list[int]


def measure(plan: Plan, announce: Callable[[str], None]) -> Table:
    trials: dict[str, list[Trial]] = {"isr": [], "majority": []}
    for repeat in range(plan.repeats):
        for commit, results in trials.items():
            announce(f"commit={commit}, run {repeat + 1} of {plan.repeats}")
            with (
                tempfile.TemporaryDirectory(prefix="tinylog-bench-") as directory,
                Cluster(Path(directory)) as cluster,
            ):
                results.append(_trial(cluster, plan, commit))
    header = ["COMMIT", "REPLICAS", "LEADERS", "MOVE s", "p99 ms", "MOVING", "MAX ms", "RATIO", ""]
    return Table("A join", header, [_row(*pair) for pair in trials.items()], label_columns=3)


def _trial(cluster: Cluster, plan: Plan, commit: str) -> Trial:
    cluster.admin.delete_topic("log")
    cluster.create_topic("t", _PARTITIONS, commit=commit)
    topic = Topic(cluster.brokers, "t", _PARTITIONS)
    write(topic, Load(_STORED_RECORD_BYTES, count=plan.stored_bytes // _STORED_RECORD_BYTES))
    os.sync()  # Sync now, or the kernel's write-back of that data would count as normal latency.
    cluster.wait_settled()
    starts = [partition["high_watermark"] for partition in _partitions(cluster)]
    load = Load(_RECORD_BYTES, rate=_RATE, warm_up_s=plan.normal_s / 2, ends_with_script=True)
    moments: list[float] = []

    def watch(is_reached: Callable[[Json], object]) -> None:
        """Poll the status until `is_reached`.

        Every phase polls alike, because polling uses CPU that the nodes share.
        """
        deadline = perf_counter() + _JOIN_S_MAX
        while not is_reached(cluster.admin.status()):
            if perf_counter() > deadline:
                raise BenchError(f"the join did not end in {_JOIN_S_MAX:g}s")
            time.sleep(_POLL_S)
        moments.append(perf_counter())

    def join(zero: float) -> None:
        watch(lambda _: perf_counter() > zero + plan.normal_s)
        cluster.add().start()
        watch(lambda status: len(status["nodes"]) == 4)
        watch(lambda status: status["settled"])

    outcome = write(topic, load, join)
    read_back(topic, load, outcome.sent, starts)
    normal_until, joined, settled = moments
    partitions, nodes = _partitions(cluster), range(1, 5)
    holds = Counter(node for partition in partitions for node in partition["isr"])
    leads = Counter(partition["leader"] for partition in partitions)
    return Trial(
        normal=_between(outcome, 0, normal_until),
        moving=_between(outcome, joined, settled),
        moving_s=settled - joined,
        replicas=[holds[node] for node in nodes],
        leaders=[leads[node] for node in nodes],
    )


def _partitions(cluster: Cluster) -> list[Json]:
    return list(cluster.admin.describe_topic("t")["partitions"])


def _between(outcome: Outcome, start: float, end: float) -> Percentiles:
    latencies = Latencies()
    for due, latency in outcome.samples:
        if start <= due < end:
            latencies.record(latency)
    return latencies.summary()


def _row(commit: str, trials: list[Trial]) -> list[str]:
    """Report the median of each figure, and the least even spread of any trial."""

    def median(of: Callable[[Trial], float]) -> float:
        return statistics.median(map(of, trials))

    def spread(counts: list[int]) -> int:
        return max(counts) - min(counts)

    replicas = max((trial.replicas for trial in trials), key=spread)
    leaders = max((trial.leaders for trial in trials), key=spread)
    ratio = median(lambda trial: trial.moving.p99_ms / trial.normal.p99_ms)
    is_met = max(spread(replicas), spread(leaders)) <= 1 and ratio <= P99_RATIO_TARGET
    return [
        commit,
        " ".join(map(str, replicas)),
        " ".join(map(str, leaders)),
        figure(median(lambda trial: trial.moving_s)),
        figure(median(lambda trial: trial.normal.p99_ms)),
        figure(median(lambda trial: trial.moving.p99_ms)),
        figure(median(lambda trial: trial.moving.max_ms)),
        f"{ratio:.2f}",
        "met" if is_met else "missed",
    ]
