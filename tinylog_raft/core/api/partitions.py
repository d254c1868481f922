"""Finding a partition's leader by topic and index, and writing to it."""

from collections.abc import Callable
from functools import partial

from tinylog_raft.core.api.active_producers import ActiveProducer, active_producers
from tinylog_raft.core.api.append_request import ACKS_ALL, AppendRequest
from tinylog_raft.core.api.led_partition import LedPartition, NotInMemoryError
from tinylog_raft.core.api.record_rules import apply_rules
from tinylog_raft.core.api.refusals import Refusals
from tinylog_raft.core.api.restore import Restore
from tinylog_raft.core.deferred import Deferred
from tinylog_raft.errors import (
    CutOffError,
    FutureEpochError,
    InvalidTopicError,
    NotLeaderError,
    OffsetConflictError,
    OffsetOutOfRangeError,
    StaleEpochError,
    TinylogError,
    UnknownOutcomeError,
    UnknownTopicError,
)
from tinylog_raft.metadata.commands import Trim
from tinylog_raft.metadata.settings import is_internal
from tinylog_raft.records.batch import TRANSACTIONAL, Buffer, Header, read_header
from tinylog_raft.records.validate import check_batch
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.pending import Acknowledge
from tinylog_raft.replication.refusal import CUT_OFF
from tinylog_raft.replication.replicas import Replicas

COMMIT_WAIT_S = 10.0


