"""The steady, moderate load of a verify run."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, Protocol, Self

from tinylog_raft.testing.clients import RecordingProducer, RecordingReader
from tinylog_raft.testing.history import FINAL_READER, Fault, HistoryWriter, Problem
from tinylog_raft.testing.one_try import OneTryProducer
from tinylog_raft.testing.waiting import WaitTimeoutError, wait_for

IDEMPOTENT_PRODUCERS = 2
TAILING_READERS = 2
SEND_INTERVAL_S = 0.025
BURST_RECORDS_MAX = 8
REREAD_INTERVAL_S = 0.5
UNACKNOWLEDGED_MAX = 2000

# These clients give up on a node quickly, so that they recover between brief faults.
_QUICK = {
    "socket.timeout.ms": 4000,
    "socket.connection.setup.timeout.ms": 2000,
    "reconnect.backoff.max.ms": 500,
    "retry.backoff.max.ms": 300,
    "topic.metadata.refresh.interval.ms": 2000,
}
_WRITING = _QUICK | {"request.timeout.ms": 3000, "linger.ms": 2}
_READING = _QUICK | {
    "fetch.wait.max.ms": 200,
    "fetch.error.backoff.ms": 100,
    "fetch.queue.backoff.ms": 50,
    "max.partition.fetch.bytes": 1 << 16,
    "queued.min.messages": 2000,
}

_Producer = RecordingProducer | OneTryProducer


class _Client(Protocol):
    name: str

    def close(self) -> None: ...


class _Reader(_Client, Protocol):
    def poll(self, timeout_s: float) -> object: ...


class Workload:
    """Runs producers and readers, each on its own thread, and records them in the history.

    Two producers are idempotent, and a third tries each record once. Two readers follow the ends of
    the partitions, and a third rereads old records.
    """

    def __init__(
        self, topic: str, partitions: int, config: dict[str, Any], history: HistoryWriter, seed: int
    ) -> None:
        self._topic = topic
        self._partitions = range(partitions)
        self._reading = reading = config | _READING
        writing = config | _WRITING
        self._history = history
        self._seed = seed
        self._stop_sending = threading.Event()
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self._producers: list[_Producer] = [
            RecordingProducer(f"producer{number}", topic, writing, history)
            for number in range(1, IDEMPOTENT_PRODUCERS + 1)
        ]
        brokers = config["bootstrap.servers"].split(",")
        self._producers.append(OneTryProducer("one-try", topic, brokers, history))
        self._tailers = [
            RecordingReader(f"reader{number}", topic, reading, history)
            for number in range(1, TAILING_READERS + 1)
        ]
        self._rereader = RecordingReader("rereader", topic, reading, history)

    def __enter__(self) -> Self:
        for producer in self._producers:
            self._spawn(self._produce, producer)
        for reader in self._tailers:
            reader.seek(dict.fromkeys(self._partitions, 0))
            self._spawn(self._tail, reader)
        self._spawn(self._reread, self._rereader)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    @property
    def acknowledged(self) -> int:
        return sum(producer.acknowledged for producer in self._producers)

    def begin_faults(self, announce: Callable[[Fault], None]) -> None:
        """A workload that has faults of its own injects them from now until `drain`."""

    def wait_for_progress(self, timeout_s: float) -> None:
        """Wait until every partition has accepted and served a new record."""
        positions = self._tailers[0].positions
        before = {partition: positions[partition] for partition in self._partitions}
        wait_for(
            lambda: all(positions[partition] > offset for partition, offset in before.items()),
            "new records in every partition",
            timeout_s,
        )

    def drain(self, timeout_s: float) -> None:
        """Stop sending, and wait for an answer to all that was sent."""
        self._stop_sending.set()
        wait_for(
            lambda: not any(producer.unanswered for producer in self._producers),
            "the last acknowledgements",
            timeout_s,
        )

    def read_everything(self, ends: list[int], stall_timeout_s: float) -> None:
        reader = RecordingReader(FINAL_READER, self._topic, self._reading, self._history)
        with closing(reader):
            reader.seek(dict.fromkeys(self._partitions, 0))
            progressed = time.monotonic()
            while behind := [p for p, end in enumerate(ends) if reader.positions[p] < end]:
                if reader.poll(0.1):
                    progressed = time.monotonic()
                elif time.monotonic() - progressed > stall_timeout_s:
                    partition = behind[0]
                    raise WaitTimeoutError(
                        f"partition {partition} ends at {ends[partition]}, "
                        f"but cannot be read past {reader.positions[partition]}"
                    )

    def _spawn(self, work: Callable[[Any], None], client: _Client) -> None:
        def run() -> None:
            try:
                with closing(client):
                    work(client)
            except Exception as error:
                self._history.add(Problem(f"{client.name} gave up: {error!r}"))

        thread = threading.Thread(target=run, name=client.name, daemon=True)
        self._threads.append(thread)
        thread.start()

    def _produce(self, producer: _Producer) -> None:
        rng = random.Random(f"{self._seed} {producer.name}")
        while not self._stop.wait(rng.uniform(0, 2 * SEND_INTERVAL_S)):
            if not self._stop_sending.is_set() and producer.unanswered < UNACKNOWLEDGED_MAX:
                partition = rng.choice(self._partitions)
                for _ in range(rng.randint(1, BURST_RECORDS_MAX)):
                    producer.send(partition)
            producer.poll()

    def _tail(self, reader: _Reader) -> None:
        while not self._stop.is_set():
            reader.poll(0.1)

    def _reread(self, reader: RecordingReader) -> None:
        """Reread from random offsets.

        Old records are the ones that a flipped bit or a wrong election would change.
        """
        rng = random.Random(f"{self._seed} {reader.name}")
        while not self._stop.wait(REREAD_INTERVAL_S):
            ends = {p: self._tailers[0].positions[p] for p in self._partitions}
            reader.seek_anywhere(ends, rng)
            reader.poll(REREAD_INTERVAL_S)
