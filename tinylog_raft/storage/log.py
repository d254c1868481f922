"""One replica's log: append, read and truncate. Ranges are half-open.

Every batch is checked before it is returned, and bad bytes become holes, which `damage` repairs. If
an OSError escapes, the replica must stop. A full disk raises StorageError instead, and changes
nothing. Inside `with log.reader:`, a read or a truncation may raise NotInMemoryError, and can be
tried again.
"""

import contextlib
import errno
from bisect import bisect_right, insort
from collections.abc import Iterator
from typing import Any, TypeVar

from tinylog_raft.errors import StorageError, UnreadableError, invariant
from tinylog_raft.records.batch import (
    CONTROL,
    LENGTH_PREFIX_BYTES,
    Buffer,
    Header,
    epoch_marker,
    gap,
    read_header,
    stamp,
)
from tinylog_raft.storage import checkpoint, scans, spare
from tinylog_raft.storage.aborted import AbortedIndex
from tinylog_raft.storage.changes import Change, Changes
from tinylog_raft.storage.disk import Disk
from tinylog_raft.storage.durability import Durability
from tinylog_raft.storage.epochs import EpochMarker, Epochs
from tinylog_raft.storage.file_reader import FileReader, Loading, NotInMemoryError
from tinylog_raft.storage.gaps import JoinedRead
from tinylog_raft.storage.index import INTERVAL_BYTES, Index
from tinylog_raft.storage.log_end_page import Slot
from tinylog_raft.storage.log_start_snapshot import LogStartSnapshot
from tinylog_raft.storage.position import Position
from tinylog_raft.storage.search import find_hole
from tinylog_raft.storage.segment import DELETED, SCAN_BYTES, Hole, Run, Segment, valid_run

T = TypeVar("T")

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_RECENT_PLACES_MAX = 64
_READS_PAST_GAPS_MAX = 256
# Replicas note the same write up to a second apart, which is not worth saving a checkpoint for.
_AGE_GAIN_MIN_MS = 2000


