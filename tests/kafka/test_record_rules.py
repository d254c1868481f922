"""A topic's timestamp type and bounds, as real clients see them."""

import time

import pytest
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, KafkaError, Producer

from tests.kafka.wire import batch, batches_in
from tinylog_raft import Client
from tinylog_raft.errors import InvalidBatchError
from tinylog_raft.testing.waiting import wait_for

HOUR = 3_600_000


def date_ms():
    return time.time_ns() // 1_000_000


def deliver(brokers, topic, timestamp):
    """Return the error and the message of the delivery report."""
    reports = []
    producer = Producer({"bootstrap.servers": brokers, "compression.type": "lz4"})
    value = b"squeeze me " * 50
    producer.produce(topic, value, timestamp=timestamp, on_delivery=lambda *r: reports.append(r))
    assert producer.flush(60) == 0
    return reports[0]


def test_the_append_time_replaces_the_producers(single, kafka, topic):
    single.admin.alter_topic(topic, {"timestamp_type": "LogAppendTime", "timestamp_before_max": 1})
    before = date_ms()
    _, message = deliver(single.brokers, topic, 10)
    kind, stamp = message.timestamp()
    assert kind == TIMESTAMP_LOG_APPEND_TIME
    assert before <= stamp <= date_ms()
    assert [r.timestamp for stored in batches_in(kafka.read(topic)) for r in stored] == [stamp]
    found = kafka.find(topic, 11)
    assert (found.offset, found.timestamp) == (0, stamp)
    with Client(single.brokers) as client:
        assert [record.timestamp for record in client.read(topic)] == [stamp]


def test_a_retry_gets_the_append_time_of_its_original(single, kafka, topic):
    single.admin.alter_topic(topic, {"timestamp_type": "LogAppendTime"})
    batches = [batch(b"a", producer=(7, 0, sequence)) for sequence in range(3)]
    written = []
    for each in batches:
        written.append(kafka.write(topic, each))
        wait_for(lambda: date_ms() > written[-1].log_append_time_ms > 0, "the next millisecond")
    assert [kafka.write(topic, each) for each in batches] == written


def test_timestamps_outside_the_bounds_are_refused(single, kafka, topic):
    single.admin.alter_topic(topic, {"timestamp_before_max": "1h", "timestamp_after_max": "1h"})
    now = date_ms()
    for wrong in (now - 2 * HOUR, now + 2 * HOUR):
        error, _ = deliver(single.brokers, topic, wrong)
        assert error.code() == KafkaError.INVALID_TIMESTAMP
        assert kafka.write(topic, batch(b"a", b"b", timestamps=[now, wrong])).error_code == 32
    with Client(single.brokers) as client, pytest.raises(InvalidBatchError, match="before_max"):
        client.append(topic, b"old", timestamp=10)
    written = kafka.write(topic, batch(b"a", b"b", timestamps=[now - HOUR // 2, now + HOUR // 2]))
    assert (written.error_code, written.base_offset, written.log_append_time_ms) == (0, 0, -1)
