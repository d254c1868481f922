"""Timing the syncs that commits wait for, so that a stuck disk is noticed."""

STUCK_S = 2.0


class SyncTimer:
    def __init__(self) -> None:
        self._began_at: dict[object, float] = {}  # Of each running sync, the oldest first.

    def begin(self, key: object, now: float) -> None:
        self._began_at[key] = now

    def end(self, key: object) -> None:
        self._began_at.pop(key, None)

    def longest_s(self, now: float) -> float:
        """How long the oldest running sync has taken so far."""
        return now - next(iter(self._began_at.values()), now)

    def is_stuck(self, now: float) -> bool:
        return self.longest_s(now) > STUCK_S
