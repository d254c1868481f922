"""Measures both connectors in turn, on one cluster and in one Spark session."""

import contextlib
import itertools
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tinylog_bench.spark import kafka_connector
from tinylog_bench.spark.jobs import KAFKA, OURS, STAGED, Connector, Jobs
from tinylog_bench.spark.memory import peaks_mib
from tinylog_bench.table import Table, figure
from tinylog_bench.topics import BenchError
from tinylog_raft.spark.session import start_session
from tinylog_raft.testing.cluster import Cluster

PARTITIONS = 6
READ_TARGET, WRITE_TARGET, EXACTLY_ONCE_TARGET, GROWTH_TARGET = 1.0, 0.8, 1.0, 1.25


class Effort(NamedTuple):
    rows: int
    repeats: int


FULL, QUICK = Effort(5_000_000, 3), Effort(20_000, 1)


class Results(NamedTuple):
    rows: int
    seconds: dict[tuple[str, Connector], list[float]]
    small_mib: dict[str, float]  # This run has a tenth of the rows.
    large_mib: dict[str, float]

    def tables(self) -> list[Table]:
        speed = [
            self._speed("read", "read", OURS, READ_TARGET),
            self._speed("write", "write", OURS, WRITE_TARGET),
            self._speed("write exactly once", "write", STAGED, EXACTLY_ONCE_TARGET),
        ]
        memory = []
        for name, small in self.small_mib.items():
            growth = self.large_mib[name] / small
            verdict = _verdict(f"at most {GROWTH_TARGET}", growth <= GROWTH_TARGET)
            memory.append([name, *map(figure, [small, self.large_mib[name], growth]), verdict])
        sizes = [f"{rows:,} rows" for rows in (self.rows // 10, self.rows)]
        return [
            Table("Speed", ["rows/s", "tinylog", "kafka", "ratio", "target"], speed, 1),
            Table("Memory", ["peak MiB", *sizes, "ratio", "target"], memory, 1),
        ]

    def _speed(self, label: str, job: str, ours: Connector, target: float) -> list[str]:
        rate, theirs = (self.rows / statistics.median(self.seconds[job, c]) for c in (ours, KAFKA))
        verdict = _verdict(f"at least {target}", rate / theirs >= target)
        return [label, *map(figure, [rate, theirs, rate / theirs]), verdict]


def compare(effort: Effort, remark: Callable[[str], None]) -> Results:
    remark("Starting Spark and three nodes")
    spark = start_session(name="tinylog bench", conf=kafka_connector.settings())
    from py4j.protocol import Py4JError  # Only now is Spark known to be installed.
    from pyspark.errors import PySparkException

    try:
        with (
            tempfile.TemporaryDirectory(prefix="tinylog-bench-") as directory,
            Cluster(Path(directory)) as cluster,
        ):
            return measure(spark, cluster, effort, remark)
    except (Py4JError, PySparkException) as error:
        cause = " ".join(str(error).split())[:300]
        raise BenchError(f"a Spark job failed; set TINYLOG_SPARK_LOG for more: {cause}") from error
    finally:
        spark.stop()


def measure(spark: Any, cluster: Cluster, effort: Effort, remark: Callable[[str], None]) -> Results:
    jobs, rows = Jobs(spark, cluster.brokers), effort.rows
    numbers = itertools.count()

    @contextlib.contextmanager
    def new_topic() -> Iterator[str]:
        name = f"bench-spark-{next(numbers)}"
        cluster.create_topic(name, PARTITIONS)
        yield name
        cluster.admin.delete_topic(name)

    def copy(count: int) -> None:
        with new_topic() as source, new_topic() as target:
            jobs.write(OURS, source, jobs.generated(count))
            jobs.write(STAGED, target, jobs.stored(OURS, source))
            _check_count(cluster, target, count, STAGED)

    remark("Weighing the processes")
    copy(rows // 10)
    small, large = (peaks_mib(spark, partial(copy, count)) for count in (rows // 10, rows))

    remark("Warming up, with each connector reading what the other wrote")
    for writer, reader in [(OURS, KAFKA), (KAFKA, OURS)]:
        with new_topic() as topic:
            jobs.write(writer, topic, jobs.generated(rows))
            jobs.check_values(reader, topic, rows)

    seconds: dict[tuple[str, Connector], list[float]] = defaultdict(list)
    for turn in range(effort.repeats):
        remark(f"Round {turn + 1} of {effort.repeats}")
        order = -1 if turn % 2 else 1
        for writer in [OURS, KAFKA, STAGED][::order]:
            with new_topic() as topic:
                writing = partial(jobs.write, writer, topic, jobs.generated(rows))
                seconds["write", writer].append(_timed(writing))
                _check_count(cluster, topic, rows, writer)
                for reader in [OURS, KAFKA][::order] if writer == KAFKA else []:
                    seconds["read", reader].append(_timed(partial(jobs.read, reader, topic, rows)))
    return Results(rows, seconds, small, large)


def _check_count(cluster: Cluster, topic: str, rows: int, writer: Connector) -> None:
    partitions = cluster.admin.describe_topic(topic)["partitions"]
    ends = [end for partition in partitions if (end := partition["last_stable"])]
    markers = len(ends) if writer.is_staged else 0
    if (found := sum(ends) - markers) != rows:
        raise BenchError(f"{topic} has {found} records after a write of {rows}")


def _timed(job: Callable[[], None]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def _verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else 'MISSED'}"
