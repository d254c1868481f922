"""Clients keep running while their topic is deleted and created again, as they do with Kafka."""

import asyncio
import itertools

import pytest
from aiokafka import AIOKafkaProducer
from confluent_kafka import Consumer, Producer

from tinylog_raft import Client
from tinylog_raft.testing.waiting import wait_for


def recreate(cluster, topic):
    cluster.admin.delete_topic(topic)
    cluster.create_topic(topic)


def numbers_in(brokers, topic):
    with Client(brokers) as client:
        return [int(record.value) for record in client.read(topic)]


def test_a_busy_idempotent_librdkafka_producer_goes_on(shared_cluster, brokers, topic_name):
    shared_cluster.create_topic(topic_name)
    settings = {"enable.idempotence": True, "allow.auto.create.topics": False}
    producer = Producer({"bootstrap.servers": brokers} | settings)
    numbers, outcomes = itertools.count(), []

    def write(count):
        for number in itertools.islice(numbers, count):
            producer.produce(topic_name, str(number), on_delivery=lambda e, _: outcomes.append(e))
            producer.poll(0.002)

    write(20)
    wait_for(lambda: producer.poll(0.01) or outcomes, "a delivery")
    shared_cluster.admin.delete_topic(topic_name)
    write(20)
    shared_cluster.create_topic(topic_name)
    write(20)
    assert producer.flush(60) == 0
    assert outcomes == [None] * 60
    stored = numbers_in(brokers, topic_name)
    assert len(stored) >= 20
    assert stored == list(range(60 - len(stored), 60))


def test_an_idempotent_aiokafka_producer_goes_on(shared_cluster, brokers, topic_name):
    async def write():
        async with AIOKafkaProducer(bootstrap_servers=brokers, enable_idempotence=True) as producer:
            await producer.send_and_wait(topic_name, b"0")
            await asyncio.to_thread(recreate, shared_cluster, topic_name)
            for value in (b"1", b"2"):
                await producer.send_and_wait(topic_name, value)

    shared_cluster.create_topic(topic_name)
    asyncio.run(write())
    assert numbers_in(brokers, topic_name) == [1, 2]


@pytest.mark.long
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_librdkafka_follows_a_topic_that_had_a_failover(make_cluster, protocol):
    cluster = make_cluster(size=3)
    cluster.create_topic("t")
    cluster.leader("t").restart()
    cluster.wait_healthy()
    assert cluster.partition("t")["epoch"] > 1
    settings = {"bootstrap.servers": cluster.brokers, "allow.auto.create.topics": False}
    producer = Producer(settings)
    group = {"group.id": "g", "group.protocol": protocol, "auto.offset.reset": "earliest"}
    consumer = Consumer(settings | group)
    consumer.subscribe(["t"])

    def next_value():
        message = consumer.poll(0.1)
        return message is not None and not message.error() and message.value()

    def pass_on(*values):
        for value in values:
            producer.produce("t", value)
        assert producer.flush(20) == 0
        assert tuple(wait_for(next_value, "a record", 20) for _ in values) == values

    pass_on(b"a", b"b", b"c")
    recreate(cluster, "t")
    pass_on(b"d")
    pass_on(b"e")
    consumer.close()
