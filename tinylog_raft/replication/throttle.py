"""Paces what a node sends to learners, so that a move does not crowd out producers."""

import math
from collections.abc import Callable

from tinylog_raft.replication.context import Context
from tinylog_raft.replication.progress import Learner
from tinylog_raft.storage.position import Position

# Other partitions' commits share the fetch stream, and wait behind one such piece.
PIECE_BYTES = 128 << 10
# The allowance is refilled much more often than a tick. A whole tick's bytes at once would delay
# writes for milliseconds at both ends.
_STEP_S = 0.005
_STEP_S_MAX = 0.1
_PAUSE_S = 0.05
_BATCH_COST = 4096
_BATCHES_PER_S = 4096  # This many are allowed however low the rate is.
_BATCHES_COST_MAX = 8 << 20  # A read that meets tiny batches unawares must not stop moves for long.


def cost(rate: int, size: int, batches: int) -> int:
    """Return how many bytes of the allowance these batches use.

    Each batch has a minimum cost. Both ends work on every batch, so tiny ones at the full rate
    would take a whole core.
    """
    each = min(_BATCH_COST, rate // _BATCHES_PER_S)
    return max(size, min(batches * each, _BATCHES_COST_MAX))


class Throttle:
    """Shares the node's `move_rate` among its learners, as a token bucket.

    Only the backlog is paced. What was written since the move began is free, or a learner of a busy
    partition would never catch up.
    """

    def __init__(self, context: Context, wake: Callable[[int], None]) -> None:
        self._context = context
        self._wake = wake
        self._allowance = 0.0  # It is in bytes, and is negative after a read that overshot.
        self._is_refilling = False
        self._waiting: dict[Learner, int] = {}  # It gives the partition of each, oldest first.

    def budget(self, partition_id: int, learner: Learner) -> int:
        """Return how many bytes the learner may be sent. If none, it is woken later."""
        if learner.is_paused:
            return 0
        # Free bytes are saved up, or each new write would cost a response and a sync of its own.
        # Near the end they are not, because the learner has to show that it keeps up.
        least = PIECE_BYTES if learner.backlog_bytes > PIECE_BYTES else 1
        may_draw = self._may_draw(learner)
        if not may_draw and learner.free_bytes < least:
            self._waiting[learner] = partition_id
            self._schedule_refill()
            return 0
        free = math.ceil(learner.free_bytes / learner.cost_per_byte)
        return max(free, PIECE_BYTES if may_draw else 0)

    def _may_draw(self, learner: Learner) -> bool:
        return self._allowance > 0 or learner.has_turn

    def spend(self, learner: Learner, size: int, batches: int) -> None:
        price = cost(self._context.profile.move_rate, size, batches)
        if size:
            learner.cost_per_byte = price / size
            learner.backlog_bytes -= size
        # A read may overshoot. The debt goes to whichever allowed it: the allowance or free bytes.
        free = min(price, max(learner.free_bytes, 0)) if self._may_draw(learner) else price
        learner.has_turn = False
        learner.free_bytes -= free
        self._allowance -= price - free
        self._schedule_refill()

    def pause(self, partition_id: int, learner: Learner, sent_to: Position) -> None:
        """Send nothing for a moment to a learner that has caught up.

        It would otherwise sync each write separately, until it is admitted.
        """

        def resume(_: float) -> None:
            learner.is_paused = False
            if learner.behind and learner.behind > sent_to:
                # The pause kept these records from it, so it is not late with them.
                learner.behind_since = self._context.now
            self._wake(partition_id)

        learner.is_paused = True
        self._context.effects.after(_PAUSE_S, resume)

    def _schedule_refill(self) -> None:
        if not self._is_refilling:
            self._is_refilling = True
            debt_s = -self._allowance / self._context.profile.move_rate
            self._context.effects.after(min(max(debt_s, _STEP_S), _STEP_S_MAX), self._refill)

    def _refill(self, elapsed_s: float) -> None:
        rate = self._context.profile.move_rate
        self._is_refilling = False
        self._allowance = min(self._allowance, _STEP_S * rate) + min(elapsed_s, _STEP_S_MAX) * rate
        # The learners that have waited longest go first. Each keeps its turn until it is used,
        # because a distant node may have no fetch waiting here.
        for learner in list(self._waiting)[: max(math.ceil(self._allowance / PIECE_BYTES), 0)]:
            learner.has_turn = True
            self._wake(self._waiting.pop(learner))
        if self._waiting or self._allowance <= 0:
            self._schedule_refill()
