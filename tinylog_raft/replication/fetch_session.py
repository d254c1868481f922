"""The leader's end of the fetch stream from one other node, for all partitions at once."""

from collections.abc import Callable, Iterator

from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.messages import (
    FetchPartition,
    PartitionData,
    ReplicaFetchRequest,
    ReplicaFetchResponse,
    SessionLost,
)

KEEPALIVE_S = 0.25
SILENT_S = 4 * KEEPALIVE_S
_NEWS_S = 1.0
REPLY_BYTES = 2 << 20
_BASE_BYTES_MAX = 1 << 20


class FetchSession:
    """A fetch is held until there is something to answer it with: a long poll."""

    def __init__(
        self,
        context: Context,
        node: NodeId,
        answer: Callable[[FetchPartition, int], PartitionData | None],
        news: Callable[[FetchPartition], PartitionData | None],
    ) -> None:
        self.node = node
        self.heard_at = float("-inf")
        self._context = context
        self._answer = answer
        self._news = news
        self._told: dict[int, PartitionData] = {}
        self._news_due_at = 0.0
        self._session = (0, 0)
        self._next_fetch = 0
        self._next_reply = 0
        # A wish may name an epoch that this node has yet to hear of; it waits here until then.
        self._wishes: dict[int, FetchPartition] = {}
        self._offered: dict[int, None] = {}  # In the order of arrival, so that none starves.
        self._held_since: float | None = None

    def accept(self, fetch: ReplicaFetchRequest) -> bool:
        """Whether this is the next fetch of the stream. After a gap, the follower starts afresh."""
        if fetch.leader_incarnation != self._context.incarnation or fetch.session < self._session:
            return False
        if fetch.session > self._session and fetch.number == 0:
            self._session, self._next_fetch, self._next_reply = fetch.session, 0, 0
            self._wishes.clear()
            self._told.clear()
        if fetch.session != self._session or fetch.number > self._next_fetch:
            self._context.effects.send(self.node, SessionLost(fetch.session))
            return False
        if fetch.number < self._next_fetch:
            return False
        self._next_fetch += 1
        self.heard_at = self._context.now
        if self._held_since is None:
            self._held_since = self.heard_at
        for cursor in fetch.cursors:
            if cursor.wanted is not None:
                self._wishes[cursor.partition_id] = cursor
                self._offered[cursor.partition_id] = None
        return True

    @property
    def is_lively(self) -> bool:
        context = self._context
        member = context.machine.state.members[self.node]
        is_heard = context.now - self.heard_at <= SILENT_S
        return is_heard and not context.liveness.is_gone(member, context.now)

    def offer(self, partition_id: int) -> None:
        self._offered[partition_id] = None

    def forget(self, partition_id: int) -> None:
        self._wishes.pop(partition_id, None)
        self._told.pop(partition_id, None)

    def flush(self) -> None:
        if not self._offered or self._held_since is None:
            return
        chunks = []
        room = REPLY_BYTES
        for partition_id in list(self._offered):
            if room <= 0:
                break
            del self._offered[partition_id]
            wish = self._wishes.get(partition_id)
            chunk = wish and self._answer(wish, room)
            if chunk:
                del self._wishes[partition_id]
                chunks.append(chunk)
                room -= _BASE_BYTES_MAX if chunk.base else len(chunk.batches)
        if chunks:
            self._reply(chunks)

    def tick(self) -> None:
        if self._held_since is not None and self._context.now - self._held_since >= KEEPALIVE_S:
            self._reply([])

    def _reply(self, chunks: list[PartitionData]) -> None:
        if self._context.now >= self._news_due_at:
            self._news_due_at = self._context.now + _NEWS_S
            chunks += self._fresh_news()
        self._context.effects.send(
            self.node, ReplicaFetchResponse(self._session, self._next_reply, chunks)
        )
        self._next_reply += 1
        self._held_since = None

    def _fresh_news(self) -> Iterator[PartitionData]:
        """Commits that no records followed are told now and then, to spare each write a message."""
        for partition_id, wish in self._wishes.items():
            news = self._news(wish)
            if news and self._told.get(partition_id) != news:
                self._told[partition_id] = news
                yield news
