import pytest

from tinylog_raft import Client


@pytest.fixture
def log(shared_cluster):
    with Client(shared_cluster.addresses[0]) as log:
        yield log


@pytest.fixture
def group(topic_name):
    return f"group-of-{topic_name}"
