"""What a leader knows of one follower's pace."""

from tinylog_raft.storage.position import START, Position


class Progress:
    __slots__ = (
        "compacted_to",
        "echo",
        "first_seen",
        "incarnation",
        "keeps_up",
        "owed",
        "owed_since",
    )

    def __init__(self, now: float) -> None:
        self.incarnation = 0
        self.compacted_to = 0
        self.echo = 0
        self.first_seen = START
        # A log end that the follower has yet to reach, and since when; None while it has it all.
        self.owed: Position | None = START
        self.owed_since = now
        self.keeps_up = False

    def reached(self, held: Position, end: Position, now: float, lag_s: float) -> None:
        if self.owed is not None and held >= self.owed and held != START:
            self.keeps_up = now - self.owed_since <= lag_s / 4
            self.owed, self.owed_since = None, now
        if self.owed is None and held < end:
            self.owed, self.owed_since = end, now

    def is_late(self, now: float, lag_s: float) -> bool:
        return self.owed is not None and now - self.owed_since > lag_s


class Learner(Progress):
    """A follower with a backlog to copy, which `throttle` and `read_ahead` pace."""

    __slots__ = (
        "backlog_bytes",
        "cached",
        "cost_per_byte",
        "free_bytes",
        "has_turn",
        "is_awaiting_disk",
        "is_resting",
    )

    def __init__(self, now: float) -> None:
        super().__init__(now)
        self.free_bytes = 0
        self.cost_per_byte = 64.0  # Of its last read; until then, that of the smallest batches.
        self.cached = ("", 0, 0)  # A file, and a range in it.
        self.has_turn = self.is_awaiting_disk = self.is_resting = False
        self.backlog_bytes = 0  # At least this much was left after its last read.
