"""Admits the learners of a node's moves together.

Each step of a move takes a round of Raft on every node, and delays commits until the followers hear
of it. Steps in one request share that pause, and the pause is shortest once the copying is over.
"""

import math
from collections.abc import Iterable

from tinylog_raft.replication.context import Context
from tinylog_raft.replication.reassignment import Reassignment

_LINGER_S = 1.0  # A small move waits only this long for a large one to catch up.


class Admissions:
    """Admits the moves that are ready once all are, or once the first has waited `_LINGER_S`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._due_at = math.inf

    def reconcile(self, moves: Iterable[Reassignment]) -> None:
        learning = [move for move in moves if move.awaits_admission]
        ready = [move for move in learning if move.may_admit]
        now = self._context.now
        if ready:
            self._due_at = min(self._due_at, now + _LINGER_S)
        if len(ready) == len(learning) or (ready and now >= self._due_at):
            self._due_at = math.inf
            for move in ready:
                move.admit()
