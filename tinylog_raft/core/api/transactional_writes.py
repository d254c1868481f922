"""A partition leader's rules for transactions: which batches it takes, and how each one ends."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

from tinylog_raft.core.api.append_request import ACKS_ALL, AppendRequest
from tinylog_raft.core.api.coordinator_calls import ASK_EVERY_S, CoordinatorCalls
from tinylog_raft.core.api.partitions import COMMIT_WAIT_S, Partitions
from tinylog_raft.core.calls import UNAVAILABLE, Done
from tinylog_raft.core.messages import CallResult, Verify, WriteMarker
from tinylog_raft.errors import (
    InvalidBatchError,
    InvalidTransactionStateError,
    NotEnoughReplicasError,
    NotInTransactionError,
    StaleProducerError,
    TinylogError,
    TransactionLimitError,
    UnknownTransactionalIdError,
)
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.transactions import Decision, Producer, Sender
from tinylog_raft.records.batch import TRANSACTIONAL, Header, read_header
from tinylog_raft.records.markers import Serial, marker
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.leader import Leader
from tinylog_raft.storage import transactions
from tinylog_raft.storage.transactions import OpenTransaction

HELD_BACK_S = 60.0  # From this age on, `status` warns of an open transaction.
_HELD_BACK_MAX = 3

_ERRORS: dict[int, tuple[type[TinylogError], str]] = {
    Code.PRODUCER_FENCED: (StaleProducerError, "the producer has a newer epoch"),
    Code.INVALID_TXN_STATE: (NotInTransactionError, ""),
    Code.INVALID_PRODUCER_ID_MAPPING: (UnknownTransactionalIdError, "the id has another producer"),
    Code.POLICY_VIOLATION: (TransactionLimitError, ""),
}
_RETRY = NotEnoughReplicasError, "its coordinator cannot confirm the transaction yet"


@dataclass(slots=True)
class _Times:
    """When a leader first saw an open transaction, and when it last asked about it."""

    seen_at: float
    asked_at: float


class _Leadership:
    """What one leader knows beyond its log. The next leader can do without it."""

    def __init__(self) -> None:
        self.verified: dict[int, Serial] = {}  # By producer id, until the marker.
        # The batches that wait for the coordinator's answer, in order of arrival.
        self.held: dict[Producer, list[tuple[AppendRequest, memoryview]]] = {}
        self.times: dict[OpenTransaction, _Times] = {}


class TransactionalWrites:
    def __init__(
        self, context: Context, partitions: Partitions, coordinator: CoordinatorCalls
    ) -> None:
        # For each partition led here that has an open transaction, the age of its oldest. That
        # counts from when this leader first saw it.
        self.open_for_s: dict[int, float] = {}
        self._context = context
        self._partitions = partitions
        self._coordinator = coordinator
        self._leaderships: WeakKeyDictionary[Leader, _Leadership] = WeakKeyDictionary()

    def _of(self, leader: Leader) -> _Leadership:
        if leader not in self._leaderships:
            self._leaderships[leader] = _Leadership()
        return self._leaderships[leader]

    # Batches.

    def admits(
        self, request: AppendRequest, batch: memoryview, header: Header, leader: Leader
    ) -> bool:
        """Return True if the batch may be appended now, raise, or keep it for a later append."""
        state = leader.log.producers.transactions
        producer = Producer(header.producer_id, header.producer_epoch)
        opened = state.open.get(producer.id)
        if not header.attributes & TRANSACTIONAL:
            if opened:
                raise InvalidTransactionStateError(f"producer {producer.id} is in a transaction")
            return True
        sender = request.sender(producer)
        if sender is None or request.acks != ACKS_ALL:
            raise InvalidBatchError("a transactional batch needs a transactional id, and acks=all")
        if producer.epoch < state.next_serial(producer.id).epoch:
            raise StaleProducerError(f"producer {producer.id} has a newer epoch")
        if opened:
            _check_continues(opened, producer, leader)
            return True
        if self._of(leader).verified.get(producer.id, ())[:2] == producer:
            return True
        self._hold(request, batch, sender, leader)
        return False

    def _hold(
        self, request: AppendRequest, batch: memoryview, sender: Sender, leader: Leader
    ) -> None:
        leadership = self._of(leader)
        held = leadership.held.get(sender.producer)
        if held is None:
            opened = leader.log.producers.transactions.open
            open_count = len(opened) + sum(key not in opened for key in leadership.verified)
            if open_count + len(leadership.held) >= transactions.OPEN_MAX:
                raise TransactionLimitError(
                    f"a partition has at most {transactions.OPEN_MAX} open transactions"
                )
        request.on_held(len(batch))
        leadership.held.setdefault(sender.producer, []).append(
            (request, memoryview(bytearray(batch)))
        )
        if held is None:
            done = partial(self._on_verified, leader, sender.producer)
            self._coordinator.verify(Verify(sender, leader.partition.id), done)

    def _on_verified(self, leader: Leader, producer: Producer, result: CallResult) -> None:
        leadership, state = self._of(leader), leader.log.producers.transactions
        # A marker that has come since the answer voids it.
        is_valid = result.serial is not None and result.serial >= state.next_serial(producer.id)
        if result.serial and is_valid:
            leadership.verified[producer.id] = result.serial
        kind, why = _ERRORS.get(result.code, _RETRY)
        why = result.reason or why
        for request, batch in leadership.held.pop(producer):
            if is_valid:
                self._partitions.append(request, batch, checked=read_header(batch))
            else:
                self._partitions.refuse(request, batch, kind(why), leader)
                if kind is NotInTransactionError:
                    # The later batches may follow an AddPartitionsToTxn that this answer missed.
                    kind, why = _RETRY

    # Markers.

    def write_marker(self, partition_id: int, request: WriteMarker, done: Done) -> None:
        """Answer once the log has a committed marker for the transaction, or for a later one."""
        replicas = self._partitions.replicas
        leader = replicas.leaders.get(partition_id) if replicas else None
        if leader is None or _hole_matters(leader, request.decision.serial.producer_id):
            done(UNAVAILABLE)
            return

        def finish(outcome: object) -> None:
            done(UNAVAILABLE if isinstance(outcome, TinylogError) else CallResult())

        try:
            if self._is_over(request.decision.serial, leader):
                last = leader.log.end.offset - 1
                self._partitions.led(leader).wait_for_commit(last, COMMIT_WAIT_S, finish)
            else:
                self._append_marker(request, leader, finish)
        except TinylogError as error:
            finish(error)

    def _is_over(self, serial: Serial, leader: Leader) -> bool:
        """A marker that comes again or late must not end its producer's next transaction."""
        state, producer_id = leader.log.producers.transactions, serial.producer_id
        opened = state.open.get(producer_id)
        return (
            serial < state.next_serial(producer_id)
            or serial < self._of(leader).verified.get(producer_id, serial)
            or (opened is not None and serial.epoch < opened.producer_epoch)
        )

    def _append_marker(
        self, request: WriteMarker, leader: Leader, done: Callable[[object], None]
    ) -> bool:
        """Return whether it ends the transaction that it names, and not one that lost its own."""
        decision, producer_id = request.decision, request.decision.serial.producer_id
        state, committed = leader.log.producers.transactions, leader.log.high_watermark.offset
        # The last stable offset is derived from each producer's last marker alone.
        if (last := state.markers.get(producer_id)) and last.offset >= committed:
            raise NotEnoughReplicasError(f"a marker of producer {producer_id} is not committed yet")
        opened = state.open.get(producer_id)
        is_own = opened is None or _is_same(opened, decision.serial, leader)
        first_offset = opened.first_offset if opened else leader.log.end.offset
        aborted_from = None if decision.is_commit and is_own else first_offset
        batch = memoryview(marker(decision.following, aborted_from, request.coordinator_epoch))
        self._partitions.write(leader, batch, read_header(batch), True, COMMIT_WAIT_S, done)
        self._of(leader).verified.pop(producer_id, None)
        if not is_own:
            self._coordinator.report_loss(leader.partition.name, producer_id)
        return is_own

    # Transactions that stay open.

    def ask_about_open(self) -> None:
        """Ask about each transaction that stays open, in case its marker is lost."""
        replicas, now = self._partitions.replicas, self._context.now
        self.open_for_s = {}
        for leader in list(replicas.leaders.values()) if replicas else ():
            state = leader.log.producers.transactions
            if not state.is_used:
                continue
            known = self._of(leader)
            times = {each: known.times.get(each, _Times(now, now)) for each in state.open.values()}
            known.times = times
            if times:
                self.open_for_s[leader.partition.id] = now - min(t.seen_at for t in times.values())
            for producer_id, opened in list(state.open.items()):
                is_in_doubt = _is_in_doubt(opened, leader)
                if is_in_doubt or now - times[opened].asked_at >= ASK_EVERY_S:
                    times[opened].asked_at = now
                    producer = Producer(producer_id, opened.producer_epoch)
                    end = partial(self._end_as_told, leader, producer_id, opened)
                    self._coordinator.resolve(producer, leader.partition.id, is_in_doubt, end)

    def held_back(self) -> tuple[tuple[int, int], ...]:
        """Return the partitions whose readers have waited longest, each with that many seconds."""
        longest = heapq.nlargest(_HELD_BACK_MAX, self.open_for_s.items(), key=lambda item: item[1])
        return tuple((key, int(age_s)) for key, age_s in longest if age_s >= HELD_BACK_S)

    def _end_as_told(
        self, leader: Leader, producer_id: int, opened: OpenTransaction, decision: Decision | None
    ) -> None:
        state = leader.log.producers.transactions
        is_leading = self._partitions.replicas and self._partitions.led(leader).is_current
        if (
            not is_leading
            or _hole_matters(leader, producer_id)
            or state.open.get(producer_id) != opened
        ):
            return  # Its marker may have come meanwhile, and the coordinator then forgot it.
        # The lowest serial that it can have, so that this marker voids no later transaction.
        serial = max(state.next_serial(producer_id), Serial(producer_id, opened.producer_epoch))
        if decision and decision.serial < serial:
            decision = None
        request = WriteMarker(decision or Decision(serial, False, False), -1)
        try:
            is_own = self._append_marker(request, leader, lambda _: None)
        except TinylogError:
            return
        if is_own and not decision:
            self._coordinator.report_loss(leader.partition.name, producer_id)


