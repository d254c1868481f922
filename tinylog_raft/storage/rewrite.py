"""Replaces segments with one that covers the same offsets, for compaction and for repair."""

from tinylog_raft.records.batch import Buffer, Header
from tinylog_raft.storage import checkpoint
from tinylog_raft.storage.epochs import EpochMarker
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.segment import DRAFT, SCAN_BYTES, Segment


class Draft:
    """A new segment, written to a file that recovery ignores until `replace` has renamed it."""

    def __init__(self, log: Log, first: Segment) -> None:
        self.segment = Segment(log.disk, log.directory, first.start)
        self.path = self.segment.stem + DRAFT
        self.markers: list[EpochMarker] = []
        self._log = log
        self._unwritten = bytearray()
        log.disk.truncate(self.path, 0)

    def add(self, header: Header, batch: Buffer) -> None:
        segment = self.segment
        assert segment.index
        if header.is_epoch_marker:
            marker = EpochMarker(
                header.epoch, header.base_offset, segment.start.offset, segment.size
            )
            self.markers.append(marker)
        elif segment.size >= segment.index.due_at:
            segment.index.add(header.base_offset, segment.size, segment.newest)
        segment.newest = max(segment.newest, header.max_timestamp)
        self.add_bytes(batch)

    def add_bytes(self, data: Buffer) -> None:
        self._unwritten += data
        self.segment.size += len(data)
        if len(self._unwritten) >= SCAN_BYTES:
            self.flush()

    def copy(self, source: Segment, at: int, end_at: int) -> None:
        for start in range(at, end_at, SCAN_BYTES):
            stop = min(start + SCAN_BYTES, end_at)
            self.add_bytes(bytes(source.rest(start, stop)).ljust(stop - start, b"\0"))

    def flush(self) -> None:
        self._log.disk.write(self.path, self.segment.size - len(self._unwritten), self._unwritten)
        self._unwritten = bytearray()

    def replace(self, olds: list[Segment]) -> None:
        """Put the draft in place of `olds`. The caller must have synced the draft and `olds`."""
        log, new = self._log, self.segment
        new.end, new.written_at = olds[-1].end, olds[-1].written_at
        new.learned_age_ms, new.dated_at = olds[-1].learned_age_ms, olds[-1].dated_at
        saved = checkpoint.load(olds[-1])
        for old in olds:
            checkpoint.remove(old)
        # A power loss must not pair an old checkpoint with the new bytes.
        log.disk.sync(log.directory)
        log.disk.rename(self.path, new.path)
        number = log.segments.index(olds[0])
        log.segments[number : number + len(olds)] = [new]
        log.epochs.replace(olds[0].start.epoch, new.end.epoch, self.markers)
        log.on_segments_changed()
        log.disk.sync(log.directory)
        log.discard(olds[1:])  # After a crash here, recovery sees that `new` covers them.
        if new.index:
            checkpoint.save_index(new, new.end, new.index)
            new.index = None
        if saved and saved.end == new.end:
            state = checkpoint.describe(new, self.markers, saved.high_watermark, saved.producers)
            checkpoint.save(new, state)
