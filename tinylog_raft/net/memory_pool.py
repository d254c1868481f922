"""The memory that a node's client connections share, and how long one may keep the node waiting.

A large request is read only once there is room for all of it, so those that are half read can
always finish. A large answer is made only while there is room. Small ones never wait.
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
STEP_BYTES = 256 << 10  # Moving this much counts as progress.
PATIENCE_S = 60
PATIENCE_WHEN_SHORT_S = 5
WAITING_MAX = 1000  # Each has the start of its request in memory.


class PoolUser(Protocol):
    transport: asyncio.Transport

    @property
    def held_bytes(self) -> int: ...
    @property
    def is_expected_to_send(self) -> bool:
        """The rest of a request, or a login."""

    def progress(self) -> object:
        """It changes with each answer and each step, and while the delay is the node's own."""

    def trim(self) -> None:
        """Give back what is kept only in case it is needed again."""


class MemoryPool:
    def __init__(self) -> None:
        self.budget = LoopBudget()
        self.held_bytes = 0
        self._stalls: dict[PoolUser, tuple[object, int]] = {}  # Last progress, and seconds since.
        self._requests: dict[Callable[[], object], int] = {}
        self._answers: dict[Callable[[], object], None] = {}
        self._is_relief_due = False

    @property
    def is_short(self) -> bool:
        return self.held_bytes > POOL_BYTES

    @property
    def is_crowded(self) -> bool:
        return len(self._requests) >= WAITING_MAX

    def enter(self, user: PoolUser) -> None:
        self._stalls[user] = None, 0

    def leave(self, user: PoolUser) -> None:
        self._stalls.pop(user, None)

    def add(self, size: int) -> None:
        """Negative to give room back."""
        self.held_bytes += size
        if size < 0 and (self._requests or self._answers):
            self._relieve_soon()

    def wait_to_read(self, size: int, admit: Callable[[], object]) -> None:
        """`admit` is called once there is room, and must take it at once."""
        self._requests[admit] = size
        self._relieve_soon()

    def wait_to_answer(self, retry: Callable[[], object]) -> None:
        self._answers[retry] = None
        self._relieve_soon()

    def stop_waiting(self, callback: Callable[[], object]) -> None:
        self._requests.pop(callback, None)
        self._answers.pop(callback, None)

    def _relieve_soon(self) -> None:
        if not self._is_relief_due:
            self._is_relief_due = True
            self.budget.later(self._relieve)

    def _relieve(self) -> None:
        self._is_relief_due = False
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
        """It counts rounds as seconds, so that clients are not blamed for the node's stall."""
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
                if is_expected and seconds >= PATIENCE_S:
                    evict(user, f"did not finish a request or a login in {PATIENCE_S} s")
                elif is_holding and seconds >= PATIENCE_WHEN_SHORT_S:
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
