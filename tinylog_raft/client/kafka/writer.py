"""Appends records exactly once and in order.

A partition has one batch in flight, and a retry sends the same bytes, so the leader can recognise a
duplicate by its sequence number. Batches grow without a timer, because input accumulates during
each round trip.
"""

from collections import deque
from dataclasses import dataclass, field

from tinylog_raft.client.kafka.exchange import Exchange, ask_once
from tinylog_raft.client.kafka.requests import InitProducerId, Produce
from tinylog_raft.client.kafka.topic import Topic
from tinylog_raft.protocol.codes import Code
from tinylog_raft.records.batch import NO_PRODUCER, next_sequence
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.records.compression import MAX_EXPANDED_BYTES

COMMIT_TIMEOUT_MAX_S = 5.0


@dataclass
class _Partition:
    producer_epoch: int
    sequence: int = 0
    unsent: deque[list[Record]] = field(default_factory=deque)  # The first list is in flight.


class Writer:
    """An idempotent producer for one topic. With acks=0, it uses no producer id."""

    def __init__(self, topic: Topic, acks: int, compression: str) -> None:
        self.acknowledged = 0
        self._topic = topic
        self._acks = acks
        self._compression = compression
        self._producer: tuple[int, int] | None = None
        self._partitions: dict[int, _Partition] = {}

    def write(self, records: dict[int, list[Record]]) -> None:
        """Write the records, and return once all are acknowledged.

        Each record must fit in a batch by itself.
        """
        if not records:
            return
        if self._producer is None:
            self._producer = self._register(next(iter(records)))
        producer_id, first_epoch = self._producer
        batches = {}
        for number, its_records in records.items():
            partition = self._partitions.setdefault(number, _Partition(first_epoch))
            partition.unsent.append(its_records)
            batches[number] = self._next_batch(producer_id, partition)

        commit_timeout_s = min(self._topic.timeout_s / 2, COMMIT_TIMEOUT_MAX_S)
        request = Produce(batches, self._acks, commit_timeout_s)
        exchange = Exchange(self._topic, request, list(batches))
        for number, error, explanation in exchange:
            self._settle(number, error, explanation)
            if self._partitions[number].unsent:
                batches[number] = self._next_batch(producer_id, self._partitions[number])
            else:
                exchange.finish(number)

    def _register(self, partition: int) -> tuple[int, int]:
        # With no acks, one lost batch would silently put all later ones out of sequence.
        if self._acks == 0:
            return NO_PRODUCER, -1
        return ask_once(self._topic, InitProducerId(), [partition])[partition]

    def _settle(self, number: int, error: int, explanation: str) -> None:
        partition = self._partitions[number]
        if not error:
            count = len(partition.unsent.popleft())
            self.acknowledged += count
            partition.sequence = next_sequence(partition.sequence, count)
        elif error == Code.UNKNOWN_PRODUCER_ID and partition.sequence:
            # The leader forgot this producer while it was idle. Start again in a new epoch
            # (KIP-360).
            partition.producer_epoch += 1
            partition.sequence = 0
        elif error == Code.OUT_OF_ORDER_SEQUENCE_NUMBER:
            explanation = (
                "records that it acknowledged earlier are gone, as can happen with --acks 1, "
                "an unclean election or a recreated topic"
            )
            raise self._topic.refused(number, error, explanation)
        else:
            raise self._topic.refused(number, error, explanation)

    def _next_batch(self, producer_id: int, partition: _Partition) -> bytearray:
        """Encode the first unsent records, halving them until they fit."""
        limit = self._topic.max_batch_bytes

        def encode(records: list[Record], compression: str) -> bytearray:
            return encode_batch(
                records,
                compression=compression,
                producer_id=producer_id,
                producer_epoch=partition.producer_epoch,
                base_sequence=-1 if producer_id == NO_PRODUCER else partition.sequence,
            )

        while len(batch := encode(records := partition.unsent[0], "none")) > limit:
            half = len(records) // 2
            partition.unsent[0] = records[half:]
            partition.unsent.appendleft(records[:half])
        if self._compression == "none" or len(batch) > MAX_EXPANDED_BYTES:
            return batch
        compressed = encode(records, self._compression)
        return compressed if len(compressed) <= limit else batch
