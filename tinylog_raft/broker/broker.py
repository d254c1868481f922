"""The asyncio host of a `Core`: its clock, its links to peers and its disk threads."""

import asyncio
import contextlib
import logging
import os
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar, TypeVarTuple

from tinylog_raft.broker.batch_checks import BatchChecks
from tinylog_raft.broker.disk_meter import TimedDisk
from tinylog_raft.broker.metrics import Metrics
from tinylog_raft.consensus.raft import Writes
from tinylog_raft.consensus.store import RaftStore
from tinylog_raft.core.api.led_partition import Done
from tinylog_raft.core.core import TICK_S, Core
from tinylog_raft.errors import NotLeaderError, StorageError, TinylogError, UnknownOutcomeError
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.peers.links import Links
from tinylog_raft.replication.context import NodeSettings
from tinylog_raft.replication.disk_times import DiskUse, Probe
from tinylog_raft.security.policy import UNSECURED, Security
from tinylog_raft.storage.store import LogStore

logger = logging.getLogger(__name__)

T = TypeVar("T")
Args = TypeVarTuple("Args")

_DISK_THREADS = 8
_LOAD_POLL_S = 0.002
_STUCK_STOP_S = 5.0


class Broker:
    """Runs the core on the event loop. Every input reaches the core through `step`.

    Front ends use `partitions` and `cluster`, which are the core's client API, and `Groups`.
    Only the broker's own package, the peer links and the wiring use `core`.
    """

    def __init__(
        self,
        me: NodeId,
        address: str,
        raft_store: RaftStore,
        logs: LogStore,
        security: Security = UNSECURED,
        settings: NodeSettings | None = None,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._raft_store = raft_store
        self._raft_thread = ThreadPoolExecutor(1, "raft")
        self._disk_threads = ThreadPoolExecutor(_DISK_THREADS, "disk")
        self._timed_disk = logs.disk if isinstance(logs.disk, TimedDisk) else None
        self._after_step: dict[Callable[[], None], None] = {}
        self._is_stepping = False
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._jobs: dict[Future[None], Callable[[OSError | None], None]] = {}
        self.has_ended = False  # From then on the core takes no step, and its logs may be closed.
        self.is_removed = False
        self.metrics = Metrics()
        self.batch_checks = BatchChecks()
        self.links = Links(self, address, security)
        self.send = self.links.send
        rows = raft_store.load()
        self.core = Core(me, address, rows, logs, self, random.Random(), settings or NodeSettings())
        self.core.context.wall_ms = _wall_ms()  # A record may be written before the first tick.
        self.partitions = self.core.partitions
        self.cluster = self.core.cluster

    # Starting and stopping.

    async def load(self) -> None:
        """Wait for the stored metadata. A lone voter applies it only after saving its own vote."""
        while not (self.core.metadata_log.applied_index or self.has_ended):
            await asyncio.sleep(_LOAD_POLL_S)
        if self.core.metadata_log.is_removed:
            self.on_removed()

    async def run(self) -> None:
        """Returns once a requested stop is done. Raises if the node must not go on."""
        try:
            async with asyncio.TaskGroup() as tasks:
                running = [tasks.create_task(self.links.run()), tasks.create_task(self._tick())]
                await asyncio.wait([self._ended])
                for task in running:
                    task.cancel()
        finally:
            self._end()
            if self.core.context.syncs.is_stuck(self.core.context.now):
                _exit_soon()
            self.batch_checks.close()
            self._raft_thread.shutdown()
            self._disk_threads.shutdown()
            # A sync that failed meanwhile would succeed if repeated, and vouch for a clean stop.
            for job, done in self._jobs.items():
                if isinstance(error := job.exception(), OSError):
                    done(error)
        self._ended.result()

    def stop(self) -> None:
        self.step(self.core.begin_stopping)

    def on_removed(self) -> None:
        self.is_removed |= not self.has_ended
        self._end()

    def fail(self, error: BaseException) -> None:
        """Stop at once. The core may be half-way through a change, so nothing more may be sent."""
        if not self.has_ended:
            self.has_ended = True
            self._ended.set_exception(error)

    def _end(self) -> None:
        if not self.has_ended:
            self.has_ended = True
            self._ended.set_result(None)

    # Giving the core input.

    def step(self, action: Callable[[*Args], object], *args: *Args) -> None:
        """Run `action`, then send and sync all that it caused. Any exception stops the node.

        A step inside another is part of it, so one read from a socket causes one round of sends.
        """
        if self.has_ended:
            return
        if self._is_stepping:
            action(*args)
            return
        self._is_stepping = True
        core = self.core
        try:
            action(*args)
            core.flush()
            while self._after_step:
                actions, self._after_step = self._after_step, {}
                for each in actions:
                    each()
        except Exception as error:
            self.fail(error)
        finally:
            self._is_stepping = False
        if core.is_removed:
            self.on_removed()
        elif core.shutdown and core.shutdown.is_over:
            self._end()

    def after_step(self, action: Callable[[], None]) -> None:
        """Run `action` once at the end of this step, or in a step of its own if there is none."""
        self._after_step[action] = None
        if not self._is_stepping:
            self.step(_nothing)

    def call(self, action: Callable[[*Args], T], *args: *Args) -> T:
        """Take a step for a client's request. Returns the action's result or raises its refusal."""
        return self._call(partial(action, *args), TinylogError)

    def query(self, action: Callable[[*Args], T], *args: *Args) -> T:
        """Like `call`, for an action that only reads. A bug in it fails just that one request."""
        return self._call(partial(action, *args), Exception)

    def _call(self, action: Callable[[], T], survivable: type[Exception]) -> T:
        if self.has_ended:
            raise NotLeaderError("this node has stopped")
        outcomes: list[T | Exception] = []

        def run() -> None:
            try:
                outcomes.append(action())
            except survivable as error:
                outcomes.append(error)

        self.step(run)
        if not outcomes:
            raise UnknownOutcomeError("the node has failed; see its log")
        return _value_of(outcomes.pop())

    async def ask(self, action: Callable[[Callable[[T | TinylogError], None]], object]) -> T:
        """Like `call`, for an action that gives its result or its refusal to a callback."""
        outcome: asyncio.Future[list[T | TinylogError]] = self._loop.create_future()

        def done(value: T | TinylogError) -> None:
            if not outcome.done():  # The request may have been cancelled.
                outcome.set_result([value])

        self.call(action, done)
        return _value_of((await outcome).pop())

    async def wait(self, action: Callable[[Done], object]) -> None:
        """Like `ask`, for an action that has no result."""
        await self.ask(action)

    async def _tick(self) -> None:
        last = time.monotonic()
        self.step(_nothing)
        while not self.has_ended:
            await asyncio.sleep(TICK_S)
            now = time.monotonic()
            self.metrics.loop_delays.add(max(now - last - TICK_S, 0.0))
            self.step(self.core.tick, now - last, _wall_ms())
            last = now

    # What the core asks of its host.

    def after(self, delay_s: float, done: Callable[[float], None]) -> None:
        began = time.monotonic()
        self._loop.call_later(delay_s, lambda: self.step(done, time.monotonic() - began))

    def in_background(
        self, job: Callable[[], None], done: Callable[[OSError | None], None]
    ) -> None:
        self._submit(self._disk_threads, job, done)

    def clock_s(self) -> float:
        return time.monotonic()

    def take_disk_use(self) -> DiskUse:
        return self._timed_disk.take_use() if self._timed_disk else DiskUse(0, 0.0, 0.0)

    def probe_disk(self, done: Callable[[Probe | None], None]) -> None:
        def deliver(probe: Probe | None) -> None:
            with contextlib.suppress(RuntimeError):  # The loop may have closed meanwhile.
                self._loop.call_soon_threadsafe(self.step, done, probe)

        if self._timed_disk:
            self._timed_disk.prober.probe(deliver)

    def save_raft(self, writes: Writes, done: Callable[[], None]) -> None:
        def saved(error: OSError | None) -> None:
            if error:
                raise StorageError(f"cannot write the cluster's metadata: {error}")
            done()

        self._submit(self._raft_thread, partial(self._raft_store.commit, writes), saved)

    def _submit(
        self,
        threads: ThreadPoolExecutor,
        job: Callable[[], None],
        done: Callable[[OSError | None], None],
    ) -> None:
        future = threads.submit(job)
        self._jobs[future] = done
        finish = partial(self.step, self._finish, future)
        future.add_done_callback(lambda _: self._loop.call_soon_threadsafe(finish))

    def _finish(self, future: Future[None]) -> None:
        done, error = self._jobs.pop(future), future.exception()
        if not isinstance(error, OSError | None):
            raise error
        done(error)


def _wall_ms() -> int:
    return time.time_ns() // 1_000_000


def _exit_soon() -> None:
    """End the process, as a crash would, unless the stuck disk lets it stop cleanly first."""

    def give_up() -> None:
        logger.error("stopping without waiting for the disk, which is stuck")
        os._exit(1)

    timer = threading.Timer(_STUCK_STOP_S, give_up)
    timer.daemon = True
    timer.start()


def _nothing() -> None:
    pass


def _value_of(outcome: T | Exception) -> T:
    if isinstance(outcome, Exception):
        try:
            raise outcome
        finally:
            del outcome  # A cycle through the traceback would keep the request in memory.
    return outcome
