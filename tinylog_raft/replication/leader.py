"""Leading one partition: taking writes, committing them, and keeping the ISR.

A leadership is one epoch, unless a move carries it on into others.
"""

from collections.abc import Callable, Mapping

from tinylog_raft.errors import (
    BatchTooLargeError,
    EndNotKnownError,
    NotEnoughReplicasError,
    NotLeaderError,
    OffsetOutOfRangeError,
    StorageError,
    UnavailableError,
    UnknownOutcomeError,
)
from tinylog_raft.metadata.commands import Admit, ChangeIsr, FinishMove, Resign
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.metadata.state import NodeId, Partition
from tinylog_raft.records.batch import Buffer, Header
from tinylog_raft.replication import mover, throttle
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.fetch_session import KEEPALIVE_S, SILENT_S, FetchSession
from tinylog_raft.replication.messages import FetchPartition
from tinylog_raft.replication.pending import Acknowledge, PendingWrites
from tinylog_raft.replication.progress import Learner, Progress
from tinylog_raft.replication.read_index import Confirmed, ReadIndex
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.position import START, Position

# Past the first, even writes with acks=0 or 1 wait for their commit; past the second, all fail.
UNCOMMITTED_BYTES_SLOW = 32 << 20
UNCOMMITTED_BYTES_MAX = 256 << 20
_RETRY_BYTES = 1024  # What a waiting retry counts for.
_NEWEST_BYTES_MAX = 8192
STUCK_S = 3.0  # Longer than the controller takes to tell a dead follower from a cut link.
SETTLED_S = 3.0  # How long the preferred leader is in sync before it gets the partition back.
DRAIN_S = 1.0
# For a move's preferred leader to get in sync, which spares a second hand-over.
_HEIR_WAIT_S = 0.75
# For the steps of other moves to pass. Writes would be refused while a resignation queued behind.
_STEPS_WAIT_S = 0.2


