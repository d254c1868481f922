"""Finds where a log resumes after bad bytes.

A valid checksum is not enough to identify a batch. The checksum does not cover the offset and the
epoch, and a record's value may itself contain a batch. So a candidate must also agree with what
comes before it and after it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from crc32c import crc32c

from tinylog_raft.records.batch import CHECKED_FROM, HEADER_BYTES, MAGIC, intact_header, read_header
from tinylog_raft.storage.epochs import EpochMarker
from tinylog_raft.storage.position import Position, position_after, position_before
from tinylog_raft.storage.segment import SCAN_BYTES, Hole, Run, Segment, valid_run

_POSSIBLE_BATCH = re.compile(rb"\x00.{15}\x02", re.DOTALL)
_OFFSET_BYTES = 8


class Resumption(NamedTuple):
    """The byte at which valid batches resume, and the log's position there."""

    at: int
    position: Position


def resumption(
    data: memoryview, position: Position, known_end: Position | None = None
) -> Resumption | None:
    """Find the first real batch after the bad bytes that begin `data`, at `position`."""
    finds: list[tuple[Resumption, Run]] = []
    for found, run in _runs(data, position):
        if known_end and found.position > known_end:
            continue
        finds = [find for find in finds if _may_precede(*find, found)]
        finds.append((found, run))
        if _goes_on(data[found.at + len(run.data) :], run.end):
            return finds[0][0]
    return next((found for found, run in finds if not known_end or run.end < known_end), None)


def find_hole(segment: Segment, at: int, position: Position, marker: EpochMarker | None) -> Hole:
    """Find where the bad bytes at `at` end. `marker` is the segment's next epoch marker, if any."""
    end_at, end = segment.size, segment.end
    if marker:
        end_at, end = marker.at, Position(position.epoch, marker.offset)
    for known in segment.holes:
        if at < known.at < end_at:
            end_at, end = known.at, known.start
    found = resumption(segment.rest(at, end_at), position, end)
    if found and found.position.epoch == position.epoch and found.position < end:
        end_at, end = at + found.at, found.position
    return Hole(at, end_at, position, end)


def is_partial(data: memoryview, position: Position) -> bool:
    """Return whether these last bytes of a file are the start of a batch, and nothing more."""
    if len(data) < HEADER_BYTES:
        return True
    header = read_header(data)
    return (
        _has_fitting_header(data, position)
        and header.size > len(data)
        and not _is_one_batch(data)  # A whole batch with a damaged length can look partial.
        and resumption(data, position) is None
    )


def is_torn(data: memoryview, position: Position) -> bool:
    """Return whether these last bytes of a file look like an append that never finished."""
    return not any(data) or is_partial(data, position)


def _runs(data: memoryview, position: Position) -> Iterator[tuple[Resumption, Run]]:
    if len(data) < HEADER_BYTES or _is_one_batch(data):
        return
    stated_size = read_header(data).size
    at = stated_size if _is_one_batch(data[: max(stated_size, 0)]) else HEADER_BYTES
    inside_until = stated_size if _has_fitting_header(data, position) else 0
    while match := _POSSIBLE_BATCH.search(data, at):
        at = match.start()
        header = intact_header(data, at)
        if header is None:
            at += 1
            continue
        start = position_before(header)
        run = valid_run(data[at : at + header.size + SCAN_BYTES], start)
        is_later = start > position and start.offset >= position.offset
        # A candidate within the bad batch's stated length may be a record's value. Accept it only
        # if the length is what was damaged.
        is_outside = at >= inside_until or _is_one_batch(data[:at])
        is_alone = len(run.headers) == 1 and at == inside_until
        if run.headers and is_later and is_outside and not (is_alone and _denies(data, start)):
            yield Resumption(at, start), run
        at += len(run.data) or header.size


def _denies(bad_batch: memoryview, next_start: Position) -> bool:
    """Return whether two fields of the bad batch agree that the next one has another offset.

    No checksum covers that offset, and a batch that nothing follows has no other proof of it.
    """
    header = read_header(bad_batch)
    is_dense = header.record_count == header.last_offset_delta + 1
    return is_dense and header.end_offset != next_start.offset


def _may_precede(earlier: Resumption, run: Run, later: Resumption) -> bool:
    # If two adjacent batches disagree, either of them may have the damaged offset.
    is_doubtful = len(run.headers) == 1 and earlier.at + len(run.data) == later.at
    return run.end < later.position and not is_doubtful


def _goes_on(rest: memoryview, position: Position) -> bool:
    """Return whether the file ends here, or its next batch, even if damaged, follows `position`."""
    if len(rest) >= HEADER_BYTES:
        return _has_fitting_header(rest, position)
    return not rest or rest[:_OFFSET_BYTES] == position.offset.to_bytes(_OFFSET_BYTES)


def _has_fitting_header(data: memoryview, position: Position) -> bool:
    header = read_header(data)
    return header.magic == MAGIC and position_after(header, position) is not None


def _is_one_batch(data: memoryview) -> bool:
    """Return whether the checksum matches all of `data`, ignoring the fields outside it."""
    return len(data) >= HEADER_BYTES and crc32c(data[CHECKED_FROM:]) == read_header(data).checksum
