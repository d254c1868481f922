"""The leader of one partition: it appends writes, commits them, and serves reads."""

from collections.abc import Callable, Mapping

from tinylog_raft.errors import (
    BatchTooLargeError,
    EndNotKnownError,
    NotEnoughReplicasError,
    NotLeaderError,
    OffsetOutOfRangeError,
    StorageError,
    UnknownOutcomeError,
    invariant,
)
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.metadata.state import NodeId, Partition
from tinylog_raft.records.batch import CONTROL, Buffer, Header
from tinylog_raft.replication import throttle
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.fetch_session import FetchSession
from tinylog_raft.replication.isr_tracker import IsrTracker
from tinylog_raft.replication.leader_state import LeaderState
from tinylog_raft.replication.messages import FetchPartition
from tinylog_raft.replication.pending import Acknowledge, PendingWrites
from tinylog_raft.replication.read_index import Confirmed, ReadIndex
from tinylog_raft.replication.reassignment import LEARNER_LAG_S, Reassignment
from tinylog_raft.replication.refusal import CUT_OFF, Cause, Refusal
from tinylog_raft.replication.tail import Tail
from tinylog_raft.replication.transfer import LeadershipTransfer, TransferState
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.position import START, Position

UNCOMMITTED_BYTES_SLOW = 32 << 20  # Past this, even writes with acks=0 or 1 wait for their commit.
UNCOMMITTED_BYTES_MAX = 256 << 20  # Past this, every write is refused.
_RETRY_BYTES = 1024  # A waiting retry counts as this many uncommitted bytes.
_DRAINING = TransferState.DRAINING  # Each fetch tests this, and an enum's members are slow to get.


