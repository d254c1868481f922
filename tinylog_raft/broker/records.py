"""Appends and reads that wait for their answer, on the node that leads the partition.

A leader may have been deposed unawares. So "the log ends here" is said only once it is confirmed,
while "this offset is taken" needs only that the record there is committed.
"""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from tinylog_raft.broker.broker import Broker
from tinylog_raft.core import partitions
from tinylog_raft.errors import (
    NotEnoughReplicasError,
    NotLeaderError,
    OffsetConflictError,
    OffsetOutOfRangeError,
    OutOfSequenceError,
    TinylogError,
    UnknownOutcomeError,
    UnknownProducerError,
)
from tinylog_raft.net.loop_budget import LoopBudget
from tinylog_raft.records.batch import Buffer
from tinylog_raft.records.record import Record
from tinylog_raft.records.restoring import continuing
from tinylog_raft.records.runs import batches_in, records_in
from tinylog_raft.records.validate import check_batch
from tinylog_raft.replication.leader import Leader

T = TypeVar("T")

COMMIT_WAIT_S = 10.0
_CONFIRM_WAIT_S = 2.0
_READ_BYTES_MAX = 2 << 20  # More would hold up the event loop. One batch may still be larger.
_RECORD_BYTES_GUESS = 4096
_LOOK_BACK_MAX = 1024


class Run(NamedTuple):
    """Whole batches, so the first may begin before `offset`."""

    data: Buffer
    offset: int
    next_offset: int
    high_watermark: int


