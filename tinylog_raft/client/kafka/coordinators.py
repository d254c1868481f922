"""Sends requests to coordinators, which are the leaders of an internal topic."""

import threading
import time
from contextlib import suppress
from itertools import count
from typing import TypeVar

from tinylog_raft import errors
from tinylog_raft.client.admin import AdminClient, Json
from tinylog_raft.client.kafka import group_requests
from tinylog_raft.client.kafka.connections import Connections
from tinylog_raft.client.kafka.exchange import Exchange, ask_once
from tinylog_raft.client.kafka.group_requests import GroupRequest
from tinylog_raft.client.kafka.requests import Answer
from tinylog_raft.client.kafka.topic import CREATION_POLL_S, Topic
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import NAME_LENGTH_MAX, TOPIC
from tinylog_raft.records.partitioning import partition_for_key

T = TypeVar("T")

# A join, a sync or a commit gets one of these if the group has gone on without the member.
EXPELLED = (Code.UNKNOWN_MEMBER_ID, Code.ILLEGAL_GENERATION, Code.REBALANCE_IN_PROGRESS)

_REFUSALS: dict[int, str] = {
    Code.INCONSISTENT_GROUP_PROTOCOL: "its members do not all offer the `range` assignor",
    Code.UNKNOWN_MEMBER_ID: "it has members; stop them first",
    Code.NON_EMPTY_GROUP: "it has members; stop them first",
    Code.GROUP_ID_NOT_FOUND: "it does not exist; see `tinylog group list`",
    Code.GROUP_MAX_SIZE_REACHED: "it is full",
    Code.GROUP_AUTHORIZATION_FAILED: "this user lacks the right; see `tinylog acl`",
    Code.TOPIC_AUTHORIZATION_FAILED: "this user may not read the topic; see `tinylog acl`",
}


def group_name(text: str) -> str:
    """Check a group's name. It raises ValueError, so click can use it as a type."""
    return checked_name(text, "a group's name")


def checked_name(text: str, what: str) -> str:
    if not 0 < len(text) <= NAME_LENGTH_MAX:
        raise ValueError(f"{what} has 1 to {NAME_LENGTH_MAX} characters")
    try:
        text.encode()
    except UnicodeError:
        raise ValueError(f"{what} has to be UTF-8") from None
    return text


def refused(group: str, error: int, is_member: bool = False) -> errors.TinylogError:
    why = _REFUSALS.get(error, f"Kafka error {error}")
    if is_member and error in EXPELLED:
        why = "it has gone on without this member"
    is_denied = error == Code.GROUP_AUTHORIZATION_FAILED
    return (errors.AccessDeniedError if is_denied else errors.TinylogError)(
        f"group {group!r} refused: {why}"
    )


class Coordinators(Topic):
    """The internal topic whose leaders coordinate the groups.

    Without `create`, the constructor raises UnknownTopicError if the cluster has never had a group.
    """

    topic_name = TOPIC
    key_type = 0  # This is how FindCoordinator names the kind.
    client = "group"

    def __init__(
        self,
        brokers: list[str],
        timeout_s: float,
        *,
        create: bool,
        connections: Connections | None = None,
    ) -> None:
        super().__init__(
            self.topic_name, brokers, timeout_s, create=create, connections=connections
        )

    def ask(self, group: str, request: GroupRequest[T]) -> Answer[T]:
        return next(iter(Exchange(self, request, [self._partition_of(group)])))

    def get(self, group: str, request: GroupRequest[T]) -> T:
        _, error, value = self.ask(group, request)
        if error:
            raise refused(group, error)
        return value

    def names(self) -> list[str]:
        """A node lists only the groups that it coordinates, and does not say if it has lost some.

        So the lists are complete only if the nodes that were asked still lead afterwards.
        """
        partitions = list(range(self.partition_count))
        while True:
            leaders = list(map(self.leaders.of, partitions))
            listed = ask_once(self, group_requests.names(), partitions)
            for group in map(self._any_name_in, partitions):
                # This finds a new leader, if any, unless it is denied, which any node may do.
                _, error, _ = self.ask(group, group_requests.describe(group))
                if error == Code.GROUP_AUTHORIZATION_FAILED:
                    self.leaders.refresh().wait(self.timeout_s)
                elif error:
                    raise refused(group, error)
            if leaders == list(map(self.leaders.of, partitions)):
                return sorted(set().union(*listed.values()))

    def _any_name_in(self, partition: int) -> str:
        return next(name for name in map(str, count()) if self._partition_of(name) == partition)

    def _partition_of(self, group: str) -> int:
        return partition_for_key(group.encode(), self.partition_count)

    def timed_out(self, partition: int, trouble: str) -> errors.UnavailableError:
        return errors.UnavailableError(
            f"gave up on a {self.client}'s coordinator after {self.timeout_s:g}s: {trouble}; "
            + self._diagnosis()
        )

    def _create(self, admin: AdminClient) -> Json:
        def seek(address: str) -> None:
            with suppress(OSError):
                self.connections.call(
                    address, group_requests.find_coordinator("any", self.key_type)
                )

        deadline, pause_s = time.monotonic() + self.timeout_s, CREATION_POLL_S
        while time.monotonic() < deadline:
            for address in self.leaders.nodes():  # Ask all, because any node may be paused.
                threading.Thread(target=seek, args=[address], daemon=True).start()
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 1.0)
            with suppress(errors.UnknownTopicError):
                return admin.describe_topic(self.name)
        raise self.timed_out(0, "there is none yet")
