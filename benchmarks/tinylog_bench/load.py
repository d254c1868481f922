"""Writes numbered records through confluent-kafka, and times their acknowledgements.

At a fixed rate the load is open-loop: each record is due at a set time, and its latency counts from
then. A stall therefore shows in every record that it held up, not only in the one in flight.
"""

import itertools
import math
import random
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from time import perf_counter

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from tinylog_bench.latency import Latencies
from tinylog_bench.topics import BenchError, Topic, client_config

NUMBER_BYTES = 8
TIMELINE_STEP_S = 0.05
# At full speed, timing every small record would make the client the bottleneck.
_TIMED_ONE_IN = 16
_SMALL_RECORD_BYTES = 16 << 10
_QUEUE_KIB = 16 << 10
# By default, a client that asks for the new leader a moment too soon asks again a second later.
_EAGER_RETRIES = {
    "retry.backoff.ms": 10,
    "retry.backoff.max.ms": 10,
    "topic.metadata.refresh.interval.ms": 20,
    "metadata.max.age.ms": 900_000,
}


@dataclass(frozen=True)
class Load:
    """What to write, and how fast.

    The load runs at full speed unless `rate` or `one_at_a_time` is set. It ends after `duration_s`
    or after `count` records.
    """

    record_bytes: int
    duration_s: float = math.inf
    count: int | None = None
    rate: float | None = None
    one_at_a_time: bool = False
    acks: str = "all"
    idempotence: bool = True  # This applies only with acks=all.
    # With `rate`, write for this long before time zero. Those records are checked but not timed.
    warm_up_s: float = 0.0
    timeout_s: float = 60.0
    eager_retries: bool = False
    # With `rate`, end the load when `alongside` returns, and keep `Outcome.samples`.
    ends_with_script: bool = False

    @property
    def is_idempotent(self) -> bool:
        return self.idempotence and self.acks == "all"

    @cached_property
    def filler(self) -> bytes:
        """The bytes that follow the number in each record."""
        return random.Random(0).randbytes(self.record_bytes - NUMBER_BYTES)


@dataclass
class Outcome:
    sent: int = 0
    elapsed_s: float = 0.0
    client_cpu_s: float = 0.0
    longest_stall_s: float = 0.0
    latencies: Latencies = field(default_factory=Latencies)
    # For each TIMELINE_STEP_S, this holds the worst latency in seconds of the records due in it.
    timeline: dict[int, float] = field(default_factory=dict)
    # Each sample is the time at which a record was due, and its latency.
    samples: list[tuple[float, float]] = field(default_factory=list)


def write(topic: Topic, load: Load, alongside: Callable[[float], None] | None = None) -> Outcome:
    """Run the load, and return once every record is acknowledged.

    `alongside` runs meanwhile on another thread, and is given time zero as a `perf_counter`.
    """
    try:
        return _Writer(topic, load).run(alongside)
    except KafkaException as error:
        raise BenchError(f"a write failed: {error.args[0].str()}") from None


def sleep_until(moment: float) -> None:
    if (left_s := moment - perf_counter()) > 0:
        time.sleep(left_s)


