"""python -m tests.upgrade.speed: the cost of a small write, as a ratio to a release's."""

import statistics
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path
from time import perf_counter

import click

from tests.upgrade.release import RELEASES, Release
from tinylog_bench.peers.kafka_client import KafkaClient
from tinylog_bench.topics import scratch_topic
from tinylog_bench.usage import CpuMeter
from tinylog_raft.testing.cluster import Cluster

RECORD_BYTES = 100
# The CPU time for one write at a time should be at most this share of this release's.
TARGET_RELEASE, TARGET_RATIO = "9f08dd3", 0.7


def one_at_a_time(client, seconds):
    deadline = perf_counter() + seconds
    while perf_counter() < deadline:
        client.write([bytes(RECORD_BYTES)])


def pipelined(client, seconds):
    client.flood(RECORD_BYTES, seconds, 1 << 40)


# Each with its number of partitions. Every batch has one record.
LOADS = {"one at a time": (one_at_a_time, 1), "pipelined, 12 partitions": (pipelined, 12)}


def measure(cluster, load, partitions, seconds):
    """Writes a second, and the CPU time of all three nodes for each write, in microseconds."""
    with (
        scratch_topic(cluster.brokers, partitions, 3, {}, 60) as topic,
        closing(KafkaClient(topic, batch_bytes=RECORD_BYTES)) as client,
    ):
        load(client, seconds / 10)
        cpu, before, began = CpuMeter(n.pid for n in cluster.nodes), client.written, perf_counter()
        load(client, seconds)
        elapsed, used, writes = perf_counter() - began, sum(cpu.read()), client.written - before
    return writes / elapsed, 1e6 * used / writes


def start_both(stack, directory, release):
    old, new = (stack.enter_context(closing(Cluster(directory / name))) for name in ("old", "new"))
    release.start(*old.nodes)
    new.start()
    codecs = {cluster.wait_healthy()["codec"] for cluster in (old, new)}
    if len(codecs) > 1:
        raise click.ClickException("only one of the two has a compiled codec")
    return old, new


@click.command()
@click.option("--release", "commit", default=RELEASES[-1], show_default=True)
@click.option("--starts", default=6, show_default=True, help="How often to start both clusters.")
@click.option("--rounds", default=6, show_default=True, help="Pairs of trials for each start.")
@click.option("--seconds", default=1.0, show_default=True, help="The length of a trial.")
def main(commit, starts, rounds, seconds):
    """Run a cluster of a release and one of the checkout, and load them in turns.

    The machine's speed drifts, so each ratio is the median of those of adjacent trials.
    """
    pairs = defaultdict(list)
    with tempfile.TemporaryDirectory() as root:
        release = Release(Path(root, "release"), commit, built=True)
        for start in range(starts):
            with ExitStack() as stack:
                clusters = start_both(stack, Path(root, str(start)), release)
                for name, load in LOADS.items():
                    for number in range(rounds):
                        order = reversed(clusters) if number % 2 else clusters
                        found = {cluster: measure(cluster, *load, seconds) for cluster in order}
                        pairs[name].append([found[cluster] for cluster in clusters])
    for name, trials in pairs.items():
        for at, unit in enumerate(["writes a second", "CPU microseconds a write"]):
            old, new = ([trial[side][at] for trial in trials] for side in (0, 1))
            low, middle, high = statistics.quantiles(b / a for a, b in zip(old, new, strict=True))
            print(
                f"{name}, {unit}: {statistics.median(old):,.0f} at {commit}, "
                f"{statistics.median(new):,.0f} now; "
                f"ratio {middle:.2f} (quartiles {low:.2f} to {high:.2f})"
            )
            if (commit, name, at) == (TARGET_RELEASE, "one at a time", 1):
                outcome = "met" if middle <= TARGET_RATIO else "missed"
                print(f"The target of at most {TARGET_RATIO} is {outcome}.")


if __name__ == "__main__":
    main()
