"""How replicas tell each other the age of their records.

No replica takes a record for older than it is, so the greatest age that any of them knows is the
best. Ages are durations, so the nodes' clocks need not agree.
"""

import contextlib
from bisect import bisect_left
from typing import Annotated, NamedTuple

import msgspec

from tinylog_raft.storage import checkpoint
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.position import Position

_Milliseconds = Annotated[int, msgspec.Meta(ge=0, le=1 << 53)]  # Times stay within 64 bits.


class Ages(NamedTuple):
    """The ages of one log's segments. Its fields are on the wire."""

    end_offsets: list[int]
    ages_ms: list[
        _Milliseconds
    ]  # Every record before the matching end offset is at least this old.
    open_for_ms: _Milliseconds

    def end_with(self, log: Log) -> bool:
        return self.end_offsets[-1:] == [log.end.offset]


def describe(log: Log) -> Ages:
    end_offsets = [segment.end.offset for segment in log.segments]
    # One node's wrong date must not make every replica delete its records.
    ages_ms = [0 if segment.is_dated else log.age_ms(segment) for segment in log.segments]
    return Ages(end_offsets, [max(age_ms, 0) for age_ms in ages_ms], max(log.open_for_ms, 0))


def learn(log: Log, ages: Ages) -> None:
    """Take the ages from a replica whose whole log is known to be a prefix of this one."""
    for segment in log.segments:
        # The two logs may begin their segments at different offsets. A segment is only as old as
        # its newest record.
        number = bisect_left(ages.end_offsets, segment.end.offset)
        if number < len(ages.ages_ms):
            segment.learned_age_ms = max(segment.learned_age_ms, ages.ages_ms[number])
    if ages.end_with(log):
        log.backdate_opening(ages.open_for_ms)


def ends_old_segment(log: Log, position: Position) -> bool:
    """Return whether a sealed segment that has begun to age ends at `position`."""
    number = bisect_left(log.segments, position, key=lambda segment: segment.end)
    segment = log.segments[number]
    return segment.end == position and segment is not log.segments[-1] and log.age_ms(segment) > 0


def save_learned(log: Log, most: int) -> int:
    """Save up to `most` of the write times that learning has changed. Return how many it saved."""
    count = 0
    while log.backdated and count < most:
        if (segment := log.backdated[-1]) in log.segments:
            checkpoint.refresh(segment)
            count += 1
        log.backdated.pop()
    return count


def limit_write_times(log: Log, now_ms: int) -> None:
    """Lower the write times that are ahead of a clock that has just started.

    Their records would otherwise not age until the clock had reached them.
    """
    for segment in log.segments:
        if segment.written_at is not None and segment.written_at > now_ms:
            segment.written_at = now_ms
            with contextlib.suppress(OSError):  # The next start would lower it again.
                checkpoint.refresh(segment)
                # A start with no saved clock relies on the write times.
                for path in checkpoint.paths(segment):
                    log.disk.sync(path)
    log.now_ms = now_ms
