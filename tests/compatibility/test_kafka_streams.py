"""Of these Kafka Streams applications, one has a versioned store, a join and a window."""

import itertools
import json
import shutil
import signal
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from confluent_kafka import Producer

from tests.compatibility.broker import Broker
from tests.compatibility.java import OPTIONS
from tests.programs import Program
from tinylog_bench.peers.kafka import VERSION
from tinylog_raft import Client
from tinylog_raft.client import routes
from tinylog_raft.testing.waiting import wait_for

SOURCE = Path(__file__).with_name("streams")
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
MINUTE = 60_000
PARTITIONS = 2
WAIT_S = 150


@pytest.fixture
def streams_jars(kafka_jars):
    """Maven keeps what it has downloaded, so only the first run needs the network."""
    with tempfile.TemporaryDirectory() as directory:
        pom = shutil.copy(SOURCE / "pom.xml", directory)
        options = [f"-Dkafka.version={VERSION}", "-DoutputDirectory=jars", "-DincludeScope=runtime"]
        Program("mvn")("--batch-mode", "-q", "-f", pom, COPY_JARS, *options, timeout=300)
        yield f"{directory}/jars/*"


@pytest.mark.long
@pytest.mark.timeout(800)
def test_a_window_a_join_and_a_versioned_store(streams_jars, cluster, tmp_path):
    for topic in ("prices", "orders", "revenue"):
        cluster.create_topic(topic, PARTITIONS)
    start = (int(time.time() * 1000) // MINUTE - 10) * MINUTE
    producer = Producer({"bootstrap.servers": cluster.brokers})

    def send(topic, *rows):
        for second, key, value in rows:
            producer.produce(topic, value, key, timestamp=start + 1000 * second)
        assert producer.flush(WAIT_S) == 0

    @contextmanager
    def running(name):
        """Each run has an empty state directory, so it restores its stores from their topics."""
        arguments = (SOURCE / "Revenue.java", cluster.brokers, tmp_path / name)
        with closing(Program("java")) as java, (tmp_path / f"{name}.log").open("w") as log:
            process = java.start("-cp", streams_jars, *OPTIONS, *arguments, stderr=log)
            yield process
            process.communicate(timeout=WAIT_S)
            assert process.returncode == 0, Path(log.name).read_text()

    def wait_for_sums(process, sums):
        wanted = {f"{name}@{start + minute * MINUTE}": total for name, minute, total in sums}

        def has_them():
            assert process.poll() is None, [log.read_text() for log in tmp_path.glob("*.log")]
            records = [r for p in range(PARTITIONS) for r in client.read("revenue", partition=p)]
            return {record.key.decode(): int(record.value) for record in records} == wanted

        wait_for(has_them, f"the sums {wanted}", WAIT_S)

    with Client(cluster.brokers) as client:
        send("prices", (0, "tea", "1"), (0, "jam", "100"), (70, "tea", "10"))
        send("orders", (5, "tea", "ann"), (6, "jam", "ann"), (7, "tea", "bob"), (80, "tea", "ann"))
        with running("first") as process:
            wait_for_sums(process, [("ann", 0, 101), ("bob", 0, 1), ("ann", 1, 10)])
        changelog = cluster.admin.describe_topic("revenue-price-history-changelog")["config"]
        assert (changelog["cleanup"], changelog["min_compaction_lag"]) == ("compact", "25h")

        cluster.leader("revenue-sums-changelog").kill()
        send("orders", (8, "tea", "bob"), (90, "tea", "ann"))  # The first has the old price.
        with running("second") as process:
            wait_for_sums(process, [("ann", 0, 101), ("bob", 0, 2), ("ann", 1, 20)])


@pytest.mark.long
@pytest.mark.timeout(900)
def test_exact_counts_through_a_killed_instance_and_a_killed_node(streams_jars, cluster, tmp_path):
    for topic in ("words", "counts"):
        cluster.create_topic(topic, 3)
    producer = Producer({"bootstrap.servers": cluster.brokers, "enable.idempotence": True})
    sent, words, running = Counter(), itertools.cycle("abcdefg"), []

    def start(name):
        with (tmp_path / f"{name}.log").open("a") as log:
            arguments = (SOURCE / "Counts.java", cluster.brokers, tmp_path / name)
            running.append(java.start("-cp", streams_jars, *OPTIONS, *arguments, stderr=log))

    def counts():
        assert all(process.poll() is None for process in running), [
            log.read_text() for log in tmp_path.glob("*.log")
        ]
        found = defaultdict(list)
        for record in client.read_all("counts"):
            found[record.key.decode()].append(int(record.value))
        return found

    def feed_until(condition, what):
        def feed():
            for word in itertools.islice(words, 10):
                producer.produce("words", word, partition=sent.total() % 3)
                sent[word] += 1
            return condition()

        wait_for(feed, what, WAIT_S)

    def keep_up():
        goal = sent + Counter("abcdefg" * 20)
        feed_until(lambda: Counter({w: len(c) for w, c in counts().items()}) >= goal, "counts")

    def open_transactions():
        listed = cluster.admin.request(*routes.LIST_TRANSACTIONS)["transactions"]
        return [each for each in listed if each["state"] == "Ongoing"]

    def kill_within_a_transaction():
        """The instance is first paused, to see that it will leave a transaction open."""
        running[0].send_signal(signal.SIGSTOP)
        own = json.loads(next((tmp_path / "first").glob("*/*process-metadata")).read_text())
        ages = [t["open_for_ms"] for t in open_transactions() if own["processId"] in t["id"]]
        if ages and ages[0] > 1000:
            running.pop(0).kill()
            return True
        if not ages:
            running[0].send_signal(signal.SIGCONT)
        return False

    with Client(cluster.brokers) as client, closing(Program("java")) as java:
        start("first")
        start("second")
        keep_up()
        feed_until(kill_within_a_transaction, "an open transaction")
        keep_up()
        start("first")
        feed_until(lambda: len(open_transactions()) == 2, "both instances to work")
        with Broker(cluster.addresses[0]) as b:
            name = wait_for(open_transactions, "a transaction")[0]["id"]
            node = cluster.node(b.coordinator(name, key_type=1).node_id)
        node.kill()
        keep_up()
        node.start()
        keep_up()

        assert producer.flush(WAIT_S) == 0
        wait_for(lambda: all(counts()[w][-1] >= sent[w] for w in sent), "the totals", WAIT_S)
        assert counts() == {word: list(range(1, total + 1)) for word, total in sent.items()}
