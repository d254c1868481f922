"""Opens a log after any kind of stop, and decides whether it may have lost records.

Each segment is read from its last checkpoint on. Bad bytes found there are one of three things:

| What they are                                  | Meaning                 | What is done         |
|------------------------------------------------|-------------------------|----------------------|
| part of a last batch                           | a torn write            | cut off              |
| known offsets of one epoch, or an epoch marker | damage                  | a hole, or rewritten |
| anything else                                  | damage, or a lost write | set aside, then cut  |

Their offsets are known from the next valid batch, the next segment, or the log end that was noted
at a clean stop or in the log-end page.
"""

from itertools import pairwise
from typing import NamedTuple

from tinylog_raft.records.batch import HEADER_BYTES, epoch_marker, read_header
from tinylog_raft.storage import checkpoint, damage, log_start_snapshot
from tinylog_raft.storage.aborted import AbortedIndex
from tinylog_raft.storage.changes import run_now
from tinylog_raft.storage.disk import Disk
from tinylog_raft.storage.durability import SYNCED_FLAG
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.log_end_page import FAILED
from tinylog_raft.storage.position import START, Position
from tinylog_raft.storage.search import Resumption, is_partial, is_torn, resumption
from tinylog_raft.storage.segment import DELETED, DRAFT, SCAN_BYTES, Hole, Segment, segment_bases

_SECTOR_BYTES = 512
_TRAILING_ZEROS_MAX = 3  # A valid batch often ends in a few zeros.


class Recovered(NamedTuple):
    log: Log
    suspicion: str | None  # Why the log may lack records that it acknowledged, if it may.


def recover(disk: Disk, directory: str, noted: Position | None) -> Recovered:
    """Open a log. `noted` is its end according to a clean stop or the log-end page, if known."""
    return _Recovery(Log(disk, directory), noted).run()


