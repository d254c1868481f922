"""The clients of the large topic. Each holds its metadata, and asks again when leaders change."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaError, Message, Producer

from tinylog_bench.topics import BenchError, Topic, default_config
from tinylog_raft.testing.waiting import wait_for


class LargeTopicClients:
    """One producer, and a group of consumers."""

    def __init__(self, topic: Topic, consumers: int) -> None:
        self._topic = topic
        self._consumers = consumers
        # Without this setting, the producer would create the topic again after its deletion.
        config = default_config(topic.brokers) | {"allow.auto.create.topics": False}
        self._producer = Producer(config)
        self._pool = ThreadPoolExecutor(consumers)
        self._is_done = threading.Event()
        self._partitions_read: set[int | None] = set()

    def close(self) -> None:
        self._is_done.set()
        self._pool.shutdown()
        self._producer.purge()

    def write_to_each_partition(self, timeout_s: float) -> None:
        outcomes: list[KafkaError | None] = []

        def note(error: KafkaError | None, _: Message) -> None:
            outcomes.append(error)

        for partition in range(self._topic.partitions):
            self._producer.produce(self._topic.name, b"record", None, partition, note)
        wait_for(lambda: not self._producer.flush(0), "a write to each partition", timeout_s)
        for error in outcomes:
            if error is not None:
                raise BenchError(f"a write to the large topic failed: {error.str()}")

    def subscribe(self, timeout_s: float) -> None:
        """Start the consumers, and wait until they have read from every partition."""
        consuming = [self._pool.submit(self._consume) for _ in range(self._consumers)]

        def have_read() -> bool:
            for ended in filter(Future.done, consuming):
                ended.result()
            return len(self._partitions_read) == self._topic.partitions

        wait_for(have_read, "a read from each partition", timeout_s)

    def _consume(self) -> None:
        settings = {"group.id": self._topic.name, "auto.offset.reset": "earliest"}
        consumer = Consumer(default_config(self._topic.brokers) | settings)
        try:
            consumer.subscribe([self._topic.name])
            while not self._is_done.is_set():
                for message in consumer.consume(1000, 0.2):
                    if not message.error():
                        self._partitions_read.add(message.partition())
        finally:
            consumer.close()
