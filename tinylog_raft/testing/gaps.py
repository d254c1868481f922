"""Measures how long one fault keeps a producer and a consumer waiting."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import closing
from typing import Any, Self

from tinylog_raft.testing.clients import RecordingProducer, RecordingReader
from tinylog_raft.testing.history import HistoryWriter, Problem
from tinylog_raft.testing.waiting import wait_for

SEND_INTERVAL_S = 0.05
_POLL_S = 0.01


class Waits:
    """Keeps the records that are still awaited, and the longest time that one has waited."""

    def __init__(self, partitions: int) -> None:
        self.counts_from = math.inf  # Only the records sent from then on count for `longest_s`.
        self.longest_s = 0.0
        self._sent_at = [OrderedDict[int, float]() for _ in range(partitions)]
        self._served_until = [0.0] * partitions

    @property
    def served_until(self) -> float:
        """Every partition has served a record that was sent at this time or later."""
        return min(self._served_until)

    def begin(self, partition: int, record: int, now: float) -> None:
        self._sent_at[partition][record] = now

    def end(self, partition: int, record: int | None, now: float) -> None:
        """End this record's wait, and that of any failed record before it in its partition."""
        waiting = self._sent_at[partition]
        while record in waiting:
            _, sent_at = waiting.popitem(last=False)
            if sent_at >= self.counts_from:
                self.longest_s = max(self.longest_s, now - sent_at)
            self._served_until[partition] = sent_at


class GapMeter:
    """Runs a new producer and a new consumer on a thread, and times each record.

    New clients carry no back-off and no stale metadata over from an earlier fault.
    """

    def __init__(
        self, topic: str, ends: Sequence[int], config: dict[str, Any], history: HistoryWriter
    ) -> None:
        """The consumer starts at `ends`, which has an offset for each partition."""
        self.writes = Waits(len(ends))  # From the send to the acknowledgement.
        self.reads = Waits(len(ends))  # From the send until the consumer has the record.
        self._partitions = range(len(ends))
        self._history = history
        self._producer = RecordingProducer("gap-producer", topic, config, history)
        self._reader = RecordingReader("gap-reader", topic, config, history)
        self._reader.seek(dict(enumerate(ends)))
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gaps", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def served_until(self) -> float:
        return min(self.writes.served_until, self.reads.served_until)

    def begin(self, timeout_s: float) -> None:
        """Wait until the clients are connected and working, and count only the waits after that."""
        self.catch_up(timeout_s)
        self.writes.counts_from = self.reads.counts_from = time.monotonic()

    def catch_up(self, timeout_s: float) -> None:
        """Wait until a new record in every partition has been acknowledged and read."""
        now = time.monotonic()
        wait_for(lambda: self.served_until() > now, "clients with default settings", timeout_s)

    def _run(self) -> None:
        try:
            with closing(self._producer), closing(self._reader):
                while not self._stop.is_set():
                    self._send_and_poll()
        except Exception as error:
            self._history.add(Problem(f"the clients that measure gaps gave up: {error!r}"))

    def _send_and_poll(self) -> None:
        sent_at = time.monotonic()
        for partition in self._partitions:
            record = self._producer.send(partition)
            self.writes.begin(partition, record, sent_at)
            self.reads.begin(partition, record, sent_at)
        while time.monotonic() < sent_at + SEND_INTERVAL_S:
            runs = self._reader.poll(_POLL_S)
            self._producer.poll()
            now = time.monotonic()
            for partition, record in self._producer.last_acknowledged.items():
                self.writes.end(partition, record, now)
            for run in runs:
                for found in run.records:
                    self.reads.end(run.partition, found, now)
