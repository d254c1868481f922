"""What a coordinator tells of its groups. These are copies, which later changes leave alone."""

from typing import NamedTuple

from tinylog_raft.coordinators.groups.stored import MemberSettings, Offset
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import RefusedError, TopicPartition


class CommitResult(NamedTuple):
    codes: dict[TopicPartition, Code]  # NONE for each offset that is committed.
    refusal: RefusedError | None  # Set if the request failed as a whole.


class GroupListing(NamedTuple):
    name: str
    protocol_type: str
    state: str
    type: str  # "classic" or "consumer".


class MemberDescription(NamedTuple):
    member_id: str
    instance_id: str | None
    client_id: str
    host: str
    subscription: bytes  # This and the assignment are empty unless the group is stable.
    assignment: bytes


class GroupDescription(NamedTuple):
    state: str  # "Dead" if there is no such group.
    protocol_type: str
    protocol: str  # Empty unless the group is stable.
    members: list[MemberDescription]
    type: str = "classic"


class TopicAssignment(NamedTuple):
    id: bytes
    name: str
    partitions: list[int]


class ConsumerDescription(NamedTuple):
    member_id: str
    epoch: int
    settings: MemberSettings
    assigned: list[TopicAssignment]
    target: list[TopicAssignment]


class ConsumerGroupDescription(NamedTuple):
    state: str
    epoch: int
    assignment_epoch: int
    assignor: str
    members: list[ConsumerDescription]


class GroupProgress(NamedTuple):
    name: str
    type: str
    state: str
    members: int
    offsets: dict[TopicPartition, Offset]
