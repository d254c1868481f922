"""What the coordinator runtime needs from a state machine, from its log and from the node."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from tinylog_raft.errors import UnknownOutcomeError
from tinylog_raft.protocol.groups import Ticket
from tinylog_raft.records.batch import Buffer


class RecordKey(Protocol):
    """The key of a record in an internal topic. Its class is the record's kind."""

    since: ClassVar[int]  # The peer protocol of the first release that can read this kind.


class CoordinatorResult(NamedTuple):
    changes: Mapping[Any, object]  # The new value of each `RecordKey`. None deletes the key.
    answers: Sequence[tuple[Ticket, object]]  # They may leave once the changes are committed.
    # A write may be committed in part. Each of these keys is committed with the change before it.
    attached: Container[Any] = ()


class StateMachine(Protocol):
    """The state of one partition of an internal topic. It runs ahead of the log."""

    def replay(self, key: bytes, value: bytes, now: float) -> RecordKey:
        """Take the last value of a key, and return the key. Raises for an unknown format."""

    def tick(self, now: float) -> None: ...

    @property
    def has_effects(self) -> bool: ...

    def take_effects(self) -> CoordinatorResult:
        """The changes and answers since the last call."""

    def encode(self, key_or_value: object) -> bytes: ...


class CoordinatorLog(Protocol):
    """One partition of an internal topic, during one leadership of this node."""

    @property
    def name(self) -> str: ...

    @property
    def is_current(self) -> bool:
        """False once the leadership has ended. A leader can be replaced without knowing it."""

    def committed_range(self) -> range | None:
        """The log's offsets, or None until every record in it is known to be committed."""

    def read(self, offset: int, max_bytes: int, on_loaded: Callable[[], None]) -> Buffer | None:
        """Committed batches. The first is returned even if it is too large.

        If they are not in memory, it returns None, and calls `on_loaded` for another try.
        """

    def append(self, batch: memoryview, done: Callable[[int | UnknownOutcomeError], None]) -> None:
        """Call `done` when the batch is committed or in doubt. Raises if nothing was written."""

    def watch(self, wake: Callable[[], None]) -> None:
        """Call `wake` at each commit. It must not use the log."""


class CoordinatorHost(Protocol):
    @property
    def now(self) -> float:
        """Seconds that the node has run."""

    @property
    def wall_ms(self) -> int:
        """The date, for the timestamps of records."""

    def soon(self, action: Callable[[], None]) -> None:
        """Run `action` as a new input, after the inputs that have already arrived."""

    def allows(self, protocol: int) -> bool:
        """Whether every node speaks this peer protocol."""
