"""One spell of coordinating a partition's groups, from loading until a write fails.

One write is in flight at a time. An answer leaves when all that was changed before it is
committed, so no client ever sees a state that the next coordinator would not load.
"""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

import msgspec

from tinylog_raft.broker.broker import Broker
from tinylog_raft.coordinators import loader
from tinylog_raft.coordinators.groups.coordinator import Coordinator
from tinylog_raft.errors import TinylogError, UnknownOutcomeError
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Answer, RefusedError, Ticket
from tinylog_raft.records.validate import check_batch
from tinylog_raft.replication.leader import Leader

logger = logging.getLogger(__name__)

T = TypeVar("T")
Rule = Callable[[Coordinator, float], T]  # Its second argument is the time.

_COMMIT_WAIT_S = 10.0
_LOADING_STEP_S = 0.005
_PAUSE_AFTER_WRITE_S = 0.25
_PAUSE_AFTER_READ_S = 5.0

_Held = list[tuple[asyncio.Future[Any], object]]


class CoordinatorRuntime:
    def __init__(self, broker: Broker, leader: Leader) -> None:
        self.leader = leader
        self.is_loaded = False
        self.retry_at: float | None = None  # Set at the end: when to begin anew with this leader.
        self._broker = broker
        self._context = broker.core.context
        self._loop = asyncio.get_running_loop()
        self._coordinator = Coordinator(random.Random())
        self._loading = loader.load(broker.core, leader, self._coordinator)
        self._deleted_partitions = 0
        self._unanswered: set[asyncio.Future[Any]] = set()
        self._after_this_write: _Held = []
        self._after_next_write: _Held = []
        self._batches_in_flight = 0
        self._is_flush_due = False

    @property
    def is_serving(self) -> bool:
        return self.is_loaded and self.retry_at is None

    def load_some(self) -> bool:
        """Returns whether there is more to load right away."""
        if self.is_loaded or self.retry_at is not None or not loader.is_settled(self.leader):
            return False
        until = time.monotonic() + _LOADING_STEP_S
        try:
            for _ in self._loading:
                if time.monotonic() > until:
                    return True
            self.is_loaded = True
        except (TinylogError, msgspec.DecodeError) as error:
            # To go on without these records would be to forget offsets.
            logger.error("cannot load the groups in %s: %s", self.leader.partition.name, error)
            self.end(_PAUSE_AFTER_READ_S)
        return False

    def end(self, pause_s: float = _PAUSE_AFTER_WRITE_S) -> None:
        self.retry_at = self._context.now + pause_s
        for future in self._unanswered:
            if not future.done():
                future.set_exception(RefusedError(Code.NOT_COORDINATOR))

    def apply(self, rule: Rule[T]) -> T:
        """The outcome may rest on changes that are not committed yet."""
        state = self._broker.core.state
        deleted = state.last_partition_id - len(state.partitions)
        try:
            if deleted != self._deleted_partitions:
                self._deleted_partitions = deleted
                self._coordinator.forget_partitions(state.was_deleted)
            return rule(self._coordinator, self._context.now)
        except RefusedError:
            raise
        except Exception:
            logger.exception("reloading the groups in %s after a bug", self.leader.partition.name)
            self.end()
            raise RefusedError(Code.NOT_COORDINATOR) from None
        finally:
            self._flush_soon()

    async def decide(self, rule: Rule[T]) -> T:
        outcome = self.apply(rule)
        future: asyncio.Future[T] = self._loop.create_future()
        if self._coordinator.has_effects:
            self._after_next_write.append((future, outcome))
        elif self._batches_in_flight:
            self._after_this_write.append((future, outcome))
        else:
            return outcome
        return await self._wait(future)

    async def gather(self, rule: Callable[[Coordinator, Ticket, float], None]) -> Answer:
        """For a rule that answers its ticket, perhaps only when other members have come."""
        future: asyncio.Future[Answer] = self._loop.create_future()
        self.apply(lambda coordinator, now: rule(coordinator, future, now))
        return await self._wait(future)

    async def _wait(self, future: asyncio.Future[T]) -> T:
        self._unanswered.add(future)
        try:
            return await future
        finally:
            self._unanswered.discard(future)

    def _flush_soon(self) -> None:
        if self._coordinator.has_effects and not (self._is_flush_due or self._batches_in_flight):
            self._is_flush_due = True
            self._loop.call_soon(self._broker.step, self._flush)

    def _flush(self) -> None:
        self._is_flush_due = False
        core, leader = self._broker.core, self.leader
        if self.retry_at is not None or self._broker.has_ended:
            return
        if not core.replicas or core.replicas.leaders.get(leader.partition.id) is not leader:
            self.end()
            return
        try:
            changes, answers = self._coordinator.take_effects()
            self._after_this_write = self._after_next_write + cast(_Held, answers)
            self._after_next_write = []
            batches = loader.batches_of(changes)
            self._batches_in_flight = len(batches)
            if not batches:
                self._release()
            for batch in batches:
                if self.retry_at is None:
                    core.partitions.write(
                        leader, batch, check_batch(batch), True, _COMMIT_WAIT_S, self._on_written
                    )
        except TinylogError:
            self.end()

    def _on_written(self, outcome: int | UnknownOutcomeError) -> None:
        if self.retry_at is not None:
            return
        if isinstance(outcome, UnknownOutcomeError):
            self.end()
            return
        self._batches_in_flight -= 1
        if not self._batches_in_flight:
            self._release()
            self._flush_soon()

    def _release(self) -> None:
        for future, outcome in self._after_this_write:
            if not future.done():  # Its client has left.
                future.set_result(outcome)
        self._after_this_write = []
