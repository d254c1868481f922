"""Opening a log after any kind of stop, and deciding whether it may have lost something.

Segments are read from their last checkpoint. Bad bytes found there are one of three things:

| What follows them                  | Meaning                 | What is done                  |
|------------------------------------|-------------------------|-------------------------------|
| nothing; the last batch is partial | a torn write            | cut off                       |
| sound batches of a known epoch     | damage                  | kept, as a hole               |
| anything else                      | damage, or a lost write | set aside in a file, then cut |
"""

from typing import NamedTuple

from crc32c import crc32c

from tinylog_raft.records.batch import (
    CHECKED_FROM,
    HEADER_BYTES,
    MAGIC,
    epoch_marker,
    read_header,
)
from tinylog_raft.storage import checkpoint, damage
from tinylog_raft.storage.disk import Disk
from tinylog_raft.storage.durability import PROMISE
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.position import Position, position_after
from tinylog_raft.storage.segment import (
    SCAN_BYTES,
    Hole,
    Segment,
    next_sound_batch,
    segment_bases,
)
from tinylog_raft.storage.witness import FAILED

_SECTOR_BYTES = 512


class Recovered(NamedTuple):
    log: Log
    suspicion: str | None  # Why it may lack something that it acknowledged.


def recover(disk: Disk, directory: str, noted: Position | None) -> Recovered:
    """`noted` is the log's end according to a clean stop or the witness page, if either knows."""
    return _Recovery(Log(disk, directory), noted).run()


def is_torn(rest: memoryview, position: Position) -> bool:
    """Whether these last bytes of a file look like an append that never finished."""
    if len(rest) < HEADER_BYTES or not any(rest):
        return True
    header = read_header(rest)
    if header.magic != MAGIC or position_after(header, position) is None:
        return False
    # With a damaged length, a whole batch would pass for part of one.
    whole = crc32c(rest[CHECKED_FROM:]) == header.checksum
    return header.size > len(rest) and not whole and next_sound_batch(rest, position) is None


