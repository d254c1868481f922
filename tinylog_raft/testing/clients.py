"""Kafka clients that record everything they do and see in the history."""

import random
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition

from tinylog_raft.testing.history import Acknowledged, Failed, HistoryWriter, Problem, Read, Seek

PADDING_BYTES_MAX = 200
READER_CONFIG = {
    "enable.auto.commit": False,
    "auto.offset.reset": "error",
    "check.crcs": True,
    "isolation.level": "read_committed",
}

_DAMAGED = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION}
_POSITION_GONE = {KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION}


def value_of(record: int) -> bytes:
    """Build a record's value. Every byte follows from its number, so a reader can detect damage."""
    label = b"%d " % record
    return label + (label * PADDING_BYTES_MAX)[: record * 37 % PADDING_BYTES_MAX]


def record_in(value: bytes | None) -> int | None:
    digits = (value or b"")[:20].partition(b" ")[0]
    return int(digits) if digits.isdigit() and value == value_of(int(digits)) else None


def note_damage(reader: str, message: Message, history: HistoryWriter) -> None:
    """Record a consumer's error, unless it is one that passes."""
    if (error := message.error()) and error.code() in _DAMAGED | _POSITION_GONE:
        history.add(Problem(f"{reader}, partition {message.partition()}: {error.str()}"))


class RecordingProducer:
    """Sends numbered records idempotently, retries them for ever, and records each outcome."""

    def __init__(
        self, name: str, topic: str, config: dict[str, Any], history: HistoryWriter
    ) -> None:
        self.name = name
        self.acknowledged = 0
        self.unanswered = 0
        self.last_acknowledged: dict[int, int] = {}  # A record for each partition.
        self._topic = topic
        self._history = history
        self._producer = Producer(
            config | {"client.id": name, "enable.idempotence": True, "message.timeout.ms": 0}
        )

    def send(self, partition: int) -> int:
        """Send a record, and return its number."""
        record = self._history.add_sent(self.name, partition, ordered=True)
        self._producer.produce(
            self._topic,
            value_of(record),
            partition=partition,
            on_delivery=partial(self._on_delivery, record, partition),
        )
        self.unanswered += 1
        return record

    def poll(self) -> None:
        self._producer.poll(0)

    def close(self) -> None:
        self._producer.purge()
        self._producer.flush(1)

    def _on_delivery(
        self, record: int, partition: int, error: KafkaError | None, message: Message
    ) -> None:
        self.unanswered -= 1
        if error is None:
            self.acknowledged += 1
            self.last_acknowledged[partition] = record
            offset = message.offset()
            known = offset if offset is not None and offset >= 0 else None
            self._history.add(Acknowledged(record, partition, known))
        else:
            # After a retry, the last answer says nothing about the attempts before it.
            self._history.add(Failed(record, error.name(), definite=False))


class RecordingReader:
    """Reads assigned partitions, and records each seek, each read and any damage."""

    def __init__(
        self, name: str, topic: str, config: dict[str, Any], history: HistoryWriter
    ) -> None:
        self.name = name
        self.positions: Counter[int] = Counter()
        self._topic = topic
        self._history = history
        self._consumer = Consumer(config | READER_CONFIG | {"client.id": name, "group.id": name})

    def seek(self, offsets: Mapping[int, int]) -> None:
        """Read these partitions, and no others, from these offsets."""
        for partition, offset in offsets.items():
            self._history.add(Seek(self.name, partition, offset))
        self.positions = Counter(offsets)
        self._consumer.assign([TopicPartition(self._topic, *place) for place in offsets.items()])

    def seek_anywhere(self, ends: Mapping[int, int], rng: random.Random) -> None:
        partition = rng.choice(list(ends))
        self.seek({partition: rng.randint(0, ends[partition])})

    def poll(self, timeout_s: float) -> list[Read]:
        """Read for up to `timeout_s`, and return what was read."""
        reads: list[Read] = []
        runs: dict[int, Read] = {}
        for message in self._consumer.consume(500, timeout_s):
            partition, offset = message.partition(), message.offset()
            if message.error():
                note_damage(self.name, message, self._history)
                continue
            if partition is None or offset is None:
                continue
            if partition not in runs or offset != self.positions[partition]:
                runs[partition] = Read(self.name, partition, offset, [])
                reads.append(runs[partition])
            runs[partition].records.append(record_in(message.value()))
            self.positions[partition] = offset + 1
        for read in reads:
            self._history.add(read)
        return reads

    def close(self) -> None:
        self._consumer.close()
