"""Repairs the holes in a log, or gives them up. `Log` finds them when it reads.

A hole does not shorten the log, which keeps its end and its offsets. The damaged bytes stay until
another replica's copy replaces them, or an operator gives them up.
"""

from tinylog_raft.records.batch import HEADER_BYTES, Buffer, gap
from tinylog_raft.storage import checkpoint
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.position import Position
from tinylog_raft.storage.rewrite import Draft
from tinylog_raft.storage.segment import Hole, Run, Segment, valid_run

SET_ASIDE = ".damaged"


def repair(log: Log, start: Position, copy: Buffer) -> bool:
    """Fill the hole at `start` with the valid batches of `copy`. Return False if none fits."""
    located = _hole_starting(log, start)
    if located is None:
        return False
    segment, hole = located
    run = _within(hole, valid_run(memoryview(copy), start))
    if not run.headers:
        return False
    for header in run.headers:
        if header.producer_id >= 0:
            log.producers.add(header)
    segment.newest = max(segment.newest, *(header.max_timestamp for header in run.headers))
    segment.compacted_to = segment.start.offset  # The copy may be less compacted than this log.
    checkpoint.refresh(segment)
    spare = hole.end_at - hole.at - len(run.data)
    if spare == 0 if run.end == hole.end else spare >= HEADER_BYTES:
        _overwrite(log, segment, hole, run)
    else:
        _splice(log, segment, hole, run)
    log.on_segments_changed()
    return True


def _within(hole: Hole, run: Run) -> Run:
    """Return the batches of `run` that lie inside the hole, shortening a gap that overruns it."""
    kept = bytearray()
    for header, batch in run.batches():
        if header.is_epoch_marker or header.base_offset >= hole.end.offset:
            break
        if header.end_offset <= hole.end.offset:
            kept += batch
        elif not header.record_count:
            kept += gap(header.base_offset, hole.end.offset, header.epoch)
    return valid_run(memoryview(kept), hole.start)


def _overwrite(log: Log, segment: Segment, hole: Hole, run: Run) -> None:
    """Write the copy over the damaged bytes, in place."""
    filled_to = hole.at + len(run.data)
    index = log.index_of(segment)
    _record_holes(log, segment)
    log.disk.write(segment.path, hole.at, run.data)
    log.disk.sync(segment.path)
    index.raise_times_after(hole.at, max(header.max_timestamp for header in run.headers))
    index.forget_inside(hole.at, hole.end_at)
    checkpoint.save_index(segment, segment.end, index)
    checkpoint.sync(segment)
    segment.holes.remove(hole)
    if run.end != hole.end:
        log.add_hole(segment, Hole(filled_to, hole.end_at, run.end, hole.end))


def _splice(log: Log, segment: Segment, hole: Hole, run: Run) -> None:
    """Rewrite the segment with the copy in place of the hole.

    Replicas compact independently, so the same offsets may take a different number of bytes in the
    copy.
    """
    _record_holes(log, segment)
    draft = Draft(log, segment)
    draft.copy(segment, 0, hole.at)
    draft.add_bytes(run.data)
    resume_at = hole.end_at if run.end == hole.end else hole.at
    shift = draft.segment.size - resume_at
    draft.copy(segment, resume_at, segment.size)
    new = draft.segment
    new.newest, new.index = segment.newest, None
    for old in segment.holes:
        if old.at < hole.at:
            new.holes.append(old)
        elif old is not hole or run.end != hole.end:
            start = run.end if old is hole else old.start
            new.holes.append(Hole(old.at + shift, old.end_at + shift, start, old.end))
    draft.markers = [
        marker._replace(at=marker.at + shift) if marker.at > hole.at else marker
        for marker in log.epochs.within(segment.start.offset)
    ]
    draft.flush()
    log.disk.sync(draft.path)
    draft.replace([segment])


def _record_holes(log: Log, segment: Segment) -> None:
    """Sync a checkpoint that lists the segment's holes, before one of them is filled.

    The copy may have other batch boundaries than the bytes that it replaces, so no checkpoint or
    index may point inside it. After a crash, a start corrects the index for each hole that the
    checkpoint lists.
    """
    if segment is log.segments[-1]:
        log.durability.checkpoint()
    log.durability.sync_now()
    checkpoint.sync(segment)


def give_up(log: Log, start: Position, end_offset: int) -> None:
    """Save a hole's bytes in a file, and leave its offsets up to `end_offset` empty for good."""
    located = _hole_starting(log, start)
    if located:
        segment, hole = located
        set_aside(log, segment, hole.at, hole.end_at)
        # Pad the gap to the size of the hole, so that the segment need not be rewritten.
        size = hole.end_at - hole.at if end_offset == hole.end.offset else HEADER_BYTES
        repair(log, start, gap(start.offset, end_offset, start.epoch, size))


def set_aside(log: Log, segment: Segment, at: int, end_at: int) -> None:
    """Copy bytes of a segment to a `.damaged` file, and sync it."""
    path = unused_name(log, f"{segment.stem}.{at}")
    log.disk.write(path, 0, segment.rest(at, end_at))
    log.disk.sync(path)
    log.disk.sync(log.directory)


def unused_name(log: Log, stem: str) -> str:
    while log.disk.size(stem + SET_ASIDE):
        stem += "+"
    return stem + SET_ASIDE


def _hole_starting(log: Log, start: Position) -> tuple[Segment, Hole] | None:
    pairs = ((segment, hole) for segment in log.segments for hole in segment.holes)
    return next((pair for pair in pairs if pair[1].start == start), None)
