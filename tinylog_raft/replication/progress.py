"""What a leader knows of one follower's pace."""

from tinylog_raft.storage.position import START, Position


class Progress:
    """Tracks how long a follower takes to reach the leader's log end, and what it last reported."""

    __slots__ = (
        "behind",
        "behind_since",
        "compacted_to",
        "first_seen",
        "incarnation",
        "keeps_up",
        "read_round",
    )

    def __init__(self, now: float) -> None:
        self.incarnation = 0
        self.compacted_to = 0
        self.read_round = 0
        self.first_seen = START  # The leader's log ended here when this incarnation first fetched.
        # The follower has yet to reach this log end. It is None while the follower has it all.
        self.behind: Position | None = START
        self.behind_since = now
        self.keeps_up = False  # It reached its last log end within a quarter of the allowed lag.

    def on_match(self, match: Position, end: Position, now: float, lag_s: float) -> None:
        if self.behind is not None and match >= self.behind and match != START:
            self.keeps_up = now - self.behind_since <= lag_s / 4
            self.behind, self.behind_since = None, now
        if self.behind is None and match < end:
            self.behind, self.behind_since = end, now

    def is_late(self, now: float, lag_s: float) -> bool:
        return self.behind is not None and now - self.behind_since > lag_s


class Learner(Progress):
    """Tracks a new replica that has a backlog to copy. `throttle` paces it."""

    __slots__ = (
        "backlog_bytes",
        "cost_per_byte",
        "free_bytes",
        "has_turn",
        "is_paused",
    )

    def __init__(self, now: float) -> None:
        super().__init__(now)
        self.free_bytes = 0  # Each append adds its cost, because only the backlog is throttled.
        # This is from the last read. Until there is one, it assumes the smallest batches.
        self.cost_per_byte = 64.0
        self.backlog_bytes = 0  # At least this much was left after the last read.
        # These two are independent of each other.
        self.has_turn = False  # The throttle allows it one piece, whatever the allowance.
        self.is_paused = False  # It has caught up, and new writes are being collected for it.
