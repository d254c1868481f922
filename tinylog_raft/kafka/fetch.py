"""Fetch, versions 4 to 11, with a long poll and no fetch sessions."""

import asyncio
import struct
from typing import NamedTuple

from tinylog_raft.core import partitions
from tinylog_raft.errors import TinylogError
from tinylog_raft.kafka.replies import OrderedReplies, Reply
from tinylog_raft.kafka.schemas import (
    DECODED_GROWTH,
    ENTRIES_MAX,
    INT16,
    INT32,
    UINT32,
    MalformedRequestError,
)
from tinylog_raft.net.memory_pool import SMALL_BYTES
from tinylog_raft.protocol.codes import Code, code_of
from tinylog_raft.records.batch import Buffer
from tinylog_raft.replication.leader import Leader

# Larger replies only hold up the event loop. A single batch may still be larger.
_REPLY_BYTES_MAX = 8 << 20
_WAITING_BYTES = 1024  # What a waiting fetch costs, however little it asks for.
_OPTIONS = struct.Struct(">iiiib").unpack_from
_WISH_V4 = struct.Struct(">iqi")
_WISH_V5 = struct.Struct(">iq8xi")
_WISH_V9 = struct.Struct(">iiq8xi")
_OUTCOME = struct.Struct(">ihqq").pack
_INT64 = struct.Struct(">q").pack


class _Wish(NamedTuple):
    partition: int
    epoch: int | None
    offset: int
    max_bytes: int


_Topic = tuple[bytes, str, list[_Wish]]


def _read_topics(frame: memoryview, at: int, version: int) -> list[_Topic]:
    layout = _WISH_V9 if version >= 9 else _WISH_V5 if version >= 5 else _WISH_V4
    topics = []
    entries = count = UINT32.unpack_from(frame, at)[0]
    at += 4
    for _ in range(count):
        (length,) = INT16.unpack_from(frame, at)
        if length < 0:
            raise MalformedRequestError("a topic has no name")
        name = bytes(frame[at : at + 6 + length])  # With its length and its partition count.
        at += 6 + length
        (wish_count,) = UINT32.unpack_from(frame, at - 4)
        entries += wish_count
        if entries > ENTRIES_MAX:
            raise MalformedRequestError("it names too many partitions")
        wishes = []
        for _ in range(wish_count):
            fields = layout.unpack_from(frame, at)
            epoch = fields[1] if version >= 9 and fields[1] >= 0 else None
            wishes.append(_Wish(fields[0], epoch, fields[-2], max(fields[-1], 0)))
            at += layout.size
        topics.append((name, name[2:-4].decode(errors="replace"), wishes))
    return topics


class _Fetch:
    def __init__(
        self, connection: OrderedReplies, reply: Reply, version: int, frame: memoryview, at: int
    ) -> None:
        _, self._wait_ms, self._min_bytes, max_bytes, _ = _OPTIONS(frame, at)
        self._topics = _read_topics(frame, at + (25 if version >= 7 else 17), version)
        self._max_bytes = min(max(max_bytes, 1), _REPLY_BYTES_MAX)
        self._room = 0
        self._is_short = self._is_put_off = False
        self._request_bytes = len(frame)
        self._connection = connection
        self._reply = reply
        self._version = version
        self._watched: list[Leader] = []
        self._timer: asyncio.TimerHandle | None = None
        reply.cancel = self._stop_waiting

    def attempt(self) -> None:
        if self._reply.parts is not None or not self._connection.is_open:
            return
        self._unwatch()
        version = self._version
        parts: list[Buffer] = [b"", INT32.pack(len(self._topics))]
        total = 0
        # Pipelined polls all wake at one commit, and must not each read a reply into memory.
        self._room = self._max_bytes if self._connection.has_room else 0
        self._is_short = self._connection.pool.is_short
        if self._is_short:
            self._room = min(self._room, SMALL_BYTES)
        is_final = self._wait_ms <= 0
        for name, topic, wishes in self._topics:
            parts.append(name)
            for wish in wishes:
                code, end, start, data = self._read(topic, wish, total)
                if code == Code.OFFSET_NOT_AVAILABLE:
                    code = Code.NOT_LEADER_OR_FOLLOWER  # Worth waiting out; all clients retry it.
                elif code:
                    is_final = True
                total += len(data)
                head = _OUTCOME(wish.partition, code, end, end)
                head += _INT64(start) if version >= 5 else b""
                head += b"\0\0\0\0\xff\xff\xff\xff" if version >= 11 else b"\0\0\0\0"
                parts += (head + INT32.pack(len(data)), data)
        is_starved = self._is_short and self._room < 0 and not total
        if is_final or total >= self._min_bytes or (self._room <= 0 and not is_starved):
            self._stop_waiting()
            self._reply.cancel = None
            self._connection.broker.metrics.kafka.sent_bytes += total
            top = bytes(10 if version >= 7 else 4)  # Throttle time, error code and session id.
            size = 4 + len(top) + sum(map(len, parts))
            parts[0] = struct.pack(">ii", size, self._reply.correlation_id) + top
            self._connection.answer(self._reply, parts, size)
            return
        if is_starved:
            self._connection.pool.wait_to_answer(self._retry)
        else:
            for leader in self._watched:
                leader.watchers[self._wake] = None
        if self._timer is None:
            self._connection.keep(
                self._reply, _WAITING_BYTES + DECODED_GROWTH * self._request_bytes
            )
            self._timer = asyncio.get_running_loop().call_later(self._wait_ms / 1000, self._expire)

    def _read(self, topic: str, wish: _Wish, taken: int) -> tuple[int, int, int, Buffer]:
        core = self._connection.broker.core
        try:
            leader = partitions.leader_of(core, topic, wish.partition, wish.epoch)
            self._watched.append(leader)
            data: Buffer = b""
            if self._room > 0:
                data = partitions.read(core, leader, wish.offset, min(wish.max_bytes, self._room))
                self._room -= len(data)
                if self._room < 0 and (taken or (self._is_short and len(data) > SMALL_BYTES)):
                    data = b""  # Only the first batch may pass the limit.
            # A stale high watermark would tell a client that it has reached the end.
            end = leader.log.high_watermark.offset if data else leader.committed_end()
            return Code.NONE, end, leader.log_start, data
        except TinylogError as error:
            return code_of(error), -1, -1, b""

    def _wake(self) -> None:
        self._connection.broker.after_turn(self._attempt_in_time)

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
        self._connection.broker.after_turn(self.attempt)
        self._connection.broker.end_turn()

    def _expire(self) -> None:
        self._wait_ms = 0
        self._wake()
        self._connection.broker.end_turn()

    def _unwatch(self) -> None:
        for leader in self._watched:
            leader.watchers.pop(self._wake, None)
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
