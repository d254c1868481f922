from contextlib import ExitStack

import pytest

from tests.compatibility.conftest import java, kafka_jars  # noqa: F401
from tests.security.secured import SecuredCluster


@pytest.fixture(scope="session")
def _secured(tmp_path_factory):
    with SecuredCluster(tmp_path_factory.mktemp("secured")) as cluster:
        yield cluster


@pytest.fixture
def secured(_secured):
    """Three nodes that other tests use too. No secret may reach their logs."""
    yield _secured
    _secured.check_no_node_exited()
    _secured.check_logs()


@pytest.fixture
def make_secured(tmp_path):
    """make_secured(size=3, without=()), not yet started."""
    with ExitStack() as stack:

        def make(size=3, without=()):
            cluster = SecuredCluster(tmp_path / "cluster", size, without)
            stack.callback(cluster.check_logs)
            stack.callback(cluster.close)
            return cluster

        yield make