class Leader:
    def __init__(
        self,
        context: Context,
        log: Log,
        partition: Partition,
        settings: Settings,
        feed_to: Callable[[NodeId], FetchSession],
    ) -> None:
        self.log = log
        self.partition = partition
        self.settings = settings
        self.watchers: dict[Callable[[], None], None] = {}  # Called at a commit, and at the end.
        self._disk_full_since: float | None = None
        self.echo = ReadIndex()
        # The last batch and where it began, while it is small and new: everyone is about to ask.
        self.newest: tuple[Position, memoryview] | None = None
        self._context = context
        self._rule = context.machine.rule(partition)
        self._feed_to = feed_to
        self._first_epoch = partition.epoch
        self._enter_epoch()
        self._unsettled_at = context.now
        self._pending = PendingWrites()
        self._proposed: set[NodeId] | None = None  # The joiners of a proposal that may yet apply.
        self._staying: set[NodeId] = set()  # The ISR, less those that should leave it.
        self._refusal: tuple[type[UnavailableError], str] | None = None
        self._draining_since: float | None = None
        self._rested_at: Position | None = None
        self._moved_at_version = 0

    def _enter_epoch(self) -> None:
        partition, context = self.partition, self._context
        nodes = (*partition.replicas, *partition.learners)
        self.epoch = partition.epoch
        self.learners = {node: Learner(context.now) for node in partition.learners}
        self._followers = {
            node: self.learners.get(node) or Progress(context.now)
            for node in nodes
            if node != context.me
        }
        self._feeds = [self._feed_to(node) for node in self._followers]
        self._held = dict.fromkeys(nodes, START)
        self._joining: set[NodeId] = set()
        self._began_at = context.now
        self._resigned = False

    def carries_on_in(self, partition: Partition) -> bool:
        """Whether no other node has led since, so that the writes in hand can still commit."""
        return 0 < partition.led_since <= self.epoch

    @property
    def matches(self) -> Mapping[NodeId, Position]:
        """START for a replica that does not count yet."""
        return self._held

    # Writing.

    def append(
        self, batch: memoryview, header: Header, wait: bool, timeout_s: float, done: Acknowledge
    ) -> None:
        """Raises only if this call wrote nothing. `wait` is acks=all."""
        log = self.log
        if header.producer_id >= 0:
            if log.damaged and self.partition.replicas[1:]:
                # A hole can hide this very batch, which would be there twice once it is mended.
                raise UnknownOutcomeError(self._damage)
            if original := log.producers.find_duplicate(header):
                self._repeat(original.base_offset, original.end_offset, timeout_s, done)
                return
        size = len(batch)
        if size > self.settings.max_batch_bytes:
            raise BatchTooLargeError(
                f"a batch of {size} bytes is over max_batch_bytes={self.settings.max_batch_bytes}"
            )
        if self._refusal:
            raise self._refusal[0](self._refusal[1])
        if self._pending.size > UNCOMMITTED_BYTES_MAX:
            raise NotEnoughReplicasError(f"the followers of {self.partition.name} are far behind")
        start = log.end
        base_offset = start.offset
        now = self._context.now
        try:
            log.append(batch)
        except StorageError:
            self._note_full_disk()
            raise
        self._disk_full_since = None
        if self.learners:
            price = throttle.cost(self._context.profile.move_rate, size, 1)
            for learner in self.learners.values():
                learner.free_bytes += price
        self.newest = (start, memoryview(bytes(batch))) if size <= _NEWEST_BYTES_MAX else None
        wait = wait or self._pending.size + size > UNCOMMITTED_BYTES_SLOW
        self._pending.add(base_offset, log.end, size, now + timeout_s, done if wait else None)
        if not wait:
            done(base_offset)
        self._on_grown()

    def _note_full_disk(self) -> None:
        self._rested_at = None
        if not self.disk_is_full:
            self._disk_full_since = self._context.now

    @property
    def disk_is_full(self) -> bool:
        return self._disk_full_since is not None  # The clock begins at zero.

    def _repeat(self, base: int, end_offset: int, timeout_s: float, done: Acknowledge) -> None:
        if end_offset <= self.log.high_watermark.offset:
            done(base)
        elif self._refusal or self._pending.size > UNCOMMITTED_BYTES_MAX:
            done(UnknownOutcomeError(self._refusal[1] if self._refusal else "it is not committed"))
        else:
            self._pending.add(base, self.log.end, _RETRY_BYTES, self._context.now + timeout_s, done)

    def _on_grown(self) -> None:
        for progress in self._followers.values():
            if progress.owed is None:
                progress.owed, progress.owed_since = self.log.end, self._context.now
        for feed in self._feeds:
            feed.offer(self.partition.id)
        self.on_held()

    # Committing.

    def on_held(self) -> None:
        """This replica's own share of the log has grown."""
        self._count(self._context.me, self.log.durability.held)
        if self.partition.min_isr == 1 or self.log.durability.syncing:
            self._commit()
            self._resign_if_drained()

    def on_cursor(self, node: NodeId, incarnation: int, cursor: FetchPartition) -> None:
        progress = self._followers.get(node)
        if progress is None:
            return
        if progress.incarnation != incarnation:
            progress.incarnation, progress.first_seen = incarnation, self.log.end
        progress.compacted_to, progress.echo = cursor.compacted_to, cursor.echo
        self._count(node, cursor.held)
        lag_s = min(self._lag_s, mover.LEARNER_LAG_S) if node in self.learners else self._lag_s
        progress.reached(self._held[node], self.log.end, self._context.now, lag_s)
        if node not in self.partition.isr:
            self._review_isr()
        self._commit()
        if self.echo.is_awaited:
            self._count_echoes()
        self._resign_if_drained()

    def _count(self, node: NodeId, held: Position) -> None:
        # A log that ends in another epoch may have diverged, and could lose an election to one
        # without these records. One that ends in this epoch got all it has from this leader.
        self._held[node] = held if held.epoch == self.epoch else START

    def _commit(self) -> None:
        committed = self._rule.high_watermark(self.partition, self._held, self._joining)
        if committed <= self.log.high_watermark:
            return
        self.log.high_watermark = committed
        self._pending.commit(committed)
        if self.watchers:
            self._wake_watchers()

    def _wake_watchers(self) -> None:
        for watcher in list(self.watchers):
            watcher()

    def close(self) -> None:
        self._draining_since = None
        self.echo.give_up(NotLeaderError(f"the leader of {self.partition.name} has changed"))
        self._pending.abandon(f"the leader of {self.partition.name} changed before the commit")
        self._wake_watchers()

    # Reading.

    @property
    def knows_its_end(self) -> bool:
        """Until its marker commits, more may be committed than a new leader can tell."""
        return self.log.high_watermark.epoch >= self._first_epoch

    @property
    def log_start(self) -> int:
        return max(self.partition.log_start, self.log.start_offset)

    def committed_end(self) -> int:
        if not self.knows_its_end:
            raise EndNotKnownError(f"the new leader of {self.partition.name} is not confirmed yet")
        return self.log.high_watermark.offset

    def confirm(self, timeout_s: float, done: Confirmed) -> None:
        """Once confirmed, no record committed before this call is past the high watermark."""
        self.echo.ask(self._context.now + timeout_s, done)
        for feed in self._feeds:
            feed.offer(self.partition.id)
        self._count_echoes()

    def _count_echoes(self) -> None:
        # Counters stand in for offsets, so that the commit rule says whose echoes are enough.
        echoed = {node: Position(self.epoch, p.echo) for node, p in self._followers.items()}
        echoed[self._context.me] = Position(self.epoch, self.echo.counter)
        if self.knows_its_end:
            enough = self._rule.high_watermark(self.partition, echoed, self._joining)
            self.echo.on_repeated(enough.offset)

    def read(self, offset: int, max_bytes: int) -> Buffer:
        log = self.log
        if not self.log_start <= offset <= log.end.offset:
            raise OffsetOutOfRangeError(
                f"{self.partition.name} has offsets {self.log_start} to "
                f"{self.committed_end()}, not {offset}"
            )
        if self.newest and self.newest[0].offset == offset < log.high_watermark.offset:
            return self.newest[1]
        return log.read_to_high_watermark(offset, max_bytes)

    # Looking after the partition.

    def update(self, partition: Partition, settings: Settings) -> None:
        if partition.version > self.partition.version:
            self._proposed = None  # Applied or refused; no copy of it can apply any more.
        self.partition, self.settings = partition, settings
        if partition.epoch != self.epoch:
            self._enter_epoch()
        self.reconcile()

    @property
    def is_at_rest(self) -> bool:
        """Nothing has happened since a review that found all well, so another would too."""
        return self._rested_at == self.log.end and not (self.echo.is_awaited or self.log.damaged)

    def reconcile(self) -> None:
        now, self.newest = self._context.now, None
        if self.log.end.epoch != self.epoch:
            try:
                self.log.begin_epoch(self.epoch)
                self._on_grown()
                self._disk_full_since = None
            except StorageError:
                self._note_full_disk()
        self._review_isr()
        self._count(self._context.me, self.log.durability.held)
        self._commit()
        if self.echo.is_awaited:
            self._count_echoes()
            doubt = f"too few replicas confirm who leads {self.partition.name}; try again"
            self.echo.give_up(NotEnoughReplicasError(doubt), now)
        self._review_leadership()
        if self.partition.former:
            self._review_finish()
        if self.settings.compacts:
            # Copying a tombstone is not enough: a power loss could take it and leave its key.
            others = (progress.compacted_to for progress in self._followers.values())
            self.log.tombstones_before = min([self.log.compacted_to, *others])
        self._refusal = self._find_refusal()
        if self._context.stopping:
            self._wake_watchers()  # Answers must not wait for a hand-over that may never come.
        if self._refusal and self._refusal[0] is NotEnoughReplicasError:
            self._pending.abandon(self._refusal[1])
        else:
            self._pending.abandon(f"{self.partition.name} did not commit in time", now)
        is_well = (
            not (self._refusal or self.disk_is_full or self.settings.compacts)
            and not self.partition.target
            and self._staying == set(self.partition.replicas)
            and self.partition.replicas[0] == self._context.me
            and all(held == self.log.end for held in self._held.values())
        )
        self._rested_at = self.log.end if is_well else None

    @property
    def _lag_s(self) -> float:
        return self.settings.replica_lag / 1000

    def _silent_for(self, feed: FetchSession) -> float:
        return self._context.now - max(feed.heard_at, self._began_at)

    def _in_step(self) -> set[NodeId]:
        context, lag_s = self._context, self._lag_s
        members = context.machine.state.members
        nodes = {context.me}
        for feed in self._feeds:
            if not (
                self._followers[feed.node].is_late(context.now, lag_s)
                or self._silent_for(feed) > max(lag_s, SILENT_S)
                or context.liveness.is_gone(members[feed.node], context.now)
            ):
                nodes.add(feed.node)
        return nodes

    def _review_isr(self) -> None:
        partition, in_step = self.partition, self._in_step()
        self._staying = staying = in_step.intersection(partition.isr)
        joiners, awaited = set(), set()
        for node in in_step.difference(staying, self.learners):
            progress = self._followers[node]
            if self._held[node] == START:
                continue
            if not self._context.machine.state.is_current(node, progress.incarnation):
                continue
            if self._held[node] >= self._rule.must_hold_to_join(
                partition, node, self.log.high_watermark, progress.first_seen
            ):
                joiners.add(node)
            elif progress.keeps_up:
                # Under steady writes a distant follower is always a little behind; wait for it.
                awaited.add(node)
        if self._proposed is None and (joiners or len(staying) < len(partition.isr)):
            self._proposed = joiners
            isr = partition.among_replicas(staying | joiners)
            joining = tuple((node, self._followers[node].incarnation) for node in sorted(joiners))
            self._context.requests.add(ChangeIsr(partition.id, partition.version, isr, joining))
        self._joining = awaited | (self._proposed or set())

    @property
    def _may_step(self) -> bool:
        return self._moved_at_version != self.partition.version and not self.log.damaged

    @property
    def awaits_admission(self) -> bool:
        return bool(self.partition.target) and not self.partition.former and self._may_step

    @property
    def may_admit(self) -> bool:
        heard = {feed.node for feed in self._feeds if self._silent_for(feed) <= 2 * KEEPALIVE_S}
        present, end, now = heard & self._in_step(), self.log.end, self._context.now
        return all(
            node in present and mover.has_caught_up(learner, self._held[node], end, now)
            for node, learner in self.learners.items()
        )

    def admit(self) -> None:
        self._step(Admit)

    def _review_finish(self) -> None:
        """Only in a review, so that the steps of many moves share one request."""
        machine, partition = self._context.machine, self.partition
        if self._may_step and mover.may_finish(machine, partition, self._held, self._in_step()):
            self._step(FinishMove)

    def _step(self, step: type[Admit | FinishMove]) -> None:
        self._moved_at_version = self.partition.version
        self._context.requests.add(step(self.partition.id, self.partition.version))

    def _find_refusal(self) -> tuple[type[UnavailableError], str] | None:
        partition = self.partition
        if len(self._staying) < partition.min_isr:
            return NotEnoughReplicasError, (
                f"{partition.name} has {len(self._staying)} of {len(partition.replicas)} replicas "
                f"in sync and needs {partition.min_isr}; see `tinylog status`"
            )
        if self._draining_since is not None or self._context.stopping:
            return NotLeaderError, f"{partition.name} is being handed to another node"
        if self.log.end.epoch != self.epoch:
            return StorageError, "the disk is full; free some space or delete a topic"
        if self.log.damaged and partition.replicas[1:]:
            return StorageError, self._damage  # A follower may be unable to copy past it.
        return None

    @property
    def _damage(self) -> str:
        return f"{self.partition.name} is damaged on disk; see `tinylog status`"

    @property
    def is_drained(self) -> bool:
        return self._pending.are_answered

    @property
    def is_transferring(self) -> bool:
        return self._draining_since is not None and not self._context.stopping

    @property
    def _is_outgoing(self) -> bool:
        return bool(self.partition.former) and self._context.me not in self.partition.target

    @property
    def _preferred(self) -> NodeId:
        heirs = self.partition.target if self._is_outgoing else ()
        return next((node for node in heirs if node in self._staying), self.partition.replicas[0])

    def _resign_if_drained(self) -> None:
        """As soon as may be, since writes are refused meanwhile."""
        if self._draining_since is None:
            return
        end = self.log.end
        # Commits may have stopped for want of a former replica, which only finishing cures.
        is_quiet = end == self.log.high_watermark or (self._is_outgoing and self.is_drained)
        if is_quiet and self._held[self._preferred] == end:
            self._resign()

    def _review_leadership(self) -> None:
        now, partition, preferred = self._context.now, self.partition, self._preferred
        state = self._context.machine.state
        patience_s = SETTLED_S
        if self._is_outgoing:
            patience_s = _STEPS_WAIT_S if preferred == partition.replicas[0] else _HEIR_WAIT_S
        if preferred == self._context.me or preferred not in self._staying:
            self._unsettled_at, self._draining_since = now, None
        elif self._draining_since is not None:
            self._resign_if_drained()
            if now - self._draining_since > DRAIN_S:
                self._unsettled_at, self._draining_since = now, None
        elif now - self._unsettled_at > patience_s and state.is_up(preferred):
            # Finish the writes in hand first, so that none ends with an unknown outcome.
            self._draining_since = now
            self._resign_if_drained()
        others = [n for n in partition.replicas if n != self._context.me and state.is_up(n)]
        if others and self._is_useless():
            possible = self._rule.eligible_leaders(partition) or others
            if set(others).intersection(possible):
                self._resign()

    def _is_useless(self) -> bool:
        full_since = self._disk_full_since
        if full_since is not None and self._context.now - full_since > STUCK_S:
            return True
        if len(self._staying) >= self.partition.min_isr:
            return False
        feeds = (feed for feed in self._feeds if feed.node not in self.learners)
        heard = sum(self._silent_for(feed) <= STUCK_S for feed in feeds)
        return 1 + heard < min(self.partition.min_isr, len(self.partition.replicas))

    def _resign(self) -> None:
        if not self._resigned:
            self._resigned = True
            self._context.requests.add(Resign(self.partition.id, self.epoch))
