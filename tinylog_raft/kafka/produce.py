"""Produce: each batch goes to the core, and the response leaves once all have their outcomes."""

from time import perf_counter

from tinylog_raft.broker.batch_checks import LARGE_BYTES, Check, checked_header
from tinylog_raft.broker.metrics import TIMED_ONE_IN
from tinylog_raft.core.api.append_request import ACKS_ALL, AppendRequest
from tinylog_raft.errors import NotInTransactionError, TinylogError, UnknownOutcomeError
from tinylog_raft.kafka.replies import OrderedReplies, Reply, Steps
from tinylog_raft.kafka.routing import code_for
from tinylog_raft.kafka.schemas import ENTRIES_MAX
from tinylog_raft.protocol import produce as layout
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.layout import INT32, NO_TAGS, TopicKey, varint
from tinylog_raft.protocol.transactions import Producer, Sender
from tinylog_raft.records.batch import HEADER_BYTES, Header

_FIRST_SLOT = 2  # After the topic count and the first topic's header.
_UNCOUNTED_BYTES = 1024
_WAITING_REFUSAL_BYTES = 1024  # What a refusal counts for in the memory pool while it is delayed.


class _Response:
    """The response to one request, which has a slot for each batch's outcome."""

    __slots__ = (
        "acks",
        "connection",
        "leaders",
        "parts",
        "reply",
        "transactional_id",
        "unanswered",
        "version",
    )

    def __init__(
        self,
        connection: OrderedReplies,
        reply: Reply,
        version: int,
        acks: int,
        transactional_id: str | None,
    ) -> None:
        self.connection = connection
        self.reply = reply
        self.version = version
        self.acks = acks
        self.transactional_id = transactional_id
        self.parts: list[bytes] = []
        self.leaders: tuple[int, ...] = ()  # The nodes that its refusals name.
        self.unanswered = 1  # One more than the open slots, until the whole request is read.

    def fail(
        self,
        slot: int,
        index: int,
        code: Code,
        message: str | None,
        log_start: int = -1,
        leader: tuple[int, int] | None = None,
    ) -> None:
        self.connection.broker.metrics.kafka.failed_appends += 1
        if not self.acks:
            self.connection.close()  # The only way to tell a client that awaits no answer.
        part = layout.encode_partition(
            self.version, index, code, -1, log_start, message, -1, leader
        )
        self.parts[slot] = part
        if leader and leader[0] not in self.leaders:
            self.leaders += (leader[0],)
        self.count_down()

    def count_down(self) -> None:
        self.unanswered -= 1
        if self.unanswered:
            return
        connection, tags = self.connection, NO_TAGS
        if self.leaders:
            tags = connection.routing.endpoints(self.leaders, connection.is_external)
        data = layout.encode_response(self.version, self.reply.correlation_id, self.parts, tags)
        large = len(data) if len(data) > _UNCOUNTED_BYTES else 0
        connection.answer(self.reply, [data] if self.acks else [], large)


