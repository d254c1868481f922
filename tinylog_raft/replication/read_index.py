"""How a leader learns that it still leads, with no clock and no write.

It raises a counter, and its followers repeat it. If enough of them to commit do so, none of those
had accepted a newer leader when the question was asked.
"""

from collections import deque
from collections.abc import Callable

from tinylog_raft.errors import UnavailableError

Confirmed = Callable[[UnavailableError | None], None]


class ReadIndex:
    __slots__ = ("_waiting", "counter")

    def __init__(self) -> None:
        self.counter = 0
        self._waiting: deque[tuple[int, float, Confirmed]] = deque()

    @property
    def is_awaited(self) -> bool:
        return bool(self._waiting)

    def ask(self, deadline: float, done: Confirmed) -> None:
        self.counter += 1
        self._waiting.append((self.counter, deadline, done))

    def on_repeated(self, counter: int) -> None:
        while self._waiting and self._waiting[0][0] <= counter:
            self._waiting.popleft()[2](None)

    def give_up(self, error: UnavailableError, due_by: float = float("inf")) -> None:
        overdue = [done for _, deadline, done in self._waiting if deadline <= due_by]
        self._waiting = deque(waiter for waiter in self._waiting if waiter[1] > due_by)
        for done in overdue:
            done(error)
