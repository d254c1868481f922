import resource

import pytest

from tests.limits.capped import cap
from tests.security.conftest import make_secured  # noqa: F401
from tinylog_raft.testing.cluster import Cluster


@pytest.fixture(scope="session")
def _capped(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("capped"), size=1) as cluster:
        yield cap(cluster)


@pytest.fixture
def single(_capped):
    """A cluster of one with a cap on its memory, which other tests use too."""
    [node] = _capped.nodes
    seen = len(node.log())
    yield _capped
    assert "Traceback" not in node.log()[seen:], node.log()[seen:][-4000:]
    assert node.admin.status()["healthy"]


@pytest.fixture
def topic(single, topic_name):
    single.create_topic(topic_name, max_batch_bytes="64MiB", fsync="never")
    yield topic_name
    single.admin.delete_topic(topic_name)


@pytest.fixture
def _many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 6000), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
