"""Runs an event loop on a background thread, so that blocking code can use an async client."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from tinylog_raft.errors import UnknownOutcomeError

T = TypeVar("T")


class LoopThread:
    """Owns `loop`, and runs calls on it for any thread.

    `close` cancels the calls that are still running, and then awaits `close_client` on the loop.
    """

    def __init__(
        self, loop: asyncio.AbstractEventLoop, close_client: Callable[[], Awaitable[None]]
    ) -> None:
        self._loop = loop
        self._close_client = close_client
        self._pid = os.getpid()
        self._stopping = asyncio.Event()
        self._is_closed = False
        # The lock keeps a call from starting after the close. Such a call would wait for ever.
        self._lock = threading.RLock()
        self._thread = threading.Thread(target=self._serve, name="tinylog-client", daemon=True)
        self._thread.start()

    def start(self, make_call: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        """Start a call on the loop, and return without waiting for it."""
        if os.getpid() != self._pid:
            raise RuntimeError("a Client does not survive a fork; make one in each process")
        with self._lock:
            if self._is_closed:
                raise RuntimeError("the client is closed")
            return asyncio.run_coroutine_threadsafe(make_call(), self._loop)

    def call(self, make_call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run a call on the loop, and wait for its result."""
        future = self.start(make_call)
        try:
            return future.result()
        except CancelledError:
            raise UnknownOutcomeError("the client was closed during the call") from None
        finally:
            future.cancel()  # This stops the call if Ctrl-C ended the wait.

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            self._is_closed = True
            self._loop.call_soon_threadsafe(self._stopping.set)
        # The garbage collector can call this on any thread, including the loop's own.
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self) -> None:
        self._loop.run_until_complete(self._until_stopped())
        self._loop.close()

    async def _until_stopped(self) -> None:
        await self._stopping.wait()
        calls = asyncio.all_tasks() - {asyncio.current_task()}
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        await self._close_client()
        await self._loop.shutdown_asyncgens()
