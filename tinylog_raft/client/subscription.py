"""`Subscription` and `AsyncSubscription`, which `subscribe` returns."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, Self

from tinylog_raft.client.kafka.cluster import Cluster
from tinylog_raft.client.kafka.coordinators import Coordinators, group_name
from tinylog_raft.client.kafka.following import Following
from tinylog_raft.client.kafka.isolation import Isolation, checked
from tinylog_raft.client.kafka.joining import Member
from tinylog_raft.client.kafka.membership import Membership
from tinylog_raft.client.kafka.offsets import Between, FromEnd
from tinylog_raft.client.kafka.reader import Reader
from tinylog_raft.client.kafka.topic import Topic
from tinylog_raft.client.threads import run_to_end
from tinylog_raft.client.values import ConsumerRecord, placed
from tinylog_raft.errors import TinylogError

logger = logging.getLogger(__name__)

Start = Literal["earliest", "latest"]
Source = Membership | Following

REBALANCE_S = 300  # A rebalance waits this long for a handler, like Kafka's max.poll.interval.ms.
_WAIT_S = 0.5
_TURN_S = 0.01  # With a backlog, other tasks get a turn this often.


class Subscription:
    """An endless iterator over some topics' records, for one thread at a time.

    A record is finished when the program asks for more, or calls `commit`. So the record that was
    in hand at an exception or a `break` is delivered again.
    """

    def __init__(
        self,
        cluster: Cluster,
        topics: str | Sequence[str],
        group: str | None,
        start: Start,
        auto_commit: bool,
        isolation: Isolation,
    ) -> None:
        self._names = list(dict.fromkeys([topics] if isinstance(topics, str) else topics))
        if not self._names:
            raise ValueError("topics is empty; name at least one")
        if start not in ("earliest", "latest"):
            raise ValueError(f"start is 'earliest' or 'latest', not {start!r}")
        self._cluster = cluster
        self._group = None if group is None else group_name(group)
        self._start = start
        self._auto_commit = auto_commit
        self._isolation = checked(isolation)
        self._source: Source | None = None
        self._is_rewound = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(error)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ConsumerRecord:
        if (source := self._source) and (records := self._poll(source, 1, math.inf)):
            return records[0]
        raise StopIteration

    def poll(self, max_records: int = 500, *, wait: float = 1) -> list[ConsumerRecord]:
        """Return the records that are ready. Wait up to `wait` seconds for the first."""
        return self._poll(self._opened(), max_records, wait)

    def commit(self) -> None:
        """Commit every record that was handed out, and return once the group has the offsets.

        Raise ConflictError if the group has gone on without this member.
        """
        self._membership().commit()

    def close(self) -> None:
        """Commit the finished records, unless `auto_commit` is off, and leave the group.

        Any thread may call this. An iteration that is waiting then ends.
        """
        self._close(None)

    def _open(self) -> Self:
        topics = [self._cluster.topic(name) for name in self._names]
        # "The end" is looked up now, so that nothing appended after `subscribe` is skipped.
        starts = {topic.name: self._ends(topic) for topic in topics if self._start == "latest"}

        def open_reader(topic: Topic, partitions: list[int], resume: dict[int, int]) -> Reader:
            known = starts.get(topic.name, {}) | resume
            offsets = {index: known[index] for index in partitions if index in known}
            return Reader(topic, partitions, Between(), True, offsets, self._isolation)

        if self._group is None:
            self._source = Following(topics, open_reader)
        else:
            coordinators = self._cluster.coordinators(Coordinators)
            member = Member(self._group, topics, coordinators, REBALANCE_S)
            self._source = Membership(member, open_reader, logger.warning, self._auto_commit)
        self._cluster.closers.add(self.close)
        return self

    def _ends(self, topic: Topic) -> dict[int, int]:
        partitions = list(range(topic.partition_count))
        return Reader(topic, partitions, FromEnd(0), True, None, self._isolation).offsets()

    def _close(self, error: BaseException | None) -> None:
        source, self._source = self._source, None
        self._cluster.closers.discard(self.close)
        if source and not self._cluster.is_forked:
            source.close(error)

    def _opened(self) -> Source:
        if self._source is None:
            raise RuntimeError("the subscription is not open; use it inside its `with` block")
        return self._source

    def _poll(self, source: Source, most: int, wait: float) -> list[ConsumerRecord]:
        self._finish(source, most)
        deadline = time.monotonic() + wait
        while not (records := _take(source, most)) and (wait_s := self._pause_s(deadline)):
            source.wait(wait_s)
        return records

    def _finish(self, source: Source, max_records: int) -> None:
        if max_records < 1:
            raise ValueError(f"max_records is at least 1, not {max_records}")
        self._cluster.check_process()  # A fork has none of the threads, so it would wait for ever.
        source.finish()
        self._is_rewound = False

    def _pause_s(self, deadline: float) -> float:
        return min(max(deadline - time.monotonic(), 0), _WAIT_S) if self._source else 0

    def _membership(self) -> Membership:
        self._cluster.check_process()
        if not isinstance(source := self._opened(), Membership):
            raise ValueError("only a subscription with a group has offsets to commit")
        return source

    # What a transaction calls.

    def _check_can_transact(self) -> None:
        if self._membership().auto_commit:
            raise ValueError(
                "subscribe with auto_commit=False, or offsets would also be committed outside the "
                "transaction"
            )

    def _check_can_append(self) -> None:
        if self._is_rewound:
            raise RuntimeError(
                "the last transaction failed, so its records will be delivered again; read from "
                "the subscription before appending, or their results would be written twice"
            )

    def _rewind(self) -> None:
        if isinstance(self._source, Membership):
            self._is_rewound |= self._source.rewind()


class AsyncSubscription:
    """A `Subscription` for `async with` and `async for`. Cancelling a wait loses no record."""

    def __init__(self, blocking: Subscription) -> None:
        self._blocking = blocking
        # Many idle subscriptions would fill the event loop's own executor.
        self._waiter = ThreadPoolExecutor(1, "tinylog-wait")
        self._turn_ends_at = 0.0

    async def __aenter__(self) -> Self:
        try:
            await run_to_end(self._blocking._open)
        except asyncio.CancelledError:
            await self.close()
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            await run_to_end(self._blocking._close, error)
        finally:
            self._waiter.shutdown(wait=False)

    def __aiter__(self) -> Self:
        self._blocking._opened()
        return self

    async def __anext__(self) -> ConsumerRecord:
        if (source := self._blocking._source) and (
            records := await self._poll(source, 1, math.inf)
        ):
            return records[0]
        raise StopAsyncIteration

    async def poll(self, max_records: int = 500, *, wait: float = 1) -> list[ConsumerRecord]:
        """Return the records that are ready. Wait up to `wait` seconds for the first."""
        return await self._poll(self._blocking._opened(), max_records, wait)

    async def commit(self) -> None:
        """Commit every record that was handed out, and return once the group has the offsets."""
        await run_to_end(self._blocking.commit)

    async def close(self) -> None:
        """Commit the finished records, unless `auto_commit` is off, and leave the group."""
        await self.__aexit__(None, None, None)

    async def _poll(self, source: Source, most: int, wait: float) -> list[ConsumerRecord]:
        self._blocking._finish(source, most)
        if (now := time.monotonic()) > self._turn_ends_at:
            await asyncio.sleep(0)
            self._turn_ends_at = time.monotonic() + _TURN_S
        pause_s = self._blocking._pause_s
        while not (records := _take(source, most)) and (wait_s := pause_s(now + wait)):
            await asyncio.wrap_future(self._waiter.submit(source.wait, wait_s))
        return records


def _take(source: Source, most: int) -> list[ConsumerRecord]:
    """Return the records that are ready, without waiting."""
    records: list[ConsumerRecord] = []
    try:
        while len(records) < most and (page := source.take(most - len(records))):
            records += placed(*page.place, page.records)
            if not records:
                source.finish()  # The offsets move past markers and aborted records.
    except TinylogError:
        if not records:  # Otherwise they are handed out first, and the next call raises.
            raise
    return records
