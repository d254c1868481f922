"""The records of the internal topic, which docs/groups.md describes.

Keys and values are MessagePack arrays. A key starts with its kind and a value with its version.
They are kept for good: a value may gain fields at its end, and any other change is a new version.
A new kind of key needs a new peer protocol, which it names in `since`.
"""

from collections.abc import Callable
from typing import ClassVar

import msgspec

from tinylog_raft.protocol.groups import User
from tinylog_raft.protocol.transactions import TRANSACTIONS_SINCE
from tinylog_raft.records.markers import Serial


class _Array(msgspec.Struct, frozen=True, array_like=True):
    pass


class ProbeKey(_Array, frozen=True, tag=0):
    """It has no value. Committing it proves that the coordinator has not been replaced."""

    since: ClassVar[int] = 1


class GroupMetadataKey(_Array, frozen=True, tag=1):
    since: ClassVar[int] = 1
    group: str


class OffsetKey(_Array, frozen=True, tag=2):
    since: ClassVar[int] = 1
    group: str
    topic: str
    partition: int


class ConsumerGroupKey(_Array, frozen=True, tag=3):
    since: ClassVar[int] = 3
    group: str


class ConsumerMemberKey(_Array, frozen=True, tag=4):
    since: ClassVar[int] = 3
    group: str
    member_id: str


class PendingOffsetKey(_Array, frozen=True, tag=5):
    since: ClassVar[int] = TRANSACTIONS_SINCE
    group: str
    topic: str
    partition: int
    producer_id: int


class MemberMetadata(_Array, frozen=True):
    member_id: str
    instance_id: str | None
    client_id: str
    host: str
    session_ms: int
    rebalance_ms: int
    protocols: list[tuple[str, bytes]]
    assignment: bytes


class GroupMetadata(_Array, frozen=True, tag=1):
    generation: int
    is_stable: bool
    protocol_type: str
    protocol: str
    leader: str
    members: list[MemberMetadata]


class Offset(_Array, frozen=True, tag=1):
    partition_id: int  # Never reused, so the offset cannot apply to a recreated topic.
    offset: int
    epoch: int
    metadata: str


class PendingOffset(_Array, frozen=True, tag=1):
    """An offset that was sent to a transaction which has not ended."""

    offset: Offset
    serial: Serial
    order: int  # It is higher than that of each offset that was pending for the partition before.


class ConsumerGroupMetadata(_Array, frozen=True, tag=1):
    epoch: int


class MemberSettings(_Array, frozen=True):
    """What a member of a consumer-protocol group has said about itself."""

    instance_id: str | None = None
    client_id: str = ""
    host: str = ""
    rack: str | None = None
    rebalance_ms: int = 0
    topics: tuple[str, ...] = ()  # Sorted.
    pattern: str = ""
    assignor: str | None = None
    # Only a member that speaks the classic protocol has these two.
    session_ms: int = 0
    protocols: tuple[tuple[str, bytes], ...] = ()
    user: User | None = None  # The member gets only the topics that this user may describe.


# For each topic, the partitions' numbers, each with the member's epoch when it got that partition.
Holdings = dict[str, list[tuple[int, int]]]


class ConsumerMemberMetadata(_Array, frozen=True, tag=1):
    settings: MemberSettings
    epoch: int
    previous_epoch: int
    is_away: bool
    assigned: Holdings
    revoking: Holdings


Key = (
    ProbeKey
    | GroupMetadataKey
    | OffsetKey
    | PendingOffsetKey
    | ConsumerGroupKey
    | ConsumerMemberKey
)
Value = GroupMetadata | Offset | PendingOffset | ConsumerGroupMetadata | ConsumerMemberMetadata
Changes = dict[Key, Value | None]  # None deletes.

encode = msgspec.msgpack.Encoder().encode
decode_key: Callable[[bytes], Key] = msgspec.msgpack.Decoder(Key).decode
decode_group = msgspec.msgpack.Decoder(GroupMetadata).decode
decode_offset = msgspec.msgpack.Decoder(Offset).decode
decode_pending_offset = msgspec.msgpack.Decoder(PendingOffset).decode
decode_consumer_group = msgspec.msgpack.Decoder(ConsumerGroupMetadata).decode
decode_consumer_member = msgspec.msgpack.Decoder(ConsumerMemberMetadata).decode
