"""The Kafka requests of a transactional producer, in the versions of transactions v2 (KIP-890)."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tinylog_raft.client.kafka import compact
from tinylog_raft.client.kafka.compact import CompactReply
from tinylog_raft.client.kafka.group_requests import GroupRequest
from tinylog_raft.client.kafka.requests import Answer, produce_answers
from tinylog_raft.protocol.api_keys import ApiKey
from tinylog_raft.protocol.fields import Message, Reply
from tinylog_raft.protocol.groups import Caller, TopicPartition
from tinylog_raft.protocol.subscriptions import by_topic
from tinylog_raft.protocol.transactions import Producer
from tinylog_raft.records.batch import Buffer

_ACKS_ALL = -1


def _read_producer(reply: Reply) -> tuple[int, Producer]:
    _throttle, error, producer_id, epoch = CompactReply(reply).numbers("ihqh")
    return error, Producer(producer_id, epoch)


def init(name: str, timeout_s: float, known: Producer | None) -> GroupRequest[Producer]:
    """With `known`, the coordinator refuses if another producer has taken over the id (KIP-360)."""
    numbers = struct.pack(">iqh", max(round(timeout_s * 1000), 1), *known or (-1, -1))
    message = compact.message(ApiKey.INIT_PRODUCER_ID, 4, compact.string(name), numbers)
    return GroupRequest(message, _read_producer)


def end(name: str, producer: Producer, is_commit: bool) -> GroupRequest[Producer]:
    """The answer is the producer id and the epoch for the next transaction."""
    numbers = struct.pack(">qh?", *producer, is_commit)
    message = compact.message(ApiKey.END_TXN, 5, compact.string(name), numbers)
    return GroupRequest(message, _read_producer)


def commit_offsets(
    name: str, producer: Producer, group: str, caller: Caller, offsets: Mapping[TopicPartition, int]
) -> GroupRequest[None]:
    def read(reply: Reply) -> tuple[int, None]:
        fields = CompactReply(reply)
        fields.numbers("i")
        return max((fields.numbers("ih")[1] for _ in fields.partitions()), default=0), None

    def entry(topic: str, index: int) -> bytes:
        offset = offsets[TopicPartition(topic, index)]
        return struct.pack(">iqi", index, offset, -1) + compact.string("")

    topics = compact.structs(
        compact.string(topic) + compact.structs(entry(topic, index) for index in indexes)
        for topic, indexes in by_topic(offsets).items()
    )
    names = compact.string(name) + compact.string(group)
    member = struct.pack(">qhi", *producer, caller.generation) + compact.string(caller.member_id)
    message = compact.message(ApiKey.TXN_OFFSET_COMMIT, 5, names, member, compact.NULL, topics)
    return GroupRequest(message, read)


@dataclass
class Produce:
    """Appends a batch to each partition, which thereby joins the transaction.

    If the leader refuses, the answer is its explanation.
    """

    transactional_id: str
    batches: Mapping[int, Buffer]
    commit_timeout_s: float
    idle_s = 0.0

    def encode(self, topic: str, partitions: list[int]) -> Message:
        items = (struct.pack(">i", p) + compact.blob(self.batches[p]) for p in partitions)
        return compact.message(
            ApiKey.PRODUCE,
            12,
            compact.string(self.transactional_id),
            struct.pack(">hi", _ACKS_ALL, round(self.commit_timeout_s * 1000)),
            compact.structs([compact.string(topic) + compact.structs(items)]),
        )

    def decode(self, reply: Reply, partitions: list[int]) -> Iterator[Answer[str]]:
        return produce_answers(CompactReply(reply))
