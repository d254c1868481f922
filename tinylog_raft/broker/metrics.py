"""What a node counts as it works. Plain numbers, since requests pay for each update."""

import time
from bisect import bisect_left

from tinylog_raft.errors import UnknownOutcomeError
from tinylog_raft.replication.pending import Acknowledge

BOUNDS_S = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
TIMED_ONE_IN = 17  # A prime, so that a producer's round of its partitions does not hide any.


class Durations:
    __slots__ = ("counts", "total_s")

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS_S) + 1)
        self.total_s = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS_S, seconds)] += 1
        self.total_s += seconds


class Traffic:
    """Of one protocol."""

    __slots__ = ("appends", "commits", "failed_appends", "received_bytes", "sent_bytes")

    def __init__(self) -> None:
        self.appends = self.failed_appends = self.received_bytes = self.sent_bytes = 0
        self.commits = Durations()

    def timed(self, done: Acknowledge) -> Acknowledge:
        began = time.perf_counter()

        def acknowledge(outcome: int | UnknownOutcomeError) -> None:
            if isinstance(outcome, int):
                self.commits.add(time.perf_counter() - began)
            done(outcome)

        return acknowledge


class Metrics:
    __slots__ = ("http", "kafka", "loop_delays", "started_ms")

    def __init__(self) -> None:
        self.kafka = Traffic()
        self.http = Traffic()
        self.loop_delays = Durations()
        self.started_ms = time.time_ns() // 1_000_000
