"""The subscriptions and assignments that consumers exchange in the classic protocol.

Each starts with its version, and a later version only adds fields at the end.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from tinylog_raft.protocol.fields import Reply, array, blob, string
from tinylog_raft.protocol.groups import TopicPartition

CONSUMER = "consumer"
TOPICS_MAX = 10_000
_PARTITIONS_MAX = 40_000
_STRING_BYTES_MAX = 32_767


class Subscription(NamedTuple):
    topics: set[str]
    owned: set[TopicPartition]  # Empty unless the member keeps its partitions during a rebalance.


class Assignment(NamedTuple):
    partitions: list[TopicPartition]
    has_user_data: bool


def topics_in(protocol_type: str, subscription: bytes) -> set[str] | None:
    """None if it cannot be read. Every version starts with its number and the topics."""
    if protocol_type != CONSUMER:
        return None
    topics = set()
    try:
        _version, count = struct.unpack_from(">hI", subscription)
        if count > TOPICS_MAX:
            return None
        at = 6
        for _ in range(count):
            (length,) = struct.unpack_from(">H", subscription, at)
            at += 2 + length
            topics.add(subscription[at - length : at].decode(errors="replace"))
    except struct.error:
        return None
    return topics if at <= len(subscription) else None


def read_subscription(data: bytes) -> Subscription | None:
    """None if it cannot be read."""
    fields = Reply(data)
    try:
        (version,) = fields.numbers("h")
        topics = {_topic(fields) for _ in _items(fields, TOPICS_MAX)}
        if version < 1:
            return Subscription(topics, set())
        fields.blob()  # Skip the assignor's own data.
        return Subscription(topics, set(_partitions(fields)))
    except struct.error:
        return None


def read_assignment(data: bytes) -> Assignment | None:
    """None if it cannot be read. A leader may give a member an assignment of no bytes."""
    if not data:
        return Assignment([], False)
    fields = Reply(data)
    try:
        fields.numbers("h")
        return Assignment(_partitions(fields), bool(fields.blob()))
    except struct.error:
        return None


def encode_assignment(places: Iterable[TopicPartition]) -> bytes:
    topics = [
        string(topic) + struct.pack(f">i{len(indexes)}i", len(indexes), *indexes)
        for topic, indexes in by_topic(places).items()
    ]
    return struct.pack(">h", 0) + array(topics) + blob(b"")


def by_topic(places: Iterable[TopicPartition]) -> dict[str, list[int]]:
    topics: dict[str, list[int]] = {}
    for topic, index in sorted(places):
        topics.setdefault(topic, []).append(index)
    return topics


def _partitions(fields: Reply) -> list[TopicPartition]:
    places: list[TopicPartition] = []
    for _ in _items(fields, TOPICS_MAX):
        topic, count = _topic(fields), len(_items(fields, _PARTITIONS_MAX - len(places)))
        places += [TopicPartition(topic, index) for index in fields.numbers(f"{count}i")]
    return places


def _topic(fields: Reply) -> str:
    """A name that is not UTF-8 grows when it is read, and has to fit in a string again."""
    if len((name := fields.text()).encode()) > _STRING_BYTES_MAX:
        raise struct.error("a name is too long")
    return name


def _items(fields: Reply, most: int) -> range:
    if len(items := fields.items()) > most:
        raise struct.error("an array is too long")
    return items
