"""Runs a node's cold reads on the disk threads, a few at a time."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol

from tinylog_raft.replication.sync_timer import SyncTimer
from tinylog_raft.storage.file_reader import Load

RUNNING_MAX = 3  # A node has 8 disk threads, and a sync must never wait for one.
KEPT_BYTES_MAX = 24 << 20
_KEPT_AT_LEAST = 8  # However large they are, since one read may need several loads at once.
_KEPT_S = 1.0
OVERDUE_S = 3.0  # From then on a load is timed like a sync, so that a stuck disk is noticed.

Wake = Callable[[], None]


class LoadHost(Protocol):
    def in_background(
        self, job: Callable[[], None], done: Callable[[OSError | None], None]
    ) -> None: ...

    def after(self, delay_s: float, done: Callable[[float], None]) -> None: ...


class Loads:
    """Queues the loads of all the logs on a node, and bounds the memory that their bytes take."""

    def __init__(self, host: LoadHost, syncs: SyncTimer, now: Callable[[], float]) -> None:
        self._host = host
        self._syncs = syncs
        self._now = now
        self._queue: deque[Load] = deque()
        self._waiters: dict[Load, dict[Wake, None]] = {}  # For each queued or running load.
        self._running: set[Load] = set()
        self._kept: deque[Load] = deque()  # The finished loads, oldest first.
        self._kept_bytes = 0
        self._finished = 0

    def begin(self, load: Load, wake: Wake | None = None) -> None:
        """Run the load, unless it is under way, and then call `wake` as a new input."""
        if load not in self._waiters:
            self._waiters[load] = {}
            if load.outcome is not None:
                self._host.after(0, lambda _: self._wake(load))
            else:
                load.reader.keep(load)
                # At the back of a long queue, its reader would lose the bytes that it already has.
                (self._queue.appendleft if load.is_follow_up else self._queue.append)(load)
                self._run_next()
        if wake:
            self._waiters[load][wake] = None

    def cancel(self, load: Load, wake: Wake) -> None:
        self._waiters.get(load, {}).pop(wake, None)

    def _run_next(self) -> None:
        while self._queue and len(self._running) < RUNNING_MAX:
            load = self._queue.popleft()
            self._running.add(load)
            self._host.in_background(load.run, partial(self._finish, load))
            self._host.after(OVERDUE_S, partial(self._time_if_running, load))

    def _time_if_running(self, load: Load, _: float) -> None:
        if load in self._running:
            self._syncs.begin(load, self._now())

    def _finish(self, load: Load, _: OSError | None) -> None:
        self._running.remove(load)
        self._syncs.end(load, self._now())
        self._finished += 1
        self._kept.append(load)
        self._kept_bytes += load.size
        while self._kept_bytes > KEPT_BYTES_MAX and len(self._kept) > _KEPT_AT_LEAST:
            self._release_oldest()
        self._wake(load)
        self._run_next()
        self._host.after(_KEPT_S, partial(self._expire, self._finished))

    def _wake(self, load: Load) -> None:
        for wake in self._waiters.pop(load):
            wake()

    def _expire(self, finished: int, _: float) -> None:
        """Release the bytes of the first `finished` loads, unless a slow read may need them."""
        while not self._running and len(self._kept) > self._finished - finished:
            self._release_oldest()

    def _release_oldest(self) -> None:
        load = self._kept.popleft()
        self._kept_bytes -= load.size
        load.reader.release(load)
