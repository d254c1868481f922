"""A Kafka Streams application with a versioned store, a join and a window."""

import shutil
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from confluent_kafka import Producer

from tests.compatibility.java import OPTIONS
from tests.programs import Program
from tinylog_bench.peers.kafka import VERSION
from tinylog_raft import Client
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
