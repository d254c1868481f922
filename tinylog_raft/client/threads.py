"""Runs blocking calls for asyncio code."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


async def run_to_end(call: Callable[..., T], *arguments: object) -> T:
    """Run a call on a thread. If the task is cancelled, wait for the call, and then raise.

    A thread cannot be interrupted, and its call must not overlap with the task's next one.
    """
    running = asyncio.get_running_loop().run_in_executor(None, call, *arguments)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise
