"""Removes the files that are out of use, without delaying the syncs of the others."""

import logging
from collections import deque
from functools import partial

from tinylog_raft.replication.context import ReplicationHost
from tinylog_raft.storage.disk import Disk

logger = logging.getLogger(__name__)

BYTES_PER_TICK = 2 << 20  # That is 40 MiB a second.


class Deleter:
    """Removes one path at a time in the background, which leaves the other disk threads free."""

    def __init__(self, host: ReplicationHost, disk: Disk) -> None:
        self._host = host
        self._disk = disk
        self._paths: deque[str] = deque()  # The first is being removed.

    def add(self, path: str) -> None:
        self._paths.append(path)
        if len(self._paths) == 1:
            self._remove_first()

    def _remove_first(self) -> None:
        self._host.in_background(partial(self._disk.remove_tree, self._paths[0]), self._on_removed)

    def _on_removed(self, error: OSError | None) -> None:
        if error and not isinstance(error, FileNotFoundError):
            logger.warning("cannot remove deleted records until the next start: %s", error)
        self._paths.popleft()
        if self._paths:
            self._remove_first()


class ThrottledDeleter:
    """Shrinks one directory at a time in the background, by `BYTES_PER_TICK` in each tick.

    It is for replicas that have moved away. Freeing a large file at once can delay every write to
    its file system for tenths of a second.
    """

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
