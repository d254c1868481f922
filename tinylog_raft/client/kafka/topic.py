"""One topic of a running cluster, as a client knows it."""

import time
from contextlib import suppress

from tinylog_raft import errors
from tinylog_raft.client.admin import AdminClient, Json
from tinylog_raft.client.kafka.connections import Connections
from tinylog_raft.client.kafka.leaders import Leaders
from tinylog_raft.protocol.codes import Code
from tinylog_raft.security.credentials import Credentials

DEFAULT_TOPIC = "log"

CREATION_POLL_S = 0.05
FIRST_VIEW_WAIT_S = 0.25
STATUS_TIMEOUT_S = 2.0

# A write is refused with the first of these, and a request for a producer id with the second.
_NOT_AUTHORIZED = Code.TOPIC_AUTHORIZATION_FAILED, Code.CLUSTER_AUTHORIZATION_FAILED


class Topic:
    """Holds a topic's size, leaders and connections, and words the errors about it.

    With `create`, the constructor asks the cluster to create a missing topic.
    """

    def __init__(
        self,
        name: str,
        brokers: list[str],
        timeout_s: float,
        *,
        create: bool,
        connections: Connections | None = None,
    ) -> None:
        """Without `connections`, it opens its own, with the credentials in the environment."""
        self.name = name
        self.timeout_s = timeout_s
        self.connections = connections or Connections(Credentials())
        self.leaders = Leaders(name, brokers, self.connections)
        admin = self.admin()
        try:
            description = admin.describe_topic(name)
        except errors.UnknownTopicError:
            if not create:
                raise
            description = self._create(admin)
        self.partition_count = len(description["partitions"])
        self.max_batch_bytes: int = description["config"]["max_batch_bytes"]
        self._first_epoch: int = max(each["epoch"] for each in description["partitions"])
        self.leaders.refresh().wait(FIRST_VIEW_WAIT_S)

    def admin(self, timeout_s: float | None = None) -> AdminClient:
        credentials = self.connections.credentials
        return AdminClient(self.leaders.nodes(), timeout_s or self.timeout_s, credentials)

    def partitions_seen(self) -> int:
        """Return the number of partitions in the latest metadata, which shows if the topic grew."""
        return max((len(view.leaders) for view in self.leaders.views()), default=0)

    def was_recreated(self) -> bool:
        """Ask whether the topic was deleted and created again since the constructor ran.

        A node that is behind may show an earlier topic of this name, but that has lower epochs.
        """
        self.leaders.refresh().wait(FIRST_VIEW_WAIT_S)
        return len(self.leaders.topic_ids(self._first_epoch)) > 1

    def check_partition(self, partition: int) -> None:
        if partition >= self.partition_count:
            last = self.partition_count - 1
            existing = f"partitions 0 to {last}" if last else "only partition 0"
            raise errors.InvalidPartitionsError(
                f"there is no partition {partition}: topic {self.name!r} has {existing}"
            )

    def refused(self, partition: int, error: int, explanation: str = "") -> errors.TinylogError:
        if error in _NOT_AUTHORIZED:
            explanation = "this user lacks the right; see `tinylog acl`"
        explanation = explanation or f"Kafka error {error}; see the log of the partition's leader"
        kind = errors.AccessDeniedError if error in _NOT_AUTHORIZED else errors.TinylogError
        return kind(f"{self.name}/{partition} refused: {explanation}")

    def timed_out(self, partition: int, trouble: str) -> errors.UnavailableError:
        return errors.UnavailableError(
            f"gave up on {self.name}/{partition} after {self.timeout_s:g}s: {trouble}; "
            + self._diagnosis()
        )

    def _diagnosis(self) -> str:
        try:
            problems = self.admin(STATUS_TIMEOUT_S).status()["problems"]
        except errors.AccessDeniedError as error:
            return str(error)
        except errors.TinylogError:
            return "no node answers; check that the cluster is running"
        return "; ".join([*problems[:3], "see `tinylog status`"])

    def _create(self, admin: AdminClient) -> Json:
        """Create the topic by asking for its metadata, as Kafka's clients do.

        This obeys the cluster's `auto_create_topics`.
        """
        deadline = time.monotonic() + self.timeout_s
        while time.monotonic() < deadline:
            self.leaders.refresh(create_topic=True)
            time.sleep(CREATION_POLL_S)
            with suppress(errors.UnknownTopicError):
                return admin.describe_topic(self.name)
            if any(view.error == Code.INVALID_TOPIC_EXCEPTION for view in self.leaders.views()):
                raise errors.InvalidTopicError(
                    f"{self.name!r} is not a topic name; use up to 249 letters, digits, "
                    "dots, dashes and underscores"
                )
            if any(view.error in _NOT_AUTHORIZED for view in self.leaders.views()):
                raise errors.AccessDeniedError(
                    f"there is no topic {self.name!r}, and this user may not create it"
                )
            if self.leaders.topic_is_unknown():
                or_role = " or this user may not write" if admin.credentials.user else ""
                raise errors.UnknownTopicError(
                    f"there is no topic {self.name!r}, and auto_create_topics is off{or_role}; "
                    f"run `tinylog topic create {self.name}`"
                )
        raise errors.UnavailableError(
            f"topic {self.name!r} was not created within {self.timeout_s:g}s; {self._diagnosis()}"
        )
