import pytest

from tests.compatibility.java import Java
from tests.programs import give_up
from tinylog_bench.peers.kafka import Kafka
from tinylog_bench.peers.system import NotInstalledError


@pytest.fixture(scope="session")
def kafka_jars():
    try:
        Kafka.install()
    except NotInstalledError as error:
        give_up(str(error))


@pytest.fixture
def java(kafka_jars):
    """java("org.apache.kafka.tools.TopicCommand", "--list", ...).stdout"""
    program = Java()
    yield program
    program.close()


@pytest.fixture
def brokers(shared_cluster):
    return shared_cluster.brokers