class _Writer:
    """Drives one producer through a `Load`, and collects the `Outcome` from its callbacks."""

    def __init__(self, topic: Topic, load: Load) -> None:
        self._topic = topic
        self._load = load
        self._outcome = Outcome()
        self._failure: KafkaError | None = None
        self._zero = self._last_ack = 0.0
        flat_out = not (load.rate or load.one_at_a_time)
        self._producer = Producer(
            client_config(topic.brokers)
            | {
                "acks": load.acks,
                "enable.idempotence": load.is_idempotent,
                "linger.ms": 5 if flat_out else 0,
                "message.max.bytes": max(10**6, load.record_bytes + 1024),
                "message.timeout.ms": max(10, round(load.timeout_s * 1000)),
                "queue.buffering.max.kbytes": max(_QUEUE_KIB, load.record_bytes // 256),
                "on_delivery": self._check,
            }
            | (_EAGER_RETRIES if load.eager_retries else {})
        )

    def run(self, alongside: Callable[[float], None] | None) -> Outcome:
        load = self._load
        # Write empty records first, so that connecting and getting a producer id are not timed.
        for partition in range(self._topic.partitions):
            self._producer.produce(self._topic.name, b"", partition=partition)
        self._flush()
        self._zero = perf_counter() + load.warm_up_s
        cpu_before_s = time.process_time()
        with ThreadPoolExecutor() as pool:
            script = pool.submit(alongside, self._zero) if alongside else None
            if load.rate:
                self._at_rate(load.rate, pool, script if load.ends_with_script else None)
            elif load.one_at_a_time:
                self._one_at_a_time()
            else:
                self._flat_out()
            self._flush()
            self._outcome.elapsed_s = perf_counter() - self._zero
            self._outcome.client_cpu_s = time.process_time() - cpu_before_s
            if script:
                script.result()
        return self._outcome

    def _numbers(self) -> Iterable[int]:
        return itertools.count() if self._load.count is None else range(self._load.count)

    def _at_rate(self, rate: float, pool: ThreadPoolExecutor, last: Future[None] | None) -> None:
        done = threading.Event()

        # Poll on another thread. The sender sleeps instead, because `poll` cannot wait for less
        # than a millisecond.
        def collect() -> None:
            while not done.is_set():
                self._producer.poll(0.02)

        collector = pool.submit(collect)
        warm_up = round(self._load.warm_up_s * rate)
        try:
            for number in self._numbers():
                due_s = (number - warm_up) / rate
                if due_s >= self._load.duration_s or self._failure or (last and last.done()):
                    break
                sleep_until(self._zero + due_s)
                self._send(number, self._zero + due_s if due_s >= 0 else None)
        finally:
            done.set()
            collector.result()

    def _one_at_a_time(self) -> None:
        for number in self._numbers():
            self._send(number, perf_counter())
            while not self._producer.poll(0.1):
                pass
            if self._is_over():
                break

    def _flat_out(self) -> None:
        stride = _TIMED_ONE_IN if self._load.record_bytes < _SMALL_RECORD_BYTES else 1
        for number in self._numbers():
            if number % stride:
                self._send(number, None)
                continue
            self._send(number, perf_counter())
            self._producer.poll(0)
            if self._is_over():
                break

    def _is_over(self) -> bool:
        return self._failure is not None or perf_counter() - self._zero >= self._load.duration_s

    def _send(self, number: int, due: float | None) -> None:
        topic = self._topic
        value = number.to_bytes(NUMBER_BYTES) + self._load.filler
        report = self._check if due is None else partial(self._time, due)
        while True:
            try:
                self._producer.produce(topic.name, value, None, number % topic.partitions, report)
                break
            except BufferError:
                self._producer.poll(0.005)
        self._outcome.sent += 1

    def _check(self, error: KafkaError | None, _: Message) -> None:
        if error is not None and self._failure is None:
            self._failure = error

    def _time(self, due: float, error: KafkaError | None, message: Message) -> None:
        now, outcome = perf_counter(), self._outcome
        self._check(error, message)
        outcome.latencies.record(now - due)
        if self._load.ends_with_script:
            outcome.samples.append((due, now - due))
        outcome.longest_stall_s = max(outcome.longest_stall_s, now - max(due, self._last_ack))
        self._last_ack = now
        step = int((due - self._zero) / TIMELINE_STEP_S)
        outcome.timeline[step] = max(outcome.timeline.get(step, 0.0), now - due)

    def _flush(self) -> None:
        # Each record times out by itself, unless its request is stuck in flight.
        unanswered = self._producer.flush(self._load.timeout_s + 5)
        if self._failure is not None:
            raise KafkaException(self._failure)
        if unanswered:
            raise BenchError(f"{unanswered:,} writes got no answer in {self._load.timeout_s:g}s")
