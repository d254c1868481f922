"""The Kafka requests that go to a group's coordinator, each in the one version that we use.

Each is a message and a function that reads its reply into an error code and a value.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from tinylog_raft.client.kafka import compact
from tinylog_raft.client.kafka.requests import Answer
from tinylog_raft.protocol.api_keys import ApiKey
from tinylog_raft.protocol.fields import Message, Reply, array, blob, string
from tinylog_raft.protocol.groups import Caller, Commit, Joined, Subscriber, TopicPartition
from tinylog_raft.protocol.subscriptions import CONSUMER, encode_assignment, read_assignment

T = TypeVar("T")

ASSIGNOR = "range"  # Java, librdkafka and kafka-python also offer this assignor by default.
SESSION_S = 10


@dataclass
class GroupRequest(Generic[T]):
    message: Message
    read: Callable[[Reply], tuple[int, T]]
    idle_s: float = 0.0
    attempts: int = 0

    def encode(self, topic: str, partitions: list[int]) -> Message:
        self.attempts += 1
        return self.message

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[T]]:
        error, value = self.read(reply)
        return (Answer(partition, error, value) for partition in partitions)


class GroupMember(NamedTuple):
    id: str
    client_id: str
    host: str
    partitions: list[TopicPartition]


class Description(NamedTuple):
    state: str
    assignor: str
    members: list[GroupMember]


def _from(group: str, caller: Caller) -> bytes:
    return string(group) + struct.pack(">i", caller.generation) + string(caller.member_id)


def _only_error(reply: Reply) -> tuple[int, None]:
    return reply.numbers("h")[0], None


def find_coordinator(key: str, key_type: int) -> Message:
    return Message(ApiKey.FIND_COORDINATOR, 1, string(key) + struct.pack(">b", key_type))


def join(
    group: str, member_id: str, topics: Iterable[str], rebalance_s: int
) -> GroupRequest[Joined]:
    def read(reply: Reply) -> tuple[int, Joined]:
        _throttle, error, generation = reply.numbers("ihi")
        protocol, leader, given_id = reply.text(), reply.text(), reply.text()
        members = [Subscriber(reply.text(), None, bytes(reply.blob())) for _ in reply.items()]
        return error, Joined(given_id, generation, protocol, leader, members)

    subscription = struct.pack(">h", 0) + array(list(map(string, topics))) + blob(b"")
    body = string(group) + struct.pack(">ii", SESSION_S * 1000, rebalance_s * 1000)
    body += string(member_id) + string(CONSUMER) + array([string(ASSIGNOR) + blob(subscription)])
    return GroupRequest(Message(ApiKey.JOIN_GROUP, 4, body), read, idle_s=1.0)


def sync(
    group: str, caller: Caller, assignments: Mapping[str, Mapping[str, range]]
) -> GroupRequest[list[TopicPartition]]:
    def read(reply: Reply) -> tuple[int, list[TopicPartition]]:
        return reply.numbers("h")[0], _read_assignment(reply.blob())

    items = [
        string(member)
        + blob(encode_assignment(TopicPartition(t, p) for t in runs for p in runs[t]))
        for member, runs in assignments.items()
    ]
    return GroupRequest(
        Message(ApiKey.SYNC_GROUP, 0, _from(group, caller) + array(items)), read, idle_s=1.0
    )


def _read_assignment(data: memoryview) -> list[TopicPartition]:
    assignment = read_assignment(bytes(data))
    return assignment.partitions if assignment else []


def heartbeat(group: str, caller: Caller) -> GroupRequest[None]:
    return GroupRequest(Message(ApiKey.HEARTBEAT, 0, _from(group, caller)), _only_error)


def leave(group: str, member_id: str) -> GroupRequest[None]:
    return GroupRequest(
        Message(ApiKey.LEAVE_GROUP, 0, string(group) + string(member_id)), _only_error
    )


def commit(
    group: str, caller: Caller, topic: str, offsets: Mapping[int, int]
) -> GroupRequest[None]:
    commits = {TopicPartition(topic, index): Commit(offset) for index, offset in offsets.items()}
    return commit_all(group, caller, commits)


def commit_all(
    group: str, caller: Caller, commits: Mapping[TopicPartition, Commit]
) -> GroupRequest[None]:
    def read(reply: Reply) -> tuple[int, None]:
        reply.numbers("i")
        return max((reply.numbers("ih")[1] for _ in reply.partitions()), default=0), None

    topics: dict[str, list[bytes]] = {}
    for (topic, index), at in commits.items():
        topics.setdefault(topic, []).append(
            struct.pack(">iq", index, at.offset) + string(at.metadata)
        )
    body = _from(group, caller) + array([string(t) + array(items) for t, items in topics.items()])
    return GroupRequest(Message(ApiKey.OFFSET_COMMIT, 5, body), read)


def commits(group: str) -> GroupRequest[dict[TopicPartition, Commit]]:
    """All that the group has committed, including negative offsets."""

    def read(reply: Reply) -> tuple[int, dict[TopicPartition, Commit]]:
        found = {}
        for _ in reply.items():
            topic = reply.text()
            for _ in reply.items():
                partition, offset = reply.numbers("iq")
                found[TopicPartition(topic, partition)] = Commit(offset, metadata=reply.text())
                reply.numbers("h")
        return reply.numbers("h")[0], found

    every_topic = struct.pack(">i", -1)
    return GroupRequest(Message(ApiKey.OFFSET_FETCH, 2, string(group) + every_topic), read)


def offsets(group: str) -> GroupRequest[dict[TopicPartition, int]]:
    def read(reply: Reply) -> tuple[int, dict[TopicPartition, int]]:
        error, found = request.read(reply)
        return error, {place: at.offset for place, at in found.items() if at.offset >= 0}

    request = commits(group)
    return GroupRequest(request.message, read)


def stable_offsets(group: str, topic: str, partitions: list[int]) -> GroupRequest[dict[int, int]]:
    """The error is UNSTABLE_OFFSET_COMMIT while a transaction has one of them pending (KIP-447)."""

    def read(reply: Reply) -> tuple[int, dict[int, int]]:
        fields = compact.CompactReply(reply)
        fields.numbers("i")
        found, error = {}, 0
        for _ in fields.partitions():
            partition, offset, _epoch = fields.numbers("iqi")
            fields.text()
            error = fields.numbers("h")[0] or error
            if offset >= 0:
                found[partition] = offset
        return fields.numbers("h")[0] or error, found

    indexes = compact.length(len(partitions)) + struct.pack(f">{len(partitions)}i", *partitions)
    topics = compact.structs([compact.string(topic) + indexes])
    body = compact.string(group) + topics + struct.pack(">?", True)
    return GroupRequest(compact.message(ApiKey.OFFSET_FETCH, 7, body), read)


def describe(group: str) -> GroupRequest[Description]:
    def read(reply: Reply) -> tuple[int, Description]:
        _count, error = reply.numbers("ih")
        _name, state, protocol_type, assignor = (reply.text() for _ in range(4))
        members = []
        for _ in reply.items():
            member_id, client_id, host = (reply.text() for _ in range(3))
            _subscription, assignment = reply.blob(), reply.blob()
            places = _read_assignment(assignment) if protocol_type == CONSUMER else []
            members.append(GroupMember(member_id, client_id, host.removeprefix("/"), places))
        return error, Description(state, assignor, members)

    return GroupRequest(Message(ApiKey.DESCRIBE_GROUPS, 0, array([string(group)])), read)


def names() -> GroupRequest[list[str]]:
    def read(reply: Reply) -> tuple[int, list[str]]:
        (error,) = reply.numbers("h")
        return error, [(reply.text(), reply.text())[0] for _ in reply.items()]

    return GroupRequest(Message(ApiKey.LIST_GROUPS, 0, b""), read)


def delete(group: str) -> GroupRequest[None]:
    def read(reply: Reply) -> tuple[int, None]:
        reply.numbers("ii")
        reply.text()
        return _only_error(reply)

    return GroupRequest(Message(ApiKey.DELETE_GROUPS, 0, array([string(group)])), read)
