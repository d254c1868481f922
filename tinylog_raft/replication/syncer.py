"""Syncs the logs in the background."""

from collections.abc import Callable
from functools import partial

from tinylog_raft.replication.context import Context
from tinylog_raft.storage.durability import Sync
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.store import LogStore

# Checkpoints bound what a start after a crash has to read. After this long, the kernel has written
# most of the bytes anyway.
CHECKPOINT_S = 60.0
_CHECKPOINTS_AT_ONCE = 8


class Syncer:
    """Runs one sync at a time for each log, so that writes that arrive meanwhile share the next.

    It also checkpoints every log that has grown, once in `CHECKPOINT_S`.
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
        self._touched: dict[int, None] = {}
        self._running: set[int] = set()
        self._to_checkpoint: list[int] = []
        self._round_began_at = context.now

    def consider(self, partition_id: int) -> None:
        """Have the next flush start a sync of this log, if one is due."""
        self._touched[partition_id] = None

    def flush(self) -> None:
        if not self._touched:
            return
        touched, self._touched = self._touched, {}
        for partition_id in touched:
            log = self._store.logs.get(partition_id)
            if log and log.durability.is_due and partition_id not in self._running:
                self._running.add(partition_id)
                if self._is_awaited(partition_id, log):
                    self._context.syncs.begin(partition_id, self._context.now)
                sync = log.durability.plan()
                done = partial(self._finish, partition_id, log, sync)
                self._context.effects.in_background(partial(_run, log, sync), done)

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
            self._on_synced(partition_id)
        elif not (isinstance(error, FileNotFoundError) and log.durability.may_miss_files(sync)):
            self._on_failed(partition_id, error)
        self.consider(partition_id)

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


def _run(log: Log, sync: Sync) -> None:
    for path in sync.paths:
        log.disk.sync(path)
