"""A producer on librdkafka's default settings, which shows how long a fault holds up writes."""

import math
import secrets
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import Self

from confluent_kafka import KafkaError, Message, Producer

from tinylog_bench.load import NUMBER_BYTES, Load
from tinylog_bench.read_back import read_back
from tinylog_bench.table import figure
from tinylog_bench.topics import BenchError, Topic, default_config
from tinylog_raft.testing.waiting import wait_for

# This stands for a time that reached its bound. It is longer than any time that was measured.
OVER = math.inf
_RECORD_BYTES = 100


def seconds(value: float, bound_s: float) -> str:
    return f"over {bound_s:g}" if value >= bound_s else figure(value)


class SteadyProducer:
    """Writes numbered records to a topic's partitions in turn, at a fixed rate, on a thread.

    A record's wait lasts from the time at which it was due until its acknowledgement.
    """

    def __init__(
        self, topic: Topic, rate: float, settings: Mapping[str, int | bool] | None = None
    ) -> None:
        config = default_config(topic.brokers) | dict(settings or {})
        self._topic = topic
        self._rate = rate
        self._load = Load(_RECORD_BYTES, idempotence=bool(config.get("enable.idempotence")))
        self._key = secrets.token_bytes(4)  # This tells its records from another producer's.
        self._producer = Producer(config)
        self._waits: list[float] = []  # A record's wait is OVER until it is acknowledged.
        self._failure: KafkaError | None = None
        self._is_done = threading.Event()

    def __enter__(self) -> Self:
        """Begin to write, once each partition has acknowledged an empty record."""
        for partition in range(self._topic.partitions):
            self._producer.produce(self._topic.name, b"", partition=partition)
        if self._producer.flush(self._load.timeout_s):
            raise BenchError(f"the first writes got no answer in {self._load.timeout_s:g}s")
        self._zero = perf_counter()
        self._pool = ThreadPoolExecutor(1)
        self._writing = self._pool.submit(self._write)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_done.set()
        self._pool.shutdown()
        self._producer.purge()

    def longest_wait_s(self, since: float, until: float, bound_s: float) -> float:
        """Wait for the records that are due between two moments, and return their longest wait.

        Return OVER as soon as one of them has waited for `bound_s`.
        """
        first, last = (max(0, int((at - self._zero) * self._rate)) for at in (since, until))
        numbers = range(first, last + 1)

        def is_known() -> bool:
            if self._writing.done():
                self._writing.result()
            pending = (n for n in numbers if n >= len(self._waits) or self._waits[n] == OVER)
            oldest = next(pending, None)
            return oldest is None or perf_counter() - self._due(oldest) >= bound_s

        wait_for(is_known, "acknowledgements", math.inf)
        waits = self._waits[first : last + 1]
        return max(waits) if len(waits) == len(numbers) and max(waits) < bound_s else OVER

    def read_back(self) -> None:
        """Check that every acknowledged record is stored. Call this after the producer's end."""
        self._writing.result()
        unacknowledged = {number for number, wait in enumerate(self._waits) if wait == OVER}
        read_back(self._topic, self._load, len(self._waits), None, unacknowledged, self._key)

    def _due(self, number: int) -> float:
        return self._zero + number / self._rate

    def _write(self) -> None:
        while not self._is_done.is_set():
            if self._failure is not None:
                raise BenchError(f"a write failed: {self._failure.str()}")
            number = len(self._waits)
            if (left_s := self._due(number) - perf_counter()) > 0 or not self._send(number):
                self._producer.poll(max(left_s, 0.001))

    def _send(self, number: int) -> bool:
        value = number.to_bytes(NUMBER_BYTES) + self._load.filler
        partition, report = number % self._topic.partitions, partial(self._note, number)
        try:
            self._producer.produce(self._topic.name, value, self._key, partition, report)
        except BufferError:
            return False
        self._waits.append(OVER)
        return True

    def _note(self, number: int, error: KafkaError | None, _: Message) -> None:
        if error is None:
            self._waits[number] = perf_counter() - self._due(number)
        else:
            self._failure = error
