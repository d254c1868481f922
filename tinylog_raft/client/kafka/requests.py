"""The Kafka requests that go to a partition's leader, each in the one version that we use."""

import random
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from tinylog_raft.client.kafka.wire import Message, Reply, array, string
from tinylog_raft.records.batch import Buffer

T = TypeVar("T")

OFFSET_OUT_OF_RANGE = 1
CORRUPT = 2
UNKNOWN_TOPIC = 3
INVALID_TOPIC = 17
NOT_AUTHORIZED = (29, 31)  # For the topic, and for a producer's id.
OUT_OF_SEQUENCE = 45
UNKNOWN_PRODUCER = 59
OFFSET_NOT_AVAILABLE = 78

# Errors that may pass, and what each means to the user if it does not.
RETRIABLE = {
    UNKNOWN_TOPIC: "its leader does not know the topic",
    5: "it has no leader",
    6: "it has no leader",
    7: "too few replicas answered in time",
    14: "the cluster is not ready",
    15: "the cluster is not ready",
    16: "its coordinator is changing",
    19: "too few replicas are in sync",
    20: "too few replicas confirmed the write",
    56: "its leader has a disk error",
    74: "its leader is changing",
    75: "its leader is changing",
    OFFSET_NOT_AVAILABLE: "its new leader has too few replicas to know where the log ends",
}

LATEST = -1
EARLIEST = -2

PARTITION_FETCH_BYTES = 1 << 20
FETCH_BYTES = 8 << 20

_CONSUMER = -1  # In place of a replica's id.
_NULL_STRING = struct.pack(">h", -1)


class Answer(NamedTuple, Generic[T]):
    partition: int
    error: int
    value: T


class Request(Protocol[T]):
    @property
    def idle_s(self) -> float:
        """How long a healthy leader may sit on it."""

    def encode(self, topic: str, partitions: list[int]) -> Message: ...

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[T]]: ...


def _one_topic(topic: str, partitions: list[bytes]) -> bytes:
    return array([string(topic) + array(partitions)])


class InitProducerId:
    """Answers with an id and an epoch. Any node would do; a leader is one that we need anyway."""

    idle_s = 0.0

    def encode(self, topic: str, partitions: list[int]) -> Message:
        return Message(22, 0, _NULL_STRING + struct.pack(">i", -1))

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[tuple[int, int]]]:
        _throttle, error, producer_id, epoch = reply.numbers("ihqh")
        return (Answer(partition, error, (producer_id, epoch)) for partition in partitions)


@dataclass
class Produce:
    """Answers with the leader's explanation, if it refuses."""

    batches: Mapping[int, Buffer]
    acks: int
    commit_timeout_s: float
    idle_s = 0.0

    def encode(self, topic: str, partitions: list[int]) -> Message:
        head = _NULL_STRING + struct.pack(">hi", self.acks, round(self.commit_timeout_s * 1000))
        items = [struct.pack(">ii", p, len(self.batches[p])) + self.batches[p] for p in partitions]
        return Message(0, 8, head + _one_topic(topic, items), is_answered=self.acks != 0)

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[str]]:
        if self.acks == 0:
            yield from (Answer(partition, 0, "") for partition in partitions)
            return
        for _ in reply.partitions():
            partition, error, _offset, _append_time, _log_start = reply.numbers("ihqqq")
            for _ in reply.items():  # Errors of single records.
                reply.numbers("i")
                reply.text()
            yield Answer(partition, error, reply.text())


@dataclass
class ListOffsets:
    """Answers with the first offset at or after a time, or None if no record is that new."""

    timestamp: int
    idle_s = 0.0

    def encode(self, topic: str, partitions: list[int]) -> Message:
        items = [struct.pack(">iq", partition, self.timestamp) for partition in partitions]
        return Message(2, 1, struct.pack(">i", _CONSUMER) + _one_topic(topic, items))

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[int | None]]:
        for _ in reply.partitions():
            partition, error, _timestamp, offset = reply.numbers("ihqq")
            yield Answer(partition, error, offset if offset >= 0 else None)


@dataclass
class EpochEnd:
    """Answers with the offset at which an epoch ends in the leader's log."""

    epoch: int
    idle_s = 0.0

    def encode(self, topic: str, partitions: list[int]) -> Message:
        items = [struct.pack(">iii", partition, -1, self.epoch) for partition in partitions]
        return Message(23, 2, _one_topic(topic, items))

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[int | None]]:
        reply.numbers("i")
        for _ in reply.partitions():
            error, partition, _epoch, end_offset = reply.numbers("hiiq")
            yield Answer(partition, error, end_offset if end_offset >= 0 else None)


@dataclass
class Fetch:
    """Answers with batches, from the one that holds the offset."""

    offsets: Mapping[int, int]
    known_ends: Mapping[int, int]
    idle_s: float

    def encode(self, topic: str, partitions: list[int]) -> Message:
        wait_ms = round(self.idle_s * 1000)
        head = struct.pack(">iiiibii", _CONSUMER, wait_ms, 1, FETCH_BYTES, 0, 0, -1)
        # In a fixed order, busy partitions at the front would use up every reply.
        items = [
            struct.pack(">iiqqi", partition, -1, self.offsets[partition], -1, PARTITION_FETCH_BYTES)
            for partition in random.sample(partitions, len(partitions))
        ]
        return Message(1, 10, head + _one_topic(topic, items) + array([]))

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[memoryview]]:
        reply.numbers("ihi")  # The throttle time and the fetch session, of which we have none.
        for _ in reply.partitions():
            partition, error, high_watermark, _stable, _log_start = reply.numbers("ihqqq")
            reply.skip_array(16)  # Aborted transactions.
            batches = reply.blob()
            # Records that were once committed are being held back: this wait has to time out.
            if not error and not batches and high_watermark < self.known_ends[partition]:
                error = OFFSET_NOT_AVAILABLE
            yield Answer(partition, error, batches)
