"""The Kafka requests that go to a partition's leader, each in the one version that we use."""

import random
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from tinylog_raft.client.kafka.compact import CompactReply
from tinylog_raft.client.kafka.isolation import LEVELS, Fetched, Isolation
from tinylog_raft.protocol.api_keys import ApiKey
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.fields import NULL_STRING, Message, Reply, array, string
from tinylog_raft.records.batch import Buffer

T = TypeVar("T")

# These are the retriable errors. Each has the text that the user sees if it outlasts the timeout.
RETRIABLE: dict[int, str] = {
    Code.UNKNOWN_TOPIC_OR_PARTITION: "its leader does not know the topic",
    Code.LEADER_NOT_AVAILABLE: "it has no leader",
    Code.NOT_LEADER_OR_FOLLOWER: "it has no leader",
    Code.REQUEST_TIMED_OUT: "too few replicas answered in time",
    Code.COORDINATOR_LOAD_IN_PROGRESS: "the cluster is not ready",
    Code.COORDINATOR_NOT_AVAILABLE: "the cluster is not ready",
    Code.NOT_COORDINATOR: "its coordinator is changing",
    Code.NOT_ENOUGH_REPLICAS: "too few replicas are in sync",
    Code.NOT_ENOUGH_REPLICAS_AFTER_APPEND: "too few replicas confirmed the write",
    Code.CONCURRENT_TRANSACTIONS: "the last transaction is still ending",
    Code.KAFKA_STORAGE_ERROR: "its leader has a disk error",
    Code.FENCED_LEADER_EPOCH: "its leader is changing",
    Code.UNKNOWN_LEADER_EPOCH: "its leader is changing",
    Code.OFFSET_NOT_AVAILABLE: "its new leader has too few replicas to know where the log ends",
}

LATEST = -1
EARLIEST = -2

PARTITION_FETCH_BYTES = 1 << 20
FETCH_BYTES = 8 << 20

_CONSUMER = -1  # A consumer sends this in place of a replica's id.
_DELETE_TIMEOUT_MS = 10_000


class Answer(NamedTuple, Generic[T]):
    partition: int
    error: int
    value: T


class Request(Protocol[T]):
    @property
    def idle_s(self) -> float:
        """How long a healthy leader may wait before it answers."""

    def encode(self, topic: str, partitions: list[int]) -> Message: ...

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[T]]: ...


def _one_topic(topic: str, partitions: list[bytes]) -> bytes:
    return array([string(topic) + array(partitions)])


class InitProducerId:
    """Gets a producer id and an epoch.

    Any node could answer, but we ask a leader because we need one anyway.
    """

    idle_s = 0.0

    def encode(self, topic: str, partitions: list[int]) -> Message:
        return Message(ApiKey.INIT_PRODUCER_ID, 0, NULL_STRING + struct.pack(">i", -1))

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[tuple[int, int]]]:
        _throttle, error, producer_id, epoch = reply.numbers("ihqh")
        return (Answer(partition, error, (producer_id, epoch)) for partition in partitions)


@dataclass
class Produce:
    """Appends a batch to each partition. If the leader refuses, the answer is its explanation."""

    batches: Mapping[int, Buffer]
    acks: int
    commit_timeout_s: float
    idle_s = 0.0

    def encode(self, topic: str, partitions: list[int]) -> Message:
        head = NULL_STRING + struct.pack(">hi", self.acks, round(self.commit_timeout_s * 1000))
        items = [struct.pack(">ii", p, len(self.batches[p])) + self.batches[p] for p in partitions]
        return Message(
            ApiKey.PRODUCE, 8, head + _one_topic(topic, items), is_answered=self.acks != 0
        )

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[str]]:
        if self.acks == 0:
            return (Answer(partition, Code.NONE, "") for partition in partitions)
        return produce_answers(reply)


