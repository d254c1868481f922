"""The follower's end of the fetch stream to one other node, for all partitions at once."""

from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.fetch_session import KEEPALIVE_S
from tinylog_raft.replication.follower import Follower
from tinylog_raft.replication.messages import (
    FetchPartition,
    ReplicaFetchRequest,
    ReplicaFetchResponse,
)
from tinylog_raft.storage.position import START

_PATIENCE_S = 3 * KEEPALIVE_S
_PATIENCE_MAX_S = 6.0


class ReplicaFetcher:
    def __init__(self, context: Context, node: NodeId) -> None:
        self.followers: dict[int, Follower] = {}
        self.session = (context.incarnation, 0)
        self._context = context
        self._node = node
        self._leader_incarnation = 0
        self._next_fetch = 0
        self._next_reply = 0
        self._news: dict[int, Follower] = {}
        self._withdrawn: list[FetchPartition] = []
        self._waiting_since: float | None = None
        self._patience_s = _PATIENCE_S

    def add(self, follower: Follower) -> None:
        self.followers[follower.partition_id] = follower
        if self._leader_incarnation != self._context.machine.state.members[self._node].incarnation:
            self.restart()
        self.tell(follower)

    def remove(self, follower: Follower) -> None:
        del self.followers[follower.partition_id]
        self._news.pop(follower.partition_id, None)

    def withdraw(self, follower: Follower) -> None:
        """Or the leader would go on counting what a stopped replica last held."""
        self._withdrawn.append(FetchPartition(follower.partition_id, follower.epoch, START, None))
        self.restart()

    def on_receiving(self) -> None:
        """Part of a reply has come, so it is slow rather than lost."""
        if self._waiting_since is not None:
            self._waiting_since = self._context.now

    def tell(self, follower: Follower) -> None:
        self._news[follower.partition_id] = follower

    def restart(self) -> None:
        """Open a new session, which states every partition again."""
        self.session = (self.session[0], self.session[1] + 1)
        self._leader_incarnation = self._context.machine.state.members[self._node].incarnation
        self._next_fetch = self._next_reply = 0
        self._waiting_since = None
        for follower in self.followers.values():
            follower.is_asking = False
        self._news = dict(self.followers)

    def accept(self, reply: ReplicaFetchResponse) -> bool:
        if reply.session != self.session or reply.number < self._next_reply:
            return False
        if reply.number > self._next_reply:
            self.restart()
            return False
        self._next_reply += 1
        self._waiting_since = None
        self._patience_s = _PATIENCE_S
        return True

    def tick(self) -> None:
        if not (self.followers or self._withdrawn):
            self._waiting_since = None
        since = self._waiting_since
        if since is not None and self._context.now - since > self._patience_s:
            # Longer each time, or a reply that is slow to arrive would never be waited for.
            self._patience_s = min(1.5 * self._patience_s, _PATIENCE_MAX_S)
            self.restart()

    def flush(self) -> None:
        if self._news or (self._waiting_since is None and (self.followers or self._withdrawn)):
            cursors = [follower.cursor() for follower in self._news.values()]
            if not self._next_fetch:
                cursors += self._withdrawn
            self._news.clear()
            fetch = ReplicaFetchRequest(
                self._leader_incarnation, self.session, self._next_fetch, cursors
            )
            self._context.effects.send(self._node, fetch)
            self._next_fetch += 1
            if self._waiting_since is None:
                self._waiting_since = self._context.now
