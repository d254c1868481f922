"""The pytest fixtures. pytest loads this at every start, so the rest is imported on use."""

from collections.abc import Iterator

import pytest

from tinylog_raft import testing


@pytest.fixture
def tinylog(request: pytest.FixtureRequest) -> Iterator["testing.LocalCluster"]:
    """One new tinylog node. Give `tinylog.brokers` to any Kafka client."""
    yield from _run(request, nodes=1)


@pytest.fixture
def tinylog_cluster(request: pytest.FixtureRequest) -> Iterator["testing.LocalCluster"]:
    """Three new tinylog nodes. Each of `tinylog_cluster.nodes` can stop, be killed and restart."""
    yield from _run(request, nodes=3)


def _run(request: pytest.FixtureRequest, nodes: int) -> Iterator["testing.LocalCluster"]:
    with testing.LocalCluster(nodes) as cluster, pytest.MonkeyPatch.context() as patch:
        # A bare `Client()` or command must not reach the cluster that the developer's shell names.
        patch.setenv("TINYLOG_BROKERS", cluster.brokers)
        for name in ("TINYLOG_TLS_CA", "TINYLOG_USER", "TINYLOG_PASSWORD"):
            patch.delenv(name, raising=False)
        yield cluster
        # pytest shows this section if the test failed.
        request.node.add_report_section("teardown", "tinylog", cluster.logs())
