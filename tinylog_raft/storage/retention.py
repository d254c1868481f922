"""Retention: drops the beginning of a log, a whole segment at a time."""

import contextlib
from collections.abc import Callable

from tinylog_raft.errors import StorageError
from tinylog_raft.storage import checked_file, checkpoint, log_start_snapshot
from tinylog_raft.storage.changes import Change
from tinylog_raft.storage.file_reader import retrying
from tinylog_raft.storage.log import DISK_FULL, Log
from tinylog_raft.storage.log_start_snapshot import LogStartSnapshot
from tinylog_raft.storage.position import START
from tinylog_raft.storage.segment import Segment

_SEGMENTS_AT_ONCE = 32


def expired_until(log: Log, max_age_ms: int | None, max_bytes: int | None) -> int:
    """Return the offset before which every record is too old, or not needed to keep `max_bytes`.

    Age counts from when a record was first stored, since a producer's clock may be wrong.
    """
    offset = log.start_offset
    remaining = sum(segment.size for segment in log.segments)
    for segment in log.segments:
        remaining -= segment.size
        is_old = max_age_ms is not None and log.age_ms(segment) > max_age_ms
        is_surplus = max_bytes is not None and remaining >= max_bytes
        if not (is_old or is_surplus):
            break
        offset = segment.end.offset
    return min(offset, log.high_watermark.offset)


def snapshot_before(log: Log, first: Segment) -> LogStartSnapshot:
    """Return the log start snapshot that the log would have if it began with `first`."""
    transactions = log.producers.transactions.before(first.start.offset)
    return LogStartSnapshot(first.start, log.producers.before(first.start.offset), transactions)


def _is_before(log: Log, segment: Segment, offset: int) -> bool:
    # An uncommitted segment may yet turn out to differ from the leader's.
    return segment.end.offset <= offset and segment.end <= log.high_watermark


def can_drop(log: Log, offset: int) -> bool:
    return offset > log.start_offset and _is_before(log, log.segments[0], offset)


def drop_before(log: Log, offset: int) -> None:
    """Begin to drop the segments before `offset`, unless the log has another change to finish."""
    if log.changes.queue:
        return
    if _is_before(log, log.segments[-1], offset):
        log.roll()
    if count := sum(_is_before(log, s, offset) for s in log.segments[:-1][:_SEGMENTS_AT_ONCE]):
        log.changes.add(_drop(log, count))


def _drop(log: Log, count: int) -> Change[None]:
    if _save_snapshot(log, snapshot_before(log, log.segments[count])):
        # The log starts later at once, so that no truncation can end it before the saved start.
        dropped = _take_first(log, count)
        yield _snapshot_paths(log)
    else:
        # With no snapshot saved, drop only one segment. If several were removed, a power loss could
        # undo an earlier removal but not a later one, and leave a break in the log.
        revision, first = log.revision, log.segments[1]
        # Recovery must get the start from the first segment instead.
        yield from log.durability.syncing_all()
        yield _snapshot_paths(log)
        start = yield from retrying(checkpoint.stated_start, first)
        if start != first.start or log.revision != revision:
            return
        dropped = _take_first(log, 1)
    log.discard(dropped)
    yield [log.directory]
    if not log.segments[0].size:
        # An empty log has no batch to show where it starts, so record that in a second file.
        log.durability.checkpoint()


def _take_first(log: Log, count: int) -> list[Segment]:
    dropped = log.segments[:count]
    del log.segments[:count]
    log.epochs.start_at(log.start)
    log.on_segments_changed()
    return dropped


def reset(
    log: Log, snapshot: LogStartSnapshot, on_full_disk: Callable[[], None] = lambda: None
) -> None:
    """Drop the whole log, and begin again from the leader's log start snapshot.

    The log is empty at once. It moves on to the snapshot when its files are gone and that is saved.
    """
    if log.log_end_slot:
        log.log_end_slot.note(START)
    dropped = log.segments[::-1]
    log.start_at(LogStartSnapshot())
    log.durability.cut_pending = True
    log.changes.add(_reset(log, dropped, snapshot, on_full_disk))


def _reset(
    log: Log, dropped: list[Segment], snapshot: LogStartSnapshot, on_full_disk: Callable[[], None]
) -> Change[None]:
    yield from log.durability.removing_synced_flag()
    log.discard(dropped)
    log.disk.remove(f"{log.directory}/{log_start_snapshot.NAME}")
    yield [log.directory]
    if snapshot.start != START:
        is_saved = False
        with contextlib.suppress(StorageError):
            is_saved = _save_snapshot(log, snapshot)
            yield _snapshot_paths(log)
        if not is_saved:
            snapshot = LogStartSnapshot()
            on_full_disk()
    log.durability.forget(log.segments)
    log.start_at(snapshot)
    if log.log_end_slot:
        log.log_end_slot.note(log.end)


def _snapshot_paths(log: Log) -> list[str]:
    return [f"{log.directory}/{log_start_snapshot.NAME}", log.directory]


def _save_snapshot(log: Log, snapshot: LogStartSnapshot) -> bool:
    """Write the log start snapshot, without a sync.

    On a full disk, empty the file instead and return False, so that retention can still free space.
    """
    path = f"{log.directory}/{log_start_snapshot.NAME}"
    log.reader.forget()
    try:
        checked_file.save(log.disk, path, snapshot)
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        try:
            log.disk.truncate(path, 0)
        except OSError as again:
            raise StorageError("the disk is full") from again
        return False
    return True
