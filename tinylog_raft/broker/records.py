"""The core's appends and reads as coroutines, for the requests that are served by a task."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NamedTuple

from tinylog_raft.broker.broker import Broker
from tinylog_raft.core.api.append_request import ACKS_ALL, AppendRequest
from tinylog_raft.core.api.led_partition import Done, Found, NotInMemoryError
from tinylog_raft.core.api.partitions import COMMIT_WAIT_S
from tinylog_raft.errors import EndNotKnownError, TinylogError, UnknownOutcomeError
from tinylog_raft.net.loop_budget import LoopBudget
from tinylog_raft.protocol.transactions import Producer, Sender
from tinylog_raft.records.batch import Buffer
from tinylog_raft.records.record import Record
from tinylog_raft.records.runs import batches_in, records_in

_READ_BYTES_MAX = 2 << 20  # More would hold up the event loop. One batch may still be larger.
_RECORD_BYTES_GUESS = 4096
_LOOK_BACK_MAX = 1024


class _Append(AppendRequest):
    __slots__ = ("_done", "_sender")

    def __init__(
        self,
        topic: str,
        index: int,
        sender: Sender | None,
        done: Callable[[int | TinylogError], None],
    ) -> None:
        super().__init__(topic, index, ACKS_ALL, COMMIT_WAIT_S)
        self._sender = sender
        self._done = done

    def sender(self, producer: Producer) -> Sender | None:
        return self._sender

    def on_written(self, outcome: int | UnknownOutcomeError) -> None:
        self._done(outcome)

    def on_refused(self, error: TinylogError) -> None:
        self._done(error)


async def append(
    broker: Broker,
    topic: str,
    index: int,
    batch: memoryview,
    expect_offset: int | None,
    sender: Sender | None = None,
) -> int:
    """The offset of the batch's first record, once it is committed."""
    return await broker.ask(
        lambda done: broker.partitions.append(
            _Append(topic, index, sender, done), batch, expect_offset
        )
    )


async def restore(broker: Broker, topic: str, index: int, batches: Buffer, end: int | None) -> int:
    """Append batches at their own offsets. Returns the log end, once that is committed."""
    return await broker.ask(
        lambda done: broker.partitions.restore(topic, index, batches, end, done)
    )


class Run(NamedTuple):
    """Whole batches, so the first may begin before `offset`."""

    data: Buffer
    offset: int
    next_offset: int
    high_watermark: int  # For `read_committed`, it is the last stable offset.


