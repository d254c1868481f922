"""The follower's end of the fetch stream to one other node, for all partitions at once."""

import logging
from collections.abc import Callable

from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.follower import Follower
from tinylog_raft.replication.messages import (
    FetchPartition,
    ReplicaFetchRequest,
    ReplicaFetchResponse,
    SessionLost,
)
from tinylog_raft.replication.syncer import Syncer
from tinylog_raft.replication.timers import RESPONSE_TIMEOUT_MAX_S, RESPONSE_TIMEOUT_S
from tinylog_raft.storage.position import START, Position

logger = logging.getLogger(__name__)


class ReplicaFetcher:
    """Fetches every partition that this node follows from one leader, and applies the responses.

    Each request names only the followers that have changed. If a request or a response is lost, the
    fetcher opens a new session, whose first request names them all.
    """

    def __init__(
        self,
        context: Context,
        node: NodeId,
        syncer: Syncer,
        on_failed: Callable[[int, OSError], None],
    ) -> None:
        self.is_due = False  # The next flush may have a request to send.
        self._context = context
        self._node = node
        self._syncer = syncer
        self._on_failed = on_failed
        self._followers: dict[int, Follower] = {}
        self._to_report: dict[int, Follower] = {}  # Each of these is in `_followers`.
        self._withdrawn: list[FetchPartition] = []
        self._session = (context.incarnation, 0)
        self._leader_incarnation = 0
        self._next_request = 0
        self._next_response = 0
        self._waiting_since: float | None = None  # It is None while no response is awaited.
        self._timeout_s = RESPONSE_TIMEOUT_S

    # Followers.

    def add(self, follower: Follower) -> None:
        self._followers[follower.partition_id] = follower
        if self._leader_incarnation != self._context.machine.state.members[self._node].incarnation:
            self.restart()
        self.report(follower)

    def remove(self, follower: Follower) -> None:
        del self._followers[follower.partition_id]
        self._to_report.pop(follower.partition_id, None)

    def withdraw(self, follower: Follower) -> None:
        """Tell the leader that this failed replica holds nothing.

        Its last reported position would otherwise go on counting toward a commit.
        """
        self._withdrawn.append(FetchPartition(follower.partition_id, follower.epoch, START, None))
        self.restart()

    def report(self, follower: Follower) -> None:
        """Include this follower in the next request."""
        self._to_report[follower.partition_id] = follower
        self.is_due = True

    # Requests.

    def restart(self) -> None:
        """Open a new session, which states every partition again."""
        self._session = (self._session[0], self._session[1] + 1)
        self._leader_incarnation = self._context.machine.state.members[self._node].incarnation
        self._next_request = self._next_response = 0
        self._waiting_since, self.is_due = None, True
        for follower in self._followers.values():
            follower.is_fetching = False
        self._to_report = dict(self._followers)

    def tick(self) -> None:
        if not (self._followers or self._withdrawn):
            self._waiting_since = None
        since = self._waiting_since
        if since is not None and self._context.now - since > self._timeout_s:
            # The timeout grows, or a response that is slow to arrive would never be waited for.
            self._timeout_s = min(1.5 * self._timeout_s, RESPONSE_TIMEOUT_MAX_S)
            self.restart()

    def flush(self) -> None:
        self.is_due = False
        if self._to_report or (
            self._waiting_since is None and (self._followers or self._withdrawn)
        ):
            number = self._next_request
            partitions = [follower.next_fetch(number + 1) for follower in self._to_report.values()]
            if not number:
                partitions += self._withdrawn
            self._to_report.clear()
            request = ReplicaFetchRequest(
                self._leader_incarnation, self._session, number, partitions, self._next_response
            )
            self._context.effects.send(self._node, request)
            self._next_request += 1
            if self._waiting_since is None:
                self._waiting_since = self._context.now

    # Responses.

    def on_response(self, response: ReplicaFetchResponse) -> None:
        if response.session != self._session or response.number < self._next_response:
            return
        if response.number > self._next_response:
            self.restart()
            return
        self._next_response += 1
        self._waiting_since, self.is_due = None, True
        self._timeout_s = RESPONSE_TIMEOUT_S
        for data in response.partitions:
            follower = self._followers.get(data.partition_id)
            if follower is None or follower.epoch != data.epoch:
                continue  # The leader that sent it has since been fenced.
            log = follower.log
            old_end = log.end
            try:
                follower.on_data(data)
            except OSError as error:
                self._on_failed(data.partition_id, error)
                continue
            if data.after is not None:
                self.report(follower)
                self._syncer.on_written(data.partition_id, log)
            if log.end < old_end:
                self._log_truncation(follower, old_end)

    def _log_truncation(self, follower: Follower, old_end: Position) -> None:
        name = self._context.machine.state.partitions[follower.partition_id].name
        cut = follower.log.end.offset
        logger.info("%s: cut from offset %d to %d, to match its leader", name, old_end.offset, cut)

    def on_receiving(self) -> None:
        """Restart the timeout. Part of a response has arrived, so it is slow and not lost."""
        if self._waiting_since is not None:
            self._waiting_since = self._context.now

    def on_session_lost(self, message: SessionLost) -> None:
        if message.session == self._session:
            self.restart()
