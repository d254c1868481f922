"""Deletes the replicas that have moved away, a little at a time.

Freeing a large file at once can delay every write to its file system for tenths of a second.
"""

import logging
from collections import deque

from tinylog_raft.replication.context import ReplicationHost
from tinylog_raft.storage.disk import Disk

logger = logging.getLogger(__name__)

BYTES_PER_TICK = 2 << 20  # That is 40 MiB a second.


class ThrottledDeleter:
    """Shrinks one directory at a time in the background, by `BYTES_PER_TICK` in each tick."""

    def __init__(self, host: ReplicationHost, disk: Disk) -> None:
        self._host = host
        self._disk = disk
        self._paths: deque[str] = deque()
        self._is_running = self._is_gone = False

    def add(self, path: str) -> None:
        self._paths.append(path)

    def tick(self) -> None:
        if self._paths and not self._is_running:
            self._is_running = True
            self._host.in_background(self._shrink, self._on_shrunk)

    def _shrink(self) -> None:
        self._is_gone = self._disk.shrink_tree(self._paths[0], BYTES_PER_TICK)

    def _on_shrunk(self, error: OSError | None) -> None:
        self._is_running = False
        if error:
            logger.warning("cannot remove a moved replica until the next start: %s", error)
        if error or self._is_gone:
            self._paths.popleft()