class _Append(AppendRequest):
    __slots__ = ("_append_time", "_began_at", "_head", "_is_refused", "_key", "_response", "_slot")

    gap_is_fatal = True

    def __init__(
        self, response: _Response, slot: int, key: TopicKey, index: int, timeout_s: float
    ) -> None:
        # It sets its base's fields itself, which saves a call for each batch.
        self._key, self.index, self.acks = key, index, response.acks
        self.timeout_s, self.log_start, self._append_time = timeout_s, -1, -1
        self._response = response
        self._slot = slot
        self._is_refused = False

    def _authorize(self) -> None:
        response, key = self._response, self._key
        rights = response.connection.rights
        if response.transactional_id:
            rights.require("write", "transactional_id", response.transactional_id)
        self.topic = key if isinstance(key, str) else response.connection.routing.name_of(key)
        rights.require("write", "topic", self.topic)

    def begin_check(self, batch: memoryview) -> Check | None:
        """Have a thread check the batch, unless the client may not write it anyway."""
        try:
            self._authorize()
        except TinylogError:
            return None
        return self._response.connection.broker.batch_checks.begin(batch)

    def start(self, batch: memoryview, checked: Header | None = None) -> None:
        response = self._response
        broker = response.connection.broker
        is_timed = broker.metrics.kafka.appends % TIMED_ONE_IN == 1 and self.acks == ACKS_ALL
        self._began_at = perf_counter() if is_timed else None
        self._head = batch[:HEADER_BYTES].tobytes()
        try:
            self._authorize()
        except TinylogError as error:
            self.on_refused(self.choose_error(error))
            return
        broker.partitions.append(self, batch, None, checked)
        if self._is_refused and not response.parts[self._slot]:
            response.connection.keep(response.reply, _WAITING_REFUSAL_BYTES)

    def sender(self, producer: Producer) -> Sender | None:
        response = self._response
        name, is_v2 = response.transactional_id, response.version >= layout.TRANSACTIONS_V2_SINCE
        return Sender(name, producer, is_v2) if name else None

    def on_held(self, size: int) -> None:
        self._response.connection.keep(self._response.reply, size + _WAITING_REFUSAL_BYTES)

    def on_append_time(self, timestamp: int) -> None:
        self._append_time = timestamp

    def on_written(self, outcome: int | UnknownOutcomeError) -> None:
        response, index = self._response, self.index
        connection = response.connection
        if self._began_at is not None and isinstance(outcome, int):
            connection.broker.metrics.kafka.commits.add(perf_counter() - self._began_at)
        outcome = connection.retries.outcome_to_tell(self._key, index, self._head, outcome)
        if isinstance(outcome, int):
            part = layout.encode_partition(
                response.version, index, 0, outcome, self.log_start, None, self._append_time
            )
            response.parts[self._slot] = part
            response.count_down()
        else:
            # Of the retriable codes, only this one and a time-out tell clients "may be written".
            response.fail(self._slot, index, Code.NOT_ENOUGH_REPLICAS_AFTER_APPEND, str(outcome))

    def choose_error(self, error: TinylogError) -> TinylogError:
        self._is_refused = True
        return self._response.connection.retries.to_tell(self._key, self.index, self._head, error)

    def on_refused(self, error: TinylogError) -> None:
        response, code, leader = self._response, code_for(error), None
        response.connection.send_elsewhere()
        if isinstance(error, NotInTransactionError) and response.version >= layout.ABORTABLE_SINCE:
            code = Code.TRANSACTION_ABORTABLE
        if response.version >= layout.LEADERS_SINCE:
            leader = response.connection.routing.leader_to_tell(self._key, self.index, code)
        # Without the log start, Java retries after UNKNOWN_PRODUCER_ID until it times out.
        response.fail(self._slot, self.index, code, str(error), self.log_start, leader)


def handle(
    connection: OrderedReplies,
    reply: Reply,
    version: int,
    frame: memoryview,
    at: int,
) -> Steps | None:
    """Returns the appends that there was no time for, or that wait for a check on a thread."""
    # The whole request is decoded first, so that a malformed one writes nothing.
    transactional_id, acks, timeout_ms, topics = layout.decode_request(
        version, frame, at, ENTRIES_MAX
    )
    traffic = connection.broker.metrics.kafka
    response = _Response(connection, reply, version, acks, transactional_id)
    left: list[tuple[_Append, memoryview, Check | None]] = []
    parts = response.parts
    is_flexible = version >= layout.FLEXIBLE_SINCE
    parts.append(varint(len(topics) + 1) if is_flexible else INT32.pack(len(topics)))
    for header, topic, batches in topics:
        parts.append(header)
        for index, batch in batches:
            slot = len(parts)
            parts.append(b"")
            response.unanswered += 1
            traffic.appends += 1
            traffic.received_bytes += (size := len(batch))
            if version < 3 or not -1 <= acks <= 1:
                code = Code.UNSUPPORTED_VERSION if version < 3 else Code.INVALID_REQUIRED_ACKS
                response.fail(slot, index, code, None)
            else:
                append = _Append(response, slot, topic, index, timeout_ms / 1000)
                if size >= LARGE_BYTES and connection.broker.batch_checks.takes(batch):
                    own = memoryview(bytearray(batch))
                    left.append((append, own, append.begin_check(own)))
                elif slot > _FIRST_SLOT and (left or connection.budget.is_spent()):
                    left.append((append, memoryview(bytearray(batch)), None))
                else:
                    append.start(batch)
        if is_flexible:
            parts.append(NO_TAGS)
    response.count_down()
    if not left:
        return None
    connection.keep(reply, sum(len(batch) for _, batch, _ in left))
    return _start_in_order(connection, reply, left)


def _start_in_order(
    connection: OrderedReplies,
    reply: Reply,
    appends: list[tuple[_Append, memoryview, Check | None]],
) -> Steps:
    appends.reverse()
    while appends:
        append, batch, check = appends.pop()
        if check and not check.done():
            yield check
        connection.release(reply, len(batch))  # The copy does not wait for the commit.
        append.start(batch, checked_header(check) if check else None)
        yield None
