"""Keeping only the newest record of each key, a few records at a time.

Only committed records in sealed segments are looked at. Offsets never change, batches are never
merged, and markers stay. Batches that lose every record become one gap, except each producer's
last five, whose headers are how another replica recognises a retry.
"""

import hashlib
from collections.abc import Generator, Iterator
from itertools import compress

from tinylog_raft.records.batch import (
    COMPRESSION_MASK,
    NO_TIMESTAMP,
    Buffer,
    Header,
    gap,
    read_header,
    seal,
)
from tinylog_raft.records.compression import compress_in_steps
from tinylog_raft.records.slices import Slice, slices_of
from tinylog_raft.storage import checkpoint
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.producers import IN_FLIGHT_MAX
from tinylog_raft.storage.rewrite import Draft
from tinylog_raft.storage.segment import Hole, Segment

KEYS_MAX = 200_000  # About 25 MB. A pass covers as much of the log as has this many.
_LONG_KEY_BYTES = 32
_GAP_OFFSETS_MAX = 1 << 30
_READ_BYTES = 64 << 10
_BATCH_COST = 8  # In records.
_BYTES_PER_RECORD = 512  # Take as long as a record does.
_GZIP_BYTES_PER_RECORD = 64

# A pass yields how much work it just did, in records, or a path to sync before it goes on.
# It must be abandoned if the log's revision changes while it waits.
Steps = Generator[int | str, None, None]


def is_due(log: Log, tombstone_age_ms: int, patience_ms: int) -> bool:
    sealed = _sealed(log)
    if not sealed or log.damaged:
        return False
    dirty = [segment for segment in sealed if segment.end.offset > log.compacted_to]
    dirty_bytes = sum(segment.size for segment in dirty)
    # A pass copies what is clean as well, so wait until that is worth it.
    if dirty and (
        3 * dirty_bytes >= sum(segment.size for segment in sealed)
        or log.age_ms(dirty[0]) > patience_ms
    ):
        return True
    return any(
        segment.first_tombstone is not None
        and segment.first_tombstone < _tombstone_limit(log, segment, tombstone_age_ms)
        for segment in sealed
    )


def _sealed(log: Log) -> list[Segment]:
    sealed = []
    for segment in log.segments:
        if segment.end > log.high_watermark or not log.durability.is_saved(segment):
            break
        sealed.append(segment)
    return sealed


def _tombstone_limit(log: Log, segment: Segment, tombstone_age_ms: int) -> int:
    """Dropped too soon, a tombstone would never reach a replica that still has its key."""
    return log.tombstones_before if log.age_ms(segment) > tombstone_age_ms else 0


def _identity(key: bytes) -> bytes:
    if len(key) <= _LONG_KEY_BYTES:
        return key
    return hashlib.blake2b(key, digest_size=_LONG_KEY_BYTES + 1).digest()


class _Kept:
    """What is left of one batch. The records keep their bytes, and so their offsets."""

    def __init__(self) -> None:
        self.count = 0
        self.first_tombstone: int | None = None
        self._timestamps: list[int] = []  # The newest of each slice.
        self._body = bytearray()

    def add(self, part: Slice, keeps: list[bool]) -> None:
        if any(keeps):
            self.count += sum(keeps)
            self._timestamps.append(max(compress(part.timestamps, keeps)))
            for run in (part.body,) if all(keeps) else part.only(keeps):
                self._body += run

    def as_batch(self, old: Header) -> Generator[int, None, Buffer]:
        newest = max(self._timestamps, default=NO_TIMESTAMP)
        header = old._replace(record_count=self.count, max_timestamp=newest)
        if not self.count:
            return seal(header._replace(attributes=0))
        body = yield from compress_in_steps(
            header.attributes & COMPRESSION_MASK, self._body, _GZIP_BYTES_PER_RECORD
        )
        return seal(header, body)


