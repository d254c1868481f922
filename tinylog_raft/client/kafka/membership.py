"""Reads topics as a member of a consumer group."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from tinylog_raft import errors
from tinylog_raft.client.kafka.feed import Feed
from tinylog_raft.client.kafka.joining import Member
from tinylog_raft.client.kafka.reader import Page, Reader
from tinylog_raft.client.kafka.topic import Topic
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Caller, TopicPartition
from tinylog_raft.protocol.subscriptions import by_topic

HEARTBEAT_S = 0.5
_UNSTABLE_PAUSE_S = 0.05

Offsets = dict[TopicPartition, int]
# It takes a topic, the partitions to read, and the group's offsets in those that have one.
OpenReader = Callable[[Topic, list[int], dict[int, int]], Reader]


class Progress(NamedTuple):
    """The offsets after all that a member has handed out, for a transaction to commit."""

    member: Member
    caller: Caller
    offsets: Offsets


@dataclass
class _Assignment:
    """One generation's partitions, and how far the program has come in each."""

    caller: Caller
    places: list[TopicPartition]
    feed: Feed
    is_revoked: bool = False
    taken: Offsets = field(default_factory=dict)
    finished: Offsets = field(default_factory=dict)
    committed: Offsets = field(default_factory=dict)

    def beyond_committed(self, offsets: Offsets) -> Offsets:
        return {place: at for place, at in offsets.items() if at > self.committed.get(place, -1)}


