"""Retention: drops the beginning of a log, a whole segment at a time."""

from tinylog_raft.errors import StorageError
from tinylog_raft.storage import checked_file, checkpoint, log_start_snapshot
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
    return LogStartSnapshot(first.start, log.producers.before(first.start.offset))


def _is_before(log: Log, segment: Segment, offset: int) -> bool:
    # An uncommitted segment may yet turn out to differ from the leader's.
    return segment.end.offset <= offset and segment.end <= log.high_watermark


def can_drop(log: Log, offset: int) -> bool:
    return offset > log.start_offset and _is_before(log, log.segments[0], offset)


def drop_before(log: Log, offset: int) -> None:
    if _is_before(log, log.segments[-1], offset):
        log.roll()
    count = sum(_is_before(log, s, offset) for s in log.segments[:-1][:_SEGMENTS_AT_ONCE])
    if not count:
        return
    first = log.segments[count]
    if not _save_snapshot(log, snapshot_before(log, first)):
        # With no snapshot saved, drop only one segment. If several were removed, a power loss could
        # undo an earlier removal but not a later one, and leave a break in the log.
        count, first = 1, log.segments[1]
        if checkpoint.stated_start(first) != first.start:
            return
    log.discard(log.segments[:count])
    log.disk.sync(log.directory)
    del log.segments[:count]
    log.epochs.start_at(first.start)
    log.on_segments_changed()
    if not first.size:
        # An empty log has no batch to show where it starts, so record that in a second file.
        log.durability.checkpoint()


def reset(log: Log, snapshot: LogStartSnapshot) -> None:
    """Drop the whole log, and begin again from the leader's log start snapshot."""
    if log.log_end_slot:
        log.log_end_slot.note(START)
    log.durability.remove_synced_flag()
    log.discard(log.segments[::-1])
    log.disk.remove(f"{log.directory}/{log_start_snapshot.NAME}")
    log.disk.sync(log.directory)
    log.start_at(LogStartSnapshot())
    if snapshot.start != START:
        if not _save_snapshot(log, snapshot):
            raise StorageError("the disk is full")
        log.start_at(snapshot)
    if log.log_end_slot:
        log.log_end_slot.note(log.end)


def _save_snapshot(log: Log, snapshot: LogStartSnapshot) -> bool:
    """Save and sync the log start snapshot.

    On a full disk, empty the file instead and return False, so that retention can still free space.
    """
    path = f"{log.directory}/{log_start_snapshot.NAME}"
    try:
        checked_file.save(log.disk, path, snapshot)
        is_saved = True
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        is_saved = False
        try:
            log.disk.truncate(path, 0)
        except OSError as again:
            raise StorageError("the disk is full") from again
        log.durability.sync_now()  # Recovery must get the start from the first segment instead.
    log.disk.sync(path)
    log.disk.sync(log.directory)
    return is_saved
