"""Writing a state machine's changes, and holding answers until those are committed."""

from collections.abc import Callable, Container, Mapping
from typing import Any

from tinylog_raft.coordinators.interfaces import CoordinatorHost, CoordinatorLog, StateMachine
from tinylog_raft.coordinators.version_gate import VersionGate
from tinylog_raft.errors import TinylogError, UnknownOutcomeError, invariant
from tinylog_raft.protocol.groups import AbandonedError, Ticket
from tinylog_raft.records.codec import Record, encode_batch

BATCH_BYTES = 256 << 10

_Held = list[tuple[Ticket, object]]


class Writer:
    """Keeps one write in flight, with all the changes that were made during the one before it.

    An answer leaves only when every change before it is committed. So no client sees a state that
    the next coordinator would not load. A writer serves one loaded state, and ends with it.
    """

    def __init__(
        self,
        machine: StateMachine,
        log: CoordinatorLog,
        host: CoordinatorHost,
        gate: VersionGate,
        on_failed_write: Callable[[], None],
        on_bug: Callable[[], None],
    ) -> None:
        self._machine = machine
        self._log = log
        self._host = host
        self._gate = gate
        self._on_failed_write = on_failed_write
        self._on_bug = on_bug
        # Every ticket that is held below, or by the state machine, is in here.
        self._unanswered: dict[Ticket, Callable[[Any], None]] = {}
        self._after_this_write: _Held = []  # Empty unless a write is in flight.
        self._after_next_write: _Held = []  # Empty unless the state machine has effects.
        self._batches_in_flight = 0  # They all belong to one write.
        self._is_write_due = False
        self._is_closed = False

    def expect(self, ticket: Ticket, done: Callable[[Any], None]) -> None:
        """The state machine will answer this ticket among its effects."""
        self._unanswered[ticket] = done

    def hold(self, ticket: Ticket, done: Callable[[Any], None], outcome: object) -> None:
        """Give `done` the outcome once all changes so far are committed."""
        if self._machine.has_effects:
            self._after_next_write.append((ticket, outcome))
        elif self._batches_in_flight:
            self._after_this_write.append((ticket, outcome))
        else:
            done(outcome)
            return
        self._unanswered[ticket] = done

    def write_soon(self) -> None:
        """The write is a later input, so that requests that arrive together share it."""
        if self._machine.has_effects and not (self._is_write_due or self._batches_in_flight):
            self._is_write_due = True
            self._host.soon(self._write)

    def close(self) -> None:
        self._is_closed = True
        unanswered, self._unanswered = self._unanswered, {}
        for done in unanswered.values():
            done(AbandonedError())

    def _write(self) -> None:
        self._is_write_due = False
        if self._is_closed:
            return
        if not self._log.is_current:
            self._on_failed_write()
            return
        try:
            changes, answers, attached = self._machine.take_effects()
            invariant(self._gate.allows(map(type, changes)), "every node can read each record")
            batches = self._batches_of(changes, attached)
        except Exception:
            self._on_bug()
            return
        self._after_this_write, self._after_next_write = [*self._after_next_write, *answers], []
        self._batches_in_flight = len(batches)
        if not batches:
            self._release()
        try:
            for batch in batches:
                if not self._is_closed:
                    self._log.append(batch, self._on_written)
        except TinylogError:
            self._on_failed_write()

    def _batches_of(
        self, changes: Mapping[Any, object], attached: Container[Any]
    ) -> list[memoryview]:
        encode, timestamp = self._machine.encode, self._host.wall_ms
        runs: list[list[Record]] = []
        size = BATCH_BYTES
        for key, value in changes.items():
            if size >= BATCH_BYTES and key not in attached:
                runs.append([])
                size = 0
            key_bytes, value_bytes = encode(key), None if value is None else encode(value)
            runs[-1].append(Record(0, timestamp, key_bytes, value_bytes, []))
            size += len(key_bytes) + len(value_bytes or b"")
        return [memoryview(encode_batch(run)) for run in runs]

    def _on_written(self, outcome: int | UnknownOutcomeError) -> None:
        if self._is_closed:
            return
        if isinstance(outcome, UnknownOutcomeError):
            self._on_failed_write()
            return
        self._batches_in_flight -= 1
        if not self._batches_in_flight:
            self._release()
            self.write_soon()

    def _release(self) -> None:
        held, self._after_this_write = self._after_this_write, []
        for ticket, outcome in held:
            if done := self._unanswered.pop(ticket, None):
                done(outcome)
