"""Steady work for a cluster. Each record holds the offset that it must get, and is checked."""

import contextlib
import itertools
import random
import threading
import time
from collections import Counter

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from tinylog_raft import Client

PARTITIONS = 3
KEYS = 500
SMALL = {"segment_bytes": "1MiB"}
STREAMS = {
    "by-age": SMALL | {"commit": "isr", "retention": "90s"},
    "by-size": SMALL | {"commit": "majority", "retention_bytes": "16MiB"},
}
TABLES = {
    "table-isr": SMALL | {"commit": "isr", "cleanup": "compact"},
    "table-majority": SMALL | {"commit": "majority", "cleanup": "compact", "fsync": "always"},
}
VISITS = {"visits": {"retention": "30s"}}
TOPICS = STREAMS | TABLES | VISITS
MEMBER_LIVES_S = (47, 113)


def value_at(offset):
    return b"%015d " % offset * 32


class Load:
    def __init__(self, brokers, records_per_s):
        self.faults = []
        self.sent, self.acknowledged, self.read = Counter(), Counter(), Counter()
        self.joins = self.visits = 0
        self._brokers = brokers
        self._records_per_s = records_per_s
        self._newest = {}
        self._stop_writing, self._stop_reading = threading.Event(), threading.Event()
        self._writers = [self._start(self._produce), self._start(self._visit)]
        self._readers = [self._start(self._take_part, life_s) for life_s in MEMBER_LIVES_S]

    def finish(self):
        self._stop_writing.set()
        for thread in self._writers:
            thread.join()
        streamed = Counter({at: count for at, count in self.sent.items() if at[0] in STREAMS})
        deadline = time.monotonic() + 60
        while self.read != streamed and time.monotonic() < deadline and not self.faults:
            time.sleep(0.1)
        self._stop_reading.set()
        for thread in self._readers:
            thread.join()
        if self.acknowledged != self.sent:
            self.faults.append(f"never acknowledged: {dict(self.sent - self.acknowledged)}")
        if self.read != streamed:
            self.faults.append(f"the group read {dict(self.read)} of {dict(streamed)}")
        self._check_tables()

    def _start(self, work, *arguments):
        def run():
            try:
                work(*arguments)
            except Exception as error:
                self.faults.append(f"{work.__name__} ended with {error!r}")

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _produce(self):
        config = {"enable.idempotence": True, "linger.ms": 20, "message.timeout.ms": 0}
        producer = Producer({"bootstrap.servers": self._brokers} | config)
        places = itertools.cycle(itertools.product(STREAMS | TABLES, range(PARTITIONS)))
        began, count = time.monotonic(), 0
        while not self._stop_writing.wait(0.01):
            while count < (time.monotonic() - began) * self._records_per_s:
                topic, partition = place = next(places)
                offset, key = self.sent[place], b"%d" % random.randrange(KEYS)
                producer.produce(
                    topic, value_at(offset), key, partition, on_delivery=self._on_delivery
                )
                self.sent[place] += 1
                if topic in TABLES:
                    self._newest[topic, partition, key] = offset
                count += 1
            producer.poll(0)
        producer.flush(60)

    def _on_delivery(self, error, message):
        if error:
            self.faults.append(f"a write to {message.topic()} failed: {error}")
        else:
            self.acknowledged[message.topic(), message.partition()] += 1

    def _visit(self):
        """New HTTP connections, so that what each leaves behind adds up."""
        while not self._stop_writing.wait(0.5):
            with Client(self._brokers) as client:
                client.append("visits", value := value_at(self.visits), partition=0)
                latest = client.latest("visits")
            if (latest.offset, latest.value) != (self.visits, value):
                self.faults.append(f"visit {self.visits} is at offset {latest.offset}")
            self.visits += 1

    def _take_part(self, life_s):
        """Members come and go. Each commits what it read before it gives a partition up."""
        while not self._stop_reading.is_set():
            config = {"auto.offset.reset": "earliest", "auto.commit.interval.ms": 100}
            consumer = self._consumer(config | {"heartbeat.interval.ms": 500})
            consumer.subscribe(list(STREAMS), on_assign=self._on_assign)
            deadline = time.monotonic() + life_s
            while time.monotonic() < deadline and not self._stop_reading.is_set():
                message = consumer.poll(0.1)
                if message is not None and self._is_sound(message):
                    place = message.topic(), message.partition()
                    if message.offset() != self.read[place]:
                        expected = self.read[place]
                        self.faults.append(f"{place}: read {message.offset()}, not {expected}")
                    self.read[place] = message.offset() + 1
            consumer.close()

    def _on_assign(self, consumer, places):
        self.joins += 1

    def _consumer(self, config):
        common = {"bootstrap.servers": self._brokers, "group.id": "endurance", "check.crcs": True}
        return Consumer(common | config)

    def _is_sound(self, message):
        if message.error():
            raise KafkaException(message.error())
        if message.value() != value_at(message.offset()):
            self.faults.append(f"{message.topic()} has another record at {message.offset()}")
            return False
        return True

    def _check_tables(self):
        places = [TopicPartition(t, p, 0) for t in TABLES for p in range(PARTITIONS)]
        config = {"enable.auto.commit": False, "auto.offset.reset": "earliest"}
        found, deadline = {}, time.monotonic() + 60
        with contextlib.closing(self._consumer(config)) as consumer:
            consumer.assign(places)
            while found != self._newest and time.monotonic() < deadline:
                for message in filter(self._is_sound, consumer.consume(10_000, 0.2)):
                    found[message.topic(), message.partition(), message.key()] = message.offset()
        if found != self._newest:
            self.faults.append("a compacted topic lacks the newest record of some key")
