"""Orders a connection's responses. Its requests are handled concurrently."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from tinylog_raft.broker.broker import Broker
from tinylog_raft.broker.rights import Rights
from tinylog_raft.kafka.retry_tracker import RetryTracker
from tinylog_raft.kafka.routing import Routing
from tinylog_raft.net.framing import FIRST_BUFFER_BYTES, FramedProtocol
from tinylog_raft.net.memory_pool import SMALL_BYTES, STEP_BYTES, MemoryPool, evict
from tinylog_raft.records.batch import Buffer

# Past either limit, the connection is not read until it has caught up.
_REPLIES_MAX = 4096
_BYTES_MAX = 64 << 20

# Work that is done in steps. A step that yields a future makes the next one wait for it.
Steps = Iterator[Future[Any] | None]


class Reply:
    __slots__ = ("cancel", "correlation_id", "kept", "parts", "size")

    def __init__(self, correlation_id: int, size: int) -> None:
        self.correlation_id = correlation_id
        self.size = size
        self.kept = 0  # The part of `size` that is in memory. A write's records are not.
        self.parts: list[Buffer] | None = None
        # This is called if the client disconnects before the reply is ready.
        self.cancel: Callable[[], object] | None = None


class OrderedReplies(FramedProtocol):
    """Sends a connection's responses in the order of its requests, as Kafka's protocol requires.

    It counts what the connection holds against the memory pool, and stops reading requests while
    too much is unanswered, or while earlier work waits for time on the event loop.
    """

    def __init__(
        self, broker: Broker, pool: MemoryPool, routing: Routing, is_external: bool
    ) -> None:
        super().__init__()
        self.broker = broker
        self.step = broker.step
        self.pool = pool
        self.budget = pool.budget
        self.routing = routing
        self.is_external = is_external
        self.rights: Rights  # The client's rights, as of its latest request.
        self.retries = RetryTracker()
        self.held_bytes = 0
        self.closed = asyncio.Event()
        self._replies: deque[Reply] = deque()
        self._bytes = self._kept = self._unsent = self._reserved = self._wanted = self._sends = 0
        self._is_congested = self._is_closing = False
        self._deferred: Steps | None = None

    @property
    def is_within_limit(self) -> bool:
        return self._bytes <= _BYTES_MAX and not self._is_congested

    @property
    def is_busy(self) -> bool:
        """Whether to take no more requests for now."""
        holds_scarce_memory = self._kept > SMALL_BYTES and self.pool.is_short
        return holds_scarce_memory or not self.is_within_limit or len(self._replies) > _REPLIES_MAX

    def check_user_again(self) -> None:
        """Bring `rights` up to date after a wait, or close the connection if its login is void."""
        raise NotImplementedError

    def expect_reply(self, correlation_id: int, request_bytes: int) -> Reply:
        reply = Reply(correlation_id, request_bytes)
        self._replies.append(reply)
        self._bytes += request_bytes
        self._reserved = 0
        if self._bytes > _BYTES_MAX or len(self._replies) > _REPLIES_MAX:
            self.pause()
        return reply

    def keep(self, reply: Reply, size: int) -> None:
        """Count memory that is held until the reply is sent."""
        reply.size += size
        reply.kept += size
        self._bytes += size
        self._kept += size
        if self._kept > SMALL_BYTES:
            self._count()
            if self.is_busy:
                self.pause()

    def release(self, reply: Reply, size: int) -> None:
        """Stop counting memory that was freed before the reply was ready."""
        self.keep(reply, -size)
        self._count()

    def answer(self, reply: Reply, parts: list[Buffer], size: int = 0) -> None:
        reply.parts = parts
        if size:
            self.keep(reply, size)
        self.broker.after_step(self._send_ready)

    def send_elsewhere(self) -> None:
        """Call this after a request that got nothing. It acts only if this node is cut off.

        The connection then closes once its requests are answered. A client prefers a connection
        that it already has, so it would otherwise keep asking this node for its stale metadata.
        """
        self._is_closing |= self.broker.cluster.is_cut_off

    def _send_ready(self) -> None:
        replies = self._replies
        parts: list[Buffer] = []
        while replies and replies[0].parts is not None:
            parts += replies[0].parts
            reply = replies.popleft()
            self._bytes -= reply.size
            self._kept -= reply.kept
            self._sends += 1
        if parts and self.is_open:
            self.transport.writelines(parts)
            if self._is_congested:  # A partly sent buffer stays in memory as a whole.
                self._unsent += sum(map(len, parts))
        if self._is_closing and not replies and self.is_open:
            self.half_close()
            if not self.transport.can_write_eof():
                self.transport.close()
        has_many_retries = self.retries.held_bytes > SMALL_BYTES
        if self.held_bytes or self._unsent or has_many_retries:
            self._count()
        if has_many_retries and self.pool.is_short and self.is_open:
            # Waiting would not free these entries, and dropping them could duplicate records.
            self.is_open = False
            evict(self, "has many batches to retry while the memory for clients is used up")
        if self.is_paused:
            self._resume_if_able()

    def _resume_if_able(self) -> None:
        if not (self.is_busy or self._wanted or self._deferred):
            self.resume()

    # Sharing the event loop.

    def defer(self, steps: Steps) -> None:
        """Run these steps as the loop budget allows, and read no request until they are done."""
        self._deferred = steps
        self.pause()
        self.budget.later(self._run_deferred_in_step)

    def _run_deferred_in_step(self) -> None:
        self.broker.step(self._run_deferred, False)
        if not self.is_paused:
            # The next requests share this turn. A busy node would otherwise serve one in each.
            self.buffer_updated(0)

    def _run_deferred(self, is_urgent: bool) -> None:
        if self._deferred is None:
            return
        for awaited in self._deferred:
            if awaited and not is_urgent:
                asyncio.wrap_future(awaited).add_done_callback(self._on_awaited)
                return
            if not is_urgent and self.budget.is_spent():
                self.budget.later(self._run_deferred_in_step)
                return
        self._deferred = None
        self._resume_if_able()

    def _on_awaited(self, _: object) -> None:
        self.budget.later(self._run_deferred_in_step)

    def eof_received(self) -> None:
        """Handle the requests that are left. TLS reports the end even while reading is paused."""
        if self._wanted:
            self.pool.stop_waiting(self._admit)
            self._admit()
        self.buffer_updated(0)
        while self.is_open and self._deferred and not self.broker.has_ended:
            self.broker.step(self._run_deferred, True)
            self.buffer_updated(0)

    # Sharing the memory pool.

    def on_partial_frame(self, size: int) -> None:
        if size <= SMALL_BYTES or self._reserved:
            return
        self._wanted = 2 * size  # The buffer grows by doubling.
        if not self.pool.is_short:
            self._admit()
        elif self.pool.has_too_many_waiting:
            evict(self, "sent a large request while too many others wait for memory")
        else:
            self.pause()
            self.pool.wait_to_read(self._wanted, self._admit)

    def _admit(self) -> None:
        self._reserved, self._wanted = self._wanted, 0
        self._count()
        self._resume_if_able()

    def _count(self) -> None:
        kept = self._kept + self.retries.held_bytes
        held = self._unsent + (kept if kept > SMALL_BYTES else 0)
        # A waiting connection's buffer is not counted, or waiting connections could block each
        # other.
        if not self._wanted:
            held += max(len(self._buffer) - FIRST_BUFFER_BYTES, self._reserved)
        if held != self.held_bytes and not self.closed.is_set():
            self.pool.add(held - self.held_bytes)
            self.held_bytes = held

    @property
    def is_expected_to_send(self) -> bool:
        return self.is_mid_frame and not (self.is_paused or self._replies)

    def progress(self) -> object:
        if self._deferred or (self._wanted and not self.held_bytes):
            return object()
        unsent = self.transport.get_write_buffer_size() if self._unsent else 0
        return self._sends, (self._end - self._start) // STEP_BYTES, unsent // STEP_BYTES

    def trim(self) -> None:
        if self.held_bytes and not self.is_mid_frame:
            self.shrink_buffer()
            self._count()

    def after_frames(self) -> None:
        if len(self._buffer) > FIRST_BUFFER_BYTES:
            if self.pool.is_short and not self._reserved:
                self.shrink_buffer()
            self._count()

    # The transport.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.pool.enter(self)

    def half_close(self) -> None:
        """Stop sending, but keep reading.

        Closing with a request unread would reset the connection. The client could then miss an
        acknowledgement, and send those records again.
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
        self._is_congested, self._unsent = False, 0
        self._count()
        self._resume_if_able()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for reply in self._replies:
            if reply.parts is None and reply.cancel:
                reply.cancel()
        self._replies.clear()
        self.pool.leave(self)
        self.pool.stop_waiting(self._admit)
        self.pool.add(-self.held_bytes)
        self.held_bytes = self._end = self._start = 0
        self.shrink_buffer()
        self.closed.set()
