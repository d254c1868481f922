"""Drives Kafka's Java client, which runs Load.java in a process of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from tinylog_bench.peers.java_process import JavaProcess, java_process
from tinylog_bench.topics import Topic


class Load(NamedTuple):
    producers: int
    with_offsets: bool

    def __str__(self) -> str:
        producers = f"{self.producers} producer{'s' * (self.producers > 1)}"
        return producers + ", with offsets" * self.with_offsets


class Run(NamedTuple):
    elapsed_ns: int
    latencies_ns: list[tuple[int, int]]  # Of each commit, and of its whole transaction.

    @property
    def rate(self) -> float:
        return len(self.latencies_ns) / self.elapsed_ns * 1e9


class JavaClient:
    def __init__(self, java: JavaProcess) -> None:
        self.pid = java.pid
        self.committed = 0
        self._java = java

    def run(self, load: Load, duration_s: float) -> Run:
        run = self._java.ask(Run, "run", load.producers, load.with_offsets, duration_s)
        self.committed += len(run.latencies_ns)
        return run

    def stored(self) -> int:
        return self._java.ask(int, "count")


@contextmanager
def java_client(topic: Topic, producers: int, log_path: Path) -> Iterator[JavaClient]:
    arguments = topic.brokers, topic.name, topic.partitions, producers
    with java_process(files(__package__) / "Load.java", log_path, *arguments) as java:
        yield JavaClient(java)
