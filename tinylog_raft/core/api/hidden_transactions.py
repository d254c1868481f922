"""Ends the transactions that a hole may hide from a partition's leader.

A log derives its open transactions from its batches, so it does not know of one that began in a
hole. Only the coordinators do. A leader that begins with a hole therefore gives no last stable
offset past it, until each coordinator has ended every earlier transaction of the partition, or
the hole is gone.
"""

from functools import partial
from weakref import WeakKeyDictionary

from tinylog_raft.core.calls import Calls
from tinylog_raft.core.messages import CallResult, EndEarlier
from tinylog_raft.replication.leader import Leader


class HiddenTransactions:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        # For each leader, the partitions of the coordinators that have yet to end them all.
        self._awaited: WeakKeyDictionary[Leader, set[int]] = WeakKeyDictionary()

    def ask(self, leaders: list[Leader], coordinators: tuple[int, ...]) -> None:
        for leader in leaders:
            if not leader.log.damaged:  # A repair has shown the batches, or they are given up.
                leader.damaged_from = None
            if leader.damaged_from is not None:
                request = EndEarlier(leader.partition.id, leader.epoch)
                for key in sorted(self._awaited.setdefault(leader, set(coordinators))):
                    self._calls.ask(key, request, partial(self._on_answer, leader, key))

    def _on_answer(self, leader: Leader, coordinator: int, result: CallResult) -> None:
        awaited = self._awaited[leader]
        if not result.code:
            awaited.discard(coordinator)
        if not awaited:
            leader.damaged_from = None
