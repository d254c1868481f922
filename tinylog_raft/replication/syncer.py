"""Syncs the logs in the background, and sees their changes through."""

from collections import deque
from collections.abc import Callable
from functools import partial

from tinylog_raft.replication.context import Context
from tinylog_raft.storage.changes import Step
from tinylog_raft.storage.durability import Sync
from tinylog_raft.storage.file_reader import Load
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.store import LogStore

# Checkpoints bound what a start after a crash has to read. After this long, the kernel has written
# most of the bytes anyway.
CHECKPOINT_S = 60.0
_CHECKPOINTS_AT_ONCE = 8
CHANGE_SYNCS_MAX = 2  # At once. The syncs that commits wait for must find a free thread.


class Syncer:
    """Runs one sync at a time for each log, so that writes that arrive meanwhile share the next.

    It also checkpoints every log that has grown, once in `CHECKPOINT_S`, and does the steps that
    each log's `Changes` wait for.
    """

    def __init__(
        self,
        context: Context,
        store: LogStore,
        on_synced: Callable[[int], None],
        on_failed: Callable[[int, OSError], None],
    ) -> None:
        self._context = context
        self._store = store
        self._on_synced = on_synced
        self._on_failed = on_failed
        self.touched: dict[int, None] = {}  # The next flush looks at these.
        self._considered: dict[int, None] = {}  # Those that were flushed since `take_considered`.
        self._running: set[int] = set()
        self._changing: set[Log] = set()  # A step of each is queued or running.
        self._change_syncs: deque[tuple[int, Log, list[str]]] = deque()
        self._change_syncs_running = 0
        self._to_checkpoint: list[int] = []
        self._round_began_at = context.now

    def consider(self, partition_id: int) -> None:
        """Have the next flush start a sync of this log, or a step of its change, if one is due."""
        self.touched[partition_id] = None

    def on_written(self, partition_id: int, log: Log) -> None:
        """Like `consider`. Most writes leave nothing to sync, and then cause no flush."""
        has_work = log.changes.awaited is not None or log.durability.is_due
        (self.touched if has_work else self._considered)[partition_id] = None

    def take_considered(self) -> dict[int, None]:
        """Return the partitions that were considered since the last call, as each write is."""
        considered, self._considered = self._considered | self.touched, {}
        return considered

    def flush(self) -> None:
        touched, self.touched = self.touched, {}
        self._considered |= touched
        for partition_id in touched:
            log = self._store.logs.get(partition_id)
            if log and log.changes.awaited is not None and log not in self._changing:
                self._begin_step(partition_id, log, log.changes.awaited)
            if log and log.durability.is_due and partition_id not in self._running:
                self._running.add(partition_id)
                if self._is_awaited(partition_id, log):
                    self._context.syncs.begin(partition_id, self._context.now)
                sync = log.durability.plan()
                done = partial(self._finish, partition_id, log, sync)
                self._context.effects.in_background(partial(_run, log, sync.paths), done)
        if self._change_syncs:
            self._run_change_syncs()

    def _is_awaited(self, partition_id: int, log: Log) -> bool:
        """Whether commits wait for this log's syncs. Any other sync may be large, and take long."""
        partition = self._context.machine.state.partitions.get(partition_id)
        return log.durability.syncing and not (partition and self._context.me in partition.learners)

    def _finish(self, partition_id: int, log: Log, sync: Sync, error: OSError | None) -> None:
        self._running.discard(partition_id)
        self._context.syncs.end(partition_id, self._context.now)
        if self._store.logs.get(partition_id) is not log:
            self.consider(partition_id)  # The replica may have moved away, and back.
            return
        if error is None:
            log.durability.finish(sync)
            self._report(partition_id)
        elif not (isinstance(error, FileNotFoundError) and log.durability.may_miss_files(sync)):
            self._on_failed(partition_id, error)
        self.consider(partition_id)

    def _report(self, partition_id: int) -> None:
        try:
            self._on_synced(partition_id)
        except OSError as error:  # A new leader may append its epoch marker now.
            self._on_failed(partition_id, error)

    def _begin_step(self, partition_id: int, log: Log, step: Step) -> None:
        self._changing.add(log)
        if isinstance(step, Load):
            self._context.loads.begin(step, partial(self._end_step, partition_id, log, step, None))
        else:
            self._change_syncs.append((partition_id, log, step))

    def _run_change_syncs(self) -> None:
        while self._change_syncs and self._change_syncs_running < CHANGE_SYNCS_MAX:
            self._change_syncs_running += 1
            partition_id, log, paths = self._change_syncs.popleft()
            done = partial(self._end_change_sync, partition_id, log, paths)
            self._context.effects.in_background(partial(_run, log, paths), done)

    def _end_change_sync(
        self, partition_id: int, log: Log, paths: list[str], error: OSError | None
    ) -> None:
        self._change_syncs_running -= 1
        self.consider(partition_id)  # The flush also starts the next in the queue.
        self._end_step(partition_id, log, paths, error)

    def _end_step(self, partition_id: int, log: Log, step: Step, error: OSError | None) -> None:
        self._changing.discard(log)
        if self._store.logs.get(partition_id) is not log:
            return
        self.consider(partition_id)
        try:
            if error:
                raise error
            if log.changes.awaited is step:
                with log.reader:
                    log.changes.advance()
        except OSError as failure:
            self._on_failed(partition_id, failure)
        else:
            self._report(partition_id)

    def checkpoint_some(self) -> None:
        logs = self._store.logs
        if not self._to_checkpoint and self._context.now - self._round_began_at >= CHECKPOINT_S:
            self._round_began_at = self._context.now
            self._to_checkpoint = [key for key, log in logs.items() if log.durability.is_behind]
        for _ in range(min(_CHECKPOINTS_AT_ONCE, len(self._to_checkpoint))):
            partition_id = self._to_checkpoint.pop()
            try:
                if partition_id in logs:
                    logs[partition_id].durability.checkpoint()
                    self.consider(partition_id)
            except OSError as error:
                self._on_failed(partition_id, error)


def _run(log: Log, paths: list[str]) -> None:
    for path in paths:
        log.disk.sync(path)
