"""Fetch, with a long poll."""

import asyncio
from collections.abc import Iterable, Iterator
from itertools import chain
from time import monotonic

from tinylog_raft.core.api.led_partition import (
    Aborted,
    Cancel,
    LedPartition,
    NotInMemoryError,
    ReadResult,
)
from tinylog_raft.errors import TinylogError
from tinylog_raft.kafka.fetch_sessions import FetchSession, SessionPartition
from tinylog_raft.kafka.replies import OrderedReplies, Reply
from tinylog_raft.kafka.routing import code_for
from tinylog_raft.kafka.schemas import DECODED_GROWTH, ENTRIES_MAX
from tinylog_raft.net.memory_pool import SMALL_BYTES
from tinylog_raft.protocol import fetch as layout
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.fetch import FetchPosition, FetchRequest
from tinylog_raft.protocol.layout import TopicKey
from tinylog_raft.records.batch import Buffer

# A larger response would only hold up the event loop. A single batch may still be larger.
_REPLY_BYTES_MAX = 8 << 20
_WAITING_BYTES = 1024  # What a waiting fetch costs, however little it asks for.
_IDLE_BYTES = 256  # What it costs to remember that a partition had nothing.
_IDLE_FROM = 16  # The first partitions of a request are simply read again.
_DISK_PATIENCE_S = 0.5  # After this long, a response that has records waits for no further load.
_NOTHING = ReadResult(b"", -1, -1, -1)


