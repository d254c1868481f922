"""Log compaction: keeps only the newest record of each key, working in small steps.

It reads only committed records in sealed segments. Offsets never change, batches are never merged,
and epoch markers stay. Adjacent batches that lose every record become one gap batch. The exception
is each producer's last five batches: their headers stay, because another replica needs them to
recognise a retry.

It stops at the last stable offset. It removes aborted records, and turns committed ones into plain
records. A marker is then needed only by the replicas that have not compacted that far.
"""

import hashlib
from collections.abc import Callable, Generator, Iterator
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
from tinylog_raft.records.markers import is_marker, settled
from tinylog_raft.records.slices import Slice, slices_of
from tinylog_raft.storage import checkpoint, isolation
from tinylog_raft.storage.changes import Change
from tinylog_raft.storage.file_reader import Load, retrying
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.producers import IN_FLIGHT_MAX
from tinylog_raft.storage.rewrite import Draft
from tinylog_raft.storage.segment import Hole, Segment

KEYS_MAX = 200_000  # About 25 MB. A pass stops reading the log once it has this many keys.
_LONG_KEY_BYTES = 32
_GAP_OFFSETS_MAX = 1 << 30
_READ_BYTES = 64 << 10
_BATCH_COST = 8  # The work of handling one batch, counted in records.
_BYTES_PER_RECORD = 512  # Handling this many bytes takes as long as handling one record.
_GZIP_BYTES_PER_RECORD = 64

# A pass yields the work that it just did, counted in records, or a path to sync, or a load to run.
# The caller resumes it only once the log has no unfinished change, and while it `is_current`.
Steps = Generator[int | str | Load, None, None]


def is_due(log: Log, tombstone_age_ms: int, patience_ms: int, min_lag_ms: int = 0) -> bool:
    sealed = _sealed(log, min_lag_ms)
    if not sealed or log.damaged:
        return False
    dirty = [segment for segment in sealed if segment.end.offset > log.compacted_to]
    dirty_bytes = sum(segment.size for segment in dirty)
    # A pass also copies the clean segments, so wait until enough is dirty to justify that.
    if dirty and (
        3 * dirty_bytes >= sum(segment.size for segment in sealed)
        or log.age_ms(dirty[0]) > patience_ms
    ):
        return True
    return any(
        segment.first_tombstone is not None
        and (
            segment.compacted_at is None  # An earlier release did not note the time.
            or segment.first_tombstone < _tombstone_limit(log, segment, tombstone_age_ms)
        )
        for segment in sealed
    )


def _sealed(log: Log, min_lag_ms: int) -> list[Segment]:
    """Return the leading segments that are stable, sealed, checkpointed and old enough."""
    sealed = []
    stable = isolation.last_stable(log)
    for segment in log.segments:
        if segment.end > log.high_watermark or not log.durability.is_saved(segment):
            break
        if segment.end.offset > stable:
            break
        if min_lag_ms and log.age_ms(segment) < min_lag_ms:
            break
        sealed.append(segment)
    return sealed


def _tombstone_limit(log: Log, segment: Segment, tombstone_age_ms: int) -> int:
    """Return the offset below which this segment's tombstones may be dropped.

    A tombstone that is dropped too soon would never reach a replica that still has its key. Nor
    would it reach a client that has read the key, which it could until the first compaction.
    """
    since = _compacted_at(segment)
    is_old = since is not None and log.now_ms - since > tombstone_age_ms
    return log.tombstones_before if is_old else 0


def _compacted_at(segment: Segment) -> int | None:
    return segment.compacted_at if segment.compacted_to >= segment.end.offset else None


def _identity(key: bytes) -> bytes:
    if len(key) <= _LONG_KEY_BYTES:
        return key
    return hashlib.blake2b(key, digest_size=_LONG_KEY_BYTES + 1).digest()


