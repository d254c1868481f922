"""Pacing what a node sends to learners, so that a move leaves room for producers."""

import math
from collections.abc import Callable

from tinylog_raft.replication.context import Context
from tinylog_raft.replication.progress import Learner

# Other partitions' commits share the fetch stream, and wait behind one such piece.
PIECE_BYTES = 128 << 10
_SAVED_S = 0.1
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
        self._topped_up_at = context.now
        self._waiting: dict[int, None] = {}

    def room(self, partition_id: int, learner: Learner) -> int:
        # Saved up, or each new write would cost a reply and a sync of its own. But near the end,
        # a learner has to show that it keeps up.
        least = PIECE_BYTES if learner.backlog_bytes > PIECE_BYTES else 1
        if self._allowance <= 0 and learner.free_bytes < least:
            self._waiting[partition_id] = None
            return 0
        free = math.ceil(learner.free_bytes / learner.cost_per_byte)
        return max(free, PIECE_BYTES if self._allowance > 0 else 0)

    def spend(self, learner: Learner, size: int, batches: int) -> None:
        price = cost(self._context.profile.move_rate, size, batches)
        if size:
            learner.cost_per_byte = price / size
            learner.backlog_bytes -= size
        # A read may overshoot. The debt stays with whichever of the two allowed it.
        free = min(price, max(learner.free_bytes, 0)) if self._allowance > 0 else price
        learner.free_bytes -= free
        self._allowance -= price - free

    def tick(self) -> None:
        now, rate = self._context.now, self._context.profile.move_rate
        earned = (now - self._topped_up_at) * rate
        self._allowance, self._topped_up_at = min(self._allowance + earned, _SAVED_S * rate), now
        if self._waiting and self._allowance > 0:
            # The longest waiting go first. Offered all at once, the same node would always win.
            for partition_id in list(self._waiting)[: math.ceil(self._allowance / PIECE_BYTES)]:
                del self._waiting[partition_id]
                self._offer(partition_id)
