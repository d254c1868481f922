"""What the groups need to know about the cluster."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from tinylog_raft.coordinators.groups.views import TopicAssignment
from tinylog_raft.protocol.groups import TopicPartition, User
from tinylog_raft.protocol.subscriptions import by_topic


class Topics:
    """The topics at one moment. Groups name a topic by its name, and the wire by its id."""

    def __init__(self, ids: Mapping[str, bytes], sizes: Mapping[str, int]) -> None:
        self.sizes = sizes  # The number of partitions of each.
        self._ids = ids
        self._names = {topic_id: name for name, topic_id in ids.items()}

    def with_ids(self, places: Iterable[TopicPartition]) -> list[TopicAssignment]:
        """It leaves out the topics that were deleted."""
        topics = by_topic(places).items()
        return [
            TopicAssignment(self._ids[t], t, indexes) for t, indexes in topics if t in self._ids
        ]

    def with_names(self, by_id: Mapping[bytes, list[int]]) -> set[TopicPartition] | None:
        """None if an id is unknown. Its reader could be reading a newer topic of the same name."""
        if any(indexes and key not in self._names for key, indexes in by_id.items()):
            return None
        return {TopicPartition(self._names[key], index) for key in by_id for index in by_id[key]}


class Cluster(Protocol):
    @property
    def topics(self) -> Topics:
        """It is the same object until a topic is created, enlarged or deleted, or ACLs change."""

    @property
    def initial_rebalance_delay_s(self) -> float: ...

    def shows_topic(self, user: User, name: str) -> bool:
        """Whether the user may describe the topic."""
