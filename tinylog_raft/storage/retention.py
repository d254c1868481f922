"""Dropping the beginning of a log, a whole segment at a time."""

from tinylog_raft.errors import StorageError
from tinylog_raft.storage import checked_file, checkpoint, log_start_snapshot
from tinylog_raft.storage.log import DISK_FULL, Log
from tinylog_raft.storage.log_start_snapshot import LogStartSnapshot
from tinylog_raft.storage.position import START
from tinylog_raft.storage.segment import Segment

_SEGMENTS_AT_ONCE = 32


def expired_until(log: Log, max_age_ms: int | None, max_bytes: int | None) -> int:
    """The offset before which every record is too old, or not needed to keep `max_bytes`.

    Age counts from when this node stored a record, since a producer's clock can say anything.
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


def base_of(log: Log, first: Segment) -> LogStartSnapshot:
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
    if not _save_snapshot(log, base_of(log, first)):
        # Then only one: a power loss could undo an earlier removal, and leave a break in the log.
        count, first = 1, log.segments[1]
        if checkpoint.stated_start(first) != first.start:
            return
    log.discard(log.segments[:count])
    log.disk.sync(log.directory)
    del log.segments[:count]
    log.epochs.start_at(first.start)
    log.on_segments_changed()
    if not first.size:
        log.durability.checkpoint()  # A second witness of where an empty log starts.


def reset(log: Log, snapshot: LogStartSnapshot) -> None:
    """Drop everything, to go on from the leader's base."""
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
    """On a full disk the file is emptied instead, so that retention can still make room."""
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
        log.durability.sync_now()  # The first segment has to state the start instead.
    log.disk.sync(path)
    log.disk.sync(log.directory)
    return is_saved
