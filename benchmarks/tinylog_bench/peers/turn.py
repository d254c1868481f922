"""Holds one system's clusters and samples while that system is measured."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.resources import files
from pathlib import Path
from time import perf_counter
from typing import TypeVar

from tinylog_bench.peers.java_process import JavaProcess, java_process
from tinylog_bench.peers.results import Effort, Sample
from tinylog_bench.peers.system import System
from tinylog_bench.peers.warm_up import WarmUp
from tinylog_bench.table import figure

S = TypeVar("S", bound=System)


@contextmanager
def new_cluster(kind: Callable[[Path], S]) -> Iterator[S]:
    """Yield an empty cluster that is not started."""
    with (
        tempfile.TemporaryDirectory(prefix="tinylog-bench-") as directory,
        closing(kind(Path(directory))) as system,
    ):
        yield system


class Turn:
    """Gives each measure a warm or a cold cluster of one system, and collects its samples."""

    def __init__(self, kind: type[System], effort: Effort, announce: Callable[[str], None]) -> None:
        self.kind = kind
        self.effort = effort
        self.repeats = range(effort.repeats)
        self.warm_up_s = kind.warm_up_s * effort.warm_up_share
        self.samples: list[Sample] = []
        self.warm_ups: list[WarmUp] = []
        self.announce = announce
        self._running = ExitStack()
        self._system: System | None = None
        self._java: JavaProcess | None = None

    def warm(self) -> System:
        """Return a cluster that has been warmed up by floods. It stays up for the next measure."""
        if self._system is None:
            system, effort = self._running.enter_context(new_cluster(self.kind)), self.effort
            system.start()
            deadline = perf_counter() + self.warm_up_s
            while perf_counter() < deadline:
                with system.client(12) as client:
                    for record_bytes in (100, 1000):
                        client.flood(record_bytes, effort.duration_s, effort.flood_bytes // 2)
                    client.stored()
            self._system = system
        return self._system

    def java(self) -> JavaProcess:
        """Return the Java client. It lasts as long as the warm cluster, so it stays warm too."""
        if self._java is None:
            source, log_path = files(__package__) / "Loads.java", self.warm().directory / "java.log"
            self._java = self._running.enter_context(java_process(source, log_path))
        return self._java

    @contextmanager
    def cold(self, kind: Callable[[Path], S]) -> Iterator[S]:
        """Stop the warm cluster, and yield a new one that runs alone."""
        self.close()
        with new_cluster(kind) as system:
            yield system

    def record(self, sample: Sample) -> None:
        self.samples.append(sample)
        self.announce(f"  {sample.system}: {sample.figure}: {figure(sample.value)} {sample.unit}")

    def note(self, name: str, value: float, unit: str) -> None:
        self.record(Sample(self.kind.name, name, value, unit))

    def close(self) -> None:
        self._system = self._java = None
        self._running.close()