class LedPartition:
    """For one request. Its methods raise NotLeaderError once the leadership is over."""

    def __init__(self, broker: Broker, topic: str, index: int) -> None:
        self._broker = broker
        self._leader: Leader = partitions.leader_of(broker.core, topic, index)
        self._log = self._leader.log
        self._name = self._leader.partition.name
        self._check_still_leading()

    async def append(self, batch: memoryview, expect_offset: int | None = None) -> int:
        """The offset of the batch's first record, once it is committed."""
        outcome: asyncio.Future[int | UnknownOutcomeError] = asyncio.Future()
        core, done = self._broker.core, partial(_settle, outcome)
        append = partial(partitions.append, core, self._leader, batch, True, COMMIT_WAIT_S, done)
        try:
            if expect_offset is not None:
                await self._require_end(batch, expect_offset)
            self._step(append)  # Nothing may be awaited between that comparison and this.
        except (OutOfSequenceError, UnknownProducerError):
            await self._confirm()  # A leader that was replaced lacks what its successor took.
            raise
        offset = await outcome
        if isinstance(offset, UnknownOutcomeError):
            raise offset
        return offset

    async def restore(self, run: Buffer, end: int | None) -> int:
        """Append batches at their own offsets. Returns the log's end, once that is committed."""
        core, start = self._broker.core, self._log.end.offset
        try:
            for batch in continuing(start, run, end):
                self._step(partial(partitions.append_checked, core, self._leader, batch))
                self._check_still_leading()
            reached = self._log.end.offset
            if reached and not await self._wait_for_commit(reached - 1, COMMIT_WAIT_S):
                raise NotEnoughReplicasError(f"{self._name} did not commit in time")
        except TinylogError as error:
            if self._log.end.offset == start:
                raise
            raise UnknownOutcomeError(f"some batches may be written; then, {error}") from None
        return reached

    async def _require_end(self, batch: memoryview, expected: int) -> None:
        """Returns if the log ends there, or if the batch is a retry of one that it holds."""
        log, header = self._log, check_batch(batch)
        is_certain = False
        while log.end.offset != expected:
            if header.producer_id >= 0:
                if log.producers.find_duplicate(header):
                    return
                if log.damaged:  # A hole can hide this very batch.
                    raise UnknownOutcomeError(f"{self._name} is damaged; see `tinylog status`")
            if log.high_watermark.offset > expected or (is_certain and log.end.offset < expected):
                end = log.high_watermark.offset
                conflict = OffsetConflictError(
                    f"{self._name} ends at {end}, not {expected}; nothing was appended"
                )
                conflict.high_watermark = end
                raise conflict
            if log.end.offset < expected:
                await self._confirm()
                is_certain = True
            elif not await self._wait_for_commit(expected, COMMIT_WAIT_S):
                # A failover could still drop the record there, and then nobody would have won.
                raise NotEnoughReplicasError(f"{self._name} did not commit in time; try again")

    async def read(self, offset: int | None, most: int, wait_s: float, budget: LoopBudget) -> Run:
        """Batches that hold `most` records, or fewer. None is the oldest offset."""
        leader = self._leader
        if offset is not None and offset > self._log.end.offset:
            await self._confirm()
        start = leader.log_start if offset is None else offset
        if wait_s > 0 and leader.log_start <= start <= self._log.end.offset:
            await self._wait_for_commit(start, wait_s)
        await budget.yield_if_spent()  # All that wait for one commit wake together.
        self._check_still_leading()
        end = leader.committed_end()
        if offset is None:
            start = leader.log_start
        try:
            data = self._read(start, min(most * _RECORD_BYTES_GUESS, _READ_BYTES_MAX))
        except OffsetOutOfRangeError as error:
            error.log_start, error.high_watermark = leader.log_start, end
            raise
        size, next_offset = 0, start
        for header, _ in batches_in(data):
            size, next_offset = size + header.size, header.end_offset
            most -= header.record_count - max(start - header.base_offset, 0)
            if most <= 0:
                break
        return Run(data[:size], start, next_offset, end)

    async def latest(self, budget: LoopBudget) -> Record | None:
        await self._confirm()
        await budget.yield_if_spent()
        self._check_still_leading()
        end, reach = self._leader.committed_end(), 1
        # Compaction can leave the last offsets without records.
        while end > self._leader.log_start:
            offset = start = max(end - reach, self._leader.log_start)
            found: list[Record] = []
            while offset < end:
                for header, batch in batches_in(self._read(offset, 0)):
                    records = records_in(batch, offset, end - offset, on_node=True)
                    found += (record for record in records if record.offset < end)
                    offset = header.end_offset
            if found:
                return found[-1]
            end, reach = start, min(2 * reach, _LOOK_BACK_MAX)
            await asyncio.sleep(0)
            self._check_still_leading()
        return None

    def _read(self, offset: int, max_bytes: int) -> Buffer:
        return partitions.read(self._broker.core, self._leader, offset, max_bytes)

    async def _confirm(self) -> None:
        outcome: asyncio.Future[TinylogError | None] = asyncio.Future()
        self._step(lambda: self._leader.confirm(_CONFIRM_WAIT_S, partial(_settle, outcome)))
        if doubt := await outcome:
            raise doubt
        self._check_still_leading()

    async def _wait_for_commit(self, offset: int, timeout_s: float) -> bool:
        changed = asyncio.Event()
        self._leader.watchers[changed.set] = None
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    while self._log.high_watermark.offset <= offset:
                        await changed.wait()
                        changed.clear()
                        self._check_still_leading()
        finally:
            del self._leader.watchers[changed.set]
        self._check_still_leading()
        return self._log.high_watermark.offset > offset

    def _check_still_leading(self) -> None:
        replicas = None if self._broker.has_ended else self._broker.core.replicas
        if not replicas or replicas.leaders.get(self._leader.partition.id) is not self._leader:
            raise NotLeaderError(f"this node no longer leads {self._name}")

    def _step(self, action: Callable[[], None]) -> None:
        try:
            action()
        except TinylogError:
            raise
        except Exception as error:
            self._broker.fail(error)  # The rules may be half-way through a change.
            raise UnknownOutcomeError("the node has failed; see its log") from error
        finally:
            self._broker.end_turn()


def _settle(future: asyncio.Future[T], outcome: T) -> None:
    if not future.done():  # Its request may have been cancelled.
        future.set_result(outcome)
