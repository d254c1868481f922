"""Each client's transactional producer and read_committed consumer, on their default settings."""

import pytest

from tests.compatibility.drivers import REFUSALS, Aiokafka, Confluent, JavaClient, KafkaPython
from tinylog_raft import Client
from tinylog_raft.testing.waiting import wait_for

LONG = pytest.mark.long
FENCED = "(?i)fenced|epoch"


@pytest.fixture(
    scope="module",
    params=[Confluent, KafkaPython, Aiokafka, pytest.param(JavaClient, marks=LONG)],
    ids=lambda kind: kind.__name__,
)
def driver(request):
    if request.param is JavaClient:
        request.getfixturevalue("kafka_jars")
    with request.param() as driver:
        yield driver


class Application:
    """All its producers have one transactional id. A consumer's group has its topic's name."""

    def __init__(self, driver, cluster, name):
        self.driver, self.cluster, self.name = driver, cluster, name

    def topic(self, suffix="", **config):
        self.cluster.create_topic(self.name + suffix, **config)
        return self.name + suffix

    def producer(self, timeout_ms=None):
        settings = {
            "bootstrap.servers": self.cluster.brokers,
            "transactional.id": f"{self.name}-id",
        }
        timeout = {"transaction.timeout.ms": timeout_ms} if timeout_ms else {}
        return self.driver.producer(settings | timeout)

    def consumer(self, topic):
        settings = {
            "bootstrap.servers": self.cluster.brokers,
            "group.id": topic,
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
        return self.driver.consumer(settings, topic)

    def write(self, producer, topics, *values):
        """Begin a transaction. A value's key is its first letter."""
        self.driver.begin(producer)
        for value in values:
            for topic in topics:
                self.driver.send(producer, topic, value[0], value)

    def read_to(self, consumer, position):
        values = []

        def is_there():
            values.extend(self.driver.poll(consumer))
            return self.driver.position(consumer) >= position

        wait_for(is_there, f"position {position}")
        return values


@pytest.fixture
def app(driver, shared_cluster, topic_name):
    return Application(driver, shared_cluster, topic_name)


@pytest.fixture
def log(brokers):
    with Client(brokers) as client:
        yield client


def test_commit_abort_and_offsets(driver, app, log):
    topic, other = app.topic(), app.topic("-other", commit="majority")
    producer, consumer = app.producer(), app.consumer(topic)
    app.write(producer, [topic, other], "a", "b")
    driver.commit(producer)
    assert app.read_to(consumer, 2) == ["a", "b"]

    for value, offset, end in [("c", 1, driver.commit), ("d", 2, driver.abort)]:
        app.write(producer, [topic, other], value)
        driver.send_offset(producer, consumer, topic, offset)
        end(producer)
    app.write(producer, [topic, other], "e")
    log.append(topic, "plain")
    assert app.read_to(consumer, 7) + driver.poll(consumer) == ["c"]
    assert log.committed_offsets(topic, topic) == {0: 1}
    driver.commit(producer)
    assert app.read_to(consumer, 10) == ["e", "plain"]
    wait_for(lambda: log.latest(other).value == b"e", "the last marker")
    assert [record.value for record in log.read(other)] == [b"a", b"b", b"c", b"e"]


@LONG
def test_a_new_producer_fences_the_old_one(driver, app):
    topic, old = app.topic(), app.producer()
    app.write(old, [topic], "old")
    new = app.producer()
    app.write(new, [topic], "new")
    with pytest.raises(REFUSALS, match=FENCED):
        driver.commit(old)
    driver.commit(new)
    assert app.read_to(app.consumer(topic), 4) == ["new"]


@LONG
def test_a_timeout_aborts_and_lets_readers_go_on(driver, app, log):
    topic, producer = app.topic(), app.producer(timeout_ms=4000)
    app.write(producer, [topic], "slow")
    log.append(topic, "plain")
    assert app.read_to(app.consumer(topic), 3) == ["plain"]
    with pytest.raises(REFUSALS, match=FENCED):
        driver.send(producer, topic, "l", "late")
    if isinstance(driver, JavaClient):  # With v2, the abort tells it the new epoch.
        driver.abort(producer)
    else:
        producer = app.producer()
    app.write(producer, [topic], "next")
    driver.commit(producer)
    wait_for(lambda: log.latest(topic).value == b"next", "the marker")
    assert [record.value for record in log.read(topic)] == [b"plain", b"next"]


@LONG
def test_a_compacted_topic(driver, app, log):
    topic, producer = app.topic(cleanup="compact", segment_age="100ms"), app.producer()
    for values, end in [
        (["a1", "b1"], driver.commit),
        (["a2", "c2"], driver.abort),
        (["b3"], driver.commit),
        (["a4", "b4"], driver.abort),
    ]:
        app.write(producer, [topic], *values)
        end(producer)
    wait_for(lambda: len(log.read(topic, isolation="read_uncommitted")) == 2, "compaction")
    assert app.read_to(app.consumer(topic), 11) == ["a1", "b3"]


@LONG
def test_too_long_a_timeout_is_refused(app):
    with pytest.raises(REFUSALS, match=r"(?i)timeout is larger|Invalid_?Transaction_?Timeout"):
        app.producer(timeout_ms=15 * 60_000 + 1)
