"""The load of `tinylog verify --workload transactions`."""

import random
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec
from confluent_kafka import Consumer, TopicPartition

from tinylog_raft.client import routes
from tinylog_raft.client.blocking import Client
from tinylog_raft.errors import UnavailableError
from tinylog_raft.testing.clients import READER_CONFIG, note_damage
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.history import (
    FINAL_READER,
    Checkpoint,
    Fault,
    HistoryWriter,
    Output,
    OutputRead,
)
from tinylog_raft.testing.injection import Injection
from tinylog_raft.testing.waiting import WaitTimeoutError, wait_for
from tinylog_raft.testing.worker import GROUP, OUTPUT
from tinylog_raft.testing.workers import COMMITS_BETWEEN_FAULTS, Workers
from tinylog_raft.testing.workload import Workload

ENDING_TIMEOUT_S = 60.0


class TransactionalWorkload(Workload):
    """Adds workers that copy the topic to another in transactions, and a reader of that output."""

    def __init__(
        self,
        topic: str,
        partitions: int,
        config: dict[str, Any],
        history: HistoryWriter,
        seed: int,
        cluster: Cluster,
        directory: Path,
    ) -> None:
        super().__init__(topic, partitions, config, history, seed)
        self._cluster = cluster
        self._stop_faults = threading.Event()
        brokers, log_path = config["bootstrap.servers"], directory / "workers.log"
        self._workers = Workers(brokers, topic, history, log_path, cluster.process_group)

    def __enter__(self) -> Self:
        self._workers.start()
        self._spawn(self._tail, self._output_reader("output-reader"))
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        self._stop_faults.set()
        super().__exit__()
        self._workers.close()

    def begin_faults(self, announce: Callable[[Fault], None]) -> None:
        def inject(workers: Workers) -> None:
            workers.inject(random.Random(f"{self._seed} workers"), announce, self._stop_faults)
            self._stop.wait()  # The workers go on without faults.

        self._spawn(inject, self._workers)

    def wait_for_progress(self, timeout_s: float) -> None:
        goal = self._workers.commits + COMMITS_BETWEEN_FAULTS
        super().wait_for_progress(timeout_s)
        wait_for(lambda: self._workers.commits >= goal, "the workers to commit", timeout_s)

    def checkpoint(self, run: Injection) -> None:
        run.settle()
        with self._workers.lock:
            run.announce(Fault("kill all workers", "only the timeout can end their transactions"))
            self._record_checkpoint()
            self._workers.start()

    def drain(self, timeout_s: float) -> None:
        self._stop_faults.set()
        with self._workers.lock:
            self._record_checkpoint()
            super().drain(timeout_s)

    def read_everything(self, ends: list[int], stall_timeout_s: float) -> None:
        def has_moved(before: list[int]) -> bool:
            self._workers.start()
            return self._offsets() != before

        super().read_everything(ends, stall_timeout_s)
        with suppress(WaitTimeoutError):  # The checker names the inputs that are left.
            while (offsets := wait_for(self._offsets, "the group's offsets")) != ends:
                wait_for(partial(has_moved, offsets), "the workers", stall_timeout_s)
        stable = self._record_checkpoint().last_stable
        with closing(self._output_reader(FINAL_READER)) as reader:
            reader.read_to(stable, stall_timeout_s)

    def _record_checkpoint(self) -> Checkpoint:
        """With no worker and no open transaction, the offsets and the output stand still."""

        def once_ended() -> Checkpoint | None:
            state = self._state()
            return None if state.open_ids or state.last_stable != state.ends else state

        self._workers.close()
        try:
            state = wait_for(once_ended, "the transactions to end", ENDING_TIMEOUT_S)
        except WaitTimeoutError:  # The checker names what is still open.
            state = wait_for(self._state, "the state of the output")
        self._history.add(state)
        return state

    def _state(self) -> Checkpoint:
        listed = self._cluster.admin.request(*routes.LIST_TRANSACTIONS)["transactions"]
        open_ids = [each["id"] for each in listed if each["open_for_ms"] is not None]
        partitions = self._cluster.admin.describe_topic(OUTPUT)["partitions"]
        ends, stable = ([p[key] for p in partitions] for key in ("high_watermark", "last_stable"))
        if None in ends or None in stable:
            raise UnavailableError(f"a partition of {OUTPUT} has no leader")
        return Checkpoint(self._offsets(), ends, stable, open_ids)

    def _offsets(self) -> list[int]:
        with Client(self._cluster.admin.brokers) as client:
            offsets = client.committed_offsets(GROUP, self._topic)
        return [offsets.get(partition, 0) for partition in self._partitions]

    def _output_reader(self, name: str) -> "_OutputReader":
        return _OutputReader(name, self._partitions, self._reading, self._history)


class _OutputReader:
    """Reads the output from its start with librdkafka, which shares no code with the workers."""

    def __init__(
        self, name: str, partitions: range, config: dict[str, Any], history: HistoryWriter
    ) -> None:
        self.name = name
        self._history = history
        self._places = [TopicPartition(OUTPUT, partition, 0) for partition in partitions]
        self._consumer = Consumer(config | READER_CONFIG | {"client.id": name, "group.id": name})
        self._consumer.assign(self._places)

    def poll(self, timeout_s: float) -> None:
        found: defaultdict[int, dict[int, Output]] = defaultdict(dict)
        for message in self._consumer.consume(5000, timeout_s):
            if message.error():
                note_damage(self.name, message, self._history)
            else:
                output = msgspec.json.decode(message.value() or b"", type=Output)
                found[message.partition() or 0][message.offset() or 0] = output
        for partition, outputs in found.items():
            self._history.add(OutputRead(self.name, partition, outputs))

    def read_to(self, ends: list[int], stall_timeout_s: float) -> None:
        def has_moved(before: list[int]) -> bool:
            self.poll(0.05)
            return self._positions() != before

        while any(map(int.__lt__, positions := self._positions(), ends)):
            what = f"a reader of the output at {positions} to reach {ends}"
            wait_for(partial(has_moved, positions), what, stall_timeout_s)

    def close(self) -> None:
        self._consumer.close()

    def _positions(self) -> list[int]:
        return [max(place.offset, 0) for place in self._consumer.position(self._places)]
