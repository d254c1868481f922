"""What members ask of their coordinator, and what it answers."""

from typing import NamedTuple

from tinylog_raft.protocol.codes import Code

TOPIC = "__groups"  # The leader of a group's partition in this topic is its coordinator.
NAME_LENGTH_MAX = 1000
MEMBERS_MAX = 2000

# A heartbeat of the consumer protocol has one of these in place of the member's epoch.
JOIN_EPOCH = 0
LEAVE_EPOCH = -1
STATIC_LEAVE_EPOCH = -2  # The static member expects to be back within its session.

User = tuple[str, str, str]  # A client's user name, role and IP address.


class RefusedError(Exception):
    def __init__(self, code: Code, reason: str = "") -> None:
        super().__init__(code.name)
        self.code = code
        self.reason = reason  # For a person, where the code does not say enough.


class AbandonedError(RefusedError):
    """The coordinator ran the request and then lost its state. The change may yet be committed."""

    def __init__(self) -> None:
        super().__init__(Code.NOT_COORDINATOR)


class NoSuchGroupError(RefusedError):
    """A member committed to a group that is gone. Newer requests have another code for that."""

    def __init__(self) -> None:
        super().__init__(Code.ILLEGAL_GENERATION)


class TopicPartition(NamedTuple):
    topic: str
    partition: int


class Commit(NamedTuple):
    offset: int
    epoch: int = -1  # The leader epoch of the last record that was consumed.
    metadata: str = ""


class Caller(NamedTuple):
    """Who a request claims to be from. The defaults are those of a client outside the group."""

    member_id: str = ""
    instance_id: str | None = None  # A static member's own name, which outlives its process.
    generation: int = -1  # In the consumer protocol, this is the member's epoch.
    protocol_type: str | None = None  # A sync may say what the member was told when it joined.
    protocol: str | None = None

    def check_protocol(self, protocol_type: str, protocol: str) -> None:
        """A member must not get an assignment that was made in another protocol (KIP-559)."""
        if self.protocol_type not in (None, protocol_type) or self.protocol not in (None, protocol):
            raise RefusedError(Code.INCONSISTENT_GROUP_PROTOCOL)


class Join(NamedTuple):
    caller: Caller
    client_id: str
    host: str
    session_ms: int
    rebalance_ms: int
    protocol_type: str
    protocols: dict[str, bytes]  # In order of preference, each with the member's subscription.
    can_ask_twice: bool  # It understands MEMBER_ID_REQUIRED (KIP-394).
    can_skip_assignment: bool = False  # It can be the leader without assigning (KIP-814).
    user: User | None = None  # None if no ACL applies to the client.


class Subscriber(NamedTuple):
    member_id: str
    instance_id: str | None
    subscription: bytes


class Joined(NamedTuple):
    member_id: str
    generation: int
    protocol: str
    leader: str
    members: list[Subscriber]  # Empty, except for the leader.
    skip_assignment: bool = False


class NewId(NamedTuple):
    """Join again, under this id."""

    member_id: str


class ConsumerHeartbeat(NamedTuple):
    """The one request of the consumer protocol (KIP-848). None means that a field is unchanged."""

    caller: Caller
    client_id: str = ""
    host: str = ""
    rack: str | None = None
    rebalance_ms: int | None = None
    topics: tuple[str, ...] | None = None
    pattern: str | None = None
    assignor: str | None = None
    owned: dict[bytes, list[int]] | None = None  # The partitions that it reads, by topic id.
    user: User | None = None  # Each heartbeat has it, unless no ACL applies to the client.


class Assigned(NamedTuple):
    """The answer to a `ConsumerHeartbeat`."""

    member_id: str
    epoch: int
    interval_ms: int = 0
    partitions: dict[bytes, list[int]] | None = None  # By topic id. None if they are unchanged.


Ticket = object  # Stands for a request that has to wait for other members.
Answer = Joined | NewId | bytes | Code  # A sync is answered with the member's assignment.


def group_lag(committed: int, log_start: int, high_watermark: int) -> int:
    """How many offsets a group has yet to read in a partition. Deleted ones do not count."""
    return max(high_watermark - max(committed, log_start), 0)
