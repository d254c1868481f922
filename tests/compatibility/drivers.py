"""Four clients behind the same calls. Each uses partition 0, and waits for every record it sends.

A driver's `producer` and `consumer` return a handle, which its other methods take. Settings have
Java's names.
"""

import asyncio
import itertools
import subprocess
from contextlib import ExitStack
from pathlib import Path

import aiokafka
import confluent_kafka
import kafka

from tests.compatibility.java import Java
from tests.compatibility.records import WAIT_S


class JavaError(Exception):
    pass


REFUSALS = (
    JavaError,
    aiokafka.errors.KafkaError,
    confluent_kafka.KafkaException,
    kafka.errors.KafkaError,
)


def keywords(settings):
    return {name.replace(".", "_"): value for name, value in settings.items()}


class Driver(ExitStack):
    def begin(self, producer):
        producer.begin_transaction()

    def commit(self, producer):
        producer.commit_transaction()

    def abort(self, producer):
        producer.abort_transaction()


class Confluent(Driver):
    init_timeout_s = WAIT_S

    def producer(self, settings):
        producer = confluent_kafka.Producer(settings)
        self.callback(producer.purge)
        producer.init_transactions(self.init_timeout_s)
        return producer

    def consumer(self, settings, topic):
        consumer = confluent_kafka.Consumer(settings)
        self.callback(consumer.close)
        consumer.subscribe([topic])
        return consumer

    def send(self, producer, topic, key, value):
        errors = []
        producer.produce(topic, value, key, 0, lambda error, _: errors.append(error and str(error)))
        try:
            producer.flush(WAIT_S)
        except SystemError as error:  # The library may run the callback with a fatal error pending.
            raise error.__cause__ from None
        if errors != [None]:
            if "_PURGE_QUEUE" in str(errors):
                producer.commit_transaction(WAIT_S)  # This raises the error that caused the purge.
            raise confluent_kafka.KafkaException(*errors)

    def send_offset(self, producer, consumer, topic, offset):
        offsets = [confluent_kafka.TopicPartition(topic, 0, offset)]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())

    def poll(self, consumer):
        return [message.value().decode() for message in consumer.consume(100, 0.1)]

    def position(self, consumer):
        return sum(each.offset for each in consumer.position(consumer.assignment()))


class KafkaPython(Driver):
    def producer(self, settings):
        producer = kafka.KafkaProducer(**keywords(settings))
        self.callback(producer.close, 0)
        producer.init_transactions()
        return producer

    def consumer(self, settings, topic):
        consumer = kafka.KafkaConsumer(topic, **keywords(settings))
        self.callback(consumer.close)
        return consumer

    def send(self, producer, topic, key, value):
        producer.send(topic, value.encode(), key.encode(), partition=0).get(WAIT_S)

    def send_offset(self, producer, consumer, topic, offset):
        offsets = {kafka.TopicPartition(topic, 0): kafka.OffsetAndMetadata(offset, "", -1)}
        producer.send_offsets_to_transaction(offsets, consumer.group_metadata())

    def poll(self, consumer):
        return [r.value.decode() for records in consumer.poll(100).values() for r in records]

    def position(self, consumer):
        return sum(map(consumer.position, consumer.assignment()))


class Aiokafka(Driver):
    def __init__(self):
        super().__init__()
        self._run = self.enter_context(asyncio.Runner()).run
        self._groups = {}

    def _start(self, kind, *topics, **settings):
        async def start():
            client = kind(*topics, **settings)
            self.callback(lambda: self._run(client.stop()))
            await client.start()
            return client

        return self._run(start())

    def producer(self, settings):
        return self._start(aiokafka.AIOKafkaProducer, **keywords(settings))

    def consumer(self, settings, topic):
        consumer = self._start(aiokafka.AIOKafkaConsumer, topic, **keywords(settings))
        self._groups[consumer] = settings["group.id"]
        return consumer

    def begin(self, producer):
        self._run(producer.begin_transaction())

    def send(self, producer, topic, key, value):
        self._run(producer.send_and_wait(topic, value.encode(), key.encode(), 0))

    def send_offset(self, producer, consumer, topic, offset):
        offsets = {aiokafka.TopicPartition(topic, 0): offset}
        self._run(producer.send_offsets_to_transaction(offsets, self._groups[consumer]))

    def commit(self, producer):
        self._run(producer.commit_transaction())

    def abort(self, producer):
        self._run(producer.abort_transaction())

    def poll(self, consumer):
        found = self._run(consumer.getmany(timeout_ms=100))
        return [record.value.decode() for records in found.values() for record in records]

    def position(self, consumer):
        return sum(self._run(consumer.position(each)) for each in consumer.assignment())


class JavaClient(Driver):
    def __init__(self):
        super().__init__()
        java, source = Java(), Path(__file__).with_name("Driven.java")
        self.callback(java.close)
        options = {"stderr": subprocess.DEVNULL, "text": True, "bufsize": 1}
        self._process = java.start(*java.options, source, **options)
        self._handles = itertools.count()

    def _call(self, *words):
        print(*words, file=self._process.stdin)
        answer = self._process.stdout.readline()
        if not answer.startswith("OK"):
            raise JavaError(answer)
        return answer.split()[1:]

    def _new(self, kind, settings):
        handle = next(self._handles)
        self._call(kind, handle, *(f"{name}={value}" for name, value in settings.items()))
        return handle

    def producer(self, settings):
        return self._new("producer", settings)

    def consumer(self, settings, topic):
        self._call("subscribe", handle := self._new("consumer", settings), topic)
        return handle

    def begin(self, producer):
        self._call("begin", producer)

    def send(self, producer, topic, key, value):
        self._call("send", producer, topic, key, value)

    def send_offset(self, producer, consumer, topic, offset):
        self._call("offset", producer, consumer, topic, offset)

    def commit(self, producer):
        self._call("commit", producer)

    def abort(self, producer):
        self._call("abort", producer)

    def poll(self, consumer):
        return self._call("poll", consumer)

    def position(self, consumer):
        return int(*self._call("position", consumer))