class _Recovery:
    """One run of recovery over one log.

    It loads each checkpoint, scans the bytes after it, decides whether the log is suspect, and
    syncs what it scanned.
    """

    def __init__(self, log: Log, noted: Position | None) -> None:
        self.log = log
        self.disk = log.disk
        self.noted = noted
        self.suspicion: str | None = None
        self.scanned: list[tuple[Segment, int]] = []  # Each with the byte where its scan began.

    def run(self) -> Recovered:
        log = self.log
        names = self.disk.names(log.directory)
        log.durability.has_synced_flag = SYNCED_FLAG in names
        # After a failed sync, the kernel marks pages clean that it never wrote, so the scanned
        # bytes must be written again. Without a log-end page, nothing shows whether a sync failed,
        # and a log with the synced flag cannot take that risk.
        rewrite = self.noted == FAILED or (self.noted is None and log.durability.has_synced_flag)
        # The snapshot and the directory decide which files are removed below. Sync them first,
        # since a crash may have left them only in the page cache.
        if log_start_snapshot.NAME in names:
            self.disk.sync(f"{log.directory}/{log_start_snapshot.NAME}")
        self.disk.sync(log.directory)
        for name in names:
            if name.endswith((DRAFT, DELETED)):
                self.disk.remove(f"{log.directory}/{name}")
        log.start_at(log_start_snapshot.load(self.disk, log.directory, names))
        unreached = list(segment_bases(names, (".log", checkpoint.STATE)))
        saved = None
        while unreached and unreached[0] <= log.end.offset:
            if unreached[0] < log.end.offset:  # Retention or compaction left this file.
                log.discard([self._segment(unreached.pop(0))])
                continue
            if unreached.pop(0) != log.segments[-1].start.offset:
                log.segments.append(log.new_segment(log.end))
            saved = self._adopt_checkpoint(is_last=not unreached) or saved
            segment = log.segments[-1]
            if segment.size < self.disk.size(segment.path):
                if saved:
                    log.producers, saved = saved.load_producers(), None
                checkpointed_to = log.end.offset
                self._scan(segment, unreached[0] if unreached else None)
                if log.end.offset > checkpointed_to:  # An epoch marker alone changes no age.
                    segment.written_at = None
                if unreached:
                    log.durability.checkpoint()
        if saved:
            log.producers = saved.load_producers()
        log.on_segments_changed()
        self._judge()
        self._set_aside_segments(unreached)
        self._sync(rewrite=rewrite)
        # An append needs these, and so does the checkpoint that a repair makes of the last segment.
        log.segments[-1].aborted = log.aborted_of(log.segments[-1])
        # A checkpoint still lists holes that were repaired after it was saved. Read them again.
        for hole in log.holes:
            segment, at, _ = log.locate(hole.start)
            damage.repair(log, hole.start, segment.rest(at, hole.end_at))
        log.index_of(log.segments[-1])  # An append needs it, and must not wait for the disk.
        for segment in log.segments:
            segment.fresh_at = segment.next_fresh_at = segment.size
        if log.damaged:
            self._suspect(log.holes[0].describe())
        return Recovered(log, self.suspicion)

    def _suspect(self, reason: str) -> None:
        # Remove the flag first. Otherwise a crash after the bad bytes are cut off would leave a log
        # that looks trustworthy.
        self.log.durability.remove_synced_flag()
        self.suspicion = self.suspicion or reason

    def _adopt_checkpoint(self, *, is_last: bool) -> checkpoint.Checkpoint | None:
        log, segment = self.log, self.log.segments[-1]
        saved = checkpoint.load(segment)
        if saved is None:
            return None
        shrunk = self.disk.size(segment.path) < saved.size
        if saved.start != segment.start or (shrunk and is_last):
            self._suspect(f"segment {segment.start.offset} is not as it was when last synced")
            checkpoint.remove(segment)
            return None
        segment.size, segment.newest, segment.index = saved.size, saved.newest, None
        log.end = segment.end = log.durability.checkpointed = saved.end
        segment.dated_at, segment.opened_at = saved.written_at, saved.opened_at
        segment.written_at = saved.stored_at if saved.written_at is None else saved.written_at
        segment.first_tombstone, segment.compacted_at = saved.first_tombstone, saved.compacted_at
        segment.compacted_to = saved.compacted_to
        segment.aborted = AbortedIndex(*saved.aborted)
        if not is_last and self.disk.size(segment.path) <= saved.size:
            segment.aborted.unload()
        log.high_watermark = max(log.high_watermark, saved.high_watermark)
        log.epochs.markers += saved.markers
        for hole in saved.holes:
            log.add_hole(segment, hole)
        if shrunk:  # Later segments are worth keeping, so the missing part becomes a hole.
            self.disk.truncate(segment.path, saved.size)
            for _ in log.walk(segment, 0, segment.start):
                pass
        return saved

    def _scan(self, segment: Segment, next_base: int | None) -> None:
        log = self.log
        file_size = self.disk.size(segment.path)
        self.scanned.append((segment, segment.size))
        while segment.size < file_size:
            run = segment.read(segment.size, log.end, SCAN_BYTES, file_size)
            if run.headers:
                log.account_for(run.headers, run.end)
                continue
            rest = segment.rest(segment.size, file_size)
            if not self._bridge(segment, rest, self._known_end(next_base)):
                self._cut(segment, rest)
                return

    def _known_end(self, next_base: int | None) -> Position | None:
        if next_base is not None:
            return checkpoint.stated_start(self._segment(next_base))
        return None if self.noted == FAILED else self.noted

    def _segment(self, offset: int) -> Segment:
        return Segment(self.disk, self.log.directory, Position(0, offset))

    def _bridge(self, segment: Segment, rest: memoryview, known_end: Position | None) -> bool:
        """Step over bad bytes and return True, if their offsets and epoch are certain."""
        log, start, at = self.log, self.log.end, segment.size
        found = resumption(rest, start, known_end)
        if found is None and known_end and not is_partial(rest, start):
            found = Resumption(len(rest), known_end)
        if found is None:
            return False
        size, end = found
        if size == HEADER_BYTES and end.offset == start.offset and end.epoch > start.epoch:
            marker = epoch_marker(start.offset, end.epoch, start.epoch)
            self.disk.write(segment.path, at, marker)
            log.account_for([read_header(marker)], end)
            return True
        if end.epoch != start.epoch or end.offset <= start.offset:
            return False
        if self.noted in (None, FAILED) and _has_unwritten_sector(rest[:size], at, start):
            # Unsynced writes reach the disk in any order, so this may be where a power loss ended
            # the log.
            return False
        log.index_of(segment)
        log.add_hole(segment, Hole(at, at + size, start, end))
        segment.aborted.add_unseen(end.offset)
        segment.size += size
        segment.end = log.end = end
        return True

    def _cut(self, segment: Segment, rest: memoryview) -> None:
        if not is_torn(rest, self.log.end):
            self._suspect(f"bad bytes after offset {self.log.end.offset} were set aside")
            run_now(self.disk, damage.set_aside(self.log, segment, segment.size, rest))
        self.disk.truncate(segment.path, segment.size)

    def _judge(self) -> None:
        """Mark the log suspect unless there is evidence that it has all that it acknowledged."""
        log = self.log
        if self.noted == FAILED:
            self._suspect("its disk failed")
        elif self.noted is None:
            if not log.durability.has_synced_flag:
                self._suspect("it did not stop cleanly, and was not syncing")
            elif log.end == START:
                self._suspect("it is empty")
        elif not log.contains(self.noted):
            self._suspect(f"it ends at offset {log.end.offset}, and had {self.noted.offset}")

    def _set_aside_segments(self, bases: list[int]) -> None:
        for offset in reversed(bases):
            later = self._segment(offset)
            if self.disk.size(later.path) or self.disk.size(later.stem + checkpoint.STATE):
                self._suspect(f"segment {offset} does not continue the log, and was set aside")
            checkpoint.remove(later)
            if self.disk.size(later.path):
                self.disk.rename(later.path, damage.unused_name(self.log, later.stem))
            self.disk.remove(later.path)

    def _sync(self, *, rewrite: bool) -> None:
        log = self.log
        for segment, synced_to in self.scanned:
            if rewrite:
                for at in range(synced_to, segment.size, SCAN_BYTES):
                    chunk = segment.rest(at, min(at + SCAN_BYTES, segment.size))
                    self.disk.write(segment.path, at, chunk)
            log.durability.mark_dirty(segment.path)
        last = log.segments[-1].path
        if last.rpartition("/")[2] in self.disk.names(log.directory):
            log.durability.mark_dirty(last)  # Sync it even if empty: a cut may have emptied it.
        log.durability.mark_dirty(log.directory)
        log.durability.sync_now()


def _has_unwritten_sector(bad: memoryview, at: int, start: Position) -> bool:
    """Return whether some sector has only zeros where a valid batch would have other bytes."""
    edges = [0, *range(_SECTOR_BYTES - at % _SECTOR_BYTES, len(bad), _SECTOR_BYTES), len(bad)]
    first, *others = (bad[begin:end] for begin, end in pairwise(edges))
    if not any(first) and not start.offset.to_bytes(8).startswith(first):
        return True
    return any(len(share) > _TRAILING_ZEROS_MAX and not any(share) for share in others)
