"""One HTTP client's connection, and its use of the memory pool."""

import asyncio
from collections.abc import Callable
from typing import cast

from aiohttp import web

from tinylog_raft.errors import UnavailableError
from tinylog_raft.net.memory_pool import STEP_BYTES, MemoryPool

_KEY = "connection"


class HttpConnection(asyncio.Protocol):
    """Wraps aiohttp's protocol, and counts the connection's memory against the pool.

    It counts the current request and any unsent response, and reports progress, so that the pool
    can close a stalled connection. If the client disconnects, a read is cancelled.
    """

    def __init__(
        self, make: Callable[[], asyncio.Protocol], pool: MemoryPool, is_overflow: bool
    ) -> None:
        self.pool = pool
        # An overflow connection arrived when clients had used up their file descriptors.
        self.is_overflow = is_overflow
        self.is_reading_body = False
        self.answer_bytes = 0
        self.transport: asyncio.Transport
        self._inner = make()
        self._is_handling = False
        self._reader: asyncio.Task[object] | None = None
        self._answers = self._received = self._for_request = self._unsent = 0

    @staticmethod
    def of(request: web.Request) -> "HttpConnection":
        """Return a request's connection.

        Raises ConnectionError, which aiohttp expects, if the client left before the first call.
        """
        if _KEY not in request:
            if request.transport is None:
                raise ConnectionResetError
            request[_KEY] = request.transport.get_protocol()
        return cast(HttpConnection, request[_KEY])

    def begin(self, changes_nothing: bool) -> None:
        self._is_handling = True
        self._reader = asyncio.current_task() if changes_nothing else None

    def end(self) -> None:
        self._is_handling, self._reader, self._received = False, None, 0
        self._answers += 1
        self.hold(0)

    def hold(self, size: int) -> None:
        """Set how many bytes the current request holds until it is answered."""
        self.pool.add(size - self._for_request)
        self._for_request = size

    async def reserve(self, size: int) -> None:
        if not self.pool.is_short:
            self.hold(size)
            return
        if self.pool.has_too_many_waiting:
            raise UnavailableError("too many large requests are waiting for memory; try again")
        admitted = asyncio.Event()

        def admit() -> None:
            self.hold(size)
            admitted.set()

        self.pool.wait_to_read(size, admit)
        await self._wait(admitted, admit)

    async def wait_to_answer(self) -> None:
        ready = asyncio.Event()
        self.pool.wait_to_answer(ready.set)
        await self._wait(ready, ready.set)

    async def _wait(self, event: asyncio.Event, callback: Callable[[], None]) -> None:
        was_reading, self.is_reading_body = self.is_reading_body, False
        try:
            await event.wait()
        finally:
            self.is_reading_body = was_reading
            self.pool.stop_waiting(callback)

    # The `PoolUser` interface.

    @property
    def held_bytes(self) -> int:
        return self._unsent + (self._for_request if self.is_reading_body else 0)

    @property
    def is_expected_to_send(self) -> bool:
        is_mid_head = bool(self._received) and not (self._is_handling or self._unsent)
        return self.is_reading_body or is_mid_head

    def progress(self) -> object:
        unsent = self.transport.get_write_buffer_size() if self._unsent else 0
        return self._answers, self._received // STEP_BYTES, unsent // STEP_BYTES

    def trim(self) -> None:
        pass

    # The transport's callbacks.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.pool.enter(self)
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        self._inner.data_received(data)

    def pause_writing(self) -> None:
        # aiohttp keeps the response, and a copy with its headers, until all of it is sent.
        self._count_unsent(max(self.transport.get_write_buffer_size(), 2 * self.answer_bytes))
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._count_unsent(0)
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._count_unsent(0)
        self.pool.leave(self)
        self._inner.connection_lost(exc)
        if self._reader:  # Only a read is cancelled. A change runs to its end.
            self._reader.cancel()

    def _count_unsent(self, size: int) -> None:
        self.pool.add(size - self._unsent)
        self._unsent = size
