"""Pacing what a node sends to learners, so that a move leaves room for producers."""

import math
from collections.abc import Callable

from tinylog_raft.replication.context import Context
from tinylog_raft.replication.progress import Learner
from tinylog_raft.storage.position import Position

# Other partitions' commits share the fetch stream, and wait behind one such piece.
PIECE_BYTES = 128 << 10
# Much finer than a tick, whose share at once would hold up writes for milliseconds at both ends.
_STEP_S = 0.005
_STEP_S_MAX = 0.1
_REST_S = 0.05
_BATCH_COST = 4096
_BATCHES_PER_S = 4096  # Allowed however low the rate is.
_BATCHES_COST_MAX = 8 << 20  # A read that meets tiny batches unawares must not stop moves for long.


def cost(rate: int, size: int, batches: int) -> int:
    """Both ends work on each batch, so tiny ones at the full rate would take a whole core."""
    each = min(_BATCH_COST, rate // _BATCHES_PER_S)
    return max(size, min(batches * each, _BATCHES_COST_MAX))


class Throttle:
    """Only the backlog is paced. What was written since is free, or a learner of a busy partition
    would never catch up.
    """

    def __init__(self, context: Context, offer: Callable[[int], None]) -> None:
        self._context = context
        self._offer = offer
        self._allowance = 0.0
        self._is_earning = False
        self._waiting: dict[Learner, int] = {}  # And the partition of each.

    def room(self, partition_id: int, learner: Learner) -> int:
        if learner.is_resting:
            return 0
        # Saved up, or each new write would cost a reply and a sync of its own. But near the end,
        # a learner has to show that it keeps up.
        least = PIECE_BYTES if learner.backlog_bytes > PIECE_BYTES else 1
        may_draw = self._may_draw(learner)
        if not may_draw and learner.free_bytes < least:
            self._waiting[learner] = partition_id
            self._earn()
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
        # A read may overshoot. The debt stays with whichever of the two allowed it.
        free = min(price, max(learner.free_bytes, 0)) if self._may_draw(learner) else price
        learner.has_turn = False
        learner.free_bytes -= free
        self._allowance -= price - free
        self._earn()

    def rest(self, partition_id: int, learner: Learner, sent_to: Position) -> None:
        """One that has caught up would sync each write alone, until it is admitted."""

        def wake(_: float) -> None:
            learner.is_resting = False
            if learner.owed and learner.owed > sent_to:  # Held back, so it is not late with it.
                learner.owed_since = self._context.now
            self._offer(partition_id)

        learner.is_resting = True
        self._context.effects.after(_REST_S, wake)

    def _earn(self) -> None:
        if not self._is_earning:
            self._is_earning = True
            owed_s = -self._allowance / self._context.profile.move_rate
            self._context.effects.after(min(max(owed_s, _STEP_S), _STEP_S_MAX), self._top_up)

    def _top_up(self, elapsed_s: float) -> None:
        rate = self._context.profile.move_rate
        self._is_earning = False
        self._allowance = min(self._allowance, _STEP_S * rate) + min(elapsed_s, _STEP_S_MAX) * rate
        # The longest waiting go first. A turn keeps, since a distant node may have no fetch here.
        for learner in list(self._waiting)[: max(math.ceil(self._allowance / PIECE_BYTES), 0)]:
            learner.has_turn = True
            self._offer(self._waiting.pop(learner))
        if self._waiting or self._allowance <= 0:
            self._earn()
