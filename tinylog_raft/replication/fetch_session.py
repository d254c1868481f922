"""The leader's end of the fetch stream from one other node, for all partitions at once."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.messages import (
    FetchPartition,
    PartitionData,
    ReplicaFetchRequest,
    ReplicaFetchResponse,
    SessionLost,
)
from tinylog_raft.replication.timers import FETCH_TIMEOUT_S, KEEPALIVE_S, PIPELINE_S

REPLY_BYTES = 2 << 20
REPLY_PARTITIONS = 256  # The follower may have to create a file for each, in one step.
# This many bytes may be in flight. On a slow link, every partition's next write waits behind them.
WINDOW_BYTES = 2 << 20
_RESPONSE_BYTES_MIN = 8 << 10  # A smaller response counts as this much, which bounds their number.
_SNAPSHOT_BYTES_MAX = 1 << 20  # A log start snapshot counts as this much of a response.
_HIGH_WATERMARK_UPDATE_S = 1.0


class FetchSession:
    """Keeps one follower node's fetch positions, and responds when there is something to send.

    A fetch is a long poll. It names only the partitions that changed, so the session remembers each
    fetch position until it is answered. An answer may name the next position, which the session
    answers without waiting for the follower. So several responses can be in flight, up to a window.

    Requests and responses are numbered, and a gap in either makes the follower open a new session.
    """

    def __init__(
        self,
        context: Context,
        node: NodeId,
        answer: Callable[[FetchPartition, int], PartitionData | None],
        high_watermark_update: Callable[[FetchPartition], PartitionData | None],
    ) -> None:
        self.node = node
        self.heard_at = float("-inf")
        # These partitions may have something to send. They keep their order, so that none starves.
        self.woken: dict[int, None] = {}
        self._context = context
        self._answer = answer
        self._high_watermark_update = high_watermark_update
        self._sent_updates: dict[int, PartitionData] = {}
        self._updates_due_at = 0.0
        self._session = (0, 0)  # It only rises, so a delayed fetch cannot revive an old session.
        self._next_request = 0
        self._next_response = 0
        # Each of these has a fetch position. One may name an epoch that this node has yet to hear
        # of, and then it waits here until the node does.
        self._unanswered: dict[int, FetchPartition] = {}
        self._polling_since: float | None = None  # It is None while no fetch awaits a response.
        self._is_pipelined = False  # The follower says which responses it has received.
        self._in_flight: deque[int] = deque()  # It has the size of each of the others.
        self._in_flight_bytes = 0
        self._responded_at = 0.0  # It is on the host's exact clock.
        self._is_timer_set = False

    def accept(self, request: ReplicaFetchRequest) -> bool:
        """Take the request if it is the stream's next. After a gap, tell the follower so."""
        if request.leader_incarnation != self._context.incarnation:
            return False
        is_next = request.number == self._next_request and request.session == self._session
        if not (is_next or self._opens_session(request)):
            return False
        self._next_request += 1
        self._is_pipelined = request.received is not None
        in_flight = 0 if request.received is None else self._next_response - request.received
        while self._in_flight and len(self._in_flight) > in_flight:
            self._in_flight_bytes -= self._in_flight.popleft()
        self.heard_at = self._context.now
        if self._polling_since is None:
            self._polling_since = self.heard_at
        for fetch in request.partitions:
            if fetch.fetch_position is not None:
                self._unanswered[fetch.partition_id] = fetch
                self.woken[fetch.partition_id] = None
        return True

    def _opens_session(self, request: ReplicaFetchRequest) -> bool:
        if request.session < self._session:
            return False
        if request.session > self._session and request.number == 0:
            self._session, self._next_request, self._next_response = request.session, 0, 0
            self._unanswered.clear()
            self._sent_updates.clear()
            return True
        if request.session != self._session or request.number > self._next_request:
            self._context.effects.send(self.node, SessionLost(request.session))
        return False

    @property
    def is_active(self) -> bool:
        """Whether the node has fetched lately, and is not known to be gone."""
        context = self._context
        member = context.machine.state.members[self.node]
        is_heard = context.now - self.heard_at <= FETCH_TIMEOUT_S
        return is_heard and not context.liveness.is_gone(member, context.now)

    def wake(self, partition_id: int) -> None:
        """Have the next flush try to answer this partition's fetch."""
        self.woken[partition_id] = None

    def forget(self, partition_id: int) -> None:
        self._unanswered.pop(partition_id, None)
        self._sent_updates.pop(partition_id, None)

    def flush(self) -> None:
        """Answer the woken partitions in one response, of about `REPLY_BYTES` at most."""
        max_bytes = min(WINDOW_BYTES - self._in_flight_bytes, REPLY_BYTES)
        if max_bytes <= 0 or (self._polling_since is None and not self._may_pipeline()):
            return
        answers: list[PartitionData] = []
        budget_bytes = max_bytes
        for partition_id in list(self.woken):
            if budget_bytes <= 0 or len(answers) == REPLY_PARTITIONS:
                break
            del self.woken[partition_id]
            fetch = self._unanswered.get(partition_id)
            data = fetch and self._answer(fetch, budget_bytes)
            if data:
                if data.next is None:
                    del self._unanswered[partition_id]
                answers.append(data)
                budget_bytes -= _SNAPSHOT_BYTES_MAX if data.snapshot else len(data.batches)
        if answers:
            self._respond(answers, max_bytes - budget_bytes)
            if self.woken:
                self._may_pipeline()

    def _may_pipeline(self) -> bool:
        """Return whether a response may follow the last one now. If later, a flush is scheduled."""
        if not self._is_pipelined or self._is_timer_set:
            return False
        effects = self._context.effects
        wait_s = self._responded_at + PIPELINE_S - effects.clock_s()
        if wait_s > 0:
            self._is_timer_set = True
            effects.after(wait_s, partial(self._on_timer, self._responded_at))
        return wait_s <= 0

    def _on_timer(self, responded_at: float, _: float) -> None:
        self._is_timer_set = False
        if responded_at == self._responded_at:  # A timer may be a little early.
            self._responded_at = float("-inf")

    def tick(self) -> None:
        since = self._polling_since
        if since is not None and self._context.now - since >= KEEPALIVE_S:
            self._respond([], 0)

    def _respond(self, answers: list[PartitionData], size: int) -> None:
        if self._context.now >= self._updates_due_at:
            self._updates_due_at = self._context.now + _HIGH_WATERMARK_UPDATE_S
            answers += self._unsent_updates()
        self._context.effects.send(
            self.node, ReplicaFetchResponse(self._session, self._next_response, answers)
        )
        self._next_response += 1
        self._polling_since = None
        self._responded_at = self._context.effects.clock_s()
        size = size if size > _RESPONSE_BYTES_MIN else _RESPONSE_BYTES_MIN
        self._in_flight.append(size)
        self._in_flight_bytes += size

    def _unsent_updates(self) -> Iterator[PartitionData]:
        """Yield the high watermarks that no records have carried to the follower.

        They are sent only now and then, which saves a message for each write.
        """
        for partition_id, fetch in self._unanswered.items():
            update = self._high_watermark_update(fetch)
            if update and self._sent_updates.get(partition_id) != update:
                self._sent_updates[partition_id] = update
                yield update
