"""Drives Kafka's Java client, which runs Load.java in a process of its own."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import as_file, files
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from tinylog_bench.peers.kafka import java_command
from tinylog_bench.topics import BenchError, Topic

T = TypeVar("T")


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
    def __init__(self, process: subprocess.Popen[str], log_path: Path) -> None:
        self.pid = process.pid
        self.committed = 0
        self._process = process
        self._log_path = log_path

    def run(self, load: Load, duration_s: float) -> Run:
        run = self._ask(f"run {load.producers} {load.with_offsets} {duration_s}", Run)
        self.committed += len(run.latencies_ns)
        return run

    def stored(self) -> int:
        return self._ask("count", int)

    def _ask(self, line: str, kind: type[T]) -> T:
        assert self._process.stdin
        assert self._process.stdout
        with suppress(BrokenPipeError):
            print(line, file=self._process.stdin, flush=True)
        if answer := self._process.stdout.readline():
            return msgspec.json.decode(answer, type=kind)
        lines = self._log_path.read_text(errors="replace").splitlines()
        causes = [line for line in lines if line and not line[0].isspace()]
        raise BenchError(f"the Java client failed: {' '.join(causes[-2:])[:500]}")


@contextmanager
def java_client(topic: Topic, producers: int, log_path: Path) -> Iterator[JavaClient]:
    with as_file(files(__package__) / "Load.java") as source, log_path.open("w") as log:
        arguments = source, topic.brokers, topic.name, topic.partitions, producers
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        command, pipe = java_command(quiet, *map(str, arguments)), subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True)
        try:
            yield JavaClient(process, log_path)
        finally:
            process.kill()
            process.communicate()
