"""A node's own commands on their way into the metadata log: in order, and each exactly once."""

from collections.abc import Callable

from tinylog_raft.errors import TinylogError, UnknownOutcomeError
from tinylog_raft.metadata.commands import Command, Request, first_entry_of
from tinylog_raft.metadata.machine import Outcomes
from tinylog_raft.metadata.state import NodeInfo

Done = Callable[[TinylogError | None], None]


class Requests:
    """One request is in flight, and is sent again until it is applied; the rest batch behind."""

    def __init__(self) -> None:
        self._commands: list[Command] = []
        self._callbacks: list[Done | None] = []
        self._in_flight: Request | None = None

    @property
    def is_idle(self) -> bool:
        return not self._commands

    def add(self, command: Command, done: Done | None = None) -> None:
        self._commands.append(command)
        self._callbacks.append(done)

    def current(self, me: NodeInfo) -> Request | None:
        if self._in_flight and me.last_request >= self._in_flight.number:
            unknown = UnknownOutcomeError("the change was applied or refused; look to see which")
            self.on_applied([unknown] * len(self._in_flight.commands))  # It came in a snapshot.
        if self._in_flight is None and self._commands:
            batch = first_entry_of(self._commands)
            self._in_flight = Request(me.id, me.incarnation, me.last_request + 1, batch)
        return self._in_flight

    def on_applied(self, outcomes: Outcomes) -> None:
        callbacks = self._callbacks[: len(outcomes)]
        del self._commands[: len(outcomes)], self._callbacks[: len(outcomes)]
        self._in_flight = None
        for done, outcome in zip(callbacks, outcomes, strict=True):
            if done:
                done(outcome)
