"""A leader's writes between their append and their commit."""

from collections import deque
from collections.abc import Callable

from tinylog_raft.errors import UnknownOutcomeError
from tinylog_raft.storage.position import Position

# Called once: with the batch's base offset, or with why its fate is unknown.
Acknowledge = Callable[[int | UnknownOutcomeError], None]


class _Write:
    __slots__ = ("acknowledge", "base_offset", "deadline", "end", "size")

    def __init__(
        self, base: int, end: Position, size: int, deadline: float, done: Acknowledge | None
    ) -> None:
        self.base_offset = base
        self.end = end
        self.size = size
        self.deadline = deadline
        self.acknowledge = done


class PendingWrites:
    __slots__ = ("_committed_offset", "_writes", "size")

    def __init__(self) -> None:
        self.size = 0
        self._committed_offset = 0
        self._writes: deque[_Write] = deque()

    @property
    def are_answered(self) -> bool:
        return not any(write.acknowledge for write in self._writes)

    def add(
        self, base: int, end: Position, size: int, deadline: float, done: Acknowledge | None
    ) -> None:
        """Without `done`, the write is only counted."""
        self.size += size
        self._writes.append(_Write(base, end, size, deadline, done))

    def commit(self, high_watermark: Position) -> None:
        writes, self._committed_offset = self._writes, high_watermark.offset
        while writes and writes[0].end <= high_watermark:
            write = writes.popleft()
            self.size -= write.size
            if write.acknowledge:
                write.acknowledge(write.base_offset)

    def abandon(self, why: str, due_by: float = float("inf")) -> None:
        """These may yet be committed, by this leader or the next, so they have not failed."""
        for write in self._writes:
            if write.acknowledge and write.deadline <= due_by:
                acknowledge, write.acknowledge = write.acknowledge, None
                # A retry queues behind newer writes, so its own batch may be committed already.
                is_committed = write.base_offset < self._committed_offset
                acknowledge(write.base_offset if is_committed else UnknownOutcomeError(why))
