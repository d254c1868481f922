"""Replaces segments with one that covers the same offsets, for compaction and for repair."""

from collections.abc import Callable

from tinylog_raft.records.batch import Buffer, Header
from tinylog_raft.storage import checkpoint
from tinylog_raft.storage.changes import Change
from tinylog_raft.storage.epochs import EpochMarker
from tinylog_raft.storage.file_reader import Loading, retrying
from tinylog_raft.storage.log import DISK_FULL, Log
from tinylog_raft.storage.segment import DRAFT, SCAN_BYTES, Segment


class Draft:
    """A new segment, written to a file that recovery ignores until `replace` has renamed it."""

    def __init__(self, log: Log, first: Segment) -> None:
        self.segment = log.new_segment(first.start)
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
        segment.aborted.add(header)
        self.add_bytes(batch)

    def add_bytes(self, data: Buffer) -> None:
        self._unwritten += data
        self.segment.size += len(data)
        if len(self._unwritten) >= SCAN_BYTES:
            self.flush()

    def copy(self, source: Segment, at: int, end_at: int) -> Loading[None]:
        for start in range(at, end_at, SCAN_BYTES):
            stop = min(start + SCAN_BYTES, end_at)
            yield from source.pause_before(start, stop - start)
            data = yield from retrying(source.rest, start, stop)
            self.add_bytes(bytes(data).ljust(stop - start, b"\0"))

    def flush(self) -> None:
        self._log.disk.write(self.path, self.segment.size - len(self._unwritten), self._unwritten)
        self._unwritten = bytearray()

    def replace(self, olds: list[Segment], is_current: Callable[[], bool]) -> Change[bool]:
        """Put the draft in place of `olds`, if `is_current` still holds.

        The caller must have synced the draft and `olds`. The result is True if the draft is in
        place, and nothing else has changed the segments meanwhile.
        """
        log, new = self._log, self.segment
        saved: dict[Segment, checkpoint.Checkpoint | None] = {}
        for old in olds:
            old.is_being_replaced = True
            saved[old] = yield from _prepare(log, old, is_current)
        is_renamed = False
        if is_current():
            for old in olds:
                checkpoint.remove(old)
            yield [log.directory]  # A power loss must not pair an old checkpoint with new bytes.
            is_renamed = is_current() and self._rename()
            for old, state in () if is_renamed else saved.items():
                _save(old, state)
        for old in olds:
            old.is_being_replaced = False
        if not is_renamed:
            _drop_indexes(log, olds)
            return False
        new.end, new.written_at = olds[-1].end, olds[-1].written_at
        new.learned_age_ms, new.dated_at = olds[-1].learned_age_ms, olds[-1].dated_at
        new.fresh_at = new.next_fresh_at = new.size
        # Other replicas drop tombstones by `compacted_to`, so it rises only once this is durable.
        compacted_to = new.compacted_to
        new.compacted_to = min(compacted_to, *(old.compacted_to for old in olds))
        number = log.segments.index(olds[0])
        log.segments[number : number + len(olds)] = [new]
        log.epochs.replace(olds[0].start.epoch, new.end.epoch, self.markers)
        log.on_segments_changed()
        revision, last = log.revision, saved[olds[-1]]
        new.is_being_replaced = True
        yield [log.directory]
        new.is_being_replaced = False
        log.discard(olds[1:])  # After a crash here, recovery sees that `new` covers them.
        if is_undisturbed := log.revision == revision:
            new.compacted_to = compacted_to
            log.on_segments_changed()
        if last and last.end == new.end:
            at_end = last.high_watermark, last.producers, last.transactions
            _save(new, checkpoint.describe(new, self.markers, *at_end))
            _drop_indexes(log, [new])
            new.aborted.unload()
        return is_undisturbed

    def _rename(self) -> bool:
        try:
            self._log.disk.rename(self.path, self.segment.path)
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            return False
        return True


def remove_drafts(log: Log) -> Change[None]:
    """Remove what unfinished drafts left. As a change, it cannot hit the draft of a repair."""
    for name in log.disk.names(log.directory):
        if name.endswith(DRAFT):
            log.disk.remove(f"{log.directory}/{name}")
    yield from ()


def _prepare(
    log: Log, old: Segment, is_current: Callable[[], bool]
) -> Loading[checkpoint.Checkpoint | None]:
    """Load a segment's index, which readers need while its file is gone, and its checkpoint."""

    def read() -> checkpoint.Checkpoint | None:
        if not is_current():
            return None
        log.index_of(old)
        return checkpoint.load(old)

    return (yield from retrying(read))


def _save(segment: Segment, state: checkpoint.Checkpoint | None) -> None:
    if state:
        if segment.index:
            checkpoint.save_index(segment, state.end, segment.index)
        checkpoint.save(segment, state)


def _drop_indexes(log: Log, segments: list[Segment]) -> None:
    for segment in segments:
        if log.durability.is_saved(segment):
            segment.index = None
