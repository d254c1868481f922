"""Searches the partitions that this node leads, from their newest records back.

It always continues with the partition whose next record is the newest, so the matches come in
order of time, and a search that stops early has read no more than it had to.
"""

import asyncio
import contextlib
import heapq
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterator
from time import monotonic
from typing import NamedTuple

import msgspec

from tinylog_raft.broker.broker import Broker
from tinylog_raft.broker.records import PartitionReader
from tinylog_raft.errors import (
    BatchTooLargeError,
    OffsetOutOfRangeError,
    UnavailableError,
    UnreadableError,
    to_json,
)
from tinylog_raft.net.loop_budget import LoopBudget
from tinylog_raft.records.batch import Header
from tinylog_raft.records.json_lines import as_json
from tinylog_raft.records.matching import Filter, record_at, size_of
from tinylog_raft.records.previews import HEADERS_SHOWN, preview_json
from tinylog_raft.records.runs import HEADERS_MAX, batches_in
from tinylog_raft.records.slices import Slice, slices_of

ANSWER_BYTES_ENOUGH = 4 << 20

_SEARCH_S = 0.5  # A request searches for this long, once it has looked at every partition.
_FIRST_LOOK_S = 5.0
_WORK_S, _REST_S = 0.01, 0.005
_READ_BYTES = 64 << 10
_STEP_BYTES = 1 << 20
_STEP_BATCHES = 1024
_PREVIEW_HEADERS_MAX = 1000
_NEWEST = 1 << 63

_Batches = list[tuple[Header, memoryview]]


class Search(NamedTuple):
    topic: str
    filter: Filter
    most: int
    preview: int | None  # Keys, values and headers are cut to this many bytes.
    # With `until`, a search first covers the offsets before the first record that is too new. The
    # time index finds that at once. It then covers the rest, where a record may have come late.
    is_for_late_records: bool


class Span(NamedTuple):
    """The offsets to search in one partition. An `end` of None is the last stable offset."""

    partition: int
    start: int
    end: int | None


class Match(msgspec.Struct, array_like=True):
    timestamp: int
    partition: int
    offset: int
    size: int
    record: msgspec.Raw = msgspec.Raw()  # As JSON.


class Progress(msgspec.Struct, array_like=True):
    """The search went back from `began` to `reached`, and is finished once that is `start`."""

    start: int
    began: int
    reached: int
    total: int  # The offsets that the whole search has to cover.


class Scanned(msgspec.Struct):
    matches: list[Match] = []
    horizon: int | None = None  # The time of the newest record that is left, if any is.
    progress: dict[int, Progress] = {}
    failures: dict[int, dict[str, object]] = {}  # The error of each partition that has one.


class Pace:
    """Lets all of a node's searches together take only a part of its time.

    They also open one batch at a time, since a compressed one may expand a thousandfold.
    """

    def __init__(self) -> None:
        self.one_batch = asyncio.Lock()
        self._rested_at = 0.0

    async def rest_if_due(self, budget: LoopBudget) -> None:
        if monotonic() - self._rested_at > _WORK_S:
            await asyncio.sleep(_REST_S)
            await budget.yield_if_spent()
            self._rested_at = monotonic()


class _Partition:
    def __init__(self, index: int, reader: PartitionReader, progress: Progress) -> None:
        self.index = index
        self.reader = reader
        self.progress = progress
        self.read_to = progress.began  # Each match from here on is taken, or is in `found`.
        self.found: deque[Match] = deque()  # The newest comes first.
        self.time = _NEWEST  # The time of the records at `read_to`.
        self.reach = 1  # How many offsets the next step covers.

    @property
    def is_finished(self) -> bool:
        return not self.found and self.read_to <= self.progress.start

    @property
    def rank(self) -> tuple[int, int]:
        return -(self.found[0].timestamp if self.found else self.time), self.index


