"""Fetch, with a long poll."""

import asyncio

from tinylog_raft.core.api.led_partition import LedPartition, ReadResult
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
_NOTHING = ReadResult(b"", -1, -1)


class _Fetch:
    """One request. It reads its partitions, and if they have too little, again at each commit.

    It is answered once it has `min_bytes`, an error, or has waited for as long as it may.
    """

    def __init__(
        self, connection: OrderedReplies, reply: Reply, version: int, frame: memoryview, at: int
    ) -> None:
        request = layout.decode_request(version, frame, at, ENTRIES_MAX)
        self._wait_ms, self._min_bytes, max_bytes, self._topics = request
        self._max_bytes = min(max(max_bytes, 1), _REPLY_BYTES_MAX)
        self._bytes_left = 0  # Negative once a batch has passed the limit.
        self._is_short = self._is_put_off = False
        self._request_bytes = len(frame)
        self._connection = connection
        self._reply = reply
        self._version = version
        self._watched: list[LedPartition] = []
        self._timer: asyncio.TimerHandle | None = None
        reply.cancel = self._stop_waiting

    def attempt(self) -> None:
        connection = self._connection
        if self._reply.parts is not None or not connection.is_open:
            return
        self._unwatch()
        version = self._version
        parts: list[Buffer] = [b"", INT32.pack(len(self._topics))]
        total = 0
        # Pipelined polls all wake at one commit, and must not each read a response into memory.
        self._bytes_left = self._max_bytes if connection.is_within_limit else 0
        self._is_short = connection.pool.is_short
        if self._is_short:
            self._bytes_left = min(self._bytes_left, SMALL_BYTES)
        is_final = self._wait_ms <= 0
        for header, topic, positions in self._topics:
            parts.append(header)
            for position in positions:
                code: int = 0
                try:
                    data, start, end = self._read(topic, position, total)
                except TinylogError as error:
                    (data, start, end), code = _NOTHING, code_of(error)
                    if code == Code.OFFSET_NOT_AVAILABLE:
                        code = Code.NOT_LEADER_OR_FOLLOWER  # It soon passes, and clients retry it.
                    else:
                        is_final = True
                total += len(data)
                index = position.partition
                parts += layout.encode_partition(version, index, code, end, start, len(data)), data
        is_starved = self._is_short and self._bytes_left < 0 and not total
        if is_final or total >= self._min_bytes or (self._bytes_left <= 0 and not is_starved):
            self._stop_waiting()
            self._reply.cancel = None
            if not total:
                connection.send_elsewhere()
            connection.broker.metrics.kafka.sent_bytes += total
            size = sum(map(len, parts))
            parts[0] = layout.encode_head(version, self._reply.correlation_id, size)
            connection.answer(self._reply, parts, size + len(parts[0]))
            return
        if is_starved:
            connection.pool.wait_to_answer(self._retry)
        else:
            for partition in self._watched:
                partition.watch(self._wake)
        if self._timer is None:
            connection.keep(self._reply, _WAITING_BYTES + DECODED_GROWTH * self._request_bytes)
            self._timer = asyncio.get_running_loop().call_later(self._wait_ms / 1000, self._expire)

    def _read(self, topic: str, position: FetchPosition, taken: int) -> ReadResult:
        partitions = self._connection.broker.partitions
        partition = partitions.leading(topic, position.partition, position.epoch)
        self._watched.append(partition)
        if self._bytes_left > 0:
            result = partition.read(position.offset, min(position.max_bytes, self._bytes_left))
            size = len(result.batches)
            self._bytes_left -= size
            # Only the first batch of the response may pass the limit.
            if self._bytes_left >= 0 or not (taken or (self._is_short and size > SMALL_BYTES)):
                return result
        return ReadResult(b"", partition.log_start, partition.committed_end())

    def _wake(self) -> None:
        self._connection.broker.after_step(self._attempt_in_time)

    def _attempt_in_time(self) -> None:
        if self._is_put_off:
            return
        if self._connection.budget.is_spent():
            self._is_put_off = True
            self._connection.budget.later(self._retry)
        else:
            self.attempt()

    def _retry(self) -> None:
        self._is_put_off = False
        self._connection.broker.after_step(self.attempt)

    def _expire(self) -> None:
        self._wait_ms = 0
        self._wake()

    def _unwatch(self) -> None:
        for partition in self._watched:
            partition.unwatch(self._wake)
        self._watched.clear()

    def _stop_waiting(self) -> None:
        self._unwatch()
        if self._is_short:
            self._connection.pool.stop_waiting(self._retry)
        if self._timer:
            self._timer.cancel()


def handle(
    connection: OrderedReplies, reply: Reply, version: int, frame: memoryview, at: int
) -> None:
    _Fetch(connection, reply, version, frame, at).attempt()
