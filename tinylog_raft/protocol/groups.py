"""What members ask of their coordinator, and what it answers."""

from typing import NamedTuple

from tinylog_raft.protocol.codes import Code

TOPIC = "__groups"  # The leader of a group's partition in this topic is its coordinator.
NAME_LENGTH_MAX = 1000
MEMBERS_MAX = 2000


class RefusedError(Exception):
    def __init__(self, code: Code, reason: str = "") -> None:
        super().__init__(code.name)
        self.code = code
        self.reason = reason  # For a person, where the code does not say enough.


class AbandonedError(RefusedError):
    """The coordinator ran the request and then lost its state. The change may yet be committed."""

    def __init__(self) -> None:
        super().__init__(Code.NOT_COORDINATOR)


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


def group_lag(committed: int, log_start: int, high_watermark: int) -> int:
    """How many offsets a group has yet to read in a partition. Deleted ones do not count."""
    return max(high_watermark - max(committed, log_start), 0)
