"""Runs the chosen measures on the chosen systems, one system at a time."""

from collections.abc import Callable, Collection
from contextlib import closing
from functools import partial
from subprocess import TimeoutExpired

from tinylog_bench.environment import describe_environment
from tinylog_bench.peers import measures, scaling
from tinylog_bench.peers.distant_follower import distant_follower
from tinylog_bench.peers.java_loads import JAVA_LOADS
from tinylog_bench.peers.java_measure import java_load
from tinylog_bench.peers.jetstream import JetStream
from tinylog_bench.peers.kafka import Kafka
from tinylog_bench.peers.results import Effort, PeersResults
from tinylog_bench.peers.system import NotInstalledError, System
from tinylog_bench.peers.tinylog import Tinylog
from tinylog_bench.peers.turn import Turn
from tinylog_raft.errors import TinylogError

SYSTEMS: list[type[System]] = [Tinylog, Kafka, JetStream]
# The measures that share a warm cluster come first. `failover` is the last of them, because it
# kills nodes.
MEASURES: dict[str, Callable[[Turn], None]] = {
    "throughput-100b-1p": partial(measures.throughput, record_bytes=100, partitions=1),
    "throughput-100b-12p": partial(measures.throughput, record_bytes=100, partitions=12),
    "throughput-1kb-1p": partial(measures.throughput, record_bytes=1000, partitions=1),
    "throughput-1kb-12p": partial(measures.throughput, record_bytes=1000, partitions=12),
    "write-latency": measures.write_latency,
    "delivery-latency": measures.delivery_latency,
    **{name: partial(java_load, load=load) for name, load in JAVA_LOADS.items()},
    "cpu": scaling.cpu,
    "failover": measures.failover,
    "distant-follower": distant_follower,
    "memory": measures.memory,
    "startup": measures.startup,
    "partitions": scaling.partitions,
    "stored-data": scaling.stored_data,
}
_TINYLOG_ONLY = {"cpu", "partitions", "stored-data"}
_NOT_TAKEN = {
    "kafka": _TINYLOG_ONLY,
    "jetstream": {*_TINYLOG_ONLY, *JAVA_LOADS, "distant-follower"},
}


def compare(
    systems: Collection[str],
    chosen: Collection[str],
    effort: Effort,
    announce: Callable[[str], None],
) -> PeersResults:
    """Run the measures. One that fails is reported and gives no figure, and the rest still run."""
    results = PeersResults(describe_environment(), effort, [], {}, [])
    if JAVA_LOADS.keys() & set(chosen):
        announce("Preparing the Java client")
        try:
            results.environment["java client"] = Kafka.install()
        except NotInstalledError as error:
            results.missing["the Java client"] = str(error)
            chosen = [name for name in chosen if name not in JAVA_LOADS]
    for kind in SYSTEMS:
        names = [n for n in MEASURES if n in chosen and n not in _NOT_TAKEN.get(kind.name, ())]
        if kind.name not in systems or not names:
            continue
        announce(f"Preparing {kind.name}")
        try:
            results.environment[kind.name] = kind.install()
        except NotInstalledError as error:
            results.missing[kind.name] = str(error)
            continue
        with closing(Turn(kind, effort, announce)) as turn:
            for number, name in enumerate(names, start=1):
                announce(f"[{kind.name} {number}/{len(names)}] {name}")
                try:
                    MEASURES[name](turn)
                    results.samples.extend(turn.samples)
                    results.warm_ups.extend(turn.warm_ups)
                except (TinylogError, OSError, TimeoutExpired) as error:
                    results.failures.append(f"{name} failed on {kind.name}: {error}")
                    announce(results.failures[-1])
                    turn.close()
                turn.samples.clear()
                turn.warm_ups.clear()
    return results
