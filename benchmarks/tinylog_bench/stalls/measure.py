"""Runs the operations in each commit mode, and times an unrelated producer during each."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from subprocess import TimeoutExpired
from time import perf_counter

from confluent_kafka import Consumer

from tinylog_bench.stalls.large_topic import LargeTopicClients
from tinylog_bench.stalls.operations import Operations
from tinylog_bench.steady import SteadyProducer, seconds
from tinylog_bench.table import Table
from tinylog_bench.topics import BenchError, Topic, default_config, leaders
from tinylog_raft.errors import TinylogError
from tinylog_raft.protocol import groups
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.waiting import wait_for

STALL_TARGET_S = 2.0
BOUND_S = 90.0
_RATE = 300.0
_AFTERWARDS_S = 1.0  # A stall that begins this soon after an operation still counts against it.


@dataclass(frozen=True)
class Step:
    """What one operation did."""

    commit: str
    operation: str
    took_s: float | None  # This is None if the operation failed before the bound.
    stall_s: float
    marked_down: list[str]

    def row(self) -> list[str]:
        is_finished = self.took_s is not None and self.took_s < BOUND_S
        return [
            self.commit,
            self.operation,
            "failed" if self.took_s is None else seconds(self.took_s, BOUND_S),
            seconds(self.stall_s, BOUND_S),
            ",".join(self.marked_down) or "none",
            "missed" if self.stall_s > STALL_TARGET_S else "met" if is_finished else "unfinished",
        ]


def measure(
    commits: Sequence[str], partitions: int, consumers: int, announce: Callable[[str], None]
) -> tuple[Table, list[str]]:
    """Return the figures, and the failures. A failure ends the run of its commit mode."""
    header = ["COMMIT", "OPERATION", "TOOK s", "STALL s", "MARKED DOWN", f"{STALL_TARGET_S:g} s"]
    table, failures = Table("Stalls", header, [], label_columns=2), []
    for commit in commits:
        announce(f"commit={commit}, {partitions:,} partitions, {consumers} consumers")
        with (
            tempfile.TemporaryDirectory(prefix="tinylog-bench-") as directory,
            Cluster(Path(directory)) as cluster,
        ):
            try:
                for step in _steps(cluster, commit, partitions, consumers):
                    table.rows.append(row := step.row())
                    announce(f"  {step.operation}: took {row[2]}, stall {row[3]}")
            except (TinylogError, TimeoutExpired) as error:
                failures.append(f"commit={commit}: {error}")
                announce(failures[-1])
    return table, failures


def _steps(cluster: Cluster, commit: str, partitions: int, consumers: int) -> Iterator[Step]:
    cluster.admin.delete_topic("log")
    unrelated = Topic(cluster.brokers, "unrelated", len(cluster.nodes))
    cluster.create_topic(unrelated.name, unrelated.partitions, commit=commit)
    # The first group creates the groups' topic, whose partitions count toward the total.
    with closing(Consumer(default_config(cluster.brokers) | {"group.id": "first"})):
        wait_for(lambda: cluster.admin.describe_topic(groups.TOPIC), "the groups' topic")
    cluster.wait_settled()
    if set(leaders(unrelated)) != set(cluster.addresses):
        raise BenchError("a node leads no partition of the unrelated topic")
    others = unrelated.partitions + len(cluster.admin.describe_topic(groups.TOPIC)["partitions"])
    large = Topic(cluster.brokers, "large", partitions - others)
    with (
        closing(LargeTopicClients(large, consumers)) as clients,
        SteadyProducer(unrelated, _RATE) as producer,
    ):
        operations = Operations(cluster, large, clients, commit)
        for name, operate in operations.in_order():
            started, failure = operations.begin(BOUND_S), None
            try:
                operate()
            except (TinylogError, TimeoutExpired) as error:
                failure = error
            ended = perf_counter()
            stall_s = producer.longest_wait_s(started, ended + _AFTERWARDS_S, BOUND_S)
            took_s = None if failure and ended - started < BOUND_S else ended - started
            yield Step(commit, name, took_s, stall_s, operations.wrongly_marked_down())
            if failure:
                raise BenchError(f"{name} did not finish: {failure}")
    producer.read_back()
