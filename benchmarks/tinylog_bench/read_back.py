"""Reads a load's records back. A figure counts only if every record is there and intact."""

from time import perf_counter

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tinylog_bench.load import NUMBER_BYTES, Load
from tinylog_bench.topics import BenchError, Topic, client_config


def read_back(topic: Topic, load: Load, sent: int, starts: list[int] | None = None) -> None:
    """Check every record.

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
    missing = sent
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
                elif value := message.value():
                    missing -= _tick_off(value, load, seen)
            if missing < missing_before:
                progressed = perf_counter()
    finally:
        consumer.close()
    if missing:
        raise BenchError(
            f"{missing:,} of {sent:,} records written with acks={load.acks} could not be read "
            f"back, the first being number {seen.index(0)}{last_error}"
        )


def _tick_off(value: bytes, load: Load, seen: bytearray) -> bool:
    """Check a record and mark it as seen. Return whether it is new."""
    number = int.from_bytes(value[:NUMBER_BYTES])
    if number >= len(seen) or value[NUMBER_BYTES:] != load.filler:
        raise BenchError("a record came back that differs from every record written")
    if seen[number]:
        if load.acks == "all":  # Only then is the producer idempotent.
            raise BenchError(f"record number {number} was written once and came back twice")
        return False
    seen[number] = 1
    return True
