"""Fetch sessions (KIP-227), in which requests and responses name only the partitions that changed.

A session belongs to its connection, which has at most one. A client that reconnects is told that
its session is not found, and opens another.
"""

import random
from collections.abc import Callable

from tinylog_raft.core.api.led_partition import LedPartition
from tinylog_raft.kafka.schemas import ENTRIES_MAX
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.fetch import (
    NEW_SESSION,
    NO_SESSION,
    TOPIC_IDS_SINCE,
    FetchPosition,
    FetchRequest,
)
from tinylog_raft.protocol.layout import TopicKey

PARTITIONS_MAX = 1 << 16  # For all of a node's sessions. Each takes about 600 bytes.
# For one session. Its response is put together in one step, so it may be no larger than that of
# a request without a session, in which each partition and each topic counts as an entry.
SESSION_PARTITIONS_MAX = ENTRIES_MAX // 2
_NAME_LENGTH_MAX = 249  # No topic has a longer name.
_NUMBER_MAX = (1 << 31) - 1


class SessionQuota:
    """How many more partitions a node's sessions may hold."""

    def __init__(self) -> None:
        self.left = PARTITIONS_MAX


class SessionPartition:
    """One partition of a session. It watches its leadership, so that it is read only when due."""

    __slots__ = ("_session", "_watched", "position", "told", "topic")

    def __init__(self, session: "FetchSession", topic: TopicKey, position: FetchPosition) -> None:
        self.topic = topic
        self.position = position
        self.told: tuple[int, int, int] | None = None  # The log start and the high watermark.
        self._session = session
        self._watched: LedPartition | None = None

    def watch(self, partition: LedPartition) -> None:
        if not (self._watched and self._watched.is_current):
            self.unwatch()
            self._watched = partition
            partition.watch(self._wake)

    def unwatch(self) -> None:
        if self._watched:
            self._watched.unwatch(self._wake)

    def _wake(self) -> None:
        session = self._session
        session.due[self] = None
        if session.wake:
            session.wake()


class FetchSession:
    """A connection's session. Its id is 0 while none is open."""

    def __init__(self, quota: SessionQuota) -> None:
        self.id = 0
        # The partitions to read, in order. The others have nothing that the client has not heard.
        self.due: dict[SessionPartition, None] = {}
        self.wake: Callable[[], None] | None = None  # It is set while a request is being served.
        self._quota = quota
        self._partitions: dict[tuple[TopicKey, int], SessionPartition] = {}
        self._next_epoch = 0
        self._has_topic_ids = False

    def accept(self, request: FetchRequest, version: int) -> Code | None:
        """Apply a request. Return its error code, or None if it is served without the session."""
        has_topic_ids = version >= TOPIC_IDS_SINCE
        if request.session_epoch in (NO_SESSION, NEW_SESSION):
            if self.wake:  # An earlier request still uses the session.
                return None
            if request.session_epoch == NEW_SESSION or request.session_id == self.id:
                self.close()
            if request.session_epoch != NEW_SESSION or not self._update(request):
                return None
            if not self._partitions:
                return None
            self.id, self._has_topic_ids = random.randint(1, _NUMBER_MAX), has_topic_ids
        elif not self.id or request.session_id != self.id:
            return Code.FETCH_SESSION_ID_NOT_FOUND
        elif request.session_epoch != self._next_epoch or self.wake:
            return Code.INVALID_FETCH_SESSION_EPOCH
        elif has_topic_ids != self._has_topic_ids:
            return Code.FETCH_SESSION_TOPIC_ID_ERROR
        elif not self._update(request):
            return Code.FETCH_SESSION_ID_NOT_FOUND
        self._next_epoch = request.session_epoch % _NUMBER_MAX + 1
        return Code.NONE

    def read_all_again(self) -> None:
        self.due.update(dict.fromkeys(self._partitions.values()))

    def close(self) -> None:
        for partition in self._partitions.values():
            partition.unwatch()
        self._quota.left += len(self._partitions)
        self.id, self._partitions, self.due = 0, {}, {}

    @property
    def _room(self) -> int:
        return min(self._quota.left, SESSION_PARTITIONS_MAX - len(self._partitions))

    def _update(self, request: FetchRequest) -> bool:
        """Return False, and close the session, if there is no room for the new partitions."""
        partitions, quota = self._partitions, self._quota
        if not partitions and sum(len(each) for *_, each in request.topics) > self._room:
            return False
        for _, topic, positions in request.topics:
            for position in positions:
                key = topic, position.partition
                if known := partitions.get(key):
                    known.position = position
                elif self._room and len(topic) <= _NAME_LENGTH_MAX:
                    known = partitions[key] = SessionPartition(self, topic, position)
                    quota.left -= 1
                else:
                    self.close()
                    return False
                self.due[known] = None
        for topic, indexes in request.forgotten:
            for index in indexes:
                if known := partitions.pop((topic, index), None):
                    known.unwatch()
                    self.due.pop(known, None)
                    quota.left += 1
        return True
