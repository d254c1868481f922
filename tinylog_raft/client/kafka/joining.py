"""One consumer's requests to its group's coordinator, in the classic protocol."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from tinylog_raft import errors
from tinylog_raft.client.kafka import group_requests
from tinylog_raft.client.kafka.coordinators import EXPELLED, Coordinators, refused
from tinylog_raft.client.kafka.group_requests import GroupRequest
from tinylog_raft.client.kafka.requests import Answer
from tinylog_raft.client.kafka.topic import Topic
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Caller, Commit, Subscriber, TopicPartition
from tinylog_raft.protocol.subscriptions import CONSUMER, by_topic, topics_in

T = TypeVar("T")

_GROWTH_CHECK_S = 2.0


class Member:
    """Joins a group, assigns its partitions when it is the leader, and commits offsets."""

    def __init__(
        self, group: str, topics: Sequence[Topic], coordinators: Coordinators, rebalance_s: int
    ) -> None:
        self.group = group
        self.topics = {topic.name: topic for topic in topics}
        self.coordinators = coordinators
        self._rebalance_s = rebalance_s
        self._id = ""
        self._has_left = False
        self._is_leader = False
        self._check_growth_at = 0.0

    def join(self) -> tuple[Caller, list[TopicPartition]] | None:
        """Wait for the next generation. Return None if `leave` was called meanwhile."""
        while not self._has_left:
            request = group_requests.join(self.group, self._id, self.topics, self._rebalance_s)
            try:
                _, error, joined = self._ask(request)
            except errors.UnavailableError:
                # A rebalance waits for slow and dead members, which may outlast the timeout.
                self.coordinators.get(self.group, group_requests.describe(self.group))
                continue
            if error in (Code.NONE, Code.MEMBER_ID_REQUIRED):
                self._id = joined.member_id
            if not error:
                caller = Caller(self._id, None, joined.generation)
                sync = group_requests.sync(self.group, caller, self._assign(joined.members))
                _, error, places = self._ask(sync)
            if not error:
                return caller, [place for place in places if place.topic in self.topics]
            if error not in (*EXPELLED, Code.MEMBER_ID_REQUIRED):
                raise refused(self.group, error)
            if error == Code.UNKNOWN_MEMBER_ID:
                self._id = ""
        self.leave()
        return None

    def leave(self) -> None:
        self._has_left = True
        if member_id := self._id:
            self._ask(group_requests.leave(self.group, member_id))

    def heartbeat(self, caller: Caller) -> int:
        return self._ask(group_requests.heartbeat(self.group, caller)).error

    def commit(self, caller: Caller, offsets: Mapping[TopicPartition, int]) -> bool:
        """Return False if the group has gone on without this member."""
        commits = {place: Commit(offset) for place, offset in self.still_valid(offsets).items()}
        request = group_requests.commit_all(self.group, caller, commits)
        error = self._ask(request).error if commits else Code.NONE
        if error and error not in EXPELLED:
            raise refused(self.group, error)
        return not error

    def still_valid(self, offsets: Mapping[TopicPartition, int]) -> dict[TopicPartition, int]:
        """Drop the offsets of recreated topics, since the group would skip the new records."""
        gone = {name for name in by_topic(offsets) if self.topics[name].was_recreated()}
        return {place: at for place, at in offsets.items() if place.topic not in gone}

    def stable_offsets(self, topic: str, partitions: list[int]) -> dict[int, int] | None:
        """Return the committed offsets, or None while a transaction may yet change one."""
        _, error, found = self._ask(group_requests.stable_offsets(self.group, topic, partitions))
        if error and error != Code.UNSTABLE_OFFSET_COMMIT:
            raise refused(self.group, error)
        return None if error else found

    def must_reassign(self) -> bool:
        """Tell whether a topic has grown since this member assigned its partitions."""
        if self._is_leader and time.monotonic() > self._check_growth_at:
            self._check_growth_at = time.monotonic() + _GROWTH_CHECK_S
            for topic in self.topics.values():
                topic.leaders.refresh()
        return self._is_leader and any(
            topic.partitions_seen() > topic.partition_count for topic in self.topics.values()
        )

    def _ask(self, request: GroupRequest[T]) -> Answer[T]:
        return self.coordinators.ask(self.group, request)

    def _assign(self, members: list[Subscriber]) -> dict[str, dict[str, range]]:
        """Assign each topic's partitions in nearly equal ranges, like Kafka's `range` assignor."""
        readers: dict[str, list[str]] = {}
        for member_id, _, subscription in sorted(members):
            for topic in topics_in(CONSUMER, subscription) or ():
                readers.setdefault(topic, []).append(member_id)
        assignments: dict[str, dict[str, range]] = {member.member_id: {} for member in members}
        for topic, member_ids in readers.items():
            with suppress(errors.UnknownTopicError, errors.InvalidTopicError):
                count = len(self.coordinators.admin().describe_topic(topic)["partitions"])
                if topic in self.topics:
                    self.topics[topic].partition_count = count
                each, extra = divmod(count, len(member_ids))
                for rank, member_id in enumerate(member_ids):
                    first = rank * each + min(rank, extra)
                    assignments[member_id][topic] = range(first, first + each + (rank < extra))
        self._is_leader = bool(members)
        return assignments
