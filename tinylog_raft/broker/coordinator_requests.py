"""Awaits the answers of the core's coordinators."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from tinylog_raft.broker.broker import Broker
from tinylog_raft.errors import UnavailableError
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import AbandonedError, RefusedError
from tinylog_raft.protocol.transactions import OldConnectionError

T = TypeVar("T")


class CoordinatorRequests:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._unanswered: set[asyncio.Future[Any]] = set()

    def close(self) -> None:
        """The core takes no more steps, so refuse the requests that wait for it."""
        for future in self._unanswered:
            _settle(future, AbandonedError())

    async def ask(
        self,
        action: Callable[[Callable[[T | RefusedError], None]], None],
        if_stopped: Code = Code.NOT_COORDINATOR,
    ) -> T:
        if self._broker.has_ended:
            raise RefusedError(if_stopped)
        future: asyncio.Future[T | RefusedError] = asyncio.get_running_loop().create_future()
        self._unanswered.add(future)
        try:
            self._broker.step(action, partial(_settle, future))
            outcome = await future
        finally:
            self._unanswered.discard(future)
        # The error is a new one, since a cycle through its traceback would keep the request.
        if isinstance(outcome, AbandonedError):
            raise AbandonedError() if if_stopped is outcome.code else RefusedError(if_stopped)
        if isinstance(outcome, OldConnectionError):
            # This closes the connection, so a client that still uses it opens a newer one.
            raise UnavailableError("its producer has since used a newer connection")
        if isinstance(outcome, RefusedError):
            raise RefusedError(outcome.code, outcome.reason)
        return outcome


def _settle(future: asyncio.Future[T], outcome: T) -> None:
    if not future.done():  # The request may have been cancelled.
        future.set_result(outcome)
