"""Retention and compaction for every replica on a node.

The leader decides what has expired and records that in the metadata; each replica then deletes its
own segments. Each replica compacts by itself, and a node compacts one log at a time.
"""

import logging
from collections.abc import Callable
from functools import partial

from tinylog_raft.errors import StorageError
from tinylog_raft.metadata.commands import Trim
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.metadata.state import Partition
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.replicas import Replicas
from tinylog_raft.replication.sweep import Sweep
from tinylog_raft.storage import ages, compaction, retention, rewrite
from tinylog_raft.storage.file_reader import Load, NotInMemoryError
from tinylog_raft.storage.log import DISK_FULL, Log

logger = logging.getLogger(__name__)

REVIEW_S = 1.0
_LOGS_PER_REVIEW = 2000
WORK_PER_TICK = 6000  # This many records take a few milliseconds.
# A node that is short of CPU does less. It waits for a core in proportion to what it uses, and its
# heartbeats wait with it.
_WORK_WHEN_STARVED = 1500
_STARVED_FOR_S = 5.0
_RETRY_S = 5.0
_AGES_SAVED_PER_REVIEW = 200  # After a reboot, a node learns the age of every segment at once.
_AGES_SAVED_PER_LOAD = 10
_COMPACT_WITHIN_MS = 3_600_000


class _Running:
    """A compaction pass that is under way. It ends if the log or its settings change."""

    def __init__(
        self, partition_id: int, log: Log, settings: Settings, is_wanted: Callable[[], bool]
    ) -> None:
        self.partition_id = partition_id
        self.log = log
        # Merging would make old records as young as new ones, and they would never expire.
        may_merge = not settings.expires
        work = compaction.Pass(
            log, settings.tombstone_retention, may_merge, is_wanted, settings.min_compaction_lag
        )
        self.steps, self.is_current = work.steps(), work.is_current
        self.is_waiting = False  # For a sync of its draft, or for a load.


