"""confluent-kafka writes numbered records; kcat reads them back."""

import threading
from collections import defaultdict
from itertools import zip_longest

from confluent_kafka import Producer

from tinylog_raft.testing.waiting import wait_for

MODES = ["isr", "majority"]
_IN_FLIGHT_MAX = 300


class Writer:
    """Writes to every partition of the topics from a thread, until its `with` block ends."""

    def __init__(self, cluster, topics, partitions=1, **config):
        self.places = [(topic, index) for topic in topics for index in range(partitions)]
        self.sent = defaultdict(int)
        self.acknowledged = defaultdict(list)  # (offset, number) pairs.
        self.failures = []
        self._cluster = cluster
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._producer = Producer(
            {
                "bootstrap.servers": cluster.brokers,
                "enable.idempotence": True,
                "acks": "all",
                "message.timeout.ms": 0,
                "linger.ms": 1,
                "socket.timeout.ms": 2000,
                "socket.connection.setup.timeout.ms": 2000,
                "topic.metadata.refresh.interval.ms": 1000,
                "reconnect.backoff.max.ms": 200,
                "retry.backoff.max.ms": 200,
                "log_level": 2,
                "on_delivery": self._on_delivery,
            }
            | {name.replace("_", "."): value for name, value in config.items()}
        )

    def __enter__(self):
        self._thread.start()
        self.wait_for_progress()
        return self

    def __exit__(self, failure, *_):
        self._stopping.set()
        self._thread.join()
        if failure:
            self._producer.purge()
        else:
            assert self._producer.flush(60) == 0

    def _run(self):
        while not self._stopping.wait(0.002):
            self._producer.poll(0)
            for place in self.places:
                if self.sent[place] - len(self.acknowledged[place]) < _IN_FLIGHT_MAX:
                    self._producer.produce(place[0], b"%d" % self.sent[place], partition=place[1])
                    self.sent[place] += 1

    def _on_delivery(self, error, message):
        if error:
            self.failures.append(error)
        else:
            place = message.topic(), message.partition()
            self.acknowledged[place].append((message.offset(), int(message.value())))

    def wait_for_progress(self):
        """Wait until each partition has acknowledged a record that was sent after this call."""
        goals = {place: self.sent[place] + 1 for place in self.places}

        def progressed():
            assert not self.failures
            self._cluster.check_no_node_exited()
            return all(len(self.acknowledged[place]) > goals[place] for place in goals)

        wait_for(progressed, "acknowledgements")

    def check(self, kcat):
        """Check that each record is stored once, in order, at its acknowledged offset."""
        assert not self.failures
        for place in self.places:
            expected = [(number, number) for number in range(self.sent[place])]
            found = [(at, int(value)) for at, value in read(kcat, self._cluster, *place)]
            for name, pairs in [("acknowledged", self.acknowledged[place]), ("read", found)]:
                check_same(f"{place}: {name}", pairs, expected)


def check_same(what, found, expected):
    wrong = [pair for pair in zip_longest(found, expected) if pair[0] != pair[1]]
    assert not wrong, f"{what} {wrong[0][0]} instead of {wrong[0][1]}"


def read(kcat, cluster, topic, partition=0):
    """All of a partition, as (offset, value) pairs."""
    brokers = ",".join(node.address for node in cluster.nodes if node.responsive)
    options = ("-X", "check.crcs=true", "-X", "fetch.wait.max.ms=20", "-f", "%o %s\n")
    lines = kcat("-C", "-b", brokers, "-t", topic, "-p", partition, "-e", *options).stdout_bytes
    return [(int(line.split()[0]), line.split()[1]) for line in lines.splitlines()]


def topic_per_mode(cluster, partitions=1, **config):
    for mode in MODES:
        cluster.create_topic(mode, partitions, commit=mode, **config)
    return MODES


def append(cluster, topic, *values, partition=0):
    """Write each value as a batch and wait for its ack. Return (offset, value) pairs."""
    producer = Producer({"bootstrap.servers": cluster.brokers, "enable.idempotence": True})
    written = []

    def on_delivery(error, message):
        assert error is None
        written.append((message.offset(), message.value()))

    for value in values:
        producer.produce(topic, value, partition=partition, on_delivery=on_delivery)
        assert producer.flush(60) == 0
    return written


def settled_leader(cluster, topic):
    """Wait until the preferred leader leads, and return it. Any other would soon transfer to it."""
    preferred = cluster.node(cluster.partition(topic)["replicas"][0])
    wait_for(lambda: cluster.leader(topic) is preferred, "the preferred leader")
    return preferred


def topic_led_by(cluster, node, name, **config):
    """Creates topics until placement gives one to this node."""
    for number in range(2 * len(cluster.nodes)):
        cluster.create_topic(f"{name}{number}", **config)
        if cluster.leader(f"{name}{number}") is node:
            return f"{name}{number}"
    raise AssertionError(f"{node} is given no partition")