class _Kept:
    """The surviving records of one batch. They keep their bytes, and so their offsets."""

    def __init__(self) -> None:
        self.count = 0
        self.first_tombstone: int | None = None
        self._timestamps: list[int] = []  # The newest timestamp kept from each slice.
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
    """One compaction pass over a log.

    It first maps each key to its newest offset, starting where the last pass ended. It then copies
    the segments up to that point into drafts, leaving out replaced records, and swaps each draft
    in.
    """

    def __init__(
        self,
        log: Log,
        tombstone_age_ms: int,
        may_merge: bool,
        is_wanted: Callable[[], bool] = lambda: True,
        min_lag_ms: int = 0,
    ) -> None:
        self._log = log
        self._revision = log.revision
        self._is_wanted = is_wanted
        self._tombstone_age_ms = tombstone_age_ms
        self._may_merge = may_merge
        self._min_lag_ms = min_lag_ms
        self._newest: dict[bytes, int] = {}  # The newest offset of each key.
        self._until = log.compacted_to  # `_newest` covers the records before this offset.
        self._remembered: set[int] = set()  # Base offsets of the batches whose headers must stay.
        self._gap: Header | None = None  # The emptied batches that are not yet written as a gap.

    def is_current(self) -> bool:
        """Return whether the pass is still wanted, and only it has changed the segments."""
        return self._revision == self._log.revision and self._is_wanted()

    def steps(self) -> Steps:
        log, sealed = self._log, _sealed(self._log, self._min_lag_ms)
        yield from self._find_newest(sealed)
        waiting = [segment for segment in sealed if segment.start.offset < self._until]
        saved = (yield from retrying(checkpoint.load, waiting[-1])) if waiting else None
        producers = saved.load_producers() if saved else log.producers
        self._remembered = {
            stored.base_offset
            for history in producers.batches.values()
            for stored in (history[-IN_FLIGHT_MAX:] if saved else history)
        }
        self._remembered.update(last.offset for last in producers.transactions.markers.values())
        while waiting:
            draft, olds = Draft(log, waiting[0]), list[Segment]()
            while waiting and (not olds or self._can_merge_more(draft.segment)):
                olds.append(waiting.pop(0))
                yield from self._copy(olds[-1], draft)
            self._close_gap(draft)
            draft.flush()
            yield draft.path
            draft.segment.compacted_to = self._until
            log.changes.add(self._replace(draft, olds))
            yield 0

    def _replace(self, draft: Draft, olds: list[Segment]) -> Change[None]:
        since = _compacted_at(olds[-1])  # Only the last of them has tombstones left.
        draft.segment.compacted_at = self._log.now_ms if since is None else since
        is_replaced = yield from draft.replace(olds, self.is_current)
        self._revision = self._log.revision if is_replaced else -1

    def _can_merge_more(self, merged: Segment) -> bool:
        # A merged segment takes the age of its newest part. Merging one that has tombstones again
        # and again would keep them for ever.
        is_small = 2 * merged.size < self._log.segment_bytes and not merged.aborted.is_full
        return self._may_merge and is_small and merged.first_tombstone is None

    def _batches(self, segment: Segment) -> Iterator[tuple[Header, memoryview] | Load]:
        """Yield each batch, with aborted ones emptied and committed ones made plain."""
        log, at, position = self._log, 0, segment.start
        while at < segment.size:
            run = yield from retrying(log.read_or_hole, segment, at, position, _READ_BYTES)
            if isinstance(run, Hole):
                raise DamageFoundError
            aborted = yield from retrying(isolation.aborted_among, log, run.headers)
            if aborted is None:
                raise DamageFoundError
            for header, batch in run.batches():
                plain = settled(header, batch, header.base_offset in aborted)
                yield header if plain is batch else read_header(plain), plain
            at, position = at + len(run.data), run.end

    def _find_newest(self, sealed: list[Segment]) -> Steps:
        newest = self._newest
        for segment in sealed:
            for found in self._batches(segment) if segment.end.offset > self._until else ():
                if isinstance(found, Load):
                    yield found
                    continue
                header, batch = found
                has_news = header.end_offset > self._until and not is_marker(header)
                for part in slices_of(header, batch) if has_news else ():
                    if part.offsets[-1] >= self._until:
                        if len(newest) >= KEYS_MAX:
                            return  # This may be within a batch. The next pass resumes here.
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
        for found in self._batches(segment):
            if isinstance(found, Load):
                yield found
                continue
            header, batch = found
            kept = _Kept()
            if is_marker(header):
                kept.count = int(self._needs_marker(header))
            for part in () if is_marker(header) else slices_of(header, batch):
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

    def _needs_marker(self, header: Header) -> bool:
        """A replica that has not compacted past a marker may still have its records."""
        offset = header.base_offset
        return offset >= self._log.tombstones_before or offset in self._remembered

    def _filter(self, part: Slice, tombstone_limit: int, kept: _Kept) -> None:
        keeps = []
        for key, offset, has_value in zip(part.keys(), part.offsets, part.has_values, strict=True):
            if key is None:
                # It was acknowledged, and no record can replace one without a key.
                keeps.append(True)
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
    """The pass found a hole and has ended. The hole must be repaired first."""


def _cost(part: Slice) -> int:
    """Return the work in a slice, by its decompressed size. The stored size says little."""
    return part.count + len(part.body) // _BYTES_PER_RECORD
