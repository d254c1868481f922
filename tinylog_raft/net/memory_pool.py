"""Limits the memory that a node's client connections hold, and closes those that stall.

A large request is read only after memory is reserved for all of it, so a partly read request can
always finish. A large response is built only while the pool has memory left. Small requests and
responses never wait.
"""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Callable
from typing import Protocol

from tinylog_raft.net.loop_budget import LoopBudget
from tinylog_raft.util.rate_limited_log import warn_rate_limited

logger = logging.getLogger(__name__)

POOL_BYTES = 256 << 20
SMALL_BYTES = 64 << 10
STEP_BYTES = 256 << 10  # A connection that transfers this many bytes has made progress.
STALL_TIMEOUT_S = 60
STALL_TIMEOUT_WHEN_SHORT_S = 5
WAITING_MAX = 1000  # Waiting requests are limited, because each holds its first bytes in memory.


class PoolUser(Protocol):
    """A client connection, as the memory pool sees it."""

    transport: asyncio.Transport

    @property
    def held_bytes(self) -> int: ...
    @property
    def is_expected_to_send(self) -> bool:
        """Whether the node is waiting for the rest of a request, or for a login."""

    def progress(self) -> object:
        """Return a value that stays equal only while the client is stalled.

        It changes with each response, with each STEP_BYTES transferred, and whenever the node
        itself is the cause of the delay.
        """

    def trim(self) -> None:
        """Free the buffers that are kept only for reuse."""


class MemoryPool:
    """Counts the bytes that client connections hold, and makes large requests wait for memory.

    When memory is freed, it wakes the waiting responses, and admits the waiting requests, smallest
    first. It also owns the loop budget that the same connections share.
    """

    def __init__(self) -> None:
        self.budget = LoopBudget()
        self.held_bytes = 0
        # Each connection's last `progress()`, and the seconds for which it has not changed.
        self._stalls: dict[PoolUser, tuple[object, int]] = {}
        self._requests: dict[Callable[[], object], int] = {}
        self._answers: dict[Callable[[], object], None] = {}
        self._is_wake_scheduled = False

    @property
    def is_short(self) -> bool:
        """Whether the pool's memory is used up."""
        return self.held_bytes > POOL_BYTES

    @property
    def has_too_many_waiting(self) -> bool:
        return len(self._requests) >= WAITING_MAX

    def enter(self, user: PoolUser) -> None:
        self._stalls[user] = None, 0

    def leave(self, user: PoolUser) -> None:
        self._stalls.pop(user, None)

    def add(self, size: int) -> None:
        """Count `size` more bytes as held. A negative size releases memory."""
        self.held_bytes += size
        if size < 0 and (self._requests or self._answers):
            self._wake_waiters_soon()

    def wait_to_read(self, size: int, admit: Callable[[], object]) -> None:
        """Call `admit` once the pool has memory left. It must reserve its bytes at once."""
        self._requests[admit] = size
        self._wake_waiters_soon()

    def wait_to_answer(self, retry: Callable[[], object]) -> None:
        self._answers[retry] = None
        self._wake_waiters_soon()

    def stop_waiting(self, callback: Callable[[], object]) -> None:
        self._requests.pop(callback, None)
        self._answers.pop(callback, None)

    def _wake_waiters_soon(self) -> None:
        if not self._is_wake_scheduled:
            self._is_wake_scheduled = True
            self.budget.later(self._wake_waiters)

    def _wake_waiters(self) -> None:
        self._is_wake_scheduled = False
        if self.is_short:
            return
        answers, self._answers = self._answers, {}
        for retry in answers:
            self.budget.later(retry)
        for admit in sorted(self._requests, key=self._requests.__getitem__):
            if not self.is_short:
                del self._requests[admit]
                admit()

    async def run(self) -> None:
        """Check the connections once a second, and close those that have stalled.

        Each check counts as one second, however late it runs, so that a pause of the node itself is
        not counted against its clients.
        """
        while True:
            await asyncio.sleep(1)
            stalled = []
            for user, (before, seconds) in list(self._stalls.items()):
                progress, is_expected = user.progress(), user.is_expected_to_send
                if progress == before or self.is_short:
                    user.trim()
                is_holding = user.held_bytes > SMALL_BYTES
                seconds = seconds + 1 if progress == before and (is_expected or is_holding) else 0
                self._stalls[user] = progress, seconds
                if is_expected and seconds >= STALL_TIMEOUT_S:
                    evict(user, f"did not finish a request or a login in {STALL_TIMEOUT_S} s")
                elif is_holding and seconds >= STALL_TIMEOUT_WHEN_SHORT_S:
                    stalled.append(user)
            if self.is_short:
                for user in stalled:
                    evict(user, "has stalled while the memory for clients is used up")


def evict(user: PoolUser, why: str) -> None:
    transport = user.transport
    peer = transport.get_extra_info("peername")
    warn_rate_limited(
        logger, "closing a connection from %s that %s", peer and peer[0], why, about=why
    )
    # `abort` does nothing to a transport that is closing and still has bytes to send.
    if endpoint := transport.get_extra_info("socket"):
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(endpoint.fileno())) as own:
            own.shutdown(socket.SHUT_RDWR)
    transport.abort()