class Leader:
    """Leads one partition: appends batches, advances the high watermark, and serves reads.

    It also confirms, for a read index, that it still leads. Three parts make the slower decisions,
    mostly in `reconcile`: `IsrTracker`, `Reassignment` and `LeadershipTransfer`.

    A leadership lasts for one epoch, unless the steps of a move carry it on into later ones.
    """

    def __init__(
        self,
        context: Context,
        log: Log,
        partition: Partition,
        settings: Settings,
        session_of: Callable[[NodeId], FetchSession],
    ) -> None:
        # A leader never truncates its log. The high watermark only rises, and never passes the end.
        self.log = log
        self.partition = partition  # Its leader is this node.
        self.epoch = partition.epoch
        self.settings = settings
        self.has_record_rules = settings.has_record_rules  # Each append tests this.
        # Watchers are called at each commit, and when the leadership ends.
        self.watchers: dict[Callable[[], None], None] = {}
        # Where its first hole began, for as long as a hole may hide an open transaction.
        self.damaged_from = log.holes[0].start.offset if log.damaged else None
        self.read_index = ReadIndex()
        self.tail = Tail(log)
        self.state = LeaderState(context, log, partition, settings, session_of)
        self.reassignment = Reassignment(context, self.state)
        self._context = context
        self._first_epoch = partition.epoch
        self._pending = PendingWrites()
        self._isr = IsrTracker(context, self.state)
        self._transfer = LeadershipTransfer(context, self.state, self._isr, self._pending)
        self._refusal: Refusal | None = None  # Only `reconcile` changes it, so appends stay cheap.
        self._disk_full_since: float | None = None
        # It began with a truncation still to sync, which has to come before its epoch marker.
        self._cut_pending_since = context.now if log.durability.cut_pending else None
        # This is the log end at the last `reconcile`, if that found nothing left to do.
        self._quiescent_at: Position | None = None

    def carries_on_in(self, partition: Partition) -> bool:
        """Whether no other node has led since, so that the pending writes can still commit."""
        return 0 < partition.led_since <= self.epoch

    @property
    def matches(self) -> Mapping[NodeId, Position]:
        """How much of the log each replica holds. One that does not count yet is at START."""
        return self.state.matches

    # Writing.

    def append(
        self, batch: memoryview, header: Header, wait: bool, timeout_s: float, done: Acknowledge
    ) -> None:
        """Append a batch, and call `done` with its outcome. With `wait`, that is acks=all.

        If this raises, the call wrote nothing.
        """
        log, state = self.log, self.state
        if header.producer_id >= 0 and not header.attributes & CONTROL:
            if log.damaged and self.partition.replicas[1:]:
                # A hole can hide this very batch, which would be there twice after the repair.
                raise UnknownOutcomeError(self._damage)
            if original := log.producers.find_duplicate(header):
                self._answer_retry(original.base_offset, original.end_offset, timeout_s, done)
                return
        size = len(batch)
        if size > self.settings.max_batch_bytes and not header.attributes & CONTROL:
            raise BatchTooLargeError(
                f"a batch of {size} bytes is over max_batch_bytes={self.settings.max_batch_bytes}"
            )
        if self._refusal:
            raise self._refusal.error()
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
        if state.learners:
            price = throttle.cost(self._context.profile.move_rate, size, 1)
            for learner in state.learners.values():
                learner.free_bytes += price
        if header.record_count:  # A client must get a gap together with the records after it.
            self.tail.add(start, batch)
        wait = wait or self._pending.size + size > UNCOMMITTED_BYTES_SLOW
        self._pending.add(base_offset, log.end, size, now + timeout_s, done if wait else None)
        if not wait:
            done(base_offset)
        self._on_appended()

    def _answer_retry(
        self, base_offset: int, end_offset: int, timeout_s: float, done: Acknowledge
    ) -> None:
        """Give a duplicate the offset of its original, once the original is committed."""
        if end_offset <= self.log.high_watermark.offset:
            done(base_offset)
        elif self._refusal:
            done(UnknownOutcomeError(self._refusal.message))
        elif self._pending.size > UNCOMMITTED_BYTES_MAX:
            done(UnknownOutcomeError("it is not committed"))
        else:
            deadline = self._context.now + timeout_s
            self._pending.add(base_offset, self.log.end, _RETRY_BYTES, deadline, done)

    def _on_appended(self) -> None:
        for progress in self.state.followers.values():
            if progress.behind is None:
                progress.behind, progress.behind_since = self.log.end, self._context.now
        for session in self.state.sessions:
            session.woken[self.partition.id] = None
        self.update_own_match()

    def _note_full_disk(self) -> None:
        self._quiescent_at = None
        if not self.disk_is_full:
            self._disk_full_since = self._context.now

    @property
    def disk_is_full(self) -> bool:
        return self._disk_full_since is not None  # Zero is a valid time.

    # Committing.

    def update_own_match(self) -> None:
        """Count what this replica holds, after an append or a sync."""
        if self._cut_pending_since is not None and not self.log.durability.cut_pending:
            self.reconcile()
        self._set_match(self._context.me, self.log.durability.acknowledgeable_end)
        if self.partition.min_isr == 1 or self.log.durability.syncing:
            self._commit()
            if self._transfer.state is _DRAINING:
                self._transfer.resign_if_drained()

    def on_fetch(self, node: NodeId, incarnation: int, fetch: FetchPartition) -> None:
        """Count what a follower says that it holds, and commit what that allows."""
        state = self.state
        progress = state.followers.get(node)
        if progress is None:
            return
        if progress.incarnation != incarnation:
            progress.incarnation, progress.first_seen = incarnation, self.log.end
        progress.compacted_to, progress.read_round = fetch.compacted_to, fetch.read_round
        self._set_match(node, fetch.match)
        lag_s = min(state.lag_s, LEARNER_LAG_S) if node in state.learners else state.lag_s
        progress.on_match(state.matches[node], self.log.end, self._context.now, lag_s)
        if node not in self.partition.isr:
            self._isr.reconcile()
        self._commit()
        if self.read_index.waiting:
            self._confirm_reads()
        if self._transfer.state is _DRAINING:
            self._transfer.resign_if_drained()

    def _set_match(self, node: NodeId, match: Position) -> None:
        # A log that ends in another epoch may have diverged, and could lose an election to one
        # without these records. A log that ends in this epoch is a prefix of this leader's.
        self.state.matches[node] = match if match.epoch == self.epoch else START

    def _commit(self) -> None:
        state, log = self.state, self.log
        committed = state.rule.high_watermark(self.partition, state.matches, self._isr.joining)
        if committed <= log.high_watermark:
            return
        invariant(committed <= log.end, "the high watermark must not pass the log end")
        log.high_watermark = committed
        self._pending.commit(committed)
        if self.watchers:
            self._wake_watchers()

    def _wake_watchers(self) -> None:
        for watcher in list(self.watchers):
            watcher()

    # Reading.

    @property
    def knows_its_end(self) -> bool:
        """Whether its epoch marker is committed. Until then, the high watermark may be too low."""
        return self.log.high_watermark.epoch >= self._first_epoch

    @property
    def log_start(self) -> int:
        agreed, stored = self.partition.log_start, self.log.segments[0].start.offset
        return agreed if agreed > stored else stored

    def committed_end(self) -> int:
        if not self.knows_its_end:
            raise EndNotKnownError(f"the new leader of {self.partition.name} is not confirmed yet")
        return self.log.high_watermark.offset

    def read(self, offset: int, max_bytes: int) -> Buffer:
        """Return committed batches. Raises NotInMemoryError rather than wait for the disk."""
        log = self.log
        if not self.log_start <= offset <= log.end.offset:
            raise OffsetOutOfRangeError(
                f"{self.partition.name} has offsets {self.log_start} to "
                f"{self.committed_end()}, not {offset}"
            )
        committed = log.high_watermark
        if offset >= committed.offset:
            return b""
        if batches := self.tail.read((committed.epoch, offset), committed, max_bytes):
            return batches
        with log.reader:
            return log.read_to_high_watermark(offset, max_bytes)

    def confirm(self, timeout_s: float, done: Confirmed) -> None:
        """Call `done` once enough replicas confirm that this node still leads.

        The high watermark then covers every record that was committed before this call.
        """
        self.read_index.begin_round(self._context.now + timeout_s, done)
        for session in self.state.sessions:
            session.wake(self.partition.id)
        self._confirm_reads()

    def _confirm_reads(self) -> None:
        # Rounds stand in for offsets, so that the commit rule decides which replicas are enough.
        state = self.state
        rounds = {node: Position(self.epoch, p.read_round) for node, p in state.followers.items()}
        rounds[self._context.me] = Position(self.epoch, self.read_index.round)
        if self.knows_its_end:
            confirmed = state.rule.high_watermark(self.partition, rounds, self._isr.joining)
            self.read_index.on_confirmed(confirmed.offset)

    # Following the metadata and the clock.

    def update(self, partition: Partition, settings: Settings) -> None:
        """Adopt the partition's new metadata."""
        invariant(partition.leader == self._context.me, "a deposed leader must not go on leading")
        self.partition, self.settings = partition, settings
        self.has_record_rules = settings.has_record_rules
        self.state.update(partition, settings)
        if partition.epoch != self.epoch:
            self.epoch = partition.epoch
            self.state.enter_epoch()
            self._isr.enter_epoch()
            self._transfer.enter_epoch()
        self.reconcile()

    def reconcile(self) -> None:
        """Do the work that no append or fetch triggers. It runs at about every heartbeat."""
        self.tail.clear()
        if self.log.end.epoch != self.epoch and not self.log.durability.cut_pending:
            self._cut_pending_since = None
            self._append_epoch_marker()
        self._isr.reconcile()
        self._set_match(self._context.me, self.log.durability.acknowledgeable_end)
        self._commit()
        if self.read_index.waiting:
            self._confirm_reads()
            doubt = f"too few replicas confirm who leads {self.partition.name}; try again"
            self.read_index.abandon(NotEnoughReplicasError(doubt), self._context.now)
        blocked_since = self._cut_pending_since
        self._transfer.reconcile(self._disk_full_since if blocked_since is None else blocked_since)
        self.reassignment.reconcile()
        if self.settings.compacts:
            # Every replica must have compacted past a tombstone, not only copied it. A power loss
            # could otherwise take the tombstone and leave its key.
            others = (progress.compacted_to for progress in self.state.followers.values())
            self.log.tombstones_before = min([self.log.compacted_to, *others])
        self._refusal = self._find_refusal()
        if self._context.stopping or self._context.is_cut_off:
            self._wake_watchers()  # Answers must not wait for a change that may never come.
        if self._refusal and self._refusal.cause in (Cause.CUT_OFF, Cause.TOO_FEW_IN_SYNC):
            self._pending.abandon(self._refusal.message)
        else:
            late = f"{self.partition.name} did not commit in time"
            self._pending.abandon(late, self._context.now)
        self._quiescent_at = self.log.end if self._has_nothing_to_do() else None

    def _append_epoch_marker(self) -> None:
        try:
            self.log.begin_epoch(self.epoch)
            self._on_appended()
            self._disk_full_since = None
        except StorageError:
            self._note_full_disk()

    def _find_refusal(self) -> Refusal | None:
        partition, in_sync = self.partition, self._isr.in_sync
        if self._context.is_cut_off:
            return Refusal(Cause.CUT_OFF, CUT_OFF)
        if len(in_sync) < partition.min_isr:
            return Refusal(
                Cause.TOO_FEW_IN_SYNC,
                f"{partition.name} has {len(in_sync)} of {len(partition.replicas)} replicas "
                f"in sync and needs {partition.min_isr}; see `tinylog status`",
            )
        if self._transfer.is_under_way or self._context.stopping:
            return Refusal(Cause.TRANSFERRING, f"{partition.name} is being handed to another node")
        if self.log.durability.cut_pending:
            return Refusal(Cause.NO_EPOCH_MARKER, f"{partition.name} is being synced; try again")
        if self.log.end.epoch != self.epoch:
            advice = "the disk is full; free some space or delete a topic"
            return Refusal(Cause.NO_EPOCH_MARKER, advice)
        if self.log.damaged and partition.replicas[1:]:
            return Refusal(Cause.DAMAGED, self._damage)
        return None

    @property
    def _damage(self) -> str:
        return f"{self.partition.name} is damaged on disk; see `tinylog status`"

    def _has_nothing_to_do(self) -> bool:
        return (
            not (self._refusal or self.disk_is_full or self.settings.compacts)
            and not self.partition.target
            and self._isr.in_sync == set(self.partition.replicas)
            and self.partition.replicas[0] == self._context.me
            and all(match == self.log.end for match in self.state.matches.values())
        )

    @property
    def is_quiescent(self) -> bool:
        """Whether the last `reconcile` found nothing to do, and nothing has happened here since."""
        is_unchanged = self._quiescent_at == self.log.end
        return is_unchanged and not (self.read_index.waiting or self.log.damaged)

    # Ending.

    @property
    def is_drained(self) -> bool:
        """Whether every write has had its answer."""
        return self._pending.are_answered

    @property
    def is_transferring(self) -> bool:
        """Whether a successor is about to lead. A node that is stopping cannot count on one."""
        return self._transfer.is_under_way and not self._context.stopping

    def close(self) -> None:
        """End the leadership, and answer everyone who waits for it."""
        self._transfer.close()
        self.tail.clear()
        self.read_index.abandon(NotLeaderError(f"the leader of {self.partition.name} has changed"))
        self._pending.abandon(f"the leader of {self.partition.name} changed before the commit")
        self._wake_watchers()
