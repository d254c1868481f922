"""Repairs the holes in a log, or gives them up. `Log` finds them when it reads.

A hole does not shorten the log, which keeps its end and its offsets. The damaged bytes stay until
another replica's copy replaces them, or an operator gives them up.
"""

from tinylog_raft.records.batch import HEADER_BYTES, TRANSACTIONAL, Buffer, gap
from tinylog_raft.records.markers import aborted_from
from tinylog_raft.storage import checkpoint
from tinylog_raft.storage.changes import Change, run_now
from tinylog_raft.storage.file_reader import retrying
from tinylog_raft.storage.filler import Filler
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.position import Position
from tinylog_raft.storage.rewrite import Draft
from tinylog_raft.storage.segment import Hole, Run, Segment, valid_run

SET_ASIDE = ".damaged"


def repair(log: Log, start: Position, copy: Buffer) -> bool:
    """Do `repairing` at once, waiting for the disk."""
    return run_now(log.disk, repairing(log, start, copy))


def repairing(log: Log, start: Position, copy: Buffer) -> Change[bool]:
    """Fill the hole at `start` with the valid batches of `copy`.

    Return False if none fits, or if something else changed the segments meanwhile.
    """
    located = _hole_starting(log, start)
    if located is None or log.durability.cut_pending:  # Its sync would vouch for an uncut file.
        return False
    segment, hole = located
    run = _within(hole, valid_run(memoryview(copy), start))
    if not run.headers:
        return False
    has_aborts = any(aborted_from(header) is not None for header in run.headers)
    if has_aborts and not (yield from _unless_changed(log, _pin_aborted(log, segment))):
        return False
    for header in run.headers:
        if header.producer_id >= 0:
            log.producers.add(header)
            segment.aborted.add(header)
    segment.newest = max(segment.newest, *(header.max_timestamp for header in run.headers))
    segment.compacted_to = segment.start.offset  # The copy may be less compacted than this log.
    spare = hole.end_at - hole.at - len(run.data)
    if spare == 0 if run.end == hole.end else spare >= HEADER_BYTES:
        return (yield from _unless_changed(log, _overwrite(log, segment, hole, run)))
    if segment is log.segments[-1]:
        log.roll()  # The draft would lack what is appended while it is written.
    draft, revision = Draft(log, segment), log.revision
    if not (yield from _unless_changed(log, _splice(log, draft, segment, hole, run))):
        return False
    return (yield from draft.replace([segment], lambda: log.revision == revision))


def _pin_aborted(log: Log, segment: Segment) -> Change[None]:
    segment.aborted = yield from retrying(log.aborted_of, segment)
    segment.aborted.is_pinned = True


def _unless_changed(log: Log, change: Change[None]) -> Change[bool]:
    """Run the change, but abandon it, as a crash would, if the segments change while it waits."""
    for step in change:
        revision = log.revision
        yield step
        if log.revision != revision:
            return False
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


def _overwrite(log: Log, segment: Segment, hole: Hole, run: Run) -> Change[None]:
    """Write the copy over the damaged bytes, in place."""
    filled_to = hole.at + len(run.data)
    yield from _record_holes(log, segment, run)
    log.disk.write(segment.path, hole.at, run.data)
    yield [segment.path]
    index = yield from retrying(log.index_of, segment)
    index.raise_times_after(hole.at, max(header.max_timestamp for header in run.headers))
    index.forget_inside(hole.at, hole.end_at)
    checkpoint.save_index(segment, segment.end, index)
    yield checkpoint.paths(segment)
    segment.holes.remove(hole)
    if run.end != hole.end:
        log.add_hole(segment, Hole(filled_to, hole.end_at, run.end, hole.end))
    log.on_segments_changed()


def _splice(log: Log, draft: Draft, segment: Segment, hole: Hole, run: Run) -> Change[None]:
    """Write the segment to the draft, with the copy in place of the hole.

    Replicas compact independently, so the same offsets may take a different number of bytes in the
    copy.
    """
    yield from _pin_aborted(log, segment)  # The new segment has no checkpoint to load them from.
    yield from _record_holes(log, segment, run)
    yield from draft.copy(segment, 0, hole.at)
    draft.add_bytes(run.data)
    resume_at = hole.end_at if run.end == hole.end else hole.at
    shift = draft.segment.size - resume_at
    yield from draft.copy(segment, resume_at, segment.size)
    new = draft.segment
    new.newest, new.index, new.aborted = segment.newest, None, segment.aborted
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
    yield [draft.path]


def _record_holes(log: Log, segment: Segment, run: Run) -> Change[None]:
    """Sync a checkpoint that lists the segment's holes, before one of them is filled.

    The copy may have other batch boundaries than the bytes that it replaces, so no checkpoint or
    index may point inside it. After a crash, a start corrects the index for each hole that the
    checkpoint lists.
    """
    yield from retrying(checkpoint.refresh, segment)
    if segment is log.segments[-1] or log.producers.transactions.is_used:
        log.durability.checkpoint()  # It has what the copy adds to the producer state.
    yield from log.durability.syncing_all()
    yield checkpoint.paths(segment)
    if any(header.attributes & TRANSACTIONAL for header in run.headers):
        # Each is checked, since an earlier try may have stopped after any of them.
        for later in log.segments[log.segments.index(segment) : -1]:
            saved = yield from retrying(checkpoint.load, later)
            is_changed = saved and checkpoint.add_batches(later, saved, run.headers)
            yield checkpoint.paths(later) if is_changed else []  # Either gives up the event loop.


def giving_up(log: Log, start: Position, end_offset: int) -> Change[dict[int, int] | None]:
    """Save a hole's bytes in a file, and leave its offsets up to `end_offset` empty for good.

    Return `Filler.lost`, or None if the hole could not be given up.
    """
    while located := _hole_starting(log, start):
        segment, hole = located
        revision, filler = log.revision, Filler(log, segment, hole, end_offset)
        if not (yield from _unless_changed(log, filler.plan())) or log.revision != revision:
            continue  # Its reads may have found another hole.
        if not (yield from _unless_changed(log, _set_aside_hole(log, segment, hole))):
            continue
        if (yield from repairing(log, start, filler.batches())):
            return filler.lost
        if log.revision == revision:
            break
    return None


def _set_aside_hole(log: Log, segment: Segment, hole: Hole) -> Change[None]:
    data = yield from retrying(segment.rest, hole.at, hole.end_at)
    yield from set_aside(log, segment, hole.at, data)


def set_aside(log: Log, segment: Segment, at: int, data: Buffer) -> Change[None]:
    """Save the bytes from `at` of a segment in a `.damaged` file, and sync it."""
    path = unused_name(log, f"{segment.stem}.{at}")
    log.disk.write(path, 0, data)
    yield [path, log.directory]


def unused_name(log: Log, stem: str) -> str:
    while log.disk.size(stem + SET_ASIDE):
        stem += "+"
    return stem + SET_ASIDE


def _hole_starting(log: Log, start: Position) -> tuple[Segment, Hole] | None:
    pairs = ((segment, hole) for segment in log.segments for hole in segment.holes)
    return next((pair for pair in pairs if pair[1].start == start), None)