class Partitions:
    """The entry point for every request that names a partition.

    It appends, restores and deletes records itself. For reads it gives out a `LedPartition`.
    """

    def __init__(self, context: Context, deferred: Deferred) -> None:
        self.replicas: Replicas | None = None  # The core sets it once this start is registered.
        # `Transactions` sets this to `TransactionalWrites.admits`.
        self.admits_transactional: Callable[[AppendRequest, memoryview, Header, Leader], bool]
        self._context = context
        self._deferred = deferred
        self._refusals = Refusals(context)

    def leading(self, topic: str, index: int, epoch: int | None = None) -> LedPartition:
        """Raises unless this node leads it. `epoch` is the client's leader epoch, if it has one."""
        return self.led(self._leader(topic, index, epoch))

    def led(self, leader: Leader) -> LedPartition:
        assert self.replicas
        return LedPartition(self._context, self.replicas, self._deferred, leader)

    def producers(self, topic: str, index: int) -> list[ActiveProducer]:
        """A follower answers too, since `kafka-transactions find-hanging` asks every replica."""
        try:
            return active_producers(self._leader(topic, index).log)
        except NotLeaderError:
            followers = self.replicas.followers if self.replicas else {}
            known = self._context.machine.state.topics.get(topic)
            if followers and known and (follower := followers.get(known.partition_ids[index])):
                return active_producers(follower.log)
            raise

    def _leader(self, topic: str, index: int, epoch: int | None = None) -> Leader:
        if self.replicas is None:
            raise NotLeaderError("this node has not joined the others yet")
        state = self._context.machine.state
        partition_ids = state.topic(topic).partition_ids
        if not 0 <= index < len(partition_ids):
            raise UnknownTopicError(f"{topic!r} has partitions 0 to {len(partition_ids) - 1}")
        partition_id = partition_ids[index]
        if epoch is not None and epoch != (current := state.partitions[partition_id].epoch):
            kind = StaleEpochError if epoch < current else FutureEpochError
            raise kind(f"{topic}-{index} is in epoch {current} here, not {epoch}")
        leader = self.replicas.leaders.get(partition_id)
        if leader is None:
            raise NotLeaderError(f"this node does not lead {topic}-{index}")
        return leader

    def _writable(self, topic: str, index: int) -> Leader:
        check_not_internal(topic)
        if self._context.is_cut_off:  # Even for a retry: no other error makes a client refresh.
            raise CutOffError(CUT_OFF)
        return self._leader(topic, index)

    # Appending.

    def append(
        self,
        request: AppendRequest,
        batch: memoryview,
        expect_offset: int | None = None,
        checked: Header | None = None,
    ) -> None:
        """Append a producer's batch, which is changed in place. `request` hears the outcome.

        With `expect_offset`, the batch is appended only if the log ends there, and its bytes must
        stay valid until the outcome. Without it, they are not used after this call.
        `checked` is what `check_batch` returned, if the batch has been through it already.
        """
        try:
            leader = self._writable(request.topic, request.index)
        except TinylogError as error:
            request.on_refused(request.choose_error(error))
            return
        request.log_start = leader.log_start
        try:
            header = checked or check_batch(batch)
            if (
                header.attributes & TRANSACTIONAL or leader.log.producers.transactions.open
            ) and not self.admits_transactional(request, batch, header, leader):
                return
            if (
                header.base_sequence > 0
                and header.producer_id not in leader.log.producers.batches
                and header.producer_id >= 0
                and expect_offset is None
            ):
                self._refusals.unknown_producers.admit(request, header, self.led(leader), leader)
            if leader.has_record_rules:
                assert self.replicas
                now_ms = self.replicas.store.clock.date_ms()
                request.on_append_time(
                    apply_rules(leader.settings, leader.log, batch, header, now_ms)
                )
            if expect_offset is None:
                wait = request.acks == ACKS_ALL
                self.write(leader, batch, header, wait, request.timeout_s, request.on_written)
            else:
                self._append_at(expect_offset, 0, leader, request, batch, header, False, None)
        except TinylogError as error:
            self.refuse(request, batch, error, leader)

    def refuse(
        self, request: AppendRequest, batch: memoryview, error: TinylogError, leader: Leader
    ) -> None:
        """For the core's own use. The leadership may have ended."""
        if self.replicas:
            self._refusals.refuse(request, batch, error, self.led(leader), leader)
        else:
            request.on_refused(request.choose_error(error))

    def write(
        self,
        leader: Leader,
        batch: memoryview,
        header: Header,
        wait: bool,
        timeout_s: float,
        done: Acknowledge,
    ) -> None:
        """For the core's own use. Raises only if nothing was written."""
        assert self.replicas
        try:
            leader.append(batch, header, wait, timeout_s, done)
        except OSError as error:
            self.replicas.fail(leader.partition.id, error)
            done(UnknownOutcomeError(f"the leader's disk failed: {error}"))
        else:
            self.replicas.syncer.on_written(leader.partition.id, leader.log)

    def _append_at(
        self,
        given: int,
        hidden: int,
        leader: Leader,
        request: AppendRequest,
        batch: memoryview,
        header: Header,
        is_confirmed: bool,
        failure: TinylogError | None,
    ) -> None:
        """One try at a conditional append. It tries again after whatever it has to wait for.

        `hidden` offsets after the `given` one are known to hold markers and aborted records.
        """
        partition, log, expected = self.led(leader), leader.log, given + hidden
        again = partial(self._append_at, given, hidden, leader, request, batch, header)
        try:
            if failure:
                raise failure
            partition.check_current()
            is_idempotent = header.producer_id >= 0
            if log.end.offset == expected or (
                is_idempotent and log.producers.find_duplicate(header)
            ):
                self.write(leader, batch, header, True, request.timeout_s, request.on_written)
            elif is_idempotent and log.damaged:  # A hole can hide this very batch.
                raise UnknownOutcomeError(f"{partition.name} is damaged; see `tinylog status`")
            elif (later := partition.skip_hidden(expected)) > expected:
                # The writer has seen the last record, and cannot see what took these offsets.
                rest = later - given, leader, request, batch, header, False, None
                self._context.effects.after(0, lambda _: self._append_at(given, *rest))
            elif partition.stable_end(end := log.high_watermark.offset) <= expected < end:
                raise _open_transaction(partition.name, given)
            elif log.high_watermark.offset > expected:
                raise _conflict(partition.name, log.high_watermark.offset, expected)
            elif log.end.offset > expected:
                # A failover could still drop the record there, and then no writer would have won.
                partition.wait_for_commit(expected, request.timeout_s, partial(again, is_confirmed))
            elif is_confirmed:
                raise _conflict(partition.name, log.high_watermark.offset, expected)
            else:
                partition.confirm_leadership(partial(again, True))
        except NotInMemoryError as miss:
            partition.wait_for_load(miss, partial(again, is_confirmed))
        except TinylogError as error:
            self._refusals.refuse(request, batch, error, partition, leader)

    # Restoring and deleting.

    def restore(
        self,
        topic: str,
        index: int,
        batches: Buffer,
        end: int | None,
        done: Callable[[int | TinylogError], None],
    ) -> None:
        """Append batches from a backup at their own offsets, and skip to `end` if it is given.

        `done` gets the log end once that is committed.
        """
        leader = self._writable(topic, index)

        def write(batch: memoryview) -> None:
            self.write(leader, batch, read_header(batch), False, 0.0, lambda _: None)

        host = self._context.effects
        Restore(host, self.led(leader), write, COMMIT_WAIT_S, done).begin(batches, end)

    def plan_trim(self, topic: str, index: int, before: int | None) -> Trim | int:
        """The command that deletes the records before an offset, or all committed ones for None.

        If they are deleted already, this returns the log start instead.
        """
        leader = self._writable(topic, index)
        start, end = leader.log_start, leader.committed_end()
        offset = end if before is None else before
        if not 0 <= offset <= end:
            raise OffsetOutOfRangeError(f"{leader.partition.name} ends at {end}, not {offset}")
        return Trim(leader.partition.id, offset, leader.epoch) if offset > start else start


def check_not_internal(topic: str) -> None:
    if is_internal(topic):
        raise InvalidTopicError(f"{topic!r} is internal: clients may read it, but not change it")


def _conflict(name: str, end: int, expected: int) -> OffsetConflictError:
    conflict = OffsetConflictError(f"{name} ends at {end}, not {expected}; nothing was appended")
    conflict.high_watermark = end
    return conflict


def _open_transaction(name: str, given: int) -> OffsetConflictError:
    """If the transaction aborts, a delayed try of this append can still succeed.

    A client takes a higher `high_watermark` for proof that none can, so this one is not higher.
    """
    conflict = OffsetConflictError(f"{name} has an open transaction; nothing was appended")
    conflict.high_watermark = given
    return conflict
