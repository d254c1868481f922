"""Measures the latency of small writes while one follower in the ISR is far away."""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from queue import LifoQueue
from statistics import median
from time import perf_counter

from tinylog_bench.latency import Latencies
from tinylog_bench.load import NUMBER_BYTES, Load, sleep_until
from tinylog_bench.network import Conditions
from tinylog_bench.peers.kafka import Kafka
from tinylog_bench.peers.kafka_wire import Connection
from tinylog_bench.peers.system import NODES
from tinylog_bench.peers.tinylog import Tinylog
from tinylog_bench.peers.turn import Turn
from tinylog_bench.read_back import read_back
from tinylog_bench.topics import BenchError, Topic, leaders, metadata
from tinylog_raft.records.codec import Record, encode_batch

_ROUND_TRIP_S = 0.04
_RATE = 1000
_CONNECTIONS = 200  # These carry the rate until a write takes five round trips.
_LOAD = Load(100)


def distant_follower(turn: Turn) -> None:
    kind = turn.kind
    assert issubclass(kind, Tinylog | Kafka)
    with turn.cold(partial(kind, is_delayed=True)) as system, ExitStack() as stack:
        system.start()
        topic = stack.enter_context(system.topic(1))
        system.connect(topic).close()
        [leader] = leaders(topic)
        near = {leader, system.addresses[system.controller()]}
        distant = next(address for address in system.addresses if address not in near)
        system.network.set(Conditions(slow_node=distant, delay_s=_ROUND_TRIP_S / 2))
        writer = _Writer(system.listens[leader], topic, stack)
        writer.write(turn.warm_up_s)
        for _ in turn.repeats:
            _check_isr(topic)
            with ThreadPoolExecutor(1) as pool:
                duration_s = 2 * turn.effort.duration_s
                probes = pool.submit(system.network.round_trips_s, duration_s)
                latencies, lateness = writer.write(duration_s)
            _check_isr(topic)
            round_trip_ms = 1000 * median(probes.result())
            p50_ms, p99_ms = latencies.at([50, 99])
            turn.note("distant follower, p50", p50_ms / round_trip_ms, "round trips")
            turn.note("distant follower, p99", p99_ms / round_trip_ms, "round trips")
            turn.note("distant follower, round trip", round_trip_ms, "ms")
            turn.note("distant follower, p99 wait in the client", lateness.summary().p99_ms, "ms")
        system.network.set(Conditions())
        read_back(topic, _LOAD, writer.sent)


def _check_isr(topic: Topic) -> None:
    """Fail if the ISR has shrunk, since writes then do not wait for the distant follower."""
    if len(metadata(topic.brokers).topics[topic.name].partitions[0].isrs) < NODES:
        raise BenchError("a follower left the ISR")


class _Writer:
    """Sends each record when it is due, in a request of its own, on a connection that is idle.

    No record waits for another one's answer, as it would behind a producer's five requests.
    """

    def __init__(self, address: str, topic: Topic, stack: ExitStack) -> None:
        self.sent = 0
        self._idle: LifoQueue[Connection] = LifoQueue()
        for _ in range(_CONNECTIONS):
            self._idle.put(stack.enter_context(closing(Connection(address, topic.name))))
        self._threads = ThreadPoolExecutor(_CONNECTIONS)
        stack.callback(self._threads.shutdown, cancel_futures=True)

    def write(self, duration_s: float) -> tuple[Latencies, Latencies]:
        """Return the times from when each record was due until its answer, and until its send."""
        schedule = itertools.islice(_schedule(), max(1, round(duration_s * _RATE)))
        writes = [
            self._threads.submit(self._send, *each) for each in enumerate(schedule, self.sent)
        ]
        self.sent += len(writes)
        latencies, lateness = Latencies(), Latencies()
        for write in writes:
            answered_s, sent_s = write.result()
            latencies.record(answered_s)
            lateness.record(sent_s)
        return latencies, lateness

    def _send(self, number: int, due: float) -> tuple[float, float]:
        value = number.to_bytes(NUMBER_BYTES) + _LOAD.filler
        batch = encode_batch([Record(0, time.time_ns() // 10**6, None, value, [])])
        connection = self._idle.get()
        try:
            connection.send_batches({0: batch})
            sent = perf_counter()
            connection.await_acknowledgement()
            return perf_counter() - due, sent - due
        finally:
            self._idle.put(connection)


def _schedule() -> Iterator[float]:
    """Yield the time at which each record is due, once that time has come."""
    for due in itertools.count(perf_counter(), 1 / _RATE):
        sleep_until(due)
        yield due
