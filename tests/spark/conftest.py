import os
from unittest import mock

import pytest

from tinylog_raft import Client, TinylogError
from tinylog_raft.spark.session import check_installed, start_session


@pytest.fixture(scope="session")
def java():
    try:
        check_installed()
    except TinylogError as error:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(str(error))


@pytest.fixture(scope="session")
def spark(java):
    """Two threads, and two attempts at each task."""
    with mock.patch.dict(os.environ):
        session = start_session("local[2,2]", conf={"spark.sql.shuffle.partitions": "2"})
    yield session
    session.stop()


@pytest.fixture
def client(shared_cluster):
    with Client(shared_cluster.brokers) as client:
        yield client
