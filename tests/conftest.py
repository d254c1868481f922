"""Fixtures for tests that use real nodes and real clients."""

import itertools
import signal
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.programs import Program, require
from tinylog_raft.testing.cluster import Cluster

CLUSTERS = pytest.StashKey[list[Cluster]]()
_topic_numbers = itertools.count(1)


def pytest_configure():
    # A shell starts background jobs with Ctrl-C ignored, and the programs under test inherit that.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_make_parametrize_id(val, argname):
    # Encoded bytes can hold the time, as gzip's do, and every worker must collect the same names.
    return argname if isinstance(val, bytes) else None


@pytest.fixture
def make_cluster(request, tmp_path):
    """make_cluster(size=3, settings={"auto_create_topics": "false"}, start=True)"""
    numbers = itertools.count(1)
    with ExitStack() as clusters:

        def make(size=3, settings=None, start=True):
            cluster = Cluster(tmp_path / f"cluster{next(numbers)}", size, settings)
            clusters.callback(_fail_on_traceback, cluster, _log_lengths(cluster))
            clusters.callback(cluster.close)
            request.node.stash.setdefault(CLUSTERS, []).append(cluster)
            if start:
                cluster.start()
                cluster.wait_healthy()
            return cluster

        yield make


@pytest.fixture
def cluster(make_cluster):
    """Three healthy nodes, for this test alone."""
    return make_cluster()


@pytest.fixture(scope="session")
def _session_cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("shared-cluster"))
    yield cluster
    cluster.close()


@pytest.fixture
def shared_cluster(request, _session_cluster):
    """Three healthy nodes that other tests use too. Keep to your own topics, and harm no node."""
    request.node.stash.setdefault(CLUSTERS, []).append(_session_cluster)
    seen = _log_lengths(_session_cluster)
    _session_cluster.start()
    _session_cluster.wait_healthy()
    yield _session_cluster
    _fail_on_traceback(_session_cluster, seen)


@pytest.fixture
def topic_name():
    """A name that no other test uses. The topic is not created."""
    return f"topic-{next(_topic_numbers)}"


@pytest.fixture
def tinylog(tmp_path):
    """The installed executable: tinylog("produce", "-b", brokers, input="a\\n").stdout"""
    program = Program(Path(sysconfig.get_path("scripts"), "tinylog"))
    program.env["XDG_DATA_HOME"] = str(tmp_path / "xdg")
    yield program
    program.close()


@pytest.fixture
def kcat():
    """Called like the `tinylog` fixture."""
    program = Program(require("kcat"))
    yield program
    program.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for cluster in item.stash.get(CLUSTERS, []):
            report.sections.append(("node logs", cluster.logs(lines=60)))
    return report


def _log_lengths(cluster):
    return {node: len(node.log()) for node in cluster.nodes}


def _fail_on_traceback(cluster, seen):
    for node in (*cluster.retired, *cluster.nodes):
        log = node.log()
        start = log.find("Traceback (most recent call last)", seen.get(node, 0))
        if start >= 0:
            pytest.fail(f"{node} logged a traceback:\n{log[start : start + 4000]}", pytrace=False)