class PartitionReader:
    """Serves one request from a partition that this node leads, and shares the event loop.

    It never returns a marker. Its methods raise NotLeaderError once the leadership has ended.
    """

    def __init__(
        self,
        broker: Broker,
        budget: LoopBudget,
        topic: str,
        index: int,
        epoch: int | None = None,
        read_committed: bool = True,
    ) -> None:
        self._read_committed = read_committed
        self._broker = broker
        self._budget = budget
        self._query = broker.query
        self._partition = broker.query(broker.partitions.leading, topic, index, epoch)

    # Records.

    async def read(self, offset: int | None, most: int, wait_s: float) -> Run:
        """Batches that hold `most` records, or fewer. An offset of None is the log start."""
        partition = self._partition
        if offset is not None:
            await self._broker.wait(lambda done: partition.confirm_range(offset, done))
        start = partition.log_start if offset is None else offset
        if wait_s > 0 and partition.log_start <= start <= partition.log_end:
            await self._wait_for_commit(start, wait_s)
        await self._budget.yield_if_spent()  # All that wait for one commit wake together.
        while True:
            try:
                return self._read_run(offset, most)
            except NotInMemoryError as miss:
                await self._wait_for_load(miss)

    def _read_run(self, offset: int | None, most: int) -> Run:
        partition = self._partition
        end = self._end(partition.committed_end)
        start = partition.log_start if offset is None else offset
        data = self._read(start, min(most * _RECORD_BYTES_GUESS, _READ_BYTES_MAX))
        size, next_offset = 0, start
        for header, _ in batches_in(data):
            size, next_offset = size + header.size, header.end_offset
            most -= header.record_count - max(start - header.base_offset, 0)
            if most <= 0:
                break
        if next_offset >= end:  # A client takes this page for the last.
            self._query(partition.latest_offset)
        return Run(data[:size], start, next_offset, end)

    async def batches_at(self, offset: int, max_bytes: int) -> Buffer:
        """The batch that holds `offset`, and as many of the next ones as fit in `max_bytes`."""
        while True:
            try:
                return self._read(offset, max_bytes)
            except NotInMemoryError as miss:
                await self._wait_for_load(miss)

    async def latest(self) -> Record | None:
        """The last record. No record that was acknowledged before this call comes after it."""
        partition = self._partition
        await self._broker.wait(partition.confirm_leadership)
        await self._budget.yield_if_spent()
        end, reach = self._end(partition.latest_offset), 1
        # Compaction, markers and aborts can leave the last offsets without records.
        while end > partition.log_start:
            offset = start = max(end - reach, partition.log_start)
            found: Record | None = None
            while (offset := max(offset, partition.log_start)) < end:
                try:
                    data = self._read(offset, 0)
                except NotInMemoryError as miss:
                    await self._wait_for_load(miss)
                    continue
                if not data:  # A repair has found an open transaction, which now holds it back.
                    raise EndNotKnownError(f"{partition.name} was just repaired; try again")
                for header, batch in batches_in(data):
                    for record in records_in(batch, offset, end - offset, on_node=True):
                        found = record if record.offset < end else found
                    offset = header.end_offset
                await self._budget.yield_if_spent()
            if found:
                return found
            end, reach = start, min(2 * reach, _LOOK_BACK_MAX)
            await asyncio.sleep(0)
            self._query(partition.check_current)
        return None

    def _end(self, high_watermark: Callable[[], int]) -> int:
        end = self._query(high_watermark)
        return self._partition.known_stable_end(end) if self._read_committed else end

    def _read(self, offset: int, max_bytes: int) -> Buffer:
        partition = self._partition
        read = partition.read_committed if self._read_committed else partition.read
        result = self._query(read, offset, max_bytes)
        return result.visible() if partition.has_transactions else result.batches

    async def _wait_for_load(self, miss: NotInMemoryError) -> None:
        with contextlib.ExitStack() as waiting:
            await self._broker.wait(
                lambda done: waiting.callback(self._partition.wait_for_load(miss, done))
            )
        await self._budget.yield_if_spent()

    async def _wait_for_commit(self, offset: int, timeout_s: float) -> None:
        with contextlib.ExitStack() as waiting, contextlib.suppress(TimeoutError):

            def wait(done: Done) -> None:
                waiting.callback(
                    self._partition.wait_for_commit(offset, None, done, self._read_committed)
                )

            async with asyncio.timeout(timeout_s):
                await self._broker.wait(wait)

    # Offsets.

    @property
    def log_start(self) -> int:
        return self._partition.log_start

    def earliest(self) -> Found:
        return self._query(self._partition.earliest)

    def end(self) -> Found:
        return Found(self._end(self._partition.latest_offset), -1, self._partition.epoch)

    def epoch_end(self, epoch: int) -> tuple[int, int] | None:
        return self._query(self._partition.epoch_end, epoch)

    async def first_since(self, timestamp: int) -> Found | None:
        await self._budget.yield_if_spent()
        searched_to = 0
        while True:
            try:
                found = self._query(self._partition.first_since, timestamp, searched_to)
                is_readable = found and found.offset < self._end(self._partition.committed_end)
                return found if is_readable else None
            except NotInMemoryError as miss:
                searched_to = miss.searched_to
                await self._wait_for_load(miss)

    async def with_max_timestamp(self) -> Found | None:
        """The first record that has the largest timestamp."""
        bound = self._query(self._partition.timestamp_bound)
        if found := await self.first_since(bound):
            return found
        found = await self.first_since(0)
        while found and found.timestamp + 1 < bound:
            middle = (found.timestamp + bound) // 2
            if later := await self.first_since(middle):
                found = later
            else:
                bound = middle
        return found
