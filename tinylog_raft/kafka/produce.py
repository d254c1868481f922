"""Produce, versions 0 to 8, read with `struct` so that the records are never copied."""

import itertools
import struct
from collections.abc import Iterator
from functools import partial

from tinylog_raft.broker.admin import check_not_internal
from tinylog_raft.broker.metrics import TIMED_ONE_IN
from tinylog_raft.core import partitions
from tinylog_raft.errors import (
    OutOfSequenceError,
    TinylogError,
    UnknownOutcomeError,
    UnknownProducerError,
)
from tinylog_raft.kafka import access
from tinylog_raft.kafka.hand_over import after_hand_over
from tinylog_raft.kafka.replies import OrderedReplies, Reply
from tinylog_raft.kafka.schemas import ENTRIES_MAX, INT16, INT32, UINT32, MalformedRequestError
from tinylog_raft.protocol.codes import Code, code_of
from tinylog_raft.records.batch import HEADER_BYTES, read_header
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.pending import Acknowledge

_OPTIONS = struct.Struct(">hiI").unpack_from
_PARTITION = struct.Struct(">ii").unpack_from
_OUTCOME = struct.Struct(">ihq").pack
_TIME_AND_START = struct.Struct(">qq").pack
_NO_TIME = struct.pack(">q", -1)
_FIRST_SLOT = 2  # After the count of topics, and the first one's name.
_UNCOUNTED_BYTES = 1024
_CONFIRMATION_BYTES = 1024  # What one that is awaited counts for.
_CONFIRM_WAIT_S = 2.0
_ZERO = bytes(4)
_NO_MESSAGE = _ZERO + b"\xff\xff"

_Topic = tuple[bytes, list[tuple[int, memoryview]]]


def _read_topics(frame: memoryview, at: int, count: int) -> list[_Topic]:
    """All of it before any is acted on, so that a malformed request writes nothing."""
    topics = []
    entries = count
    for _ in range(count):
        (length,) = INT16.unpack_from(frame, at)
        if length < 0:
            raise MalformedRequestError("a topic has no name")
        name = bytes(frame[at : at + 6 + length])  # With its length and its partition count.
        at += 6 + length
        (batch_count,) = UINT32.unpack_from(frame, at - 4)
        entries += batch_count
        if entries > ENTRIES_MAX:
            raise MalformedRequestError("it names too many partitions")
        batches = []
        for _ in range(batch_count):
            index, size = _PARTITION(frame, at)
            start = at + 8
            at = start + max(size, 0)
            batches.append((index, frame[start:at]))
        topics.append((name, batches))
    if at != len(frame):
        raise MalformedRequestError("its length does not match its contents")
    return topics


