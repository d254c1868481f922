"""Brings a learner's backlog into the page cache, in the background.

Old records are seldom in memory, and every write on the node would wait while the disk found them.
"""

from collections.abc import Callable
from functools import partial

from tinylog_raft.replication.context import ReplicationHost
from tinylog_raft.replication.progress import Learner
from tinylog_raft.replication.throttle import PIECE_BYTES
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.position import Position

_READS_AHEAD = 8  # A learner that has to overtake a fast producer then seldom waits.


def is_ready(
    host: ReplicationHost,
    log: Log,
    position: Position,
    max_bytes: int,
    learner: Learner,
    on_ready: Callable[[], None],
) -> bool:
    """Whether the read would find its bytes in memory. If not, `on_ready` is called later."""
    if learner.is_awaiting_disk:
        return False
    segment, at, _ = log.locate(position)
    size = max(max_bytes, PIECE_BYTES)
    newest = log.segments[-1]
    learner.backlog_bytes = segment.size - at + (0 if segment is newest else newest.size)
    is_new = segment is newest and learner.backlog_bytes <= size
    path, start, end = learner.cached
    if is_new or (path == segment.path and start <= at <= end - size):
        return True
    size *= _READS_AHEAD

    def done(_: OSError | None) -> None:  # The read itself will meet any error.
        learner.cached, learner.is_awaiting_disk = (segment.path, at, at + size), False
        on_ready()

    learner.is_awaiting_disk = True
    host.in_background(partial(log.disk.cache, segment.path, at, size), done)
    return False
