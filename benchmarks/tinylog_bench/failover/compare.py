"""Runs each fault on each system, each time on a new cluster, and tabulates the gaps."""

import statistics
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from itertools import product

from confluent_kafka import libversion

from tinylog_bench.failover.trial import SHORT_TIMEOUT_S, Gaps, run_trial
from tinylog_bench.peers.kafka import Kafka
from tinylog_bench.peers.system import NotInstalledError
from tinylog_bench.peers.tinylog import Tinylog
from tinylog_bench.peers.turn import new_cluster
from tinylog_bench.steady import seconds
from tinylog_bench.table import Table
from tinylog_raft.errors import TinylogError

SYSTEMS: list[type[Tinylog | Kafka]] = [Tinylog, Kafka]
_LEGEND = [
    f"DEFAULT is the write gap of librdkafka {libversion()[0]} on default settings.",
    "With a silent leader it waits for socket.timeout.ms (60 s), and may then wait for "
    "api.version.request.timeout.ms (10 s).",
    f"SHORT TIMEOUT is the write gap with socket.timeout.ms at {SHORT_TIMEOUT_S} s.",
    "NEW LEADER is the cluster's own part: the time until another node acknowledges a write.",
]


@dataclass
class Results:
    bound_s: float
    trials: dict[tuple[str, str], list[Gaps]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=_LEGEND.copy)
    failures: list[str] = field(default_factory=list)

    def table(self) -> Table:
        header = ["LEADER", "SYSTEM", "DEFAULT s", "SHORT TIMEOUT s", "NEW LEADER s"]
        rows = [
            [*case, *map(self._summary, zip(*trials, strict=True))]
            for case, trials in self.trials.items()
        ]
        return Table("Write gaps", header, rows, label_columns=2)

    def _summary(self, values: Collection[float]) -> str:
        """Give the median and the range. The median is a measured value, and never a mean."""
        low, median, high = (
            seconds(of(values), self.bound_s) for of in (min, statistics.median_high, max)
        )
        return median if low == high else f"{median} ({low} to {high})"


def compare(
    systems: Collection[str],
    faults: Collection[str],
    repeats: int,
    bound_s: float,
    announce: Callable[[str], None],
) -> Results:
    """Run the trials. One that fails is reported and gives no figure, and the rest still run."""
    results, installed = Results(bound_s), []
    for kind in (kind for kind in SYSTEMS if kind.name in systems):
        try:
            results.notes.append(f"{kind.name} is version {kind.install()}.")
            installed.append(kind)
        except NotInstalledError as error:
            results.notes.append(f"{kind.name} did not run: {error}")
    for fault, repeat, kind in product(faults, range(repeats), installed):
        announce(f"{fault} leader on {kind.name}, trial {repeat + 1} of {repeats}")
        try:
            # Only a cut has a proxy, because a proxy would accept connections for a dead node.
            with new_cluster(partial(kind, is_proxied=fault == "cut")) as system:
                system.start()
                gaps = run_trial(system, fault, bound_s)
        except (TinylogError, OSError) as error:
            results.failures.append(f"the {fault} leader's trial failed on {kind.name}: {error}")
            announce(results.failures[-1])
        else:
            results.trials.setdefault((fault, kind.name), []).append(gaps)
            announce(f"  write gap in seconds: {seconds(gaps.default_s, bound_s)}")
    return results
