"""Awaits many calls, with a limit on how many run at once."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def gather_limited(calls: Iterable[Awaitable[T]], at_once: int) -> list[T]:
    """Return the results in order. The first failure cancels the rest, and is raised unwrapped."""
    waiting = enumerate(calls)
    results: dict[int, T] = {}

    async def work() -> None:
        for index, call in waiting:
            results[index] = await call

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[index] for index in range(len(results))]
