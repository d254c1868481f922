"""Shares the event loop out, so that no amount of clients' work keeps heartbeats waiting."""

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic

_SLICE_S = 0.04
_ACTIONS_PER_TURN = 64


class LoopBudget:
    def __init__(self) -> None:
        self._until = 0.0
        self._loop_has_turned = True
        self._queue: deque[Callable[[], object]] = deque()
        self._woken_in_vain: list[Callable[[], object]] = []
        self._is_draining = False

    def is_spent(self) -> bool:
        """Whether timers and sockets have been left alone for a whole slice."""
        now = monotonic()
        if now < self._until:
            return False
        if not self._loop_has_turned:
            return True
        self._until, self._loop_has_turned = now + _SLICE_S, False
        asyncio.get_running_loop().call_later(_SLICE_S / 2, self._on_turned)
        return False

    def later(self, action: Callable[[], object]) -> None:
        """Run it when there is time, after those that asked before."""
        self._queue.append(action)
        if not self._is_draining:
            self._is_draining = True
            asyncio.get_running_loop().call_soon(self._drain)

    async def turn(self) -> None:
        """Callers go on in the order in which they came."""
        if self._is_draining or self.is_spent():
            await self._queue_up()

    async def yield_if_spent(self) -> None:
        """Between the steps of one long piece of work."""
        if self.is_spent():
            await self._queue_up()

    async def _queue_up(self) -> None:
        ready = asyncio.Event()
        self.later(ready.set)
        await ready.wait()
        while self.is_spent():
            ready.clear()
            self._woken_in_vain.append(ready.set)
            await ready.wait()

    def _on_turned(self) -> None:
        self._loop_has_turned = True

    def _drain(self) -> None:
        self._queue.extendleft(reversed(self._woken_in_vain))
        self._woken_in_vain.clear()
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
