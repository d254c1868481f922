"""`Transaction` and `AsyncTransaction`, which `transaction` returns."""

import asyncio
import random
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Self

from tinylog_raft import errors
from tinylog_raft.client import batching
from tinylog_raft.client.kafka.cluster import Cluster
from tinylog_raft.client.kafka.coordinators import checked_name
from tinylog_raft.client.kafka.exchange import PAUSE_MAX_S
from tinylog_raft.client.kafka.topic import Topic
from tinylog_raft.client.kafka.transactions import TransactionalProducer
from tinylog_raft.client.subscription import Subscription
from tinylog_raft.client.threads import run_to_end
from tinylog_raft.client.values import Data, Headers, NewRecord
from tinylog_raft.records.record import Record


class Producers:
    """A client's producer for each transactional id. Threads take turns with each."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._locks: dict[str, threading.Lock] = {}
        self._producers: dict[str, TransactionalProducer] = {}

    @contextmanager
    def use(self, name: str) -> Iterator[TransactionalProducer]:
        self._cluster.check_open()
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._producers:
                self._producers[name] = TransactionalProducer(name, self._cluster)
            yield self._producers[name]

    def abort_soon(self, name: str) -> None:
        """Abort what a failed commit left open, as soon as the cluster answers.

        This cannot be left to the next transaction. A subscription waits for pending offsets before
        it hands out the record that would start one.
        """

        def abort() -> None:
            with suppress(errors.TinylogError, RuntimeError):  # It is fenced, or it was closed.
                while True:
                    with suppress(errors.UnavailableError), self.use(name) as producer:
                        producer.abort()
                        return
                    time.sleep(PAUSE_MAX_S)

        threading.Thread(target=abort, name="tinylog-abort", daemon=True).start()


@dataclass
class _Unsent:
    topic: Topic
    keyless: int  # The records without a key share this partition.
    records: defaultdict[int, list[Record]] = field(default_factory=lambda: defaultdict(list))

    def batches(self) -> dict[int, list[bytearray]]:
        limit = self.topic.max_batch_bytes
        return {p: list(batching.encode(each, limit, False)) for p, each in self.records.items()}


class Transaction:
    """Collects records in a `with` block, and commits them all or none when the block ends.

    Nothing is sent before then, so a slow block holds back no reader.
    """

    def __init__(self, producers: Producers, name: str, subscription: Subscription | None) -> None:
        self._producers = producers
        self._name = checked_name(name, "a transactional id")
        self._subscription = subscription
        self._unsent: dict[str, _Unsent] | None = None

    def __enter__(self) -> Self:
        if self._subscription:
            self._subscription._check_can_transact()
        with self._rewinding_on_failure(), self._producers.use(self._name) as producer:
            producer.begin()
        self._unsent = {}
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        unsent, self._unsent = self._opened(), None
        if error is None:
            with self._rewinding_on_failure():
                self._commit({name: each.batches() for name, each in unsent.items()})
        elif self._subscription:
            self._subscription._rewind()

    def append(
        self,
        topic: str,
        value: Data | None,
        *,
        key: Data | None = None,
        headers: Headers = (),
        timestamp: int | None = None,
        partition: int | None = None,
    ) -> None:
        """Add a record to the transaction."""
        self.append_many(topic, [NewRecord(value, key, headers, timestamp)], partition=partition)

    def append_many(
        self, topic: str, records: Iterable[Data | NewRecord], *, partition: int | None = None
    ) -> None:
        """Add the records to the transaction, in order."""
        if self._subscription:
            self._subscription._check_can_append()
        items, unsent = batching.listed(records), self._look_up(topic)
        count = unsent.topic.partition_count
        for index, added in batching.sort_out(items, partition, count, unsent.keyless)[0].items():
            unsent.records[index] += added

    def _opened(self) -> dict[str, _Unsent]:
        if self._unsent is None:
            raise RuntimeError("the transaction is not open; use it inside its `with` block")
        return self._unsent

    def _look_up(self, name: str) -> _Unsent:
        if name not in (unsent := self._opened()):
            with self._producers.use(self._name) as producer:
                topic = producer.topic(name)
            unsent.setdefault(name, _Unsent(topic, random.randrange(topic.partition_count)))
        return unsent[name]

    def _commit(self, batches: dict[str, dict[int, list[bytearray]]]) -> None:
        offsets = self._subscription._membership().committing() if self._subscription else None
        with offsets or nullcontext() as progress, self._producers.use(self._name) as producer:
            producer.begin()
            try:
                for topic, its_batches in batches.items():
                    producer.write(topic, its_batches)
                producer.commit(progress)
            except BaseException as error:
                self._producers.abort_soon(self._name)
                if not isinstance(error, errors.TinylogError):
                    # After Ctrl-C or a signal, the program would exit before that thread is done.
                    with suppress(errors.TinylogError):
                        producer.abort()
                raise

    @contextmanager
    def _rewinding_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self._subscription:
                self._subscription._rewind()
            raise


class AsyncTransaction:
    """A `Transaction` for `async with`. Cancelling does not stop a commit that has begun."""

    def __init__(self, blocking: Transaction) -> None:
        self._blocking = blocking

    async def __aenter__(self) -> Self:
        with self._blocking._rewinding_on_failure():
            await run_to_end(self._blocking.__enter__)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await run_to_end(self._blocking.__exit__, kind, error, traceback)

    async def append(
        self,
        topic: str,
        value: Data | None,
        *,
        key: Data | None = None,
        headers: Headers = (),
        timestamp: int | None = None,
        partition: int | None = None,
    ) -> None:
        """Add a record to the transaction."""
        record = NewRecord(value, key, headers, timestamp)
        await self.append_many(topic, [record], partition=partition)

    async def append_many(
        self, topic: str, records: Iterable[Data | NewRecord], *, partition: int | None = None
    ) -> None:
        """Add the records to the transaction, in order."""
        if topic not in self._blocking._opened():
            await asyncio.to_thread(self._blocking._look_up, topic)
        self._blocking.append_many(topic, records, partition=partition)
