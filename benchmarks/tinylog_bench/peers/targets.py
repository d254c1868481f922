"""The targets that tinylog aims for. Most are ratios between figures of one run."""

from typing import NamedTuple

from tinylog_bench.peers.java_loads import JAVA_LOADS

# Each shape is a record size in bytes and a number of partitions.
SHAPES = [(100, 1), (100, 12), (1000, 1), (1000, 12)]


class Target(NamedTuple):
    figure: str  # This names one of tinylog's figures.
    # This names a peer, or another of tinylog's figures. With None, `bound` is absolute.
    against: str | None
    bound: float
    at_least: bool = False


def shape(record_bytes: int, partitions: int) -> str:
    size = f"{record_bytes} B" if record_bytes < 1000 else f"{record_bytes // 1000} KB"
    return f"{size}, {partitions} partition{'s' if partitions > 1 else ''}"


PEERS = ("kafka", "jetstream")
TARGETS = [
    *(Target(load.rate_figure, "kafka", 1, at_least=True) for load in JAVA_LOADS.values()),
    *(Target(load.cpu_figure, "kafka", 1 / 2) for load in JAVA_LOADS.values()),
    Target("distant follower, p50", None, 1.15),
    *(Target(f"produce, {shape(*each)}", "kafka", 1, at_least=True) for each in SHAPES),
    *(Target(f"produce, {shape(1000, n)}", "jetstream", 1.5, at_least=True) for n in (1, 12)),
    *(Target(f"consume, {shape(*each)}", "kafka", 1, at_least=True) for each in SHAPES),
    *(Target("one write at a time, p50", peer, 1) for peer in PEERS),
    *(Target("one write at a time, p99", peer, 1) for peer in PEERS),
    *(Target("produce to consume, p99", peer, 1) for peer in PEERS),
    *(Target("write gap", peer, 1 / 4) for peer in PEERS),
    Target("memory, idle", "kafka", 1 / 5),
    Target("memory, loaded", "kafka", 1 / 5),
    Target("start to first write", "kafka", 1 / 3),
    Target("CPU, replicating", "CPU, plain copies", 4),
    Target("write gap, 1,000 partitions", "write gap, 1 partition", 2),
    Target("idle CPU, 1,000 partitions", None, 5),
    *(
        Target(f"{what}, 10x data", f"{what}, 1x data", 1.5)
        for what in ("memory", "restart", "random read")
    ),
]
