"""Letting a node's learners in together.

Every step of a move takes a round of Raft on each node, and holds up commits until the followers
hear of it. Steps in one request share that pause, and it is shortest once the copying is over.
"""

import math
from collections.abc import Iterable

from tinylog_raft.replication.context import Context
from tinylog_raft.replication.leader import Leader

_COMPANY_WAIT_S = 1.0  # A small move does not wait for a large one to end.


class Admissions:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._due_at = math.inf

    def reconcile(self, leaders: Iterable[Leader]) -> None:
        learning = [leader for leader in leaders if leader.awaits_admission]
        ready = [leader for leader in learning if leader.may_admit]
        now = self._context.now
        if ready:
            self._due_at = min(self._due_at, now + _COMPANY_WAIT_S)
        if len(ready) == len(learning) or (ready and now >= self._due_at):
            self._due_at = math.inf
            for leader in ready:
                leader.admit()
