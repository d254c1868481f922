"""Runs each load on a warmed cluster of each system, and tabulates the results."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import product

from tinylog_bench.latency import Latencies
from tinylog_bench.peers.kafka import Kafka
from tinylog_bench.peers.system import check_stored
from tinylog_bench.peers.tinylog import Tinylog
from tinylog_bench.peers.turn import new_cluster
from tinylog_bench.table import Table, figure
from tinylog_bench.transactions.client import JavaClient, Load, Run, java_client
from tinylog_bench.usage import CpuMeter
from tinylog_raft.errors import TinylogError

SYSTEMS: list[type[Tinylog | Kafka]] = [Tinylog, Kafka]
LOADS = [Load(1, False), Load(8, False), Load(8, True)]
PARTITIONS = 3
_WARM_UP_ROUNDS = 3
_SYNCS = {"tinylog": "yes", "kafka": "no"}
_LEGEND = [
    f"A transaction writes one record of 100 B to each of {PARTITIONS} partitions.",
    "SYNCS says whether the coordinators sync to disk. tinylog's sync each change to a transaction "
    "and each offset before they answer, and Kafka's do not. Neither system syncs the records.",
    "COMMIT is the call that sends the records and commits, and WHOLE is the whole transaction.",
]


@dataclass(frozen=True)
class Effort:
    warm_up_s: float
    duration_s: float
    repeats: int


@dataclass
class Samples:
    """The repeats of one load on one system."""

    rates: list[float] = field(default_factory=list)
    commit: Latencies = field(default_factory=Latencies)
    whole: Latencies = field(default_factory=Latencies)
    cores: list[tuple[float, float]] = field(default_factory=list)  # Of the nodes, and the client.

    def add(self, run: Run, nodes_s: float, client_s: float) -> None:
        self.rates.append(run.rate)
        self.cores.append((nodes_s / run.elapsed_ns * 1e9, client_s / run.elapsed_ns * 1e9))
        for commit_ns, whole_ns in run.latencies_ns:
            self.commit.record(commit_ns / 1e9)
            self.whole.record(whole_ns / 1e9)

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    def cells(self) -> list[str]:
        latencies = [*self.commit.at([50, 99]), *self.whole.at([50, 99])]
        cores = map(statistics.median, zip(*self.cores, strict=True))
        spread = f"{figure(min(self.rates))} to {figure(max(self.rates))}"
        return [figure(self.rate), spread, *map(figure, [*latencies, *cores])]


@dataclass
class Results:
    samples: dict[str, dict[Load, Samples]] = field(default_factory=dict)  # By system.
    notes: list[str] = field(default_factory=_LEGEND.copy)
    failures: list[str] = field(default_factory=list)

    def table(self) -> Table:
        header = ["LOAD", "SYSTEM", "SYNCS", "TXN/s", "RANGE", "COMMIT p50 ms", "p99"]
        header += ["WHOLE p50 ms", "p99", "NODE CORES", "CLIENT CORES"]
        rows = [
            [str(load), name, _SYNCS[name], *self.samples[name][load].cells()]
            for load, name in product(LOADS, self.samples)
        ]
        return Table("Transactions", header, rows, label_columns=3)

    def targets(self) -> list[str]:
        """The target is Kafka's rate."""
        if len(self.samples) < len(SYSTEMS):
            return []
        ours, theirs = self.samples["tinylog"], self.samples["kafka"]
        ratios = {load: ours[load].rate / theirs[load].rate for load in LOADS}
        return [
            f"{load}: {ratio:.2f}x Kafka's rate; the target of 1x is "
            f"{'met' if ratio >= 1 else 'missed'}."
            for load, ratio in ratios.items()
        ]


def compare(systems: Collection[str], effort: Effort, announce: Callable[[str], None]) -> Results:
    """A system that fails is reported and gives no figure, and the other still runs."""
    results = Results()
    results.notes.append(f"The client and Kafka are version {Kafka.install()}.")
    for kind in (kind for kind in SYSTEMS if kind.name in systems):
        announce(f"Starting {kind.name}")
        try:
            results.samples[kind.name] = _measure(kind, effort, announce)
        except (TinylogError, OSError) as error:
            results.failures.append(f"{kind.name} failed: {error}")
            announce(results.failures[-1])
    return results


def _measure(
    kind: type[Tinylog | Kafka], effort: Effort, announce: Callable[[str], None]
) -> dict[Load, Samples]:
    def run(client: JavaClient, load: Load, duration_s: float, what: str) -> Run:
        done = client.run(load, duration_s)
        announce(f"  {kind.name}, {what}, {load}: {figure(done.rate)} transactions a second")
        return done

    samples: defaultdict[Load, Samples] = defaultdict(Samples)
    most = max(load.producers for load in LOADS)
    with new_cluster(kind) as system:
        system.start()
        with (
            system.topic(PARTITIONS) as topic,
            java_client(topic, most, system.directory / "client.log") as client,
        ):
            for load in (warm_up := LOADS * _WARM_UP_ROUNDS):
                run(client, load, effort.warm_up_s / len(warm_up), "warm-up")
            for repeat, load in product(range(effort.repeats), LOADS):
                meter = CpuMeter([*system.pids(), client.pid])
                done = run(client, load, effort.duration_s, f"run {repeat + 1}")
                *nodes_s, client_s = meter.read()
                samples[load].add(done, sum(nodes_s), client_s)
            check_stored(client.stored(), client.committed * PARTITIONS)
    return samples
