"""Limits how long client work may hold the event loop, so that it never delays heartbeats."""

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic

_SLICE_S = 0.04
_OVERTIME_S = 0.01
_SMALL_BYTES = 2048
_ACTIONS_PER_TURN = 64


class LoopBudget:
    """Gives client work the event loop in time slices, and queues what does not fit in one.

    A new slice starts only after the loop has run its timers and polled its sockets.
    """

    def __init__(self) -> None:
        self._until = self._overtime_until = 0.0
        self._loop_has_turned = True
        self._queue: deque[Callable[[], object]] = deque()
        self._woken_too_early: list[Callable[[], object]] = []
        self._is_draining = False

    def is_spent(self) -> bool:
        """Return whether the current slice is used up, and timers and sockets have yet to run."""
        now = monotonic()
        if now < self._until:
            return False
        if not self._loop_has_turned:
            return True
        self._until, self._loop_has_turned = now + _SLICE_S, False
        asyncio.get_running_loop().call_later(_SLICE_S / 2, self._on_turned)
        return False

    def admits(self, request_bytes: int) -> bool:
        """Return whether a new request may begin now.

        Small requests get some overtime in each slice. Behind large ones, a client that sends many
        would fall further and further behind.
        """
        if not self.is_spent():
            return True
        if request_bytes > _SMALL_BYTES:
            return False
        now = monotonic()
        if self._overtime_until < self._until:
            self._overtime_until = now + _OVERTIME_S
        return now < self._overtime_until

    def later(self, action: Callable[[], object]) -> None:
        """Queue `action` to run when a slice has time left, after the actions already queued."""
        self._queue.append(action)
        if not self._is_draining:
            self._is_draining = True
            asyncio.get_running_loop().call_soon(self._drain)

    async def turn(self) -> None:
        """Wait for time on the loop. Waiting tasks continue in the order in which they arrived."""
        if self._is_draining or self.is_spent():
            await self._wait_in_queue()

    async def yield_if_spent(self) -> None:
        """Wait if the slice is used up. Call this between the steps of a long piece of work."""
        if self.is_spent():
            await self._wait_in_queue()

    async def _wait_in_queue(self) -> None:
        ready = asyncio.Event()
        self.later(ready.set)
        await ready.wait()
        while self.is_spent():
            ready.clear()
            self._woken_too_early.append(ready.set)
            await ready.wait()

    def _on_turned(self) -> None:
        self._loop_has_turned = True

    def _drain(self) -> None:
        self._queue.extendleft(reversed(self._woken_too_early))
        self._woken_too_early.clear()
        if not self._queue:
            self._is_draining = False
            return
        try:
            for _ in range(min(len(self._queue), _ACTIONS_PER_TURN)):
                if self.is_spent():
                    break
                self._queue.popleft()()
        finally:
            asyncio.get_running_loop().call_soon(self._drain)
