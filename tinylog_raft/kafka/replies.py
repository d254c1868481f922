"""A connection's replies. Requests are worked on at once, but answered in the order they came."""

import asyncio
from collections import deque
from collections.abc import Callable

from tinylog_raft.kafka.refusals import Refusals
from tinylog_raft.records.batch import Buffer
from tinylog_raft.service.framing import FramedProtocol
from tinylog_raft.service.service import Service

# Past either, the connection is not read until it has caught up.
_REPLIES_MAX = 4096
_BYTES_MAX = 64 << 20


class Reply:
    __slots__ = ("cancel", "correlation_id", "parts", "size")

    def __init__(self, correlation_id: int, size: int) -> None:
        self.correlation_id = correlation_id
        self.size = size
        self.parts: list[Buffer] | None = None
        self.cancel: Callable[[], object] | None = None  # Called if the client leaves first.


class OrderedReplies(FramedProtocol):
    def __init__(self, service: Service) -> None:
        super().__init__()
        self.service = service
        self.refusals = Refusals()
        self._replies: deque[Reply] = deque()
        self._bytes = 0
        self._is_congested = False
        self.closed = asyncio.Event()

    @property
    def has_room(self) -> bool:
        return self._bytes <= _BYTES_MAX and not self._is_congested

    def expect_reply(self, correlation_id: int, request_bytes: int) -> Reply:
        reply = Reply(correlation_id, request_bytes)
        self._replies.append(reply)
        self._bytes += request_bytes
        if self._bytes > _BYTES_MAX or len(self._replies) > _REPLIES_MAX:
            self.pause()
        return reply

    def answer(self, reply: Reply, parts: list[Buffer], size: int = 0) -> None:
        reply.parts = parts
        reply.size += size
        self._bytes += size
        if self._bytes > _BYTES_MAX:
            self.pause()
        self.service.after_turn(self._send_ready)

    def _send_ready(self) -> None:
        replies = self._replies
        parts: list[Buffer] = []
        while replies and replies[0].parts is not None:
            parts += replies[0].parts
            self._bytes -= replies.popleft().size
        if parts and self.is_open:
            self.transport.writelines(parts)
        if self.is_paused:
            self._resume_if_able()

    def _resume_if_able(self) -> None:
        if self.has_room and len(self._replies) <= _REPLIES_MAX:
            self.resume()

    def say_goodbye(self) -> None:
        """Send no more, but go on reading. Closing with a request unread would reset the
        connection, and the client would send again what it was just told is written.
        """
        if self.is_open:
            self.resume()
            self.is_open = False
            if self.transport.can_write_eof():  # Not with TLS.
                self.transport.write_eof()

    def pause_writing(self) -> None:
        self._is_congested = True
        self.pause()

    def resume_writing(self) -> None:
        self._is_congested = False
        self._resume_if_able()

    def after_frames(self) -> None:
        self.service.end_turn()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for reply in self._replies:
            if reply.parts is None and reply.cancel:
                reply.cancel()
        self._replies.clear()
        self.closed.set()
