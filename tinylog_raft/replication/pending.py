"""A leader's writes between their append and their commit."""

from collections import deque
from collections.abc import Callable

from tinylog_raft.errors import UnknownOutcomeError, invariant
from tinylog_raft.storage.position import Position

# It is called once, with the batch's base offset or with why its outcome is unknown.
Acknowledge = Callable[[int | UnknownOutcomeError], None]


class _Write:
    __slots__ = ("acknowledge", "base_offset", "deadline", "end", "size")

    def __init__(
        self, base_offset: int, end: Position, size: int, deadline: float, done: Acknowledge | None
    ) -> None:
        self.base_offset = base_offset
        self.end = end
        self.size = size
        self.deadline = deadline
        self.acknowledge = done


class PendingWrites:
    """Answers each write when it commits or is abandoned, and counts the uncommitted bytes."""

    __slots__ = ("_committed_offset", "_writes", "size")

    def __init__(self) -> None:
        self.size = 0  # It is the sum of the sizes in `_writes`, answered or not.
        self._committed_offset = 0
        self._writes: deque[_Write] = deque()  # They are in the order of their ends.

    @property
    def are_answered(self) -> bool:
        return not any(write.acknowledge for write in self._writes)

    def add(
        self, base_offset: int, end: Position, size: int, deadline: float, done: Acknowledge | None
    ) -> None:
        """Track a write until it commits. Without `done`, only its size is counted."""
        self.size += size
        self._writes.append(_Write(base_offset, end, size, deadline, done))

    def commit(self, high_watermark: Position) -> None:
        writes, self._committed_offset = self._writes, high_watermark.offset
        while writes and writes[0].end <= high_watermark:
            write = writes.popleft()
            self.size -= write.size
            if write.acknowledge:
                write.acknowledge(write.base_offset)

    def abandon(self, why: str, due_by: float = float("inf")) -> None:
        """Answer the writes that are due with an unknown outcome.

        They have not failed, because this leader or the next may still commit them.
        """
        invariant(bool(self._writes) or not self.size, "only pending writes count as uncommitted")
        for write in self._writes:
            if write.acknowledge and write.deadline <= due_by:
                acknowledge, write.acknowledge = write.acknowledge, None
                # A retry queues behind newer writes, so its own batch may be committed already.
                is_committed = write.base_offset < self._committed_offset
                acknowledge(write.base_offset if is_committed else UnknownOutcomeError(why))
