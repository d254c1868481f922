"""The asyncio host of a `Core`: its clock, its links and its disk threads."""

import asyncio
import random
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from tinylog_raft.broker.metrics import Metrics
from tinylog_raft.consensus.raft import Writes
from tinylog_raft.consensus.store import RaftStore
from tinylog_raft.core.core import TICK_S, Core
from tinylog_raft.errors import StorageError
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.peers.links import Links
from tinylog_raft.replication.context import NodeSettings
from tinylog_raft.security.policy import UNSECURED, Security
from tinylog_raft.storage.store import LogStore

_DISK_THREADS = 8
_LOAD_POLL_S = 0.002


class Broker:
    def __init__(
        self,
        me: NodeId,
        address: str,
        raft_store: RaftStore,
        logs: LogStore,
        security: Security = UNSECURED,
        profile: NodeSettings | None = None,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._raft_store = raft_store
        self._raft_thread = ThreadPoolExecutor(1, "raft")
        self._disk_threads = ThreadPoolExecutor(_DISK_THREADS, "disk")
        self._deferred: dict[Callable[[], None], None] = {}
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._jobs: dict[Future[None], Callable[[OSError | None], None]] = {}
        self._producers_named = 0
        self.metrics = Metrics()
        self.links = Links(self, address, security)
        self.send = self.links.send
        self.is_removed = False
        rows = raft_store.load()
        self.core = Core(me, address, rows, logs, self, random.Random(), profile or NodeSettings())

    async def load(self) -> None:
        """Wait for the stored metadata. A lone voter applies it only after saving its own vote."""
        while not (self.core.metadata_log.applied_index or self._ended.done()):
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
            self._ended.cancel()
            self._raft_thread.shutdown()
            self._disk_threads.shutdown()
            # A sync that failed meanwhile would succeed if repeated, and vouch for a clean stop.
            for job, done in self._jobs.items():
                if isinstance(error := job.exception(), OSError):
                    done(error)
        self._ended.result()

    def stop(self) -> None:
        if self._ended.done():
            return
        try:
            self.core.begin_stopping()
        except Exception as error:
            self.fail(error)
        self.end_turn()

    def on_removed(self) -> None:
        if not self._ended.done():
            self.is_removed = True
            self._ended.set_result(None)

    def fail(self, error: BaseException) -> None:
        """The rules may be half-way through a change, so nothing more may leave this node."""
        if not self._ended.done():
            self._ended.set_exception(error)

    @property
    def has_ended(self) -> bool:
        return self._ended.done()

    def new_producer_id(self) -> int:
        """Unique without asking anyone, because incarnations are."""
        self._producers_named += 1
        return (self.core.context.incarnation << 36) + self._producers_named

    def after_turn(self, action: Callable[[], None]) -> None:
        """Run it once, when the rules are not in the middle of something."""
        self._deferred[action] = None

    def end_turn(self) -> None:
        """Call this after giving the core input."""
        if self._ended.done():
            return
        try:
            self.core.flush()
            while self._deferred:
                deferred, self._deferred = self._deferred, {}
                for action in deferred:
                    action()
        except Exception as error:
            self.fail(error)
        if self.core.is_removed:
            self.on_removed()
        if self.core.shutdown and self.core.shutdown.is_over and not self._ended.done():
            self._ended.set_result(None)

    async def _tick(self) -> None:
        last = time.monotonic()
        self.end_turn()
        while True:
            await asyncio.sleep(TICK_S)
            if self._ended.done():
                return
            now = time.monotonic()
            self.metrics.loop_delays.add(max(now - last - TICK_S, 0.0))
            self.core.tick(now - last, time.time_ns() // 1_000_000)
            self.end_turn()
            last = now

    def after(self, delay_s: float, done: Callable[[float], None]) -> None:
        def finish() -> None:
            if self._ended.done():
                return
            try:
                done(time.monotonic() - began)
            except Exception as error:
                self.fail(error)
            self.end_turn()

        began = time.monotonic()
        self._loop.call_later(delay_s, finish)

    def in_background(
        self, job: Callable[[], None], done: Callable[[OSError | None], None]
    ) -> None:
        self._submit(self._disk_threads, job, done)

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
        def finish(future: Future[None]) -> None:
            if self._ended.done():
                return
            del self._jobs[future]
            error = future.exception()
            try:
                if not isinstance(error, OSError | None):
                    raise error
                done(error)
            except Exception as failure:
                self.fail(failure)
            self.end_turn()

        future = threads.submit(job)
        self._jobs[future] = done
        future.add_done_callback(lambda _: self._loop.call_soon_threadsafe(finish, future))