class Log:
    """One replica of a partition, stored as a list of segment files.

    A leader calls `begin_epoch` and `append`. A follower calls `extend` and `truncate`. Clients
    read through `read_to_high_watermark`, and other replicas through `read_from`. The log keeps its
    epochs, indexes and producer state in step with its bytes. It does not decide what is committed:
    its owner sets `high_watermark`.

    A new `Log` is empty. `recovery.recover` opens one that is already on disk.
    """

    def __init__(self, disk: Disk, directory: str) -> None:
        self.disk = disk
        self.directory = directory
        self.segment_bytes = 128 << 20
        # It is never empty, and each segment starts where the one before it ends. `durability`
        # shares this list, so change it only in place.
        self.segments: list[Segment] = []
        self.reader = FileReader(disk)
        self.changes = Changes(disk)  # Until these finish, the files lag behind the segments.
        self.durability = Durability(
            disk, directory, self.segments, self.changes, self._describe_last_segment
        )
        self.log_end_slot: Slot | None = None  # This log's slot in the log-end page.
        self.now_ms = 0  # A recent reading of the node's `AgeClock`.
        self.backdated: list[Segment] = []  # Their checkpoints have an outdated write time.
        self.garbage: list[str] = []  # Files that the log's owner must remove, off the event loop.
        self.revision = 0  # It rises whenever anything but an append changes the segments.
        # The segment and byte position of recent log positions. Readers nearly always continue
        # where an append or a read ended, so this saves a search of the index.
        self._recent_places: dict[Position, tuple[Segment, int]] = {}
        self._last_indexed: Segment | None = None
        self._scans: dict[object, Loading[Any]] = {}  # Each is waiting for a load.
        self.start_at(LogStartSnapshot())

    def start_at(self, start: LogStartSnapshot) -> None:
        """Reset the state in memory to that of an empty log that begins at `start`."""
        self.segments[:] = [self.new_segment(start.start)]
        # `end` is the end of the last segment, and `high_watermark` is never past it.
        self.end = self.high_watermark = start.start
        self.epochs = Epochs()
        self.epochs.start_at(start.start)
        self.producers = start.load_producers()
        self.durability.start_at(start.start)
        # Below this offset, every replica has dropped what a tombstone deletes.
        self.tombstones_before = 0
        self.on_segments_changed()

    def new_segment(self, start: Position) -> Segment:
        return Segment(self.disk, self.directory, start, self.reader)

    def on_segments_changed(self) -> None:
        """Recompute what is derived from the segments. Call it after any change but an append."""
        invariant(self.end == self.segments[-1].end, "a log ends where its last segment ends")
        self.revision += 1
        self.damaged = bool(self.holes)
        self.compacted_to = min(segment.compacted_to for segment in self.segments)
        self._recent_places.clear()
        self._scans.clear()
        self.reader.forget()

    @property
    def start(self) -> Position:
        return self.segments[0].start

    @property
    def start_offset(self) -> int:
        return self.segments[0].start.offset

    @property
    def holes(self) -> list[Hole]:
        return [hole for segment in self.segments for hole in segment.holes]

    def add_hole(self, segment: Segment, hole: Hole) -> None:
        insort(segment.holes, hole)
        self.on_segments_changed()

    def set_time(self, now_ms: int) -> None:
        """Set the clock, and give the records appended since the last call this write time.

        An append does not use the previous reading, which may be from before a long pause. Nor does
        an age that was learned from another replica.
        """
        self.now_ms = now_ms
        for segment in self.segments:
            segment.fresh_at, segment.next_fresh_at = segment.next_fresh_at, segment.size
            if segment.written_at is None:
                segment.written_at = now_ms
                if segment is not self.segments[-1]:
                    self.backdated.append(segment)
            if segment.learned_age_ms:
                if segment.learned_age_ms > self.age_ms(segment) + _AGE_GAIN_MIN_MS:
                    segment.written_at = now_ms - segment.learned_age_ms
                    self.backdated.append(segment)
                segment.learned_age_ms = 0
        self.backdate_opening(self.age_ms(self.segments[-1]))

    def age_ms(self, segment: Segment) -> int:
        return 0 if segment.written_at is None else self.now_ms - segment.written_at

    @property
    def open_for_ms(self) -> int:
        """Roughly how long ago the last segment got its first record."""
        opened_at = self.segments[-1].opened_at
        return 0 if opened_at is None else self.now_ms - opened_at

    def backdate_opening(self, open_for_ms: int) -> None:
        """Note that the last segment, if it has records, has been open for at least this long."""
        last, opened_at = self.segments[-1], self.now_ms - max(open_for_ms, self.open_for_ms)
        last.opened_at = opened_at if self.end.offset > last.start.offset else None

    def discard(self, segments: list[Segment]) -> None:
        """Take the segments' files out of use. The owner removes those that end up in `garbage`."""
        self.durability.forget(segments)
        for segment in segments:
            checkpoint.remove(segment)
            if self.disk.size(segment.path):
                with contextlib.suppress(OSError):  # On a full disk, even a rename can fail.
                    garbage = f"{segment.stem}.{self.revision}{DELETED}"
                    self.disk.rename(segment.path, garbage)
                    self.garbage.append(garbage)
            self.disk.remove(segment.path)

    def begin_epoch(self, epoch: int) -> None:
        """Append the epoch marker that opens `epoch`."""
        invariant(epoch > self.end.epoch, "an epoch must be newer than the log")
        marker = epoch_marker(self.end.offset, epoch, self.end.epoch)
        self.extend(marker, [read_header(marker)], Position(epoch, self.end.offset))

    def append(self, batch: memoryview) -> None:
        """Write the next offset and the epoch into a producer's checked batch, and store it."""
        epoch, offset = start = self.end
        stamp(batch, offset, epoch)
        header = read_header(batch)
        end = tuple.__new__(Position, (epoch, offset + header.last_offset_delta + 1))
        self.extend(batch, [header], end)
        segment = self.segments[-1]
        self._remember(start, segment, segment.size - len(batch))

    def extend(self, data: Buffer, headers: list[Header], end: Position) -> None:
        """Store batches that are known to continue this log."""
        if self.durability.cut_pending:  # A node that is serving waits for the sync instead.
            self.durability.sync_now()
        segment = self.segments[-1]
        if segment.size + len(data) > self.segment_bytes:
            self.roll()
            segment = self.segments[-1]
        elif segment.aborted.entries and segment.aborted.is_full:
            self.roll()
            self.durability.request_sync()  # The entries leave memory once they are saved.
            segment = self.segments[-1]
        try:
            self.disk.write(segment.path, segment.size, data)
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            if self.disk.size(segment.path) > segment.size:
                self.disk.truncate(segment.path, segment.size)
            if end.offset == self.end.offset and spare.release_some(self.disk, self.directory):
                self.extend(data, headers, end)
                return
            raise StorageError("the disk is full; free some space or delete a topic") from error
        if not segment.size:
            self.durability.mark_dirty(self.directory)
        if end.offset > self.end.offset:  # An epoch marker must not reset the age of old records.
            segment.written_at, segment.learned_age_ms = None, 0
        self.account_for(headers, end)
        if self.log_end_slot:
            self.log_end_slot.note(end)

    def account_for(self, headers: list[Header], end: Position) -> None:
        """Update the state in memory for batches just added to the last segment's file."""
        segment = self.segments[-1]
        index = segment.index or self.index_of(segment)
        at = segment.size
        for header in headers:
            if header.last_offset_delta < 0:
                base = segment.start.offset
                self.epochs.markers.append(EpochMarker(header.epoch, header.base_offset, base, at))
            else:
                if at >= index.due_at:
                    index.add(header.base_offset, at, segment.newest)
                if header.max_timestamp > segment.newest:
                    segment.newest = header.max_timestamp
                if header.producer_id >= 0:
                    self.producers.add(header)
                    if header.attributes & CONTROL:
                        segment.aborted.add(header)
            at += LENGTH_PREFIX_BYTES + header.length
        segment.size = at
        segment.end = self.end = end

    def roll(self) -> None:
        """Begin a new segment, unless the last has no offsets: the two would have the same name."""
        if self.end.offset > self.segments[-1].start.offset:
            self.durability.seal(self.segments[-1])
            self.segments.append(self.new_segment(self.end))

    def _describe_last_segment(self) -> checkpoint.Checkpoint:
        segment = self.segments[-1]
        markers = self.epochs.within(segment.start.offset)
        producers = checkpoint.encode_producers(self.producers)
        return checkpoint.describe(segment, markers, self.high_watermark, *producers)

    def epoch_end(self, epoch: int) -> Position:
        """Return the log's largest epoch that is not above `epoch`, and that epoch's end offset."""
        if epoch >= self.end.epoch:
            return self.end
        own, following = self.epochs.at_most(epoch), self.epochs.after(epoch)
        if own and following:
            return Position(own.epoch, following.offset)
        return Position(min(epoch, self.start.epoch), self.start.offset)

    def contains(self, position: Position) -> bool:
        """Return whether the log passes through `position`, between its start and its end."""
        end = self.epoch_end(position.epoch)
        return end.epoch == position.epoch and self.segments[0].start <= position <= end

    def truncate(self, limit: Position) -> None:
        """Drop the batches that have a later epoch than `limit`, or lie past its offset.

        Epoch markers up to its epoch stay, even at the offset of the cut. The leader may have them
        too, and without them this log would look older than it is in an election.
        """
        epoch, offset = self.epoch_end(limit.epoch)
        if limit.offset < offset:
            before = self.epochs.position_before(limit.offset)
            epoch, offset = min(epoch, before.epoch), limit.offset
        segment, at, end = self.locate(Position(epoch, offset))
        if end == self.end:
            return
        # All the reads come first, since any of them may have to be tried again.
        index = self.index_of(segment)
        aborted = self.aborted_of(segment).before(end.offset)
        count = self.segments.index(segment) + 1
        saved = checkpoint.load(segment)
        producers = self.producers.copy()
        if not producers.cut(end.offset):
            scan = scans.rebuild_producers(
                self.read_or_hole, self.directory, self.segments[:count], at
            )
            producers = self._resume(end, scan)
        if self.log_end_slot:
            self.log_end_slot.note(end)
        dropped = self.segments[count:]
        outdated = dropped if saved and saved.size <= at else [segment, *dropped]
        self.durability.prepare_cut(segment, dropped, end)
        del self.segments[count:]
        self.producers = producers
        index.cut(at)
        segment.aborted = aborted
        segment.holes = [hole for hole in segment.holes if hole.at < at]
        segment.size = at
        segment.fresh_at, segment.next_fresh_at = min(segment.fresh_at, at), at
        segment.end = self.end = end
        self.high_watermark = min(self.high_watermark, end)
        self.tombstones_before = min(self.tombstones_before, end.offset)
        for kept in self.segments:
            kept.compacted_to = min(kept.compacted_to, end.offset)
        self.epochs.cut(end.epoch)
        self.on_segments_changed()
        self.changes.add(self._cut_files(segment, at, dropped, outdated))

    def _cut_files(
        self, segment: Segment, at: int, dropped: list[Segment], outdated: list[Segment]
    ) -> Change[None]:
        if any(self.disk.size(old.stem + checkpoint.STATE) for old in outdated):
            for old in outdated:
                checkpoint.remove(old)
            # Otherwise a power loss could bring back a checkpoint of bytes that were replaced.
            yield [self.directory]
        for later in reversed(dropped):
            self.disk.remove(later.path)
        self.disk.truncate(segment.path, at)

    def _resume(self, key: object, scan: Loading[T]) -> T:
        """Run the scan, or go on with the one that was begun for the same key."""
        scan = self._scans.pop(key, scan)
        try:
            load = next(scan)
        except StopIteration as end:
            result: T = end.value
            return result
        self._scans[key] = scan
        raise NotInMemoryError(load)

    def read_from(self, position: Position, max_bytes: int) -> Run:
        """Return the batches after `position`, epoch markers included, for another replica."""
        if position == self.end:
            return Run(memoryview(b""), [], position)
        segment, at, found = self.locate(position)
        run = self._read(segment, at, found, max_bytes)
        # The position is inside a batch. Only a gap can span what were separate batches, so return
        # the rest of that gap.
        if found != position:
            rest = gap(position.offset, run.headers[0].end_offset, position.epoch)
            return valid_run(memoryview(rest), position)
        self._remember(run.end, segment, at + len(run.data))
        return run

    def read_to_high_watermark(self, offset: int, max_bytes: int) -> Buffer:
        """Return whole batches for a client, from the one that contains `offset`.

        The result never includes an epoch marker.
        """
        limit = self.high_watermark.offset
        if offset >= limit:
            return b""
        segment, at, position = self.locate(self.epochs.position_before(offset))
        run = self._read(segment, at, position, max_bytes)
        size = 0
        for header in run.headers:
            if header.last_offset_delta < 0 or header.base_offset >= limit:
                break
            if not header.record_count:
                return self._read_with_gaps(segment, at, run, max_bytes)
            size += header.size
            last = header
        self._remember(Position(last.epoch, last.end_offset), segment, at + size)
        return run.data[:size]

    def _read_with_gaps(self, segment: Segment, at: int, run: Run, max_bytes: int) -> Buffer:
        """Return the run with its gaps joined. If it has no record, read on to find one."""
        read = JoinedRead(self.high_watermark.offset)
        for _ in range(_READS_PAST_GAPS_MAX):
            if not read.add(run):
                break
            at += len(run.data)
            self._remember(run.end, segment, at)
            if read.has_records:
                break
            if at == segment.size:
                segment, at = self._segment_of(run.end.offset), 0
            found = self.read_or_hole(segment, at, run.end, max_bytes)
            if isinstance(found, Hole):
                break
            run = found
        return read.finish()

    def first_batch_since(self, timestamp: int, from_offset: int = 0) -> int | None:
        """Return the offset of the first batch with a record at least as new as `timestamp`."""
        try:
            for segment in self.segments:
                if segment.end.offset <= from_offset or (
                    segment.newest < timestamp and not segment.holes
                ):
                    continue
                index = self.index_of(segment)
                entries = index.before_time(timestamp), index.before_offset(from_offset)
                at, position = self._entry(segment, max(filter(None, entries), default=None))
                for _, found in self.walk(segment, at, position, 2 * INTERVAL_BYTES):
                    if isinstance(found, Hole):
                        if found.end.offset > from_offset:  # It may have the record.
                            return found.start.offset  # Reading it reports the damage.
                    elif found.end_offset > from_offset:
                        if found.max_timestamp >= max(timestamp, 0):
                            return found.base_offset
                        from_offset = found.end_offset
        except NotInMemoryError as error:
            error.searched_to = from_offset
            raise
        return None

    def _read(self, segment: Segment, at: int, position: Position, max_bytes: int) -> Run:
        found = self.read_or_hole(segment, at, position, max_bytes)
        if isinstance(found, Hole):
            raise UnreadableError(found.describe())
        return found

    def read_or_hole(
        self, segment: Segment, at: int, position: Position, max_bytes: int
    ) -> Run | Hole:
        if segment.holes and (hole := segment.hole_at(at)):
            return hole
        run = segment.read(at, position, max_bytes)
        return run if run.headers else self._on_bad_bytes(segment, at, position)

    def _on_bad_bytes(self, segment: Segment, at: int, position: Position) -> Run | Hole:
        """Record the bad bytes at `at` as a hole. If they are an epoch marker, write it again."""
        marker = self.epochs.after(position.epoch)
        if marker and marker.segment != segment.start.offset:
            marker = None
        if marker and marker.at == at:
            batch = epoch_marker(marker.offset, marker.epoch, position.epoch)
            self.disk.write(segment.path, at, batch)
            self.durability.mark_dirty(segment.path)
            self.reader.forget()
            run = valid_run(memoryview(self.disk.read(segment.path, at, len(batch))), position)
            if not run.headers:
                raise OSError(errno.EIO, "a write did not take effect", segment.path)
            return run
        saved = checkpoint.load(segment)
        hole = find_hole(segment, at, position, marker)
        self.add_hole(segment, hole)
        if saved:
            checkpoint.save(segment, saved)  # Save the hole, so that a restart does not forget it.
        return hole

    def walk(
        self, segment: Segment, at: int, position: Position, step_bytes: int = SCAN_BYTES
    ) -> Iterator[tuple[int, Header | Hole]]:
        """Yield each batch header or hole from byte `at` on, with its byte position."""
        while at < segment.size:
            found = self.read_or_hole(segment, at, position, step_bytes)
            if isinstance(found, Hole):
                yield found.at, found
                at = found.end_at
            else:
                for header in found.headers:
                    yield at, header
                    at += header.size
            position = found.end

    def locate(self, position: Position) -> tuple[Segment, int, Position]:
        """Return the segment and the byte that follow `position`, and the position at that byte.

        If `position` is inside a batch or a hole, the result is the start of that batch or hole.
        """
        if position == self.end:
            return self.segments[-1], self.segments[-1].size, position
        place = self._recent_places.get(position)
        if place and place[1] < place[0].size:
            return place[0], place[1], position
        marker = self.epochs.after(position.epoch)
        if marker and marker.offset == position.offset:
            return self._segment_of(marker.segment), marker.at, position
        segment = self._segment_of(position.offset)
        at, start = self._entry(segment, self.index_of(segment).before_offset(position.offset))
        for found_at, found in self.walk(segment, at, start, 2 * INTERVAL_BYTES):
            if isinstance(found, Hole):
                if found.end.offset > position.offset:
                    return segment, found_at, found.start
            elif found.end_offset > position.offset:
                return segment, found_at, Position(found.epoch, found.base_offset)
        raise AssertionError(f"{position} is not in {self.directory}")

    def _segment_of(self, offset: int) -> Segment:
        return self.segments[bisect_right(self.segments, offset, key=_base_offset) - 1]

    def _entry(self, segment: Segment, entry: tuple[int, int] | None) -> tuple[int, Position]:
        if entry is None:
            return 0, segment.start
        return entry[1], self.epochs.position_before(entry[0])

    def _remember(self, position: Position, segment: Segment, at: int) -> None:
        places = self._recent_places
        places[position] = segment, at
        if len(places) > _RECENT_PLACES_MAX:
            del places[next(iter(places))]

    def index_of(self, segment: Segment) -> Index:
        if segment.index is None:
            index = checkpoint.load_index(segment) or self._resume(
                segment, scans.rebuild_index(self.read_or_hole, segment)
            )
            # Only one old index stays in memory, so memory does not grow with the log.
            if self._last_indexed and self.durability.is_saved(self._last_indexed):
                self._last_indexed.index = None
            self._last_indexed, segment.index = segment, index
        return segment.index

    def aborted_of(self, segment: Segment) -> AbortedIndex:
        """Return the segment's aborted transactions. What is read from a checkpoint is not kept."""
        if segment.aborted.entries is None:
            if saved := checkpoint.load_aborted(segment):
                return saved
            scan = scans.rebuild_aborted(self.read_or_hole, segment)
            segment.aborted = self._resume((segment, AbortedIndex), scan)
        return segment.aborted


def _base_offset(segment: Segment) -> int:
    return segment.start.offset
