"""Spreads work on thousands of partitions over many steps, so that no step holds the node."""

import heapq
from collections.abc import Callable

from tinylog_raft.replication.context import ReplicationHost
from tinylog_raft.storage.log import Log

PARTITIONS_PER_STEP = 64  # Each may cost the creation of a directory and of a file.
_IN_USE_MS = 2000
NEVER_USED = 64

Rank = tuple[int, int]


def idleness(log: Log | None) -> int:
    """Return 0 for a log that is in use, and one more each time that its idle time doubles."""
    if log is None or not log.end.offset:
        return NEVER_USED
    return (log.age_ms(log.segments[-1]) // _IN_USE_MS).bit_length()


class Backlog:
    """Calls `work` for each partition that is added, lowest rank first, a few in each step."""

    def __init__(self, host: ReplicationHost, work: Callable[[int], None]) -> None:
        self._host = host
        self._work = work
        self._heap: list[tuple[Rank, int]] = []
        self._waiting: set[int] = set()  # The ids in the heap.

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, partition_id: int, rank: Rank) -> None:
        if not self._heap:
            self._host.after(0.0, self._step)
        if partition_id not in self._waiting:
            self._waiting.add(partition_id)
            heapq.heappush(self._heap, (rank, partition_id))

    def _step(self, _: float) -> None:
        for _ in range(min(PARTITIONS_PER_STEP, len(self._heap))):
            _rank, partition_id = heapq.heappop(self._heap)
            self._waiting.remove(partition_id)
            self._work(partition_id)
        if self._heap:
            self._host.after(0.0, self._step)
