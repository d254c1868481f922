"""Reads a load's records back. A figure counts only if every record is there and intact."""

from collections.abc import Collection
from time import perf_counter

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tinylog_bench.load import NUMBER_BYTES, Load
from tinylog_bench.topics import BenchError, Topic, client_config


def read_back(
    topic: Topic,
    load: Load,
    sent: int,
    starts: list[int] | None = None,
    unacknowledged: Collection[int] = (),
    key: bytes | None = None,
) -> None:
    """Check every record with this key. Those with an `unacknowledged` number may be missing.

    One counts as missing once nothing new has arrived for the load's timeout.
    """
    consumer = Consumer(
        client_config(topic.brokers)
        | {
            "group.id": topic.name,  # librdkafka requires this, though no group is joined.
            "enable.auto.commit": False,
            "check.crcs": True,
            "fetch.wait.max.ms": 20,
            "fetch.queue.backoff.ms": 5,
        }
    )
    seen = bytearray(sent)
    missing = sent - len(unacknowledged)
    last_error = ""
    try:
        starts = starts or [OFFSET_BEGINNING] * topic.partitions
        consumer.assign([TopicPartition(topic.name, *place) for place in enumerate(starts)])
        progressed = perf_counter()
        while missing and perf_counter() - progressed < load.timeout_s:
            missing_before = missing
            for message in consumer.consume(min(missing, 10_000), 0.05):
                if error := message.error():
                    last_error = f"; the last error was: {error.str()}"
                elif (value := message.value()) and message.key() == key:
                    number = _tick_off(value, load, seen)
                    missing -= number is not None and number not in unacknowledged
            if missing < missing_before:
                progressed = perf_counter()
    finally:
        consumer.close()
    if missing:
        first = next(n for n in range(sent) if not seen[n] and n not in unacknowledged)
        raise BenchError(
            f"{missing:,} of {sent:,} records written with acks={load.acks} could not be read "
            f"back, the first being number {first}{last_error}"
        )


def _tick_off(value: bytes, load: Load, seen: bytearray) -> int | None:
    """Check a record and mark it as seen. Return its number if it is new."""
    number = int.from_bytes(value[:NUMBER_BYTES])
    if number >= len(seen) or value[NUMBER_BYTES:] != load.filler:
        raise BenchError("a record came back that differs from every record written")
    if seen[number]:
        if load.is_idempotent:
            raise BenchError(f"record number {number} was written once and came back twice")
        return None
    seen[number] = 1
    return number