def produce_answers(reply: Reply | CompactReply) -> Iterator[Answer[str]]:
    for _ in reply.partitions():
        partition, error, _offset, _append_time, _log_start = reply.numbers("ihqqq")
        for _ in reply.items():  # Skip the errors of single records.
            reply.numbers("i")
            reply.text()
        yield Answer(partition, error, reply.text())


@dataclass
class ListOffsets:
    """Finds the first offset at or after a time. The answer is None if no record is that new."""

    timestamp: int
    isolation: Isolation = "read_committed"
    idle_s = 0.0

    def encode(self, topic: str, partitions: list[int]) -> Message:
        items = [struct.pack(">iq", partition, self.timestamp) for partition in partitions]
        head = struct.pack(">ib", _CONSUMER, LEVELS.index(self.isolation))
        return Message(ApiKey.LIST_OFFSETS, 2, head + _one_topic(topic, items))

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[int | None]]:
        reply.numbers("i")
        for _ in reply.partitions():
            partition, error, _timestamp, offset = reply.numbers("ihqq")
            yield Answer(partition, error, offset if offset >= 0 else None)


@dataclass
class EpochEnd:
    """Finds the offset at which an epoch ends in the leader's log (OffsetForLeaderEpoch)."""

    epoch: int
    idle_s = 0.0

    def encode(self, topic: str, partitions: list[int]) -> Message:
        items = [struct.pack(">iii", partition, -1, self.epoch) for partition in partitions]
        return Message(ApiKey.OFFSET_FOR_LEADER_EPOCH, 2, _one_topic(topic, items))

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[int | None]]:
        reply.numbers("i")
        for _ in reply.partitions():
            error, partition, _epoch, end_offset = reply.numbers("hiiq")
            yield Answer(partition, error, end_offset if end_offset >= 0 else None)


@dataclass
class Fetch:
    """Reads batches, starting with the one that holds each partition's offset."""

    offsets: Mapping[int, int]
    known_ends: Mapping[int, int]
    idle_s: float
    isolation: Isolation = "read_committed"

    def encode(self, topic: str, partitions: list[int]) -> Message:
        wait_ms = round(self.idle_s * 1000)
        level = LEVELS.index(self.isolation)
        head = struct.pack(">iiiibii", _CONSUMER, wait_ms, 1, FETCH_BYTES, level, 0, -1)
        # Shuffle the partitions. In a fixed order, busy ones at the front would fill every reply.
        items = [
            struct.pack(">iiqqi", partition, -1, self.offsets[partition], -1, PARTITION_FETCH_BYTES)
            for partition in random.sample(partitions, len(partitions))
        ]
        return Message(ApiKey.FETCH, 10, head + _one_topic(topic, items) + array([]))

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[Fetched]]:
        reply.numbers("ihi")  # Skip the throttle time and the fetch session, which we do not use.
        for _ in reply.partitions():
            partition, error, high_watermark, _stable, _log_start = reply.numbers("ihqqq")
            pairs = [reply.numbers("qq") for _ in reply.items()]
            aborted = [(first_offset, producer_id) for producer_id, first_offset in pairs]
            batches = reply.blob()
            # The leader is holding back records that were once committed. Treat that as a retriable
            # error, so that the wait can time out.
            if not error and not batches and high_watermark < self.known_ends[partition]:
                error = Code.OFFSET_NOT_AVAILABLE
            yield Answer(partition, error, Fetched(batches, aborted))


@dataclass
class DeleteRecords:
    """Deletes the records before an offset in each partition. The answer is the new log start."""

    before: Mapping[int, int]
    idle_s = 0.0

    def encode(self, topic: str, partitions: list[int]) -> Message:
        items = [struct.pack(">iq", partition, self.before[partition]) for partition in partitions]
        return Message(
            ApiKey.DELETE_RECORDS,
            1,
            _one_topic(topic, items) + struct.pack(">i", _DELETE_TIMEOUT_MS),
        )

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[int]]:
        reply.numbers("i")
        for _ in reply.partitions():
            partition, log_start, error = reply.numbers("iqh")
            yield Answer(partition, error, log_start)