class _Recovery:
    def __init__(self, log: Log, noted: Position | None) -> None:
        self.log = log
        self.disk = log.disk
        self.noted = noted
        self.suspicion: str | None = None
        self.scanned: list[tuple[Segment, int]] = []

    def run(self) -> Recovered:
        log = self.log
        names = self.disk.names(log.directory)
        log.durability.promised = PROMISE in names
        unreached = list(segment_bases(names, (".log", checkpoint.STATE)))
        saved = None
        while unreached and unreached[0] == log.end.offset:
            if unreached.pop(0) != log.segments[-1].start.offset:
                log.segments.append(Segment(self.disk, log.directory, log.end))
            saved = self._adopt_checkpoint(is_last=not unreached) or saved
            segment = log.segments[-1]
            if segment.size < self.disk.size(segment.path):
                if saved:
                    log.producers, saved = saved.load_producers(), None
                if not self._scan(segment):
                    break
                if unreached:
                    log.durability.checkpoint()
        if saved:
            log.producers = saved.load_producers()
        self._judge()
        self._cut_rest(unreached)
        self._sync()
        for hole in log.holes:  # A checkpoint still lists the holes that were mended after it.
            segment, at, _ = log.locate(hole.start)
            damage.mend(log, hole.start, segment.rest(at, hole.end_at))
        if log.damaged:
            self._suspect(damage.describe(log.holes[0]))
        return Recovered(log, self.suspicion)

    def _suspect(self, reason: str) -> None:
        # First, so that a crash after the evidence is cut away cannot restore trust.
        self.log.durability.withdraw_promise()
        self.suspicion = self.suspicion or reason

    def _adopt_checkpoint(self, *, is_last: bool) -> checkpoint.Checkpoint | None:
        log, segment = self.log, self.log.segments[-1]
        saved = checkpoint.load(segment)
        if saved is None:
            return None
        shrunk = self.disk.size(segment.path) < saved.size
        if saved.start != segment.start or (shrunk and is_last):
            self._suspect("a segment is shorter than it was when last synced")
            checkpoint.remove(segment)
            return None
        segment.size, segment.newest, segment.index = saved.size, saved.newest, None
        log.end = segment.end = log.durability.checkpointed = saved.end
        log.high_watermark = saved.high_watermark
        log.epochs.markers += saved.markers
        for hole in saved.holes:
            damage.add_hole(log, segment, hole)
        if shrunk:  # Later segments are worth keeping, so what is missing becomes a hole.
            self.disk.truncate(segment.path, saved.size)
            for _ in log.walk(segment, 0, segment.start):
                pass
        return saved

    def _scan(self, segment: Segment) -> bool:
        log = self.log
        file_size = self.disk.size(segment.path)
        self.scanned.append((segment, segment.size))
        while segment.size < file_size:
            run = segment.read(segment.size, log.end, SCAN_BYTES, file_size)
            if run.headers:
                log.account_for(run.headers, run.end)
            elif not self._bridge(segment, segment.rest(segment.size, file_size)):
                return False
        return True

    def _bridge(self, segment: Segment, rest: memoryview) -> bool:
        """Get past bad bytes, if it is certain which offsets and epoch they held."""
        log, start, at = self.log, self.log.end, segment.size
        found = next_sound_batch(rest, start)
        if found is None:
            return False
        size, header = found
        epoch = header.base_timestamp if header.is_marker else header.epoch
        if size == HEADER_BYTES and header.base_offset == start.offset and epoch > start.epoch:
            marker = epoch_marker(start.offset, epoch, start.epoch)
            self.disk.write(segment.path, at, marker)
            log.account_for([read_header(marker)], Position(epoch, start.offset))
            return True
        if epoch != start.epoch or header.base_offset == start.offset:
            return False
        if self.noted in (None, FAILED) and _has_unwritten_sector(rest[:size], at):
            return False  # Unsynced writes reach the disk in any order; this is where they stop.
        end = Position(epoch, header.base_offset)
        log.index_of(segment)
        damage.add_hole(log, segment, Hole(at, at + size, start, end))
        segment.size += size
        segment.end = log.end = end
        return True

    def _judge(self) -> None:
        log = self.log
        if self.noted == FAILED:
            self._suspect("its disk failed")
        elif self.noted is None:
            if not log.durability.promised:
                self._suspect("it did not stop cleanly, and was not syncing")
            elif not self.disk.size(log.segments[0].path):
                self._suspect("it is empty")
        elif not log.contains(self.noted):
            self._suspect(f"it ends at offset {log.end.offset}, and had {self.noted.offset}")

    def _cut_rest(self, unreached: list[int]) -> None:
        log, segment = self.log, self.log.segments[-1]
        file_size = self.disk.size(segment.path)
        for base in reversed(unreached):
            later = Segment(self.disk, log.directory, Position(0, base))
            if self.disk.size(later.path) or self.disk.size(later.stem + checkpoint.STATE):
                self._suspect(f"segment {base} does not continue the log, and was set aside")
            checkpoint.remove(later)
            if self.disk.size(later.path):
                self.disk.rename(later.path, damage.unused_name(log, later.stem))
            self.disk.remove(later.path)
        if segment.size < file_size:
            if not is_torn(segment.rest(segment.size, file_size), log.end):
                self._suspect(f"bad bytes after offset {log.end.offset} were set aside")
                damage.set_aside(log, segment, segment.size, file_size)
            self.disk.truncate(segment.path, segment.size)

    def _sync(self) -> None:
        for segment, synced_to in self.scanned:
            if self.noted == FAILED:
                # After a failed sync the kernel calls these pages clean; dirty them again.
                for at in range(synced_to, segment.size, SCAN_BYTES):
                    chunk = segment.rest(at, min(at + SCAN_BYTES, segment.size))
                    self.disk.write(segment.path, at, chunk)
            self.log.durability.mark_dirty(segment.path)
        self.log.durability.mark_dirty(self.log.directory)
        self.log.durability.sync_now()


def _has_unwritten_sector(bad: memoryview, at: int) -> bool:
    """Whether the bytes are zero from some append's start to the end of a sector."""
    ends = range(_SECTOR_BYTES - at % _SECTOR_BYTES, len(bad) + 1, _SECTOR_BYTES)
    return any(not any(bad[max(0, end - _SECTOR_BYTES) : end]) for end in ends)