class _Fetch:
    """One request. It reads its partitions, and if they have too little, again at each commit.

    It is answered once it has `min_bytes`, an error, or has waited for as long as it may. A pass
    over the partitions pauses when the loop budget is spent, and to load records from the disk.
    """

    _session_id = 0

    def __init__(
        self, connection: OrderedReplies, reply: Reply, version: int, request: FetchRequest
    ) -> None:
        self._wait_ms, self._min_bytes, max_bytes, level, _, _, self._topics, _ = request
        self._is_read_committed = level == layout.READ_COMMITTED
        self._max_bytes = max(max_bytes, 1) if max_bytes < _REPLY_BYTES_MAX else _REPLY_BYTES_MAX
        self._is_put_off = False
        self._request_bytes = reply.size
        self._counted_bytes = 0  # What the connection has counted for records and for `_idle`.
        self._connection = connection
        self._reply = reply
        self._version = version
        self._tags = layout.encode_tags(version)
        self._pass: Iterator[bool] | None = None
        self._to_watch: list[LedPartition] = []
        self._watched: dict[str, LedPartition] = {}
        # The partitions that had nothing, by their place in the request, each with its answer.
        self._idle: dict[int, tuple[LedPartition, ReadResult, Buffer]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._cancel_load: Cancel | None = None
        self._first_load_at: float | None = None
        reply.cancel = self._stop_waiting

    def attempt(self) -> None:
        if self._timer and self._connection.is_open:  # The client chooses how long it waits.
            self._connection.check_user_again()
        if self._is_put_off or self._reply.parts is not None or not self._connection.is_open:
            return
        steps = self._pass or self._read_all()
        self._pass = steps if next(steps, False) else None
        if self._reply.parts is not None:
            return
        for partition in self._to_watch:
            partition.watch(self._wake)
            self._watched[partition.name] = partition
        self._to_watch.clear()
        if self._timer is None:
            size = _WAITING_BYTES + DECODED_GROWTH * self._request_bytes
            self._connection.keep(self._reply, size)
            self._timer = asyncio.get_running_loop().call_later(self._wait_ms / 1000, self._expire)
        if self._is_woken and not self._pass:
            self._put_off()

    def _read_all(self) -> Iterator[bool]:
        """Read each partition once, and answer if that is enough. It yields True to pause."""
        budget, idle = self._connection.budget, self._idle
        parts: list[Buffer] = [b""]
        place = 0
        self._begin_pass()
        for header, topic, positions in self._topics:
            parts.append(header)
            for position in positions:
                if place and budget.is_spent():
                    self._put_off()
                    yield from self._pause()
                place += 1
                if idle and (known := idle.get(place)) and known[0].has_nothing_since(known[1]):
                    parts.append(known[2])
                    continue
                while (result := self._add(parts, topic, position)) is None:
                    yield from self._pause()
                if place > _IDLE_FROM and position.offset == result.high_watermark >= 0:
                    idle[place] = self._to_watch[-1], result, parts[-1]
            parts.append(self._tags)
        if self._is_enough():
            self._answer(parts, len(self._topics))

    def _begin_pass(self) -> None:
        self._is_woken = self._has_error = False
        self._taken = 0  # The bytes of batches in the response.
        self._left_out = 0  # The bytes that count toward `min_bytes`, but did not fit.
        self._leaders: tuple[int, ...] = ()  # The nodes that the response's errors name.
        self._set_limit()

    def _add(
        self, parts: list[Buffer], topic: TopicKey, position: FetchPosition
    ) -> ReadResult | None:
        """Read a partition, and add its answer. Return None if the pass must pause for a load."""
        connection, version, index = self._connection, self._version, position.partition
        try:
            name = topic if isinstance(topic, str) else connection.routing.name_of(topic)
            connection.rights.require("read", "topic", name)
            partition = connection.broker.partitions.leading(name, index, position.epoch)
            self._to_watch.append(partition)
            result = self._read(partition, position)
        except TinylogError as error:
            parts.append(self._refusal(topic, index, code_for(error)))
            return _NOTHING
        if result is None:
            return None
        data, start, end, stable, aborted = result
        size = len(data)
        listed = _listed(aborted.values()) if aborted else ()
        head = layout.encode_partition(version, index, 0, end, stable, start, size, listed)
        if not size:
            parts.append(head + self._tags)
            return result
        parts += head, data, self._tags
        self._taken += size
        # Whole batches seldom fill a partition's limit, so a backlog counts as the whole limit.
        readable = stable if self._is_read_committed else end
        if self._taken + self._left_out < self._min_bytes and result.has_more(readable):
            self._left_out += max(position.max_bytes - size, 0)
        return result

    def _refusal(self, topic: TopicKey, index: int, code: Code) -> bytes:
        if code == Code.OFFSET_NOT_AVAILABLE:
            code = Code.NOT_LEADER_OR_FOLLOWER  # It soon passes, and clients retry it.
        else:
            self._has_error = True
        version, leader = self._version, None
        if version >= layout.LEADERS_SINCE:
            leader = self._connection.routing.leader_to_tell(topic, index, code)
        if leader and leader[0] not in self._leaders:
            self._leaders += (leader[0],)
        head = layout.encode_partition(version, index, code, -1, -1, -1, 0)
        return head + layout.encode_tags(version, leader)

    def _is_enough(self) -> bool:
        """Whether to answer with what this pass found. If not, this prepares to wait."""
        if self._taken + self._left_out >= self._min_bytes or self._has_error or self._wait_ms <= 0:
            return True
        is_starved = self._is_short and self._bytes_left < 0 and not self._taken
        if self._bytes_left <= 0 and not is_starved:
            return True
        if is_starved:
            self._connection.pool.wait_to_answer(self._wake)
        elif self._idle:
            self._count(0)
        return False

    def _set_limit(self) -> None:
        """Pipelined polls all wake at one commit, and must not each read a response into memory."""
        connection, taken = self._connection, self._taken
        if not taken:
            self._bytes_left = self._max_bytes  # Negative once a batch has passed the limit.
        self._is_short = connection.pool.is_short
        if not connection.is_within_limit:
            self._bytes_left = min(self._bytes_left, 0)
        elif self._is_short:
            self._bytes_left = min(self._bytes_left, SMALL_BYTES - taken)

    def _read(self, partition: LedPartition, position: FetchPosition) -> ReadResult | None:
        taken = self._taken
        if self._bytes_left > 0:
            read = partition.read_committed if self._is_read_committed else partition.read
            try:
                result = read(position.offset, min(position.max_bytes, self._bytes_left))
            except NotInMemoryError as miss:
                self._first_load_at = self._first_load_at or monotonic()
                if not taken or monotonic() - self._first_load_at < _DISK_PATIENCE_S:
                    self._is_put_off = True
                    self._cancel_load = partition.wait_for_load(miss, self._on_loaded)
                    return None
                self._bytes_left = 0
            else:
                size = len(result.batches)
                self._bytes_left -= size
                # Only the first batch of the response may pass the limit.
                if self._bytes_left >= 0 or not (taken or (self._is_short and size > SMALL_BYTES)):
                    return result
        return partition.read_nothing(self._is_read_committed)

    def _pause(self) -> Iterator[bool]:
        self._count(self._taken)
        bytes_left = self._bytes_left
        yield True
        if bytes_left > 0:
            self._set_limit()

    def _count(self, taken: int) -> None:
        size = taken + _IDLE_BYTES * len(self._idle)
        if size > self._counted_bytes:
            self._connection.keep(self._reply, size - self._counted_bytes)
            self._counted_bytes = size

    def _answer(self, parts: list[Buffer], topic_count: int) -> None:
        connection, tags = self._connection, self._tags
        self._stop_waiting()
        self._reply.cancel = None
        if not self._taken:
            connection.send_elsewhere()
        connection.broker.metrics.kafka.sent_bytes += self._taken
        if self._leaders:
            tags = connection.routing.endpoints(self._leaders, connection.is_external)
        parts.append(tags)
        size = sum(map(len, parts))
        parts[0] = layout.encode_head(
            self._version, self._reply.correlation_id, 0, self._session_id, topic_count, size
        )
        uncounted = size + len(parts[0]) - self._counted_bytes
        connection.answer(self._reply, parts, uncounted if uncounted > 0 else 0)

    def _wake(self) -> None:
        self._is_woken = True
        self._connection.broker.after_step(self._attempt_in_time)

    def _on_loaded(self, _: TinylogError | None) -> None:
        self._is_put_off, self._cancel_load = False, None
        self._connection.broker.after_step(self._attempt_in_time)

    def _attempt_in_time(self) -> None:
        if self._connection.budget.is_spent():
            self._put_off()
        else:
            self.attempt()

    def _put_off(self) -> None:
        if not self._is_put_off:
            self._is_put_off = True
            self._connection.budget.later(self._retry)

    def _retry(self) -> None:
        self._is_put_off = False
        self._connection.broker.after_step(self.attempt)

    def _expire(self) -> None:
        self._wait_ms = 0
        self._wake()

    def _stop_waiting(self) -> None:
        self._pass = None
        if self._timer:
            self._timer.cancel()
            for partition in self._watched.values():
                partition.unwatch(self._wake)
            self._connection.pool.stop_waiting(self._wake)
            if self._cancel_load:
                self._cancel_load()


class _SessionFetch(_Fetch):
    """A request in a session. It reads the partitions that are due, and tells only what is new."""

    def __init__(
        self,
        connection: OrderedReplies,
        reply: Reply,
        version: int,
        request: FetchRequest,
        session: FetchSession,
    ) -> None:
        super().__init__(connection, reply, version, request)
        self._session, self._session_id = session, session.id
        session.wake = self._wake

    def _read_all(self) -> Iterator[bool]:
        connection, session = self._connection, self._session
        if connection.broker.cluster.is_cut_off:  # No partition may seem to be at its end.
            session.read_all_again()
        news: list[tuple[SessionPartition, ReadResult]] = []
        topics: dict[TopicKey, list[list[Buffer]]] = {}
        self._begin_pass()
        for place, due in enumerate(list(session.due)):
            if place and connection.budget.is_spent():
                self._put_off()
                yield from self._pause()
            answer: list[Buffer] = []
            while (result := self._add(answer, due.topic, due.position)) is None:
                self._to_watch.clear()
                yield from self._pause()
            if self._to_watch:
                due.watch(self._to_watch.pop())
            if result.batches or result is _NOTHING or result[1:4] != due.told:
                news.append((due, result))
                topics.setdefault(due.topic, []).append(answer)
            elif due.position.offset == result.high_watermark:  # A higher one may be out of range.
                del session.due[due]
        if not self._is_enough():
            return
        for due, result in news:
            due.told = result[1:4]
            if result.batches:  # It goes last, so that a full response starves no other partition.
                session.due[due] = session.due.pop(due)
        parts: list[Buffer] = [b""]
        for topic, answers in topics.items():
            parts.append(layout.encode_topic(self._version, topic, len(answers)))
            parts += chain.from_iterable(answers)
            parts.append(self._tags)
        self._answer(parts, len(topics))

    def _stop_waiting(self) -> None:
        self._session.wake = None
        super()._stop_waiting()


def _listed(aborted: Iterable[Aborted]) -> list[tuple[int, int]]:
    return [(each.producer_id, each.first_offset) for each in sorted(set(aborted))]


def handle(
    connection: OrderedReplies,
    reply: Reply,
    version: int,
    frame: memoryview,
    at: int,
    session: FetchSession,
) -> None:
    request = layout.decode_request(version, frame, at, ENTRIES_MAX)
    has_no_session = request.session_epoch == layout.NO_SESSION and not request.session_id
    code = None if has_no_session else session.accept(request, version)
    if code is None:
        _Fetch(connection, reply, version, request).attempt()
    elif code == Code.NONE:
        _SessionFetch(connection, reply, version, request, session).attempt()
    else:
        tags = layout.encode_tags(version)
        head = layout.encode_head(version, reply.correlation_id, code, 0, 0, len(tags))
        connection.answer(reply, [head + tags])
