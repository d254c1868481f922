import re
import signal
from functools import partial

import pytest

from tests.supervisor.load import load
from tests.upgrade.release import RELEASES, Release
from tinylog_raft.testing.waiting import wait_for


def pids(local):
    return {node.pid_path.read_text() for node in local.nodes()}


def test_a_rolling_restart_fails_no_write(tinylog, local, port):
    brokers = tinylog("cluster", "up", "--port", port).stdout.strip()
    before = pids(local)
    with load(brokers) as writer:
        restart = tinylog.start("cluster", "restart", env={"TINYLOG_AUTO_CREATE_TOPICS": "false"})
        while restart.poll() is None:
            writer.wait_for_progress()
        assert restart.communicate() == (b"", b"Restarted 3 nodes.\n")
    logs = tinylog("cluster", "logs").stdout
    stops = re.findall(r"INFO +(stopping|stopped)$", logs, re.MULTILINE)
    assert stops == ["stopping", "stopped"] * 3
    assert not pids(local) & before
    assert all(node.is_watched() for node in local.nodes())
    assert "auto_create_topics is off" in tinylog.fails("produce", "new", input="a\n")


@pytest.mark.long
def test_a_node_that_does_not_come_back_ends_the_restart(tinylog, local, port):
    tinylog("cluster", "up", "--port", port)
    before = pids(local)
    line = tinylog.fails("cluster", "restart", env={"TINYLOG_LOG_LEVEL": "loud"})
    assert "did not start: TINYLOG_LOG_LEVEL cannot be 'loud'" in line
    assert len(pids(local) & before) == 2
    assert "Started 1 node" in tinylog("cluster", "up").stderr


def test_an_interrupted_restart_leaves_no_node_down(tinylog, local, port):
    tinylog("cluster", "up", "--nodes", 1, "--port", port)
    [node] = local.nodes()
    restart = tinylog.start("cluster", "restart")
    wait_for(lambda: " stopping\n" in node.log_path.read_text(), "the node to be stopped")
    restart.send_signal(signal.SIGINT)
    restart.wait()
    tinylog("status", "--wait", 60)
    assert node.is_watched()


def test_restart_and_scale_need_a_running_cluster(tinylog, local, port):
    assert "holds no cluster" in tinylog.fails("cluster", "restart")
    local.directory.mkdir(parents=True)
    (local.directory / "cluster.json").write_text(f'{{"nodes": 1, "port": {port}}}')
    assert "no node is running" in tinylog.fails("cluster", "scale", 3)


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("is_running", [True, False])
def test_a_cluster_that_the_release_made_is_upgraded_and_grows(
    tinylog, local, port, tmp_path, is_running
):
    released = partial(
        Release(tmp_path / "release", RELEASES[0]).python, "-m", "tinylog_cli", "cluster"
    )
    brokers = released("up", "--dir", local.directory, "--port", str(port))
    tinylog("produce", input="old\n")
    if is_running:
        assert "`tinylog cluster restart` first" in tinylog.fails("cluster", "scale", 4)
        assert "finish the upgrade first" in tinylog.fails("node", "remove", 3, "--force")
        with load(brokers):
            tinylog("cluster", "restart")
    else:
        released("down", "--dir", local.directory)
        assert tinylog("cluster", "up").stdout.strip() == brokers
    assert tinylog("cluster", "scale", 4).stdout.strip() == f"{brokers},127.0.0.1:{port + 3}"
    assert tinylog("consume", "-e").stdout == "old\n"
