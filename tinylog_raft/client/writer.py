"""Appends exactly once. Each batch carries a producer id and a sequence, which a retry repeats."""

import asyncio
import itertools
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tinylog_raft import errors
from tinylog_raft.client import batching
from tinylog_raft.client.api import Api
from tinylog_raft.client.values import Ack
from tinylog_raft.records.batch import next_sequence, read_header, sign

_IN_FLIGHT_MAX = 64
# After a topic grows, keys are spread over the old number of partitions for at most this long.
_LAYOUT_AGE_S = 10.0
# A request gets this long to be sent before encoding takes over the event loop.
_DISPATCH_S = 0.0005


class _Layout(NamedTuple):
    partitions: int
    max_batch_bytes: int
    expires_at: float


class _Producer(NamedTuple):
    """A producer id with one batch in flight at a time. Each concurrent append takes its own."""

    id: int
    sequence: int


class Writer:
    """Splits appended records into batches, and sends each partition's batches in order.

    It keeps a pool of idle producer ids for each partition, and caches each topic's partition count
    and batch limit.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._layouts: dict[str, _Layout] = {}
        self._idle: defaultdict[tuple[str, int], list[_Producer]] = defaultdict(list)
        self._in_flight = asyncio.Semaphore(_IN_FLIGHT_MAX)
        self._turns = itertools.count(random.randrange(1 << 16))

    def forget(self, topic: str) -> None:
        self._layouts.pop(topic, None)

    async def append(
        self, topic: str, items: Sequence[batching.Item], partition: int | None, expect: int | None
    ) -> list[Ack]:
        self._api.check_open()
        if not items:
            return []
        try:
            batches, order = await self._prepare(topic, items, partition, expect)
        except (errors.UnknownTopicError, errors.BatchTooLargeError):
            self.forget(topic)  # The topic may have gained partitions, or a higher limit.
            batches, order = await self._prepare(topic, items, partition, expect)
        acks: dict[int, list[Ack]] = {index: [] for index in batches}
        failures: list[errors.TinylogError] = []

        async def send_all(index: int) -> None:
            try:
                waiting = iter(batches[index])
                batch = next(waiting, None)
                while batch is not None and not failures:
                    count = read_header(batch).record_count
                    sending = self.send(topic, index, batch, expect)
                    if isinstance(batches[index], list):
                        base, batch = await sending, next(waiting, None)
                    else:
                        base, batch = await _encode_meanwhile(sending, waiting)
                    acks[index] += map(Ack, itertools.repeat(index), range(base, base + count))
            except errors.TinylogError as error:
                failures.append(error)

        if order is None:
            await send_all(*batches)
        else:
            await asyncio.gather(*map(send_all, batches))
        if failures:
            self.forget(topic)
            cause = max(failures, key=lambda error: isinstance(error, errors.UnknownOutcomeError))
            if written := sum(map(len, acks.values())):
                raise errors.UnknownOutcomeError(
                    f"only {written} of {len(items)} records are known to be written: {cause}"
                ) from cause
            raise cause
        if order is None:
            return acks.popitem()[1]
        remaining = {index: iter(its_acks) for index, its_acks in acks.items()}
        return [next(remaining[index]) for index in order]

    async def _prepare(
        self, topic: str, items: Sequence[batching.Item], partition: int | None, expect: int | None
    ) -> tuple[Mapping[int, Iterable[bytearray]], list[int] | None]:
        layout = self._layouts.get(topic)
        if layout is None or layout.expires_at < time.monotonic():
            await self._new_producer(topic)
            layout = self._layouts[topic]
        keyless = next(self._turns) % layout.partitions
        only = keyless if partition is None else partition
        is_bulk = len(items) > 1 and expect is None and 0 <= only < layout.partitions
        if is_bulk and batching.are_plain(items, layout.max_batch_bytes):
            return {only: batching.plain_batches(items, layout.max_batch_bytes)}, None
        by_partition, order = batching.sort_out(items, partition, layout.partitions, keyless)
        if expect is not None and partition is None and layout.partitions > 1:
            raise errors.InvalidRequestError("expect_offset belongs to a partition; name one")
        batches: dict[int, list[bytearray]] = {index: [] for index in by_partition}
        for index, records in by_partition.items():
            for batch in batching.encode(records, layout.max_batch_bytes, expect is not None):
                batches[index].append(batch)
                if len(items) > 1:
                    await asyncio.sleep(0)
        return batches, order

    async def _new_producer(self, topic: str) -> _Producer:
        producer_id, partitions, max_batch_bytes, _ = await self._api.new_producer(topic)
        self._layouts[topic] = _Layout(
            partitions, max_batch_bytes, time.monotonic() + _LAYOUT_AGE_S
        )
        return _Producer(producer_id, 0)

    async def send(self, topic: str, index: int, batch: bytearray, expect: int | None) -> int:
        """Append one batch under an idle producer id, and return its first offset."""
        async with self._in_flight:
            idle = self._idle[topic, index]
            while True:
                producer = idle.pop() if idle else await self._new_producer(topic)
                try:
                    return await self._send_as(producer, topic, index, batch, expect)
                except (errors.OutOfSequenceError, errors.UnknownProducerError):
                    if not producer.sequence:
                        raise
                    idle.clear()  # The topic was recreated, or it has forgotten its idle producers.

    async def _send_as(
        self, producer: _Producer, topic: str, index: int, batch: bytearray, expect: int | None
    ) -> int:
        """Send a batch as `producer`, which is used again only if its next sequence is known."""
        sign(batch, producer.id, producer.sequence)
        doubts: list[errors.TinylogError] = []
        try:
            offset = await self._api.append(topic, index, batch, doubts, expect)
        except errors.UnknownOutcomeError:
            raise
        except errors.TinylogError as error:
            is_conflict = isinstance(error, errors.OffsetConflictError)
            if doubts and not _is_lost(error, expect):
                raise errors.UnknownOutcomeError(
                    f"an attempt may have been written ({doubts[-1]}), and the next was "
                    f"refused: {error}"
                ) from error
            if is_conflict and not doubts:
                self._idle[topic, index].append(producer)
            raise
        following = next_sequence(producer.sequence, read_header(batch).record_count)
        self._idle[topic, index].append(_Producer(producer.id, following))
        return offset


async def _encode_meanwhile(
    sending: Awaitable[int], batches: Iterator[bytearray]
) -> tuple[int, bytearray | None]:
    """Encode the next batch while the cluster commits this one."""
    task = asyncio.ensure_future(sending)
    try:
        await asyncio.wait([task], timeout=_DISPATCH_S)
        following = next(batches, None)
        return await task, following
    finally:
        task.cancel()


def _is_lost(error: errors.TinylogError, expect: int | None) -> bool:
    """Tell whether another writer's record is committed at the expected offset.

    If so, no earlier attempt of ours can ever be committed.
    """
    return (
        isinstance(error, errors.OffsetConflictError)
        and expect is not None
        and (error.high_watermark or 0) > expect
    )
