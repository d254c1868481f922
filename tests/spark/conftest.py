import os
from unittest import mock

import pytest

from tests.spark.shuffling_query import QUICK_START
from tinylog_bench.spark import kafka_connector
from tinylog_raft import Client, TinylogError
from tinylog_raft.spark.session import start_session


@pytest.fixture(scope="session")
def kafka_settings():
    try:
        return kafka_connector.settings()
    except TinylogError as error:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(str(error))


@pytest.fixture(scope="session")
def spark(kafka_settings):
    """Start a session with two threads, which tries each task twice."""
    with mock.patch.dict(os.environ):
        session = start_session("local[2,2]", conf=kafka_settings | QUICK_START)
    yield session
    session.stop()


@pytest.fixture
def client(shared_cluster):
    with Client(shared_cluster.brokers) as client:
        yield client
