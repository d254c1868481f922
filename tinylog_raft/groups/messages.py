"""What members ask of their coordinator, and what it answers."""

from enum import IntEnum
from typing import NamedTuple

NAME_LENGTH_MAX = 1000


class Code(IntEnum):
    """Kafka's numbers, since this is Kafka's protocol."""

    NONE = 0
    UNKNOWN_TOPIC_OR_PARTITION = 3
    OFFSET_METADATA_TOO_LARGE = 12
    COORDINATOR_LOAD_IN_PROGRESS = 14
    COORDINATOR_NOT_AVAILABLE = 15
    NOT_COORDINATOR = 16
    ILLEGAL_GENERATION = 22
    INCONSISTENT_GROUP_PROTOCOL = 23
    INVALID_GROUP_ID = 24
    UNKNOWN_MEMBER_ID = 25
    INVALID_SESSION_TIMEOUT = 26
    REBALANCE_IN_PROGRESS = 27
    INVALID_REQUEST = 42
    POLICY_VIOLATION = 44
    NON_EMPTY_GROUP = 68
    GROUP_ID_NOT_FOUND = 69
    MEMBER_ID_REQUIRED = 79
    GROUP_MAX_SIZE_REACHED = 81
    FENCED_INSTANCE_ID = 82
    GROUP_SUBSCRIBED_TO_TOPIC = 86


class RefusedError(Exception):
    def __init__(self, code: Code) -> None:
        super().__init__(code.name)
        self.code = code


class TopicPartition(NamedTuple):
    topic: str
    partition: int


class Caller(NamedTuple):
    """Who a request claims to be from. The defaults are those of a client outside the group."""

    member_id: str = ""
    instance_id: str | None = None  # A static member's own name, which outlives its process.
    generation: int = -1


class Join(NamedTuple):
    caller: Caller
    client_id: str
    host: str
    session_ms: int
    rebalance_ms: int
    protocol_type: str
    protocols: dict[str, bytes]  # In order of preference, each with the member's subscription.
    can_ask_twice: bool  # It understands MEMBER_ID_REQUIRED (KIP-394).


class Subscriber(NamedTuple):
    member_id: str
    instance_id: str | None
    subscription: bytes


class Joined(NamedTuple):
    member_id: str
    generation: int
    protocol: str
    leader: str
    members: list[Subscriber]  # Empty, except for the member that is to assign.


class NewId(NamedTuple):
    """Join again, under this id."""

    member_id: str


Ticket = object  # Stands for a request that has to wait for other members.
Answer = Joined | NewId | bytes | Code  # A sync is answered with the member's assignment.
