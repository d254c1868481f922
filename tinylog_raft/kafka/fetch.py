"""Fetch, with a long poll."""

import asyncio
from collections.abc import Iterator
from time import monotonic

from tinylog_raft.core.api.led_partition import Cancel, LedPartition, NotInMemoryError, ReadResult
from tinylog_raft.errors import TinylogError
from tinylog_raft.kafka.replies import OrderedReplies, Reply
from tinylog_raft.kafka.schemas import DECODED_GROWTH, ENTRIES_MAX
from tinylog_raft.net.memory_pool import SMALL_BYTES
from tinylog_raft.protocol import fetch as layout
from tinylog_raft.protocol.codes import Code, code_of
from tinylog_raft.protocol.fetch import FetchPosition
from tinylog_raft.protocol.layout import INT32
from tinylog_raft.records.batch import Buffer

# A larger response would only hold up the event loop. A single batch may still be larger.
_REPLY_BYTES_MAX = 8 << 20
_WAITING_BYTES = 1024  # What a waiting fetch costs, however little it asks for.
_IDLE_BYTES = 256  # What it costs to remember that a partition had nothing.
_IDLE_FROM = 16  # The first partitions of a request are simply read again.
_DISK_PATIENCE_S = 0.5  # After this long, a response that has records waits for no further load.
_NOTHING = ReadResult(b"", -1, -1)


class _Fetch:
    """One request. It reads its partitions, and if they have too little, again at each commit.

    It is answered once it has `min_bytes`, an error, or has waited for as long as it may. A pass
    over the partitions pauses when the loop budget is spent, and to load records from the disk.
    """

    def __init__(
        self, connection: OrderedReplies, reply: Reply, version: int, frame: memoryview, at: int
    ) -> None:
        request = layout.decode_request(version, frame, at, ENTRIES_MAX)
        self._wait_ms, self._min_bytes, max_bytes, self._topics = request
        self._max_bytes = min(max(max_bytes, 1), _REPLY_BYTES_MAX)
        self._bytes_left = 0  # Negative once a batch has passed the limit.
        self._is_short = self._is_woken = self._is_put_off = False
        self._request_bytes = len(frame)
        self._counted_bytes = 0  # What the connection has counted for records and for `_idle`.
        self._connection = connection
        self._reply = reply
        self._version = version
        self._pass: Iterator[bool] | None = None
        self._to_watch: list[LedPartition] = []
        self._watched: dict[str, LedPartition] = {}
        # The partitions that had nothing, by their place in the request, each with its answer.
        self._idle: dict[int, tuple[LedPartition, ReadResult, bytes]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._cancel_load: Cancel | None = None
        self._first_load_at: float | None = None
        reply.cancel = self._stop_waiting

    def attempt(self) -> None:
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
        connection, version, idle = self._connection, self._version, self._idle
        parts: list[Buffer] = [b"", INT32.pack(len(self._topics))]
        total = place = 0
        self._is_woken = has_error = False
        self._set_limit(total)
        for header, topic, positions in self._topics:
            parts.append(header)
            for position in positions:
                if place and connection.budget.is_spent():
                    self._put_off()
                    yield from self._pause(total)
                place += 1
                if idle and (known := idle.get(place)) and known[0].has_nothing_since(known[1]):
                    parts.append(known[2])
                    continue
                code: int = 0
                try:
                    partition = connection.broker.partitions.leading(
                        topic, position.partition, position.epoch
                    )
                    self._to_watch.append(partition)
                    while (result := self._read(partition, position, total)) is None:
                        yield from self._pause(total)
                except TinylogError as error:
                    result, code = _NOTHING, code_of(error)
                    if code == Code.OFFSET_NOT_AVAILABLE:
                        code = Code.NOT_LEADER_OR_FOLLOWER  # It soon passes, and clients retry it.
                    else:
                        has_error = True
                data, start, end = result
                total += len(data)
                index = position.partition
                head = layout.encode_partition(version, index, code, end, start, len(data))
                parts += head, data
                if place > _IDLE_FROM and position.offset == end and not code:
                    idle[place] = partition, result, head
        is_starved = self._is_short and self._bytes_left < 0 and not total
        is_full = self._bytes_left <= 0 and not is_starved
        if has_error or is_full or self._wait_ms <= 0 or total >= self._min_bytes:
            self._answer(parts, total)
        elif is_starved:
            connection.pool.wait_to_answer(self._wake)
        elif idle:
            self._count(0)

    def _set_limit(self, taken: int) -> None:
        """Pipelined polls all wake at one commit, and must not each read a response into memory."""
        connection = self._connection
        if not taken:
            self._bytes_left = self._max_bytes
        self._is_short = connection.pool.is_short
        if not connection.is_within_limit:
            self._bytes_left = min(self._bytes_left, 0)
        elif self._is_short:
            self._bytes_left = min(self._bytes_left, SMALL_BYTES - taken)

    def _read(
        self, partition: LedPartition, position: FetchPosition, taken: int
    ) -> ReadResult | None:
        """Return None if the pass has to pause for a load."""
        if self._bytes_left > 0:
            try:
                result = partition.read(position.offset, min(position.max_bytes, self._bytes_left))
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
        return ReadResult(b"", partition.log_start, partition.committed_end())

    def _pause(self, taken: int) -> Iterator[bool]:
        self._count(taken)
        bytes_left = self._bytes_left
        yield True
        if bytes_left > 0:
            self._set_limit(taken)

    def _count(self, taken: int) -> None:
        size = taken + _IDLE_BYTES * len(self._idle)
        if size > self._counted_bytes:
            self._connection.keep(self._reply, size - self._counted_bytes)
            self._counted_bytes = size

    def _answer(self, parts: list[Buffer], total: int) -> None:
        connection = self._connection
        self._stop_waiting()
        self._reply.cancel = None
        if not total:
            connection.send_elsewhere()
        connection.broker.metrics.kafka.sent_bytes += total
        size = sum(map(len, parts))
        parts[0] = layout.encode_head(self._version, self._reply.correlation_id, size)
        connection.answer(self._reply, parts, max(size + len(parts[0]) - self._counted_bytes, 0))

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


def handle(
    connection: OrderedReplies, reply: Reply, version: int, frame: memoryview, at: int
) -> None:
    _Fetch(connection, reply, version, frame, at).attempt()
