"""What a node counts as it works. These are plain numbers, since requests update them."""

import time
from bisect import bisect_left

BOUNDS_S = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
TIMED_ONE_IN = 17  # A prime, so that round-robin writes are timed on every partition.


class Durations:
    __slots__ = ("counts", "total_s")

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS_S) + 1)
        self.total_s = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS_S, seconds)] += 1
        self.total_s += seconds


class Traffic:
    """The counters of one protocol."""

    __slots__ = ("appends", "commits", "failed_appends", "received_bytes", "sent_bytes")

    def __init__(self) -> None:
        self.appends = self.failed_appends = self.received_bytes = self.sent_bytes = 0
        self.commits = Durations()


class Metrics:
    __slots__ = ("http", "kafka", "loop_delays", "started_ms")

    def __init__(self) -> None:
        self.kafka = Traffic()
        self.http = Traffic()
        self.loop_delays = Durations()
        self.started_ms = time.time_ns() // 1_000_000