class Membership:
    """Keeps a member in its group, and hands out the records of its partitions.

    A thread joins, sends heartbeats and commits, so a slow program keeps its membership. The
    program is busy from `take` until `finish` or a commit, and a rebalance waits for it.
    """

    def __init__(
        self,
        member: Member,
        open_reader: OpenReader,
        warn: Callable[[str], None],
        auto_commit: bool = True,
        follow: bool = True,
    ) -> None:
        self._follow = follow
        self.auto_commit = auto_commit
        self._member = member
        self._open_reader = open_reader
        self._warn = warn
        self._changed = threading.Condition()
        self._commit_lock = threading.Lock()  # It keeps an older commit from landing after a newer.
        self._assignment: _Assignment | None = None
        self._is_busy = False
        self._is_closed = False
        self._failure: Exception | None = None
        # The generation that handed out the oldest record since the program's last commit.
        self._uncommitted_since: _Assignment | None = None
        threading.Thread(target=self._run, name="tinylog-group", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)

    # What the program calls.

    @property
    def is_exhausted(self) -> bool:
        """Whether readers that do not follow have reached the end of the assignment.

        A member that follows stays even with no partitions, since it may get some later.
        """
        with self._changed:
            assignment = None if self._follow else self._assignment
            return bool(assignment and assignment.feed.is_exhausted)

    def wait(self, wait_s: float) -> None:
        """Wait until `take` has something to return or to raise."""

        def has_news() -> bool:
            is_ready = self._assignment and self._assignment.feed.is_ready
            return bool(is_ready or self._failure or self._is_closed or self.is_exhausted)

        with self._changed:
            self._changed.wait_for(has_news, wait_s)

    def take(self, most: int) -> Page | None:
        with self._changed:
            if self._failure:
                raise self._failure
            assignment = self._assignment
            if not (assignment and (page := assignment.feed.take(most))):
                return None
            assignment.taken[page.place] = page.next_offset
            self._is_busy = True
            if page.records and not self._uncommitted_since:
                self._uncommitted_since = assignment
            return page

    def finish(self) -> None:
        """Note that the program is done with all that it took."""
        with self._changed:
            if assignment := self._assignment:
                assignment.finished |= assignment.taken
                assignment.taken.clear()
                if assignment.is_revoked:
                    self._changed.notify_all()
            self._is_busy = False

    def commit(self) -> None:
        """Commit all that the program took, and wait for the answer."""
        with self._changed:
            assignment, self._uncommitted_since = self._assignment, None
            self.finish()
            self._is_busy = True
        try:
            if assignment and not self._commit(assignment, assignment.finished):
                self._revoke(assignment)
                raise errors.ConflictError(self._expulsion)
        finally:
            self.finish()

    @contextmanager
    def committing(self) -> Iterator[Progress]:
        """Hold back a rebalance while a transaction commits all that the program took.

        If the block fails, the caller must `rewind`.
        """
        with self._changed:
            assignment, since = self._assignment, self._uncommitted_since
            if since and (since is not assignment or self._is_closed):
                # The coordinator would accept this generation, although the transaction may hold
                # the results of records that have since gone to another member.
                raise errors.TransactionAbortedError(
                    f"group {self._member.group!r} took back this member's partitions, so the "
                    "transaction was aborted; its records will be delivered again"
                )
            self.finish()
            self._is_busy = True
            offsets = assignment.beyond_committed(assignment.finished) if assignment else {}
        caller = assignment.caller if assignment else Caller()
        yield Progress(self._member, caller, self._member.still_valid(offsets))
        with self._changed:
            if assignment:
                assignment.committed |= offsets
            self._uncommitted_since = None
            self.finish()

    def rewind(self) -> bool:
        """Go back to the group's committed offsets. Return whether that takes back any record."""
        with self._changed:
            since, self._uncommitted_since = self._uncommitted_since, None
            if assignment := self._assignment:
                assignment.taken, assignment.finished = {}, {}
                assignment.feed.stop()
                if not assignment.is_revoked:
                    assignment.feed = Feed(self._changed)
                    self._start_reading(assignment)
            self.finish()
            return since is not None

    def close(self, error: BaseException | None = None) -> None:
        """Commit what is finished, and leave. `error` is what ended the program's work, if any."""
        with self._changed:
            if self._is_closed:
                return
            self._is_closed = True
            if assignment := self._assignment:
                self._revoke(assignment)
            self._changed.notify_all()
        if (error and error is self._failure) or isinstance(error, errors.UnavailableError):
            return  # Trying to commit would only double the wait.
        try:
            is_committed = not assignment or self._auto_commit(assignment)
            self._member.leave()
        except errors.TinylogError:
            if not isinstance(error, Exception):  # Otherwise this would hide the cause.
                raise
        else:
            if not (is_committed or error):
                raise errors.ConflictError(self._expulsion)

    # The member's own thread.

    def _run(self) -> None:
        try:
            while not self._is_closed and (joined := self._member.join()):
                with self._changed:
                    if self._is_closed:
                        return
                    assignment = self._assignment = _Assignment(*joined, Feed(self._changed))
                    self._start_reading(assignment)
                    self._changed.notify_all()
                self._keep(assignment)
                if not self._is_closed and not self._auto_commit(assignment):
                    self._warn(self._expulsion)
                with self._changed:
                    self._changed.wait_for(lambda: not self._is_busy or self._is_closed)
                    self._assignment = None
        except Exception as error:
            with self._changed:
                self._failure = error
                self._changed.notify_all()

    def _keep(self, assignment: _Assignment) -> None:
        """Send heartbeats until the assignment is revoked and the program is done with it."""

        def is_released() -> bool:
            return self._is_closed or (assignment.is_revoked and not self._is_busy)

        while True:
            with self._changed:
                if self._changed.wait_for(is_released, HEARTBEAT_S):
                    return
            error = self._member.heartbeat(assignment.caller)
            if error or not self._auto_commit(assignment) or self._member.must_reassign():
                with self._changed:
                    self._revoke(assignment)
                    if error not in (Code.NONE, Code.REBALANCE_IN_PROGRESS):
                        self._changed.wait_for(is_released)

    def _revoke(self, assignment: _Assignment) -> None:
        with self._changed:
            assignment.is_revoked = True
            assignment.feed.stop()

    def _auto_commit(self, assignment: _Assignment) -> bool:
        return not self.auto_commit or self._commit(assignment, assignment.finished)

    def _commit(self, assignment: _Assignment, offsets: Offsets, feed: Feed | None = None) -> bool:
        """Return False if the group has dropped this member. A stopped `feed` commits nothing."""
        with self._commit_lock:
            with self._changed:
                due = {} if feed and feed.is_stopped else assignment.beyond_committed(offsets)
            if is_committed := self._member.commit(assignment.caller, due):
                with self._changed:
                    assignment.committed |= due
            return is_committed

    @property
    def _expulsion(self) -> str:
        return (
            f"group {self._member.group!r} went on without this member, so its last records will "
            "be delivered again"
        )

    # The readers' threads.

    def _start_reading(self, assignment: _Assignment) -> None:
        for topic, partitions in by_topic(assignment.places).items():
            assignment.feed.add(self._pages(assignment, assignment.feed, topic, partitions))

    def _pages(
        self, assignment: _Assignment, feed: Feed, topic: str, partitions: list[int]
    ) -> Iterator[Page]:
        if self._member.heartbeat(assignment.caller):  # A rewind may follow an expulsion.
            self._revoke(assignment)
            return
        while (resume := self._member.stable_offsets(topic, partitions)) is None:
            if feed.is_stopped:
                return
            time.sleep(_UNSTABLE_PAUSE_S)
        has_started = False
        try:
            reader = self._open_reader(self._member.topics[topic], partitions, resume)
            # Commit the starting offsets too. Otherwise the next owner of a partition would look up
            # "the end" again, and skip the records that came in between.
            starts = {TopicPartition(topic, p): at for p, at in reader.offsets().items()}
            fresh = {place: at for place, at in starts.items() if place.partition not in resume}
            self._commit(assignment, fresh, feed)
            has_started = True
            yield from reader
        except errors.OffsetOutOfRangeError as error:
            if resume or has_started:
                advice = "a group resumes at its own offsets; move them with `tinylog group reset`"
                error.args = (f"{error}; {advice}",)
            raise
