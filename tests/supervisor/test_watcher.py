import itertools
import shutil
import signal
import socket

import psutil
import pytest

from tinylog_raft.supervisor.command import node_command
from tinylog_raft.supervisor.layout import Layout
from tinylog_raft.supervisor.logs import LogReader
from tinylog_raft.supervisor.pid_file import spawn
from tinylog_raft.supervisor.process import node_processes
from tinylog_raft.supervisor.watcher import next_pause_s
from tinylog_raft.testing.waiting import wait_for


def wait_for_line(node, text):
    wait_for(lambda: text in node.log_path.read_text(), repr(text))


def kill(node):
    pid = node.pid_path.read_text()
    node.send_signal(signal.SIGKILL)
    wait_for(lambda: not node.is_running() or node.pid_path.read_text() != pid, "its death")


@pytest.mark.long
def test_a_node_that_dies_is_started_again_until_it_can_run(tinylog, local, port):
    tinylog("cluster", "up", "--nodes", 1, "--port", port)
    tinylog("produce", input="kept\n")
    [node] = local.nodes()
    node.watcher.send_signal(signal.SIGSTOP)
    kill(node)
    with socket.create_server(("127.0.0.1", port)):
        node.watcher.send_signal(signal.SIGCONT)
        wait_for_line(node, "was ended by signal 9; starting it again in 1s")
        wait_for_line(node, "exited with 1; starting it again in 2s")
    tinylog("status", "--wait", 60)
    assert tinylog("consume", "-e").stdout == "kept\n"

    kill(node)
    tinylog("cluster", "down")
    assert not node.is_watched()
    assert not node.is_running()


def test_the_pause_doubles_to_a_limit_and_a_steady_run_resets_it():
    pauses = itertools.accumulate([0.5] * 7 + [30, 0.5], next_pause_s, initial=0)
    assert list(pauses)[1:] == [1, 2, 4, 8, 16, 30, 30, 1, 2]


def test_up_takes_over_a_node_that_an_earlier_version_started(tinylog, local, port):
    local.directory.mkdir(parents=True)
    (local.directory / "cluster.json").write_text(f'{{"nodes": 1, "port": {port}}}\n')
    [node] = local.nodes()
    command = node_command(node.data_dir, node.address, node.address, [node.address])
    with node.process.claim() as claimed:
        child = spawn(claimed, command, node.log_path)
    assert "already up" in tinylog("cluster", "up").stderr
    assert child.poll() is None

    child.kill()
    child.wait()
    tinylog("status", "--wait", 60)
    assert int(node.pid_path.read_text()) != child.pid


@pytest.mark.long
def test_a_watcher_does_not_bring_a_deleted_directory_back(tinylog, local, port):
    tinylog("cluster", "up", "--nodes", 1, "--port", port)
    [node] = local.nodes()
    node.watcher.send_signal(signal.SIGSTOP)
    kill(node)
    watcher = psutil.Process(int(node.watcher.path.read_text()))
    layout = (local.directory / "cluster.json").read_text()
    shutil.rmtree(local.directory)
    local.directory.mkdir()
    (local.directory / "cluster.json").write_text(layout)
    watcher.resume()

    def has_ended():
        try:
            return watcher.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(has_ended, "the watcher to end")
    assert [path.name for path in local.directory.iterdir()] == ["cluster.json"]


def test_logs_are_merged_by_time_and_a_half_written_line_waits(tmp_path):
    one, two = nodes = node_processes(tmp_path, Layout(2))
    one.log_path.write_text("2026-01-01 00:00:01.000 a\n    trace\n2026-01-01 00:00:03.000 c\n")
    two.log_path.write_text("2026-01-01 00:00:02.000 b\nhalf")
    reader = LogReader()

    def read():
        return [(name, line.split()[-1]) for name, line in reader.new_lines(nodes)]

    assert read() == [("node1", "a"), ("node1", "trace"), ("node2", "b"), ("node1", "c")]
    with two.log_path.open("a") as log:
        log.write("way\n")
    one.log_path.write_text("emptied\n")
    assert read() == [("node1", "emptied"), ("node2", "halfway")]
    assert read() == []


def test_the_last_words_of_a_crash_are_its_exception(tmp_path):
    [node] = node_processes(tmp_path, Layout(1))
    node.log_path.write_text("    | KeyError: 7\n    +------\nsupervisor: the node exited with 1\n")
    assert node.last_words() == "KeyError: 7"
