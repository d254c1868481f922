"""Running a state machine on one partition of an internal topic."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Generic, TypeVar

import msgspec

from tinylog_raft.coordinators.interfaces import CoordinatorHost, CoordinatorLog, StateMachine
from tinylog_raft.coordinators.loader import load
from tinylog_raft.coordinators.version_gate import Kinds, VersionGate
from tinylog_raft.coordinators.writer import Writer
from tinylog_raft.errors import TinylogError
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import AbandonedError, RefusedError, Ticket

logger = logging.getLogger(__name__)

T = TypeVar("T")
M = TypeVar("M", bound=StateMachine)
Reply = Callable[[T | RefusedError], None]

PATIENCE_S = 1.0  # A short wait in the node spares the client a longer back-off.
PAUSE_AFTER_WRITE_S = 0.25
PAUSE_AFTER_READ_S = 5.0
_TICK_S = 0.1
UPGRADE_FIRST = "a node may run an older release, which cannot read this; finish the upgrade first"


class _State(Enum):
    SETTLING = auto()  # It waits until the whole log is committed.
    LOADING = auto()
    SERVING = auto()
    PAUSED = auto()  # It has discarded its state, and will load it again.
    CLOSED = auto()


class _Answered(Enum):
    AT_ONCE = auto()
    AFTER_COMMIT = auto()
    BY_TICKET = auto()


@dataclass(slots=True, eq=False)
class _Request:
    rule: Callable[..., object]
    kinds: Kinds
    done: Callable[[Any], None]
    answered: _Answered
    deadline: float = 0.0  # For the wait until the state is loaded.


class CoordinatorRuntime(Generic[M]):
    """Runs a state machine for one partition of an internal topic while this node leads it.

    It replays the partition, and then serves requests. If a write fails or the state machine has a
    bug, the state is discarded and loaded again.

    A request is a rule, which gets the state machine and the time, and the kinds of record that the
    rule may write. Its `done` is called once, with the rule's result or a RefusedError. That may
    happen in the middle of a commit, so `done` must not call the core.
    """

    def __init__(
        self,
        log: CoordinatorLog,
        host: CoordinatorHost,
        new_machine: Callable[[], M],
        catch_up: Callable[[M], None],
    ) -> None:
        """`catch_up` tells a loaded state machine of changes in the cluster's metadata."""
        self.log = log
        self._host = host
        self._new_machine = new_machine
        self._catch_up = catch_up
        self._gate = VersionGate(host)
        self._state = _State.SETTLING
        self._serving: tuple[M, Writer] | None = None  # Set exactly while the state is SERVING.
        self._waiting: deque[_Request] = deque()  # In order of arrival.
        self._due_at = 0.0  # The state machine's next tick, or the end of the pause.
        log.watch(self._load_if_settled)
        self._load_if_settled()

    @property
    def loaded(self) -> M | None:
        """The state, which may not be committed. It is only for reading."""
        return self._serving[0] if self._serving else None

    # Requests.

    def run_now(self, rule: Callable[[M, float], T], done: Reply[T]) -> None:
        """Answer at once, from a state that may not be committed. It must add no kind of record."""
        self._admit(_Request(rule, (), done, _Answered.AT_ONCE))

    def run_and_commit(self, rule: Callable[[M, float], T], kinds: Kinds, done: Reply[T]) -> None:
        """Answer once the rule's changes, and all earlier ones, are committed."""
        self._admit(_Request(rule, kinds, done, _Answered.AFTER_COMMIT))

    def run_deferred(
        self, rule: Callable[[M, Ticket, float], None], kinds: Kinds, done: Reply[Any]
    ) -> None:
        """The state machine answers the ticket, perhaps only after other requests have come."""
        self._admit(_Request(rule, kinds, done, _Answered.BY_TICKET))

    def _admit(self, request: _Request) -> None:
        # First come, first served: a commit that waited must not overwrite a later one. Each
        # arrival runs the oldest request, so the queue does not grow while the runtime serves.
        request.deadline = self._host.now + PATIENCE_S
        self._waiting.append(request)
        self._run_oldest()

    def _run_oldest(self) -> None:
        if self._serving and self._waiting:
            self._run(self._waiting.popleft(), *self._serving)

    def _drain(self) -> None:
        """Run one waiting request in each step, since all of them could hold up the node."""
        self._run_oldest()
        if self._serving and self._waiting:
            self._host.soon(self._drain)

    def _run_own(self, rule: Callable[[M, float], None]) -> None:
        if self._serving:
            self._run(_Request(rule, (), _ignore, _Answered.AT_ONCE), *self._serving)

    def _run(self, request: _Request, machine: M, writer: Writer) -> None:
        if not self._gate.allows(request.kinds):
            request.done(RefusedError(Code.COORDINATOR_NOT_AVAILABLE, UPGRADE_FIRST))
            return
        ticket = object()  # Not the request, whose rule may hold megabytes that a client sent.
        tickets = (ticket,) if request.answered is _Answered.BY_TICKET else ()
        try:
            outcome = request.rule(machine, *tickets, self._host.now)
        except RefusedError as refusal:
            request.done(refusal.with_traceback(None))
        except Exception:
            self._reload_after_bug()
            request.done(AbandonedError())
            return
        else:
            if request.answered is _Answered.AT_ONCE:
                request.done(outcome)
            elif request.answered is _Answered.AFTER_COMMIT:
                writer.hold(ticket, request.done, outcome)
            else:
                writer.expect(ticket, request.done)
        writer.write_soon()

    # What the core tells it.

    def tick(self) -> None:
        now = self._host.now
        if self._serving and now >= self._due_at:
            self._due_at = now + _TICK_S
            self._run_own(lambda machine, now: machine.tick(now))
        elif self._state is _State.PAUSED and now >= self._due_at:
            self._state = _State.SETTLING
        self._load_if_settled()
        while self._waiting and self._waiting[0].deadline < now:
            self._waiting.popleft().done(RefusedError(Code.COORDINATOR_LOAD_IN_PROGRESS))

    def catch_up(self) -> None:
        """The metadata has changed. A state that is still loading catches up when it is loaded."""
        self._run_own(lambda machine, now: self._catch_up(machine))

    def close(self) -> None:
        """The leadership has ended."""
        self._discard(_State.CLOSED)
        while self._waiting:
            self._waiting.popleft().done(RefusedError(Code.NOT_COORDINATOR))

    # Loading.

    def _load_if_settled(self) -> None:
        """A record that is not committed yet may still be, and the state would then lack it."""
        if self._state is _State.SETTLING and (offsets := self.log.committed_range()) is not None:
            self._state = _State.LOADING
            machine = self._new_machine()

            def resume() -> None:
                self._load_some(machine, steps)

            steps = load(self.log, offsets, machine, self._gate, self._host, resume)
            self._host.soon(resume)

    def _load_some(self, machine: M, steps: Iterator[None]) -> None:
        if self._state is not _State.LOADING or not self.log.is_current:
            return
        try:
            next(steps)
        except StopIteration:
            pass
        except (TinylogError, msgspec.DecodeError) as error:
            # To go on without these records would be to forget what was acknowledged.
            logger.error("cannot load %s: %s", self.log.name, error)
            self._pause(PAUSE_AFTER_READ_S)
            return
        except Exception:
            self._reload_after_bug(PAUSE_AFTER_READ_S)
            return
        else:
            return
        self._serve(machine)

    def _serve(self, machine: M) -> None:
        writer = Writer(
            machine, self.log, self._host, self._gate, self._pause, self._reload_after_bug
        )
        self._state, self._serving = _State.SERVING, (machine, writer)
        self.catch_up()
        self._drain()

    # Failing.

    def _reload_after_bug(self, pause_s: float = PAUSE_AFTER_WRITE_S) -> None:
        logger.exception("reloading %s after a bug", self.log.name)
        self._pause(pause_s)

    def _pause(self, pause_s: float = PAUSE_AFTER_WRITE_S) -> None:
        self._due_at = self._host.now + pause_s
        self._discard(_State.PAUSED)

    def _discard(self, state: _State) -> None:
        serving, self._serving, self._state = self._serving, None, state
        if serving:
            serving[1].close()


def _ignore(outcome: object) -> None:
    pass
