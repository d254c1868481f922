import pytest

from tests.kafka.wire import Connection
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture(scope="session")
def _single(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("single"), size=1) as cluster:
        yield cluster


@pytest.fixture
def single(_single):
    """A cluster of one, which other tests use too. No test may stop it or disturb it."""
    _single.start()
    _single.wait_healthy()
    [node] = _single.nodes
    seen = len(node.log())
    yield _single
    assert "Traceback" not in node.log()[seen:], node.log()[seen:][-4000:]
    assert node.admin.status()["healthy"]


@pytest.fixture
def kafka(single):
    with Connection(single.brokers) as connection:
        yield connection


@pytest.fixture
def topic(single, topic_name):
    single.create_topic(topic_name)
    with Connection(single.brokers) as kafka:  # Its leader's epoch marker has to be synced first.
        wait_for(lambda: kafka.find(topic_name, -1).error_code == 0, "the end of the log")
    return topic_name
