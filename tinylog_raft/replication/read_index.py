"""How a leader confirms that it still leads, with no clock and no write. This is Raft's read index.

The leader begins a numbered round, and its followers repeat the number in their next fetch. If
enough replicas to commit do so, none of them had accepted a newer leader when the round began.
"""

from collections import deque
from collections.abc import Callable

from tinylog_raft.errors import UnavailableError

Confirmed = Callable[[UnavailableError | None], None]


class ReadIndex:
    """Keeps each caller waiting until its round, or a later one, is confirmed."""

    __slots__ = ("round", "waiting")

    def __init__(self) -> None:
        self.round = 0  # It only rises.
        # Each entry has a round and a deadline. The rounds are in rising order.
        self.waiting: deque[tuple[int, float, Confirmed]] = deque()

    def begin_round(self, deadline: float, done: Confirmed) -> None:
        self.round += 1
        self.waiting.append((self.round, deadline, done))

    def on_confirmed(self, confirmed_round: int) -> None:
        while self.waiting and self.waiting[0][0] <= confirmed_round:
            self.waiting.popleft()[2](None)

    def abandon(self, error: UnavailableError, due_by: float = float("inf")) -> None:
        overdue = [done for _, deadline, done in self.waiting if deadline <= due_by]
        self.waiting = deque(waiter for waiter in self.waiting if waiter[1] > due_by)
        for done in overdue:
            done(error)
