"""A producer and a group that run on both commit modes while a local cluster is changed."""

import threading
from collections import defaultdict
from contextlib import contextmanager
from types import SimpleNamespace

from confluent_kafka import Consumer

from tests.cluster.clients import MODES, Writer, check_same
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.testing.waiting import wait_for

PARTITIONS = 3


class Group:
    def __init__(self, brokers):
        self.seen = defaultdict(list)
        self._stopping = threading.Event()
        self._consumer = Consumer(
            {
                "bootstrap.servers": brokers,
                "group.id": "readers",
                "auto.offset.reset": "earliest",
                "auto.commit.interval.ms": 200,
                "reconnect.backoff.max.ms": 200,
                "topic.metadata.refresh.interval.ms": 1000,
                "log_level": 2,
            }
        )
        self._consumer.subscribe(MODES)
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _run(self):
        while not self._stopping.is_set():
            for message in self._consumer.consume(1000, 0.1):
                if not message.error():
                    self.seen[message.topic(), message.partition()].append(int(message.value()))
        self._consumer.close()

    def close(self):
        self._stopping.set()
        self._thread.join()


@contextmanager
def load(brokers):
    """Checks on the way out that no write failed, and that the group read each once, in order."""
    admin = AdminClient(brokers.split(","))
    for mode in MODES:
        admin.create_topic(mode, PARTITIONS, config={"commit": mode})
    cluster = SimpleNamespace(brokers=brokers, check_no_node_exited=lambda: None)
    group = Group(brokers)
    try:
        with Writer(cluster, MODES, PARTITIONS) as writer:
            wait_for(lambda: len(group.seen) == len(writer.places), "the group to read")
            yield writer
            writer.wait_for_progress()
        assert writer.failures == []
        sent = {place: list(range(writer.sent[place])) for place in writer.places}
        wait_for(
            lambda: all(group.seen[place][-1] == sent[place][-1] for place in sent),
            "the group to catch up",
        )
    finally:
        group.close()
    for place, numbers in sent.items():
        check_same(f"{place}: acknowledged", writer.acknowledged[place], enumerate(numbers))
        check_same(f"{place}: read", group.seen[place], numbers)