class _Produce:
    __slots__ = (
        "acks",
        "connection",
        "is_held",
        "parts",
        "reply",
        "timeout_s",
        "unanswered",
        "version",
    )

    def __init__(
        self, connection: OrderedReplies, reply: Reply, version: int, acks: int, timeout_s: float
    ) -> None:
        self.timeout_s = timeout_s
        self.connection = connection
        self.reply = reply
        self.version = version
        self.acks = acks
        self.parts: list[bytes] = []
        self.unanswered = 1
        self.is_held = False

    def append(self, slot: int, topic: str, index: int, batch: memoryview) -> None:
        broker, acks = self.connection.broker, self.acks
        core, traffic = broker.core, broker.metrics.kafka
        leader, head = None, batch[:HEADER_BYTES].tobytes()
        try:
            check_not_internal(topic)
            leader = partitions.leader_of(core, topic, index)
            done: Acknowledge = partial(self.settle, slot, topic, leader, head)
            if traffic.appends % TIMED_ONE_IN == 1 and acks < 0:
                done = traffic.timed(done)
            partitions.append(core, leader, batch, acks < 0, self.timeout_s, done)
        except TinylogError as error:
            told = self.connection.retries.to_tell(topic, index, head, error)
            if leader and acks < 0 and isinstance(told, OutOfSequenceError):
                told = _gap_or_stranger(leader, batch, told)
            # Without it, Java retries after UNKNOWN_PRODUCER_ID until it times out.
            log_start = leader.log_start if leader else -1
            refuse = partial(self.fill, slot, index, code_of(told), -1, str(told), log_start)
            if leader and acks and isinstance(told, OutOfSequenceError | UnknownProducerError):
                # A leader that was replaced unawares lacks the batches that its successor took.
                self.connection.keep(self.reply, _CONFIRMATION_BYTES)
                gap = told.with_traceback(None)  # Its frames would keep the whole request.
                leader.confirm(
                    _CONFIRM_WAIT_S,
                    partial(self.refuse_if_confirmed, slot, topic, leader, head, gap),
                )
            elif leader and leader.is_transferring and acks and not self.is_held:
                self.is_held = True
                after_hand_over(broker, leader, refuse)
            else:
                refuse()

    def refuse_if_confirmed(
        self,
        slot: int,
        topic: str,
        leader: Leader,
        head: bytes,
        gap: TinylogError,
        doubt: TinylogError | None,
    ) -> None:
        index = leader.partition.index
        told = self.connection.retries.to_tell(topic, index, head, doubt) if doubt else gap
        self.fill(slot, index, code_of(told), -1, str(told), leader.log_start)

    def settle(
        self, slot: int, topic: str, leader: Leader, head: bytes, outcome: int | UnknownOutcomeError
    ) -> None:
        index = leader.partition.index
        outcome = self.connection.retries.outcome_to_tell(topic, index, head, outcome)
        if isinstance(outcome, int):
            self.fill(slot, index, Code.NONE, outcome, None, leader.log_start)
        else:
            # Of the retriable codes, only this one and a time-out tell clients "may be written".
            self.fill(slot, index, Code.NOT_ENOUGH_REPLICAS_AFTER_APPEND, -1, str(outcome))

    def fill(
        self,
        slot: int,
        index: int,
        code: int,
        offset: int,
        message: str | None,
        log_start: int = -1,
    ) -> None:
        part = _OUTCOME(index, code, offset)
        if self.version >= 5:
            part += _TIME_AND_START(-1, log_start)
        elif self.version >= 2:
            part += _NO_TIME
        if self.version >= 8:
            text = message[:1000].encode() if message else b""
            part += _ZERO + INT16.pack(len(text)) + text if text else _NO_MESSAGE
        self.parts[slot] = part
        if code:
            self.connection.broker.metrics.kafka.failed_appends += 1
            if not self.acks:
                self.connection.close()  # The only way to tell a client that awaits no answer.
        self.count_down()

    def count_down(self) -> None:
        self.unanswered -= 1
        if self.unanswered:
            return
        body = b"".join(self.parts) + (_ZERO if self.version else b"")
        head = struct.pack(">ii", len(body) + 4, self.reply.correlation_id)
        large = len(body) if len(body) > _UNCOUNTED_BYTES else 0
        self.connection.answer(self.reply, [head + body] if self.acks else [], large)


def handle(
    connection: OrderedReplies,
    reply: Reply,
    version: int,
    frame: memoryview,
    at: int,
    is_allowed: bool,
) -> Iterator[None] | None:
    """Returns the appends that there was no time for. Checking a compressed batch can be slow."""
    if version >= 3:
        at += 2 + max(INT16.unpack_from(frame, at)[0], 0)  # The transactional id.
    acks, timeout_ms, count = _OPTIONS(frame, at)
    topics = _read_topics(frame, at + 10, count)
    traffic = connection.broker.metrics.kafka
    produce = _Produce(connection, reply, version, acks, timeout_ms / 1000)
    left: list[tuple[int, str, int, memoryview]] = []
    parts = produce.parts
    parts.append(INT32.pack(len(topics)))
    for name, batches in topics:
        parts.append(name)
        topic = name[2:-4].decode(errors="replace")
        for index, batch in batches:
            slot = len(parts)
            parts.append(b"")
            produce.unanswered += 1
            traffic.appends += 1
            traffic.received_bytes += len(batch)
            if not is_allowed:
                code = Code.TOPIC_AUTHORIZATION_FAILED
                produce.fill(slot, index, code, -1, access.why_denied("Produce"))
            elif version < 3 or not -1 <= acks <= 1:
                code = Code.UNSUPPORTED_VERSION if version < 3 else Code.INVALID_REQUIRED_ACKS
                produce.fill(slot, index, code, -1, None)
            elif slot > _FIRST_SLOT and (left or connection.budget.is_spent()):
                left.append((slot, topic, index, memoryview(bytearray(batch))))
            else:
                produce.append(slot, topic, index, batch)
    produce.count_down()
    if not left:
        return None
    connection.keep(reply, sum(len(batch) for *_, batch in left))
    return itertools.starmap(produce.append, left)


def _gap_or_stranger(leader: Leader, batch: memoryview, gap: OutOfSequenceError) -> TinylogError:
    """A producer outlives a topic that is created anew. librdkafka takes a gap as fatal.

    Where its records may have been lost instead, it has to hear of the gap.
    """
    producer_id = read_header(batch).producer_id
    if leader.partition.forced or producer_id in leader.log.producers.batches:
        return gap
    return UnknownProducerError(f"{leader.partition.name} has nothing from producer {producer_id}")
