"""Reading and watching one partition on the node that leads it.

A leader may have been replaced without knowing it. What it has committed is still committed, but
its log may no longer be the whole log. So an answer that depends on where the log ends is given
only after `confirm_leadership`.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, NoReturn

from tinylog_raft.core.deferred import Deferred
from tinylog_raft.errors import (
    CutOffError,
    EndNotKnownError,
    NotEnoughReplicasError,
    NotLeaderError,
    OffsetOutOfRangeError,
    StorageError,
    TinylogError,
    UnreadableError,
)
from tinylog_raft.protocol import transactions
from tinylog_raft.records.batch import Buffer, Header, read_header
from tinylog_raft.records.markers import hidden, is_marker, settled
from tinylog_raft.records.runs import batches_in
from tinylog_raft.records.slices import first_record_since
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.refusal import CUT_OFF
from tinylog_raft.replication.replicas import Replicas
from tinylog_raft.storage import isolation
from tinylog_raft.storage.aborted import Aborted as Aborted
from tinylog_raft.storage.file_reader import NotInMemoryError as NotInMemoryError

CONFIRM_WAIT_S = 2.0
_SKIP_BYTES = 64 << 10
_READ_ERRORS = NotInMemoryError, OSError

Done = Callable[[TinylogError | None], None]
Cancel = Callable[[], None]

_NONE_ABORTED: Mapping[int, Aborted] = {}


class ReadResult(NamedTuple):
    batches: Buffer  # Whole batches, so the first may begin before the offset that was asked for.
    log_start: int
    high_watermark: int
    last_stable: int
    # For `read_committed`, the transaction of each aborted batch and abort marker, by base offset.
    aborted: Mapping[int, Aborted] = _NONE_ABORTED

    def is_shown(self, header: Header) -> bool:
        return not (is_marker(header) or header.base_offset in self.aborted)

    def visible(self) -> Buffer:
        """The batches as plain ones, with no records in place of markers and aborted batches."""
        parts: list[Buffer] = []
        for header, batch in batches_in(self.batches):
            is_shown = self.is_shown(header)
            parts.append(settled(header, batch, is_aborted=False) if is_shown else hidden(header))
        return b"".join(parts)

    def has_more(self, end: int) -> bool:
        """Whether these batches, of which there must be at least one, stop short of `end`."""
        at, header = 0, read_header(self.batches)
        while (at := at + header.size) < len(self.batches):
            header = read_header(self.batches, at)
        return header.end_offset < end


class Found(NamedTuple):
    offset: int
    timestamp: int
    epoch: int


class LedPartition:
    """One leadership of one partition. Once that has ended, its methods raise NotLeaderError.

    Its callbacks run after the change that caused them is complete, so they may call the API.
    """

    __slots__ = ("_context", "_deferred", "_leader", "_replicas")

    def __init__(
        self, context: Context, replicas: Replicas, deferred: Deferred, leader: Leader
    ) -> None:
        self._context = context
        self._replicas = replicas
        self._deferred = deferred
        self._leader = leader

    @property
    def name(self) -> str:
        return self._leader.partition.name

    @property
    def epoch(self) -> int:
        return self._leader.epoch

    @property
    def is_current(self) -> bool:
        return self._replicas.leaders.get(self._leader.partition.id) is self._leader

    def check_current(self) -> None:
        if not self.is_current:
            raise self._lost()

    def _lost(self) -> NotLeaderError:
        return NotLeaderError(f"this node no longer leads {self.name}")

    # Reading.

    @property
    def log_start(self) -> int:
        return self._leader.log_start

    @property
    def log_end(self) -> int:
        """The next offset. The records just before it may not be committed yet."""
        return self._leader.log.end.offset

    def committed_end(self) -> int:
        """The high watermark. Raises EndNotKnownError until a new leader has committed once."""
        self.check_current()
        return self._leader.committed_end()

    def latest_offset(self) -> int:
        """Like `committed_end`, for telling a client that there are no more records."""
        if self._context.is_cut_off:
            raise CutOffError(CUT_OFF)  # What it has is committed, but a new leader may have more.
        return self.committed_end()

    def read(self, offset: int, max_bytes: int) -> ReadResult:
        """Committed batches from `offset` on. The first is returned even if it is too large.

        It never waits for the disk. After NotInMemoryError, call `wait_for_load` and try again.
        """
        leader, batches = self._leader, self._read_batches(offset, max_bytes)
        # With no batches, a high watermark that is too low would look like the end of the log.
        end = leader.log.high_watermark.offset if batches else self.latest_offset()
        stable = self.stable_end(end) if leader.log.producers.transactions.is_used else end
        return tuple.__new__(ReadResult, (batches, leader.log_start, end, stable, _NONE_ABORTED))

    def _read_batches(self, offset: int, max_bytes: int) -> Buffer:
        self.check_current()
        leader = self._leader
        try:
            return leader.read(offset, max_bytes)
        except OffsetOutOfRangeError as error:
            error.log_start, error.high_watermark = leader.log_start, leader.committed_end()
            raise
        except _READ_ERRORS as error:
            self._fail_read(error)

    def stable_end(self, high_watermark: int) -> int:
        """The last stable offset: every transaction before it has a committed marker."""
        return isolation.stable_end(self._leader.log, self.log_start, high_watermark)

    def known_stable_end(self, high_watermark: int) -> int:
        """Like `stable_end`, for a reader. It raises while a hole may hide an older transaction."""
        stable, damaged_from = self.stable_end(high_watermark), self._leader.damaged_from
        is_past_hole = damaged_from is not None and damaged_from < stable
        if is_past_hole and transactions.TOPIC in self._context.machine.state.topics:
            raise EndNotKnownError(f"damage to {self.name} may hide an open transaction; try again")
        return stable

    @property
    def has_transactions(self) -> bool:
        """Whether the log has ever had one."""
        return self._leader.log.producers.transactions.is_used

    def read_committed(self, offset: int, max_bytes: int) -> ReadResult:
        """Like `read`, but it stops at the last stable offset, and names the aborted batches."""
        log = self._leader.log
        if not log.producers.transactions.is_used and self._leader.damaged_from is None:
            return self.read(offset, max_bytes)
        end = log.high_watermark.offset
        stable = self.known_stable_end(end)
        if stable <= offset <= log.end.offset:
            return ReadResult(b"", self.log_start, self.latest_offset(), stable)
        batches = self._read_batches(offset, max_bytes)
        headers = [header for header, _ in batches_in(batches) if header.base_offset < stable]
        try:
            with log.reader:
                aborted = isolation.aborted_among(log, headers)
        except _READ_ERRORS as error:
            self._fail_read(error)
        if aborted is None:
            raise self._damage()
        headers = isolation.up_to_lost_marker(headers, aborted.values())
        aborted |= isolation.ended_among(headers)
        size = sum(header.size for header in headers)
        return ReadResult(memoryview(batches)[:size], self.log_start, end, stable, aborted)

    def read_nothing(self, is_read_committed: bool) -> ReadResult:
        """The offsets alone, for a response that has no room for batches."""
        end = self.committed_end()
        stable = self.known_stable_end(end) if is_read_committed else self.stable_end(end)
        return ReadResult(b"", self.log_start, end, stable)

    def skip_hidden(self, offset: int) -> int:
        """Move an offset past some of the markers and aborted records that follow it, if any do."""
        if (
            self.has_transactions
            and self.log_start <= offset < self._leader.log.high_watermark.offset
        ):
            result = self.read_committed(offset, _SKIP_BYTES)
            for header, _ in batches_in(result.batches):
                if header.record_count and result.is_shown(header):
                    break
                offset = header.end_offset
        return offset

    def _damage(self) -> TinylogError:
        why = f"{self.name} is damaged where a transaction's marker may be; see `tinylog status`"
        may_be_repaired = len(self._leader.partition.replicas) > 1
        return NotEnoughReplicasError(why) if may_be_repaired else UnreadableError(why)

    def has_nothing_since(self, empty: ReadResult) -> bool:
        """Whether a read that found no batches would give the same result again."""
        leader = self._leader
        return (
            leader.log.high_watermark.offset == empty.high_watermark
            and leader.log_start == empty.log_start
            and self.is_current
            and not self._context.is_cut_off
        )

    def earliest(self) -> Found:
        self.check_current()
        start = self.log_start
        return Found(start, -1, self._leader.log.epochs.position_before(start).epoch)

    def first_since(self, timestamp: int, searched_to: int = 0) -> Found | None:
        """The first committed record that is at least as new as `timestamp`.

        After NotInMemoryError, pass its `searched_to`, so that the search need not start again.
        """
        start, end = max(self.log_start, searched_to), self.committed_end()
        log = self._leader.log
        while True:
            try:
                with log.reader:
                    offset = log.first_batch_since(timestamp, start)
                if offset is None or max(offset, start) >= end:
                    self.latest_offset()  # It raises if a new leader may have such a record.
                    return None
                start = max(offset, start)
                data = memoryview(self.read(start, 0).batches)
            except _READ_ERRORS as error:
                if isinstance(error, NotInMemoryError):
                    error.searched_to = max(error.searched_to, start)
                self._fail_read(error)
            header = read_header(data)
            if found := first_record_since(header, data[: header.size], timestamp, start):
                return Found(*found, header.epoch)
            start = header.end_offset  # The batch's only such records were deleted.

    def timestamp_bound(self) -> int:
        """No record is newer than this. It also covers uncommitted and deleted records."""
        self.check_current()
        return max(0, *(segment.newest for segment in self._leader.log.segments))

    def epoch_end(self, epoch: int) -> tuple[int, int] | None:
        """The last epoch in the log that is not after `epoch`, and the offset where it ends."""
        self.check_current()
        return self._leader.log.epoch_end(epoch) if 0 <= epoch <= self.epoch else None

    def _fail_read(self, error: NotInMemoryError | OSError) -> NoReturn:
        """Begin the load that a read needs, or stop this replica after a disk error."""
        if isinstance(error, NotInMemoryError):
            self._context.loads.begin(error.load)
            raise error
        self._replicas.fail(self._leader.partition.id, error)
        raise StorageError(f"the leader's disk failed: {error}") from error

    # Waiting.

    def watch(self, wake: Callable[[], None]) -> None:
        """Call `wake` at each commit, and when the leadership ends.

        Unlike the other callbacks, it runs in the middle of the change, so it may only take note.
        """
        self._leader.watchers[wake] = None

    def unwatch(self, wake: Callable[[], None]) -> None:
        self._leader.watchers.pop(wake, None)

    def confirm_leadership(self, done: Done) -> None:
        """On success, every record that was committed before this call can be read here."""

        def finish(doubt: TinylogError | None) -> None:
            done(doubt or (None if self.is_current else self._lost()))

        self.check_current()
        self._leader.confirm(CONFIRM_WAIT_S, lambda doubt: self._deferred.add(finish, doubt))

    def confirm_range(self, offset: int, done: Done) -> None:
        """Call this before a read, so that only the real leader says that `offset` is too high."""
        if offset > self.log_end:
            self.confirm_leadership(done)
        else:
            done(None)

    def wait_for_load(self, miss: NotInMemoryError, done: Done) -> Cancel:
        """Call `done` once the read can be tried again, or the leadership has ended."""
        load, loads = miss.load, self._context.loads

        def cancel() -> None:
            self.unwatch(check)
            loads.cancel(load, finish)

        def finish() -> None:
            cancel()
            self._deferred.add(done, None)

        def check() -> None:
            if not self.is_current:  # The disk may be stuck, and another node can serve the read.
                finish()

        self.watch(check)
        loads.begin(load, finish)
        check()
        return cancel

    def wait_for_commit(
        self, offset: int, timeout_s: float | None, done: Done, until_stable: bool = False
    ) -> Cancel:
        """Call `done` once the record at `offset` is committed, or with why it was not."""
        waiting = [done]  # Emptied at the end, so that the timer keeps no request in memory.

        def cancel() -> None:
            self.unwatch(check)
            waiting.clear()

        def finish(error: TinylogError | None) -> None:
            if waiting:
                self._deferred.add(waiting[0], error)
                cancel()

        def check() -> None:
            if not self.is_current:
                finish(self._lost())
            elif self._leader.log.high_watermark.offset > offset and not (
                until_stable and isolation.last_stable(self._leader.log) <= offset
            ):
                finish(None)
            elif self._context.is_cut_off:
                finish(CutOffError(CUT_OFF))

        def expire(_: float) -> None:
            finish(NotEnoughReplicasError(f"{self.name} did not commit in time; try again"))

        self.watch(check)
        check()
        if waiting and timeout_s is not None:
            self._context.effects.after(timeout_s, expire)
        return cancel
