"""The slow background check that finds damage in records that nobody is reading."""

from tinylog_raft.storage.log import Log
from tinylog_raft.storage.position import Position
from tinylog_raft.storage.segment import Hole


def check_from(log: Log, position: Position, max_bytes: int) -> tuple[Position | None, int]:
    """Check some bytes. Returns where to go on, None at the end, and how many were read."""
    if not log.contains(position):
        position = log.start
    if position == log.end:
        return None, 0
    found = log.read_or_hole(*log.locate(position), max_bytes)
    return found.end, 0 if isinstance(found, Hole) else len(found.data)