class Scan:
    """One request's work on one leader. `hold` is told the size of the batch that is open."""

    def __init__(
        self,
        broker: Broker,
        budget: LoopBudget,
        pace: Pace,
        hold: Callable[[int], None],
        search: Search,
    ) -> None:
        self._broker = broker
        self._budget = budget
        self._pace = pace
        self._hold = hold
        self._search = search
        self._partitions: dict[int, _Partition] = {}
        self._result = Scanned()
        self._deadline = monotonic() + _FIRST_LOOK_S

    async def run(self, spans: list[Span]) -> Scanned:
        for span in spans:
            with self._noting_failure(span.partition):
                if monotonic() > self._deadline:
                    raise UnavailableError("the leader had no time left for this partition")
                self._partitions[span.partition] = partition = await self._open(span)
                await self._step(partition)
        self._deadline = monotonic() + _SEARCH_S
        await self._merge()
        result, taken = self._result, defaultdict[int, dict[int, Match]](dict)
        for match in result.matches:
            taken[match.partition][match.offset] = match
        for index in taken.keys() & self._partitions.keys():
            with self._noting_failure(index):
                await self._load(self._partitions[index], taken[index])
        for index, each in self._partitions.items():
            each.progress.reached = each.found[0].offset + 1 if each.found else each.read_to
            result.progress[index] = each.progress
        # Cleanup may have removed a record since it was found.
        result.matches = [m for m in result.matches if m.record and m.partition in result.progress]
        return result

    @contextlib.contextmanager
    def _noting_failure(self, index: int) -> Iterator[None]:
        """A partition that cannot be read must not hide the records of the others."""
        try:
            yield
        except (UnavailableError, UnreadableError) as error:
            self._partitions.pop(index, None)
            self._result.failures[index] = to_json(error)

    async def _open(self, span: Span) -> _Partition:
        search = self._search
        reader = PartitionReader(self._broker, self._budget, search.topic, span.partition)
        stable = reader.end().offset

        async def first_since(timestamp: int) -> int:
            found = await reader.first_since(timestamp)
            return found.offset if found else stable

        start = max(span.start, reader.log_start)
        end = stable if span.end is None else min(span.end, stable)
        if search.filter.since is not None:
            start = max(start, await first_since(search.filter.since))
        total = max(end - start, 0)
        if search.filter.until is not None and search.is_for_late_records:
            start = max(start, await first_since(search.filter.until))
        elif search.filter.until is not None:
            end = min(end, await first_since(search.filter.until))
        return _Partition(span.partition, reader, Progress(min(start, end), end, end, total))

    async def _merge(self) -> None:
        matches, size = self._result.matches, 0
        ranks = sorted(p.rank for p in self._partitions.values() if not p.is_finished)
        while ranks and len(matches) < self._search.most and size < ANSWER_BYTES_ENOUGH:
            partition = self._partitions[ranks[0][1]]
            if partition.found:
                matches.append(partition.found.popleft())
                size += matches[-1].size
            elif monotonic() > self._deadline:
                break
            else:
                with self._noting_failure(partition.index):
                    await self._step(partition)
            if partition.is_finished or partition.index not in self._partitions:
                heapq.heappop(ranks)
            else:
                heapq.heapreplace(ranks, partition.rank)
        self._result.horizon = -ranks[0][0] if ranks else None

    async def _step(self, partition: _Partition) -> None:
        """Search the next older batches. Few matches are kept, since few may be needed."""
        room, since = min(partition.reach, self._search.most), self._search.filter.since
        start, batches = await self._read_back(partition)
        for header, batch in reversed(batches):
            if header.record_count and (since is None or header.max_timestamp >= since):
                partition.found += await self._matches(partition, header, batch, room)
                partition.time = header.max_timestamp
            if len(partition.found) >= room:
                last = partition.found[-1]
                partition.read_to, partition.time = last.offset, last.timestamp
                return
            partition.read_to = max(header.base_offset, partition.progress.start)
            if monotonic() > self._deadline:
                return
        partition.read_to = min(partition.read_to, start)

    async def _read_back(self, partition: _Partition) -> tuple[int, _Batches]:
        """Return an offset, and the batches from there to `read_to`.

        A log can only be read forward, so this guesses how far back a step's bytes reach.
        """
        end, progress = partition.read_to, partition.progress
        offset = start = max(end - partition.reach, progress.start)
        batches: _Batches = []
        size = 0
        while offset < end:
            await self._pace.rest_if_due(self._budget)
            if size > 2 * _STEP_BYTES or len(batches) > 2 * _STEP_BATCHES:
                offset = start = (offset + end) // 2
                batches, size, partition.reach = [], 0, end - start
            try:
                data = await partition.reader.batches_at(offset, _READ_BYTES * (end - offset > 1))
            except OffsetOutOfRangeError:  # Retention has deleted the oldest records meanwhile.
                offset = start = progress.start = min(partition.reader.log_start, end)
                batches, size = [], 0
                continue
            if not data:
                raise UnavailableError("the partition's end has moved back; try again")
            for header, batch in batches_in(data):
                if offset < end:
                    batches.append((header, batch))
                    offset, size = header.end_offset, size + header.size
        if size < _STEP_BYTES // 2 and len(batches) < _STEP_BATCHES // 2:
            partition.reach *= 2
        elif len(batches) == 1:  # A larger reach costs nothing while it ends in the same batch.
            partition.reach = min(2 * partition.reach, self._search.most)
        return start, batches

    async def _matches(
        self, partition: _Partition, header: Header, batch: memoryview, room: int
    ) -> list[Match]:
        """Return a batch's last matches, the newest first, to fill `found` up to `room`."""
        search, found = self._search, deque[Match](maxlen=room - len(partition.found))
        size_max = _NEWEST if search.preview is None else search.preview * 2 * (1 + HEADERS_SHOWN)
        async with self._opening():
            async for part in self._slices(header, batch):
                rows = search.filter.rows(part, partition.progress.start, partition.read_to)
                for row in rows[-room:]:
                    time, size = part.timestamps[row], min(size_of(part, row), size_max)
                    found.append(Match(time, partition.index, part.offsets[row], size))
        return list(reversed(found))

    async def _load(self, partition: _Partition, matches: dict[int, Match]) -> None:
        """Read the records of the matches that are in the answer."""
        read_to = 0
        for offset in sorted(matches):
            if offset < read_to:
                continue
            try:
                data = await partition.reader.batches_at(offset, 0)
            except OffsetOutOfRangeError:
                continue
            for header, batch in batches_in(data):
                read_to = header.end_offset
                await self._load_batch(partition.index, header, batch, matches)

    async def _load_batch(
        self, index: int, header: Header, batch: memoryview, matches: dict[int, Match]
    ) -> None:
        async with self._opening():
            async for part in self._slices(header, batch):
                for row in [row for row, offset in enumerate(part.offsets) if offset in matches]:
                    matches[part.offsets[row]].record = self._encode(index, header, part, row)
                    await self._pace.rest_if_due(self._budget)

    def _encode(self, index: int, header: Header, part: Slice, row: int) -> msgspec.Raw:
        topic, preview = self._search.topic, self._search.preview
        headers_max = HEADERS_MAX if preview is None else _PREVIEW_HEADERS_MAX
        record, header_count = record_at(header, part, row, headers_max)
        if preview is not None:
            shown: object = preview_json(topic, index, record, header_count, preview)
        elif header_count > headers_max:
            raise BatchTooLargeError(
                f"offset {record.offset} of {topic}-{index} has over {headers_max} headers; "
                "ask for a preview, or read its raw batch"
            )
        else:
            shown = next(as_json(topic, index, [record]))
        return msgspec.Raw(msgspec.json.encode(shown))

    @contextlib.asynccontextmanager
    async def _opening(self) -> AsyncIterator[None]:
        async with self._pace.one_batch:
            try:
                yield
            finally:
                self._hold(0)

    async def _slices(self, header: Header, batch: memoryview) -> AsyncIterator[Slice]:
        for part in slices_of(header, batch):
            self._hold(memoryview(part.body.obj).nbytes)
            yield part
            await self._pace.rest_if_due(self._budget)
