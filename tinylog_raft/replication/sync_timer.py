"""Timing the syncs that commits wait for, so that a stuck disk is noticed."""

STUCK_S = 2.0


class SyncTimer:
    """Times only the oldest unfinished sync, from when it became the oldest.

    Until then it may have been waiting for a thread, which says nothing about the disk.
    """

    def __init__(self) -> None:
        self._unfinished: dict[object, None] = {}  # The oldest comes first.
        self._oldest_since = 0.0

    def begin(self, key: object, now: float) -> None:
        if not self._unfinished:
            self._oldest_since = now
        self._unfinished[key] = None

    def end(self, key: object, now: float) -> None:
        if key in self._unfinished:
            if key == next(iter(self._unfinished)):
                self._oldest_since = now
            del self._unfinished[key]

    def longest_s(self, now: float) -> float:
        return now - self._oldest_since if self._unfinished else 0.0

    def is_stuck(self, now: float) -> bool:
        return self.longest_s(now) > STUCK_S