class Pass:
    def __init__(self, log: Log, tombstone_age_ms: int, may_merge: bool) -> None:
        self._log = log
        self._tombstone_age_ms = tombstone_age_ms
        self._may_merge = may_merge
        self._newest: dict[bytes, int] = {}
        self._until = log.compacted_to
        self._remembered: set[int] = set()
        self._gap: Header | None = None

    def steps(self) -> Steps:
        log, sealed = self._log, _sealed(self._log)
        yield from self._find_newest(sealed)
        waiting = [segment for segment in sealed if segment.start.offset < self._until]
        saved = checkpoint.load(waiting[-1]) if waiting else None
        histories = (saved.load_producers() if saved else log.producers).batches.values()
        self._remembered = {
            stored.base_offset
            for history in histories
            for stored in (history[-IN_FLIGHT_MAX:] if saved else history)
        }
        while waiting:
            draft, olds = Draft(log, waiting[0]), list[Segment]()
            while waiting and (not olds or self._can_merge_more(draft.segment)):
                olds.append(waiting.pop(0))
                yield from self._copy(olds[-1], draft)
            self._close_gap(draft)
            draft.flush()
            yield draft.path
            draft.segment.compacted_to = self._until
            draft.replace(olds)

    def _can_merge_more(self, merged: Segment) -> bool:
        # A merged segment is as young as its last part, which would keep tombstones for ever.
        is_small = 2 * merged.size < self._log.segment_bytes
        return self._may_merge and is_small and merged.first_tombstone is None

    def _batches(self, segment: Segment) -> Iterator[tuple[Header, memoryview]]:
        at, position = 0, segment.start
        while at < segment.size:
            run = self._log.read_or_hole(segment, at, position, _READ_BYTES)
            if isinstance(run, Hole):
                raise DamageFoundError
            yield from run.batches()
            at, position = at + len(run.data), run.end

    def _find_newest(self, sealed: list[Segment]) -> Steps:
        newest = self._newest
        for segment in sealed:
            for header, batch in self._batches(segment) if segment.end.offset > self._until else ():
                for part in slices_of(header, batch) if header.end_offset > self._until else ():
                    if part.offsets[-1] >= self._until:
                        if len(newest) >= KEYS_MAX:
                            return  # Even within a batch; the next pass goes on from here.
                        for key, offset in zip(part.keys(), part.offsets, strict=True):
                            if key is not None:
                                newest[_identity(key)] = offset
                        self._until = part.offsets[-1] + 1
                    yield _cost(part)
                self._until = max(self._until, header.end_offset)
                if len(newest) >= KEYS_MAX:
                    return
                yield _BATCH_COST

    def _copy(self, segment: Segment, draft: Draft) -> Steps:
        limit = min(self._until, _tombstone_limit(self._log, segment, self._tombstone_age_ms))
        for header, batch in self._batches(segment):
            kept = _Kept()
            for part in slices_of(header, batch):
                self._filter(part, limit, kept)
                yield _cost(part)
            if kept.count or header.is_epoch_marker or header.base_offset in self._remembered:
                self._close_gap(draft)
                if kept.count < header.record_count:
                    batch = memoryview((yield from kept.as_batch(header)))
                draft.add(read_header(batch), batch)
                if draft.segment.first_tombstone is None:
                    draft.segment.first_tombstone = kept.first_tombstone
            else:
                self._widen_gap(draft, header)
            yield _BATCH_COST

    def _filter(self, part: Slice, tombstone_limit: int, kept: _Kept) -> None:
        keeps = []
        for key, offset, has_value in zip(part.keys(), part.offsets, part.has_values, strict=True):
            if key is None:
                keeps.append(True)  # Nothing can replace it, and it was acknowledged.
            elif not has_value and offset < tombstone_limit:
                keeps.append(False)
            else:
                keeps.append(self._newest.get(_identity(key), -1) <= offset)
                if keeps[-1] and not has_value and kept.first_tombstone is None:
                    kept.first_tombstone = offset
        kept.add(part, keeps)

    def _widen_gap(self, draft: Draft, emptied: Header) -> None:
        if self._gap and emptied.end_offset - self._gap.base_offset > _GAP_OFFSETS_MAX:
            self._close_gap(draft)
        first = self._gap or emptied
        self._gap = first._replace(last_offset_delta=emptied.end_offset - first.base_offset - 1)

    def _close_gap(self, draft: Draft) -> None:
        if self._gap:
            batch = gap(self._gap.base_offset, self._gap.end_offset, self._gap.epoch)
            draft.add(read_header(batch), batch)
            self._gap = None


class DamageFoundError(Exception):
    """The pass is over; the log now has a hole to mend first."""


def _cost(part: Slice) -> int:
    """By the expanded size, which the stored size says nothing of."""
    return part.count + len(part.body) // _BYTES_PER_RECORD
