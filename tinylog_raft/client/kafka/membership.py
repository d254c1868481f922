"""Reads a topic as a member of a consumer group."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Self

from tinylog_raft import errors
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.client.kafka import group_requests
from tinylog_raft.client.kafka.coordinators import Coordinators, refused
from tinylog_raft.client.kafka.offsets import Selection
from tinylog_raft.client.kafka.reader import FETCH_WAIT_S, Reader
from tinylog_raft.client.kafka.topic import Topic
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Caller, Subscriber
from tinylog_raft.protocol.subscriptions import CONSUMER, topics_in
from tinylog_raft.records.codec import Record

HEARTBEAT_S = 0.5

_EXPELLED = (Code.UNKNOWN_MEMBER_ID, Code.ILLEGAL_GENERATION)
_JOIN_AGAIN = (*_EXPELLED, Code.REBALANCE_IN_PROGRESS, Code.MEMBER_ID_REQUIRED)


class Membership:
    """Joins a group, and iterates like a `Reader` over this member's assignment.

    A background thread sends heartbeats and commits offsets. An offset advances only when the
    caller calls `mark_done`. After a rebalance, the member joins again and reads its new
    assignment.
    """

    def __init__(
        self,
        group: str,
        topic: Topic,
        selection: Selection,
        follow: bool,
        warn: Callable[[str], None],
    ) -> None:
        self._warn = warn
        self._group = group
        self._topic = topic
        self._selection = selection
        self._follow = follow
        self._coordinators = Coordinators(topic.leaders.nodes(), topic.timeout_s, create=True)
        self._me = Caller()
        self._is_leader = False
        self._done: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._generation_is_over = threading.Event()
        self._heartbeats: threading.Thread | None = None
        self._failure: errors.TinylogError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, errors.UnavailableError | errors.UnknownTopicError):
            return  # Trying to commit would only double the wait.
        is_committed = self._end_generation()
        if self._me.member_id:
            self._coordinators.ask(
                self._group, group_requests.leave(self._group, self._me.member_id)
            )
        if not is_committed and error is None:
            raise errors.TinylogError(self._expulsion)

    def __iter__(self) -> Iterator[tuple[int, list[Record]]]:
        while True:
            partitions = self._join()
            self._heartbeats = threading.Thread(target=self._send_heartbeats, daemon=True)
            self._generation_is_over.clear()
            self._heartbeats.start()
            for item in self._read(partitions):
                if self._generation_is_over.is_set():
                    break
                yield item
            else:
                return
            if not self._end_generation():
                self._warn(f"tinylog: {self._expulsion}")

    def mark_done(self, partition: int, records: list[Record]) -> None:
        self._done[partition] = records[-1].offset + 1

    @property
    def _expulsion(self) -> str:
        return (
            f"group {self._group!r} went on without this member, so the records that it printed "
            "last will be delivered again"
        )

    def _read(self, partitions: list[int]) -> Iterator[tuple[int, list[Record]]]:
        while self._follow and not partitions:
            self._generation_is_over.wait(FETCH_WAIT_S)
            self._topic.leaders.refresh()  # The refresh shows new partitions.
            yield 0, []
        found = self._coordinators.get(self._group, group_requests.offsets(self._group))
        name = self._topic.name
        resume = {p: at for (topic, p), at in found.items() if topic == name and p in partitions}
        try:
            reader = Reader(self._topic, partitions, self._selection, self._follow, resume)
            # Commit the starting offsets too. Otherwise the next owner of a partition would look up
            # "the end" again, and skip the records that came in between.
            self._committed = dict(resume)
            self._done = reader.offsets()
            yield from reader
        except errors.OffsetOutOfRangeError as error:
            if not resume:
                raise
            raise errors.OffsetOutOfRangeError(
                f"{error}; a group's own offsets win, so pass it to `tinylog group reset`"
            ) from None

    def _join(self) -> list[int]:
        group, coordinators = self._group, self._coordinators
        while True:
            request = group_requests.join(group, self._me.member_id, self._topic.name)
            try:
                _, error, joined = coordinators.ask(group, request)
            except errors.UnavailableError:
                # A rebalance waits for a dead member's session to expire, which may take longer
                # than --timeout.
                coordinators.get(group, group_requests.describe(group))
                continue
            if error in (Code.NONE, Code.MEMBER_ID_REQUIRED):
                self._me = Caller(joined.member_id, None, joined.generation)
            if not error:
                sync = group_requests.sync(group, self._me, self._assign(joined.members))
                _, error, assignment = coordinators.ask(group, sync)
            if not error:
                return [partition for topic, partition in assignment if topic == self._topic.name]
            if error not in _JOIN_AGAIN:
                raise refused(group, error)
            if error == Code.UNKNOWN_MEMBER_ID:
                self._me = Caller()

    def _assign(self, members: list[Subscriber]) -> dict[str, dict[str, range]]:
        """Assign each topic's partitions in nearly equal ranges, like Kafka's `range` assignor."""
        readers: dict[str, list[str]] = {}
        for member_id, _, subscription in sorted(members):
            for topic in topics_in(CONSUMER, subscription) or ():
                readers.setdefault(topic, []).append(member_id)
        assignments: dict[str, dict[str, range]] = {member.member_id: {} for member in members}
        admin = AdminClient(self._topic.leaders.nodes(), self._topic.timeout_s)
        for topic, member_ids in readers.items():
            with suppress(errors.UnknownTopicError, errors.InvalidTopicError):
                count = len(admin.describe_topic(topic)["partitions"])
                if topic == self._topic.name:
                    self._topic.partition_count = count
                each, extra = divmod(count, len(member_ids))
                for rank, member_id in enumerate(member_ids):
                    first = rank * each + min(rank, extra)
                    assignments[member_id][topic] = range(first, first + each + (rank < extra))
        self._is_leader = bool(members)
        return assignments

    def _send_heartbeats(self) -> None:
        """Send heartbeats and commit offsets until the generation ends.

        This runs on its own thread, so that a slow reader of our output cannot make the session
        expire.
        """
        heartbeat = group_requests.heartbeat(self._group, self._me)
        try:
            while not self._generation_is_over.wait(HEARTBEAT_S):
                if self._coordinators.ask(self._group, heartbeat).error or not self._commit():
                    break
                if self._is_leader and self._topic_has_grown():
                    break
        except errors.TinylogError as error:
            self._failure = error
        self._generation_is_over.set()

    def _topic_has_grown(self) -> bool:
        views = self._topic.leaders.views()
        return any(len(view.leaders) > self._topic.partition_count for view in views)

    def _commit(self) -> bool:
        """Commit the offsets that changed. Return False if the group has dropped this member."""
        changed = {p: at for p, at in dict(self._done).items() if self._committed.get(p) != at}
        if changed:
            request = group_requests.commit(self._group, self._me, self._topic.name, changed)
            if error := self._coordinators.ask(self._group, request).error:
                if error in _EXPELLED:
                    return False
                raise refused(self._group, error)
            self._committed |= changed
        return True

    def _end_generation(self) -> bool:
        self._generation_is_over.set()
        if self._heartbeats:
            self._heartbeats.join()
        if self._failure:
            raise self._failure
        is_committed = self._commit()
        self._done = {}
        return is_committed
