"""Compares the Python client with confluent-kafka, and measures the CPU of idle long polls."""

import asyncio
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tinylog_bench.usage import CpuMeter
from tinylog_raft import Client
from tinylog_raft.errors import TinylogError
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.util.address import split_address

TIMEOUT_S = 30.0


class Plan(msgspec.Struct, frozen=True):
    # Each load is a record size in bytes and a number of records.
    loads: tuple[tuple[int, int], ...] = ((100, 400_000), (1000, 80_000))
    rounds: int = 3
    polls: int = 1000
    idle_s: float = 5.0


FULL = Plan()
QUICK = Plan(loads=((100, 20_000),), rounds=1, polls=30, idle_s=0.2)


class Comparison(msgspec.Struct, frozen=True):
    """Both clients' rates for one method. Each figure is the median of the rounds."""

    method: str
    record_bytes: int
    records_per_s: float
    confluent_records_per_s: float
    ratio: float


class Idling(msgspec.Struct, frozen=True):
    """The cores that all nodes use together. Two thirds of the polls are forwarded."""

    polls: int
    cpu_without: float
    cpu_with: float


class Results(msgspec.Struct, frozen=True):
    comparisons: list[Comparison]
    idling: Idling


def measure(plan: Plan = FULL) -> Results:
    with (
        tempfile.TemporaryDirectory(prefix="tinylog-bench-") as directory,
        Cluster(Path(directory)) as cluster,
    ):
        idling = asyncio.run(_idle(cluster, plan))
        loads = (_compare(cluster, size, count, plan.rounds) for size, count in plan.loads)
        return Results([comparison for load in loads for comparison in load], idling)


def _compare(cluster: Cluster, size: int, count: int, rounds: int) -> list[Comparison]:
    values = [b"%0*d" % (size, number) for number in range(count)]
    ours, theirs = [], []
    for number in range(rounds):
        ours.append(_time_client(cluster, f"client-{size}-{number}", values))
        theirs.append(_time_confluent(cluster, f"confluent-{size}-{number}", values))
    comparisons = []
    for at, method in enumerate(("append_many", "read_arrow")):
        rate, other = (statistics.median(r[at] for r in rates) for rates in (ours, theirs))
        comparisons.append(Comparison(method, size, rate, other, rate / other))
    return comparisons


def _time_client(cluster: Cluster, topic: str, values: list[bytes]) -> tuple[float, float]:
    """Time our client.

    Like `_time_confluent`, it first writes and reads one record, so that connecting is not timed.
    """
    cluster.create_topic(topic)
    with Client(cluster.brokers) as log:
        log.append(topic, b"")
        log.read_arrow(topic)
        writing = _rate(len(values), lambda: len(log.append_many(topic, values)))
        reading = _rate(len(values), lambda: len(log.read_arrow(topic, 1)))
    cluster.admin.delete_topic(topic)
    return writing, reading


def _time_confluent(cluster: Cluster, topic: str, values: list[bytes]) -> tuple[float, float]:
    cluster.create_topic(topic)
    common = {"bootstrap.servers": cluster.brokers}
    producer = Producer(
        common | {"enable.idempotence": True, "queue.buffering.max.messages": len(values)}
    )
    # By default, librdkafka stops fetching for a second whenever its queue is full.
    tuning = {"fetch.queue.backoff.ms": 1, "fetch.wait.max.ms": 10, "check.crcs": True}
    consumer = Consumer(common | tuning | {"group.id": topic, "enable.auto.commit": False})

    def produce() -> int:
        for value in values:
            producer.produce(topic, value)
        return len(values) - producer.flush(TIMEOUT_S)

    def consume(wanted: int) -> int:
        found = 0
        while found < wanted and (got := consumer.consume(min(wanted - found, 10_000), TIMEOUT_S)):
            found += len([message.value() for message in got if not message.error()])
        return found

    try:
        producer.produce(topic, b"")
        producer.flush(TIMEOUT_S)
        writing = _rate(len(values), produce)
        # The timing starts at the first record. By then the consumer has fetched a little ahead.
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        consume(1)
        reading = _rate(len(values), lambda: consume(len(values)))
    finally:
        consumer.close()
    cluster.admin.delete_topic(topic)
    return writing, reading


def _rate(count: int, work: Callable[[], int]) -> float:
    began = time.perf_counter()
    if (done := work()) != count:
        raise TinylogError(f"only {done} of {count} records got through")
    return count / (time.perf_counter() - began)


async def _idle(cluster: Cluster, plan: Plan) -> Idling:
    async def cores() -> float:
        await asyncio.sleep(plan.idle_s / 2)  # Let the earlier work finish.
        meter = CpuMeter(node.pid for node in cluster.nodes)
        await asyncio.sleep(plan.idle_s)
        return sum(meter.read()) / plan.idle_s

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < plan.polls + 256:
        resource.setrlimit(resource.RLIMIT_NOFILE, (plan.polls + 256, hard))
    without = await cores()
    polls = []
    for number in range(plan.polls):
        address = cluster.addresses[number % len(cluster.addresses)]
        reader, writer = await asyncio.open_connection(*split_address(address))
        writer.write(b"GET /v1/topics/log/partitions/0/records?wait=60 HTTP/1.0\r\n\r\n")
        polls.append((reader, writer))
    idling = Idling(plan.polls, without, await cores())
    with Client(cluster.brokers) as log:
        log.append("log", b"wake up")
    for reader, writer in polls:
        if b"wake up" not in await reader.read():
            raise TinylogError("a long poll was not waiting for its record")
        writer.close()
    return idling


def lines(results: Results) -> list[str]:
    idling = results.idling
    return [
        *(
            f"{c.method}, {c.record_bytes} B: {c.records_per_s:,.0f} records/s, "
            f"{c.ratio:.2f}x of confluent-kafka's {c.confluent_records_per_s:,.0f}"
            for c in results.comparisons
        ),
        f"{idling.polls:,} idle long polls: the nodes use {idling.cpu_with:.1%} of a core, "
        f"and {idling.cpu_without:.1%} without them",
    ]
