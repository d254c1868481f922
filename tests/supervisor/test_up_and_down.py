import signal
import socket
import subprocess

from tinylog_raft.supervisor.layout import Layout, default_directory, save_layout
from tinylog_raft.testing.waiting import wait_for


def pids(local):
    return [int(node.pid_path.read_text()) for node in local.nodes()]


def running(local):
    return [node.name for node in local.nodes() if node.is_running() or node.is_watched()]


def test_up_again_starts_only_what_is_missing(tinylog, local, port):
    brokers = tinylog("cluster", "up", "--port", port).stdout
    before = pids(local)
    again = tinylog("cluster", "up", "--port", port, "--nodes", 3)
    assert (again.stdout, pids(local)) == (brokers, before)
    assert "already up" in again.stderr

    local.nodes()[2].send_signal(signal.SIGTERM)
    wait_for(lambda: not local.nodes()[2].is_watched(), "the node to stop, and stay down")
    assert running(local) == ["node1", "node2"]
    assert "Started 1 node " in tinylog("cluster", "up").stderr
    assert pids(local)[:2] == before[:2]
    assert tinylog("status", "--json").json()["healthy"]

    logs = tinylog("cluster", "logs").stdout
    assert {line.split()[0] for line in logs.splitlines()} == {"node1", "node2", "node3"}
    assert "supervisor: the node exited with 0, and stays down" in logs


def test_two_ups_at_once_make_one_cluster(tinylog, local, port):
    ups = [tinylog.start("cluster", "up", "--nodes", 1, "--port", port) for _ in range(2)]
    remarks = b"".join(up.communicate()[1] for up in ups)
    assert [up.returncode for up in ups] == [0, 0]
    assert (remarks.count(b"Started"), remarks.count(b"already up")) == (1, 1)


def test_a_directory_keeps_its_size_and_port(tinylog, local, port):
    tinylog("cluster", "up", "--nodes", 1, "--port", port)
    tinylog("cluster", "down")
    for change in ["--nodes", 2], ["--port", port + 1]:
        assert f"--nodes 1 --port {port}" in tinylog.fails("cluster", "up", *change)
    assert tinylog("cluster", "up").stdout == f"127.0.0.1:{port}\n"


def test_a_port_in_use_starts_nothing_and_is_not_remembered(tinylog, local, port):
    with socket.create_server(("127.0.0.1", port + 2)):
        assert f"port {port + 2} is in use" in tinylog.fails("cluster", "up", "--port", port)
    assert list(local.directory.iterdir()) == []


def test_one_node_that_cannot_start_is_quoted_and_the_rest_are_stopped(tinylog, local, port):
    local.directory.mkdir(parents=True)
    (local.directory / "node2").write_text("not a directory")
    line = tinylog.fails("cluster", "up", "--port", port)
    assert "node2 did not start: " in line
    assert str(local.directory / "node2") in line
    assert running(local) == []


def test_an_interrupted_up_leaves_nothing_running(tinylog, local, port):
    up = tinylog.start("cluster", "up", "--port", port)
    last = local.directory / "node3.pid"
    wait_for(lambda: last.exists() and last.read_text(), "the nodes to be spawned")
    local.nodes()[2].send_signal(signal.SIGSTOP)  # So that `up` cannot finish first.
    up.send_signal(signal.SIGINT)
    assert up.communicate() == (b"", b"")
    assert running(local) == []


def test_down_stops_a_paused_node_cleanly(tinylog, local, port):
    tinylog("cluster", "up", "--nodes", 1, "--port", port)
    local.nodes()[0].send_signal(signal.SIGSTOP)
    assert tinylog("cluster", "down").stderr.startswith("Stopped 1 node.")
    assert running(local) == []


def test_down_does_not_signal_a_recycled_pid(tinylog, local, port):
    local.directory.mkdir(parents=True)
    save_layout(local.directory, Layout(1, port))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        local.nodes()[0].pid_path.write_text(f"{bystander.pid}\n")
        assert "No cluster is running" in tinylog("cluster", "down").stderr
    assert bystander.returncode == 0


def test_without_a_cluster(tinylog, local):
    assert "No cluster is running" in tinylog("cluster", "down").stderr
    assert "holds no cluster" in tinylog.fails("cluster", "logs")
    assert not local.directory.exists()


def test_unusable_directories_and_ports(tinylog, tmp_path, port):
    (tmp_path / "cluster.json").write_text('{"nodes": "three"}')
    assert "cluster.json" in tinylog.fails("cluster", "up", "--dir", tmp_path, "--port", port)
    below_a_file = tmp_path / "cluster.json" / "data"
    assert "Not a directory" in tinylog.fails("cluster", "up", "--dir", below_a_file)
    assert "lower --port" in tinylog.fails("cluster", "up", "--port", 65535)


def test_the_default_directory_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", "relative")
    assert default_directory() == tmp_path / ".local/share/tinylog/cluster"
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert default_directory() == tmp_path / "tinylog/cluster"
