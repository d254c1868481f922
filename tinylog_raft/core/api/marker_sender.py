"""Gets the marker of each decided transaction to its partitions."""

from collections.abc import Callable
from functools import partial

from tinylog_raft.coordinators.transactions.coordinator import Ending
from tinylog_raft.core.calls import Calls
from tinylog_raft.core.messages import CallResult, WriteMarker
from tinylog_raft.protocol.transactions import Decision
from tinylog_raft.replication.context import Context

MARKERS_WAIT_S = 1.0
_CALLS_MAX = 256  # For one transaction, so that a large one does not flood a link or a step.

Waiter = Callable[[bool], None]


class _Sending:
    def __init__(self, ending: Ending, coordinator_epoch: int) -> None:
        self.ending = ending
        self.request = WriteMarker(ending.decision, coordinator_epoch)
        self.unsent = list(ending.partition_ids)
        self.failed: list[int] = []  # They are sent again at the next tick.
        self.in_flight = 0
        self.committed: set[int] = set()
        self.waiters: list[tuple[float, Waiter]] = []  # Each with its deadline.


class MarkerSender:
    """It is given only decisions that are committed, and sends each marker until that is too."""

    def __init__(
        self,
        context: Context,
        calls: Calls,
        is_coordinator: Callable[[str], bool],
        on_complete: Callable[[Ending], None],
    ) -> None:
        self._context = context
        self._calls = calls
        self._is_coordinator = is_coordinator
        self._on_complete = on_complete
        self._sending: dict[Decision, _Sending] = {}

    def is_sending(self, ending: Ending) -> bool:
        return ending.decision in self._sending

    def has_reached(self, ending: Ending, partition_id: int) -> bool:
        """Whether this partition's marker is committed, while others are still being sent."""
        sending = self._sending.get(ending.decision)
        return sending is not None and partition_id in sending.committed

    def send(self, ending: Ending, coordinator_epoch: int, waiter: Waiter | None = None) -> None:
        """`waiter` hears within `MARKERS_WAIT_S` whether every marker is committed."""
        sending = self._sending.setdefault(ending.decision, _Sending(ending, coordinator_epoch))
        if waiter:
            sending.waiters.append((self._context.now + MARKERS_WAIT_S, waiter))
        self._send_some(sending)

    def tick(self) -> None:
        for sending in list(self._sending.values()):
            if not self._is_coordinator(sending.ending.transactional_id):
                self._stop(sending, is_complete=False)  # The next coordinator sends them all.
                continue
            while sending.waiters and sending.waiters[0][0] < self._context.now:
                sending.waiters.pop(0)[1](False)
            sending.unsent, sending.failed = sending.failed + sending.unsent, []
            self._send_some(sending)

    def _send_some(self, sending: _Sending) -> None:
        while sending.unsent and sending.in_flight < _CALLS_MAX:
            partition_id = sending.unsent.pop()
            if not self._context.machine.state.was_deleted(partition_id):
                sending.in_flight += 1
                done = partial(self._on_answer, sending, partition_id)
                self._calls.ask(partition_id, sending.request, done)
        if not (sending.in_flight or sending.failed):
            self._on_complete(sending.ending)
            self._stop(sending, is_complete=True)

    def _on_answer(self, sending: _Sending, partition_id: int, result: CallResult) -> None:
        sending.in_flight -= 1
        if result.code:
            sending.failed.append(partition_id)
        else:
            sending.committed.add(partition_id)
        if self._sending.get(sending.ending.decision) is sending:
            self._send_some(sending)

    def _stop(self, sending: _Sending, is_complete: bool) -> None:
        del self._sending[sending.ending.decision]
        for _, waiter in sending.waiters:
            waiter(is_complete)
