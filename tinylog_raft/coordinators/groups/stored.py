"""The records of the internal topic, which docs/groups.md describes.

Keys and values are MessagePack arrays. A key starts with its kind and a value with its version.
They are kept for good: a value may gain fields at its end, and any other change is a new version.
A new kind of key needs a new peer protocol, which it names in `since`.
"""

from collections.abc import Callable
from typing import ClassVar

import msgspec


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


Key = ProbeKey | GroupMetadataKey | OffsetKey
Changes = dict[Key, GroupMetadata | Offset | None]  # None deletes.

encode = msgspec.msgpack.Encoder().encode
decode_key: Callable[[bytes], Key] = msgspec.msgpack.Decoder(Key).decode
decode_group = msgspec.msgpack.Decoder(GroupMetadata).decode
decode_offset = msgspec.msgpack.Decoder(Offset).decode
