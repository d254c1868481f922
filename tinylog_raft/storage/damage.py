"""Bad bytes in the middle of a log. Damaged is not absent: the log keeps its end and its offsets,
and the bytes stay until another replica's copy replaces them or an operator gives them up.
"""

from __future__ import annotations

import errno
from typing import TYPE_CHECKING

from tinylog_raft.records.batch import Buffer, epoch_marker, gap
from tinylog_raft.storage import checkpoint
from tinylog_raft.storage.position import Position
from tinylog_raft.storage.search import resumption
from tinylog_raft.storage.segment import Hole, Run, Segment, sound_run

if TYPE_CHECKING:
    from tinylog_raft.storage.log import Log

SET_ASIDE = ".damaged"


def describe(hole: Hole) -> str:
    return f"offsets {hole.start.offset} to {hole.end.offset - 1} are damaged on disk"


def examine(log: Log, segment: Segment, at: int, position: Position) -> Run | Hole:
    """Find how far the bad bytes at `at` go. A bad marker is simply written again."""
    end_at, end = segment.size, segment.end
    marker = log.epochs.after(position.epoch)
    if marker and marker.segment == segment.start.offset:
        if marker.at == at:
            log.disk.write(segment.path, at, epoch_marker(marker.offset, marker.epoch, position[0]))
            log.durability.mark_dirty(segment.path)
            run = segment.read(at, position, 0)
            if not run.headers:
                raise OSError(errno.EIO, "a write did not take effect", segment.path)
            return run
        end_at, end = marker.at, Position(position.epoch, marker.offset)
    for known in segment.holes:
        if at < known.at < end_at:
            end_at, end = known.at, known.start
    found = resumption(segment.rest(at, end_at), position, end)
    if found and found.position.epoch == position.epoch and found.position < end:
        end_at, end = at + found.at, found.position
    hole = Hole(at, end_at, position, end)
    log.add_hole(segment, hole)
    checkpoint.save_holes(segment)  # A restart must not pass for a cure.
    return hole


def mend(log: Log, start: Position, copy: Buffer) -> bool:
    """Fill as much of the hole at `start` as `copy` soundly can."""
    located = _hole_starting(log, start)
    if located is None:
        return False
    segment, hole = located
    run = sound_run(memoryview(copy)[: hole.end_at - hole.at], start)
    filled_to = hole.at + len(run.data)
    if not run.headers or run.end > hole.end or (run.end == hole.end) != (filled_to == hole.end_at):
        return False
    index = log.index_of(segment)
    has_gap = not all(header.record_count for header in run.headers)
    if has_gap:
        _record_holes(log, segment)
    log.disk.write(segment.path, hole.at, run.data)
    log.disk.sync(segment.path)
    for header in run.headers:
        if header.producer_id >= 0:
            log.producers.add(header)
    newest = max(header.max_timestamp for header in run.headers)
    segment.newest = max(segment.newest, newest)
    index.raise_times_after(hole.at, newest)
    if has_gap:
        index.forget_inside(hole.at, filled_to)
    checkpoint.save_index(segment, segment.end, index)
    if has_gap:
        checkpoint.sync(segment)
    segment.holes.remove(hole)
    if run.end != hole.end:
        log.add_hole(segment, Hole(filled_to, hole.end_at, run.end, hole.end))
    log.damaged = bool(log.holes)
    return True


def _record_holes(log: Log, segment: Segment) -> None:
    """One gap may replace many batches, and no checkpoint or index may then point inside it.

    A start corrects the index for each hole that the checkpoint lists.
    """
    if segment is log.segments[-1]:
        log.durability.checkpoint()
    log.durability.sync_now()
    checkpoint.sync(segment)


def give_up(log: Log, start: Position, end_offset: int, size: int) -> None:
    """Keep the first `size` bytes of a hole in a file, and leave their offsets empty for good."""
    located = _hole_starting(log, start)
    if located:
        segment, hole = located
        set_aside(log, segment, hole.at, hole.at + size)
        mend(log, start, gap(start.offset, end_offset, start.epoch, size))


def set_aside(log: Log, segment: Segment, at: int, end_at: int) -> None:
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
