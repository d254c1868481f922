"""The slow background check that finds damage in records that nobody is reading."""

from tinylog_raft.storage.log import Log
from tinylog_raft.storage.position import Position
from tinylog_raft.storage.segment import Hole

_BATCH_COST_BYTES = 1024


def check_from(log: Log, position: Position, max_bytes: int) -> tuple[Position | None, int]:
    """Check about `max_bytes` of the log.

    Return the position to resume from, which is None at the end, and the work done, in bytes.
    """
    if not log.contains(position):
        position = log.start
    if position == log.end:
        return None, 0
    found = log.read_or_hole(*log.locate(position), max_bytes)
    if isinstance(found, Hole):
        return found.end, 0
    return found.end, len(found.data) + _BATCH_COST_BYTES * len(found.headers)