class Cleaner:
    """Expires and compacts the logs on this node, a little in each tick.

    Every `REVIEW_S` it rolls old segments, proposes a new log start for the partitions that this
    node leads, and queues the logs that have segments to drop or to compact.
    """

    def __init__(self, context: Context, replicas: Replicas) -> None:
        self._context = context
        self._replicas = replicas
        self._logs = replicas.store.logs
        self._trimming: set[int] = set()  # A `Trim` command is pending for each of these.
        self._droppable: dict[int, None] = {}
        self._due: dict[int, None] = {}
        self._loading_ages: set[Log] = set()
        self._dropping: tuple[int, Log] | None = None
        self._running: _Running | None = None
        self._sweep = Sweep()
        self._reconcile_at = self._compact_at = self._starved_until = 0.0

    def tick(self, is_late: bool) -> None:
        if is_late:
            self._starved_until = self._context.now + _STARVED_FOR_S
        if self._context.now >= self._reconcile_at:
            self._reconcile_at = self._context.now + REVIEW_S
            self._reconcile_some()
        if self._droppable:
            self._drop_from_one()
        if self._running is None and self._due and self._context.now >= self._compact_at:
            self._begin_pass()
        if self._running and not self._running.is_waiting:
            self._advance(self._running)

    def _settings(self, partition: Partition) -> Settings:
        return self._context.machine.state.topics[partition.topic].settings

    def _reconcile_some(self) -> None:
        partitions, clock = self._context.machine.state.partitions, self._replicas.store.clock
        clock.save_if_due()
        now_ms, saves_left = clock.now_ms(), _AGES_SAVED_PER_REVIEW
        for partition_id in self._sweep.take(self._logs, _LOGS_PER_REVIEW):
            log = self._logs[partition_id]
            if partition := partitions.get(partition_id):
                try:
                    log.set_time(now_ms)
                    self._reconcile(partition, log, self._settings(partition))
                except OSError as error:
                    self._replicas.fail(partition_id, error)
                if log.backdated:
                    saves_left -= self._save_ages(partition_id, log, saves_left)

    def _save_ages(self, partition_id: int, log: Log, most: int) -> int:
        """Save up to `most` write times, and return the work that this took."""
        try:
            if self._logs.get(partition_id) is log:
                with log.reader:
                    return ages.save_learned(log, most)
        except NotInMemoryError as error:
            if log not in self._loading_ages:
                self._loading_ages.add(log)
                self._context.loads.begin(error.load, partial(self._on_loaded, partition_id, log))
        except OSError as error:
            self._replicas.fail(partition_id, error)
        return _AGES_SAVED_PER_LOAD

    def _on_loaded(self, partition_id: int, log: Log) -> None:
        self._loading_ages.remove(log)
        self._save_ages(partition_id, log, _AGES_SAVED_PER_LOAD)

    def _reconcile(self, partition: Partition, log: Log, settings: Settings) -> None:
        if settings.expires or settings.compacts:
            if log.open_for_ms > _segment_age_ms(settings):
                log.roll()
            if settings.compacts:
                log.durability.request_sync()  # Only a saved segment is compacted.
                self._replicas.syncer.consider(partition.id)
            if settings.expires and partition.id in self._replicas.leaders:
                self._propose_trim(partition, log, settings)
            if _is_due(log, settings):
                self._due[partition.id] = None
        if retention.can_drop(log, partition.log_start):
            self._droppable[partition.id] = None
        while log.garbage:
            self._replicas.remove_in_background(log.garbage.pop())

    def _drop_from_one(self) -> None:
        """Drop the expired segments of one log.

        Many logs expire together, and a follower's truncation must not queue behind their syncs.
        """
        if self._dropping and self._is_changing(*self._dropping):
            return
        self._dropping = None
        partition_id = next(iter(self._droppable))
        del self._droppable[partition_id]
        log = self._logs.get(partition_id)
        partition = self._context.machine.state.partitions.get(partition_id)
        try:
            if log and partition:
                if not log.changes.queue:
                    self._dropping = partition_id, log
                retention.drop_before(log, partition.log_start)
                self._replicas.syncer.consider(partition_id)
        except StorageError:
            return
        except OSError as error:
            self._replicas.fail(partition_id, error)

    def _is_changing(self, partition_id: int, log: Log) -> bool:
        return bool(log.changes.queue) and self._logs.get(partition_id) is log

    def _propose_trim(self, partition: Partition, log: Log, settings: Settings) -> None:
        offset = retention.expired_until(log, settings.retention, settings.retention_bytes)
        if offset > partition.log_start and partition.id not in self._trimming:
            self._trimming.add(partition.id)
            self._context.requests.add(
                Trim(partition.id, offset, partition.epoch, partition.version),
                lambda _: self._trimming.discard(partition.id),
            )

    def _begin_pass(self) -> None:
        partition_id = next(iter(self._due))
        del self._due[partition_id]
        log = self._logs.get(partition_id)
        partition = self._context.machine.state.partitions.get(partition_id)
        if log and partition and _is_due(log, settings := self._settings(partition)):
            is_wanted = partial(self._is_wanted, partition_id, log, settings)
            self._running = _Running(partition_id, log, settings, is_wanted)

    def _is_wanted(self, partition_id: int, log: Log, settings: Settings) -> bool:
        partition = self._context.machine.state.partitions.get(partition_id)
        if partition is None or self._logs.get(partition_id) is not log:
            return False
        return self._settings(partition) == settings

    def _advance(self, running: _Running) -> None:
        log, work = running.log, 0
        if self._is_changing(running.partition_id, log):
            return
        if not running.is_current():
            self._end(running)
            return
        is_starved = self._context.now < self._starved_until
        most = min(WORK_PER_TICK, _WORK_WHEN_STARVED) if is_starved else WORK_PER_TICK
        try:
            while work < most and not (running.is_waiting or log.changes.queue):
                with log.reader:
                    step = next(running.steps)
                if isinstance(step, int):
                    work += step
                else:
                    self._wait_for(running, step)
            self._replicas.syncer.consider(running.partition_id)
        except (StopIteration, compaction.DamageFoundError):
            self._end(running)
        except OSError as error:
            self._end(running, error)

    def _wait_for(self, running: _Running, step: str | Load) -> None:
        running.is_waiting = True
        done = partial(self._resume, running)
        if isinstance(step, Load):
            self._context.loads.begin(step, done)
        else:
            self._context.effects.in_background(partial(running.log.disk.sync, step), done)

    def _resume(self, running: _Running, error: OSError | None = None) -> None:
        running.is_waiting = False
        if error:
            self._end(running, error if running.is_current() else None)

    def _end(self, running: _Running, error: OSError | None = None) -> None:
        self._running, log = None, running.log
        if self._logs.get(running.partition_id) is not log:
            return
        try:
            if error and error.errno not in DISK_FULL:
                raise error
            log.changes.add(rewrite.remove_drafts(log))
        except OSError as failure:
            self._replicas.fail(running.partition_id, failure)
        if error:
            logger.warning("cannot compact %s: %s", log.directory, error)
            self._compact_at = self._context.now + _RETRY_S


def _segment_age_ms(settings: Settings) -> int:
    """Return how long a segment may stay open.

    Only sealed segments are cleaned, so even a slow topic has to seal one now and then.
    """
    age = _usual_segment_age_ms(settings)
    if settings.compacts and settings.max_compaction_lag:
        # A record waits this long for its segment to be sealed, and as long again for a pass.
        return min(age, settings.max_compaction_lag // 2)
    return age


def _usual_segment_age_ms(settings: Settings) -> int:
    if settings.segment_age is not None:
        return settings.segment_age
    if settings.expires and settings.retention is not None:
        age = settings.retention // 4
        return min(age, _COMPACT_WITHIN_MS) if settings.compacts else age
    return _COMPACT_WITHIN_MS if settings.compacts else 1 << 62


def _is_due(log: Log, settings: Settings) -> bool:
    patience_ms = _segment_age_ms(settings)
    return settings.compacts and compaction.is_due(
        log, settings.tombstone_retention, patience_ms, settings.min_compaction_lag
    )