def _hole_matters(leader: Leader, producer_id: int) -> bool:
    """A hole can hide a first batch or a marker, so a marker waits for its repair.

    An only copy is never repaired. There only a hole after the transaction's first batch counts.
    """
    log = leader.log
    if not log.damaged or len(leader.partition.replicas) > 1:
        return log.damaged
    opened = log.producers.transactions.open.get(producer_id)
    return opened is not None and opened.first_offset < log.holes[-1].end.offset


def _is_in_doubt(opened: OpenTransaction, leader: Leader) -> bool:
    """Whether an election since it began may have lost some of its batches, or its marker."""
    forced = leader.partition.forced
    return forced is not None and opened.leader_epoch < forced.epoch


def _check_continues(opened: OpenTransaction, producer: Producer, leader: Leader) -> None:
    """A batch of the next transaction must not join one whose marker is late or lost."""
    if producer.epoch > opened.producer_epoch or _is_in_doubt(opened, leader):
        raise NotEnoughReplicasError(f"an earlier transaction of producer {producer.id} is ending")


def _is_same(opened: OpenTransaction, serial: Serial, leader: Leader) -> bool:
    if opened.producer_epoch != serial.epoch:
        return False
    lowest = leader.log.producers.transactions.next_serial(serial.producer_id)
    return not (_is_in_doubt(opened, leader) and serial.number and serial != lowest)
