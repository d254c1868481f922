import signal
from collections import Counter

import pytest

from tests.cluster.clients import MODES
from tests.supervisor.load import load
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.testing.waiting import wait_for


def ports_of(result):
    return [int(address.partition(":")[2]) for address in result.stdout.strip().split(",")]


def replicas_by_node(brokers):
    admin = AdminClient(brokers.split(","))
    partitions = [p for mode in MODES for p in admin.describe_topic(mode)["partitions"]]
    return Counter(node for partition in partitions for node in partition["replicas"])


def scale_under_load(tinylog, local, port, sizes):
    brokers = tinylog("cluster", "up", "--nodes", sizes[0], "--port", port).stdout.strip()
    with load(brokers) as writer:
        for size in sizes[1:]:
            assert ports_of(tinylog("cluster", "scale", size)) == list(range(port, port + size))
            held = replicas_by_node(brokers)
            assert (len(held), held.total()) == (size, 6 * min(size, 3))
            directories = sorted(path.name for path in local.directory.iterdir() if path.is_dir())
            assert directories == [f"node{number + 1}" for number in range(size)]
            writer.wait_for_progress()


@pytest.mark.long
def test_a_cluster_grows_and_shrinks_under_load(tinylog, local, port):
    scale_under_load(tinylog, local, port, [1, 4, 3])


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_cluster_takes_every_size_under_load(tinylog, local, port):
    scale_under_load(tinylog, local, port, [1, 3, 5, 3, 2, 1, 3])


@pytest.mark.long
def test_a_refused_shrink_keeps_the_node(tinylog, local, port):
    tinylog("cluster", "up", "--port", port)
    tinylog("topic", "create", "fixed", "-r", 3)
    assert "fixed" in tinylog.fails("cluster", "scale", 2)
    assert "as before" in tinylog("cluster", "scale", 3).stderr


@pytest.mark.long
def test_a_removed_node_stays_down_and_its_place_is_filled_again(tinylog, local, port):
    tinylog("cluster", "up", "--port", port)
    tinylog("produce", input="kept\n")
    first = local.nodes()[0]
    assert "no node 9" in tinylog.fails("node", "remove", 9, "--force")
    assert "--force" in tinylog.fails("node", "remove", 1, returncode=2)
    # It is the only broker that the command is given.
    assert tinylog("node", "remove", 1, "--force").stdout == "Removed node 1.\n"
    wait_for(lambda: not first.is_watched(), "the node to exit, and its watcher to give up")
    rows = tinylog("node", "list", "-b", f"127.0.0.1:{port + 1}").stdout.splitlines()
    assert [row.split()[0] for row in rows] == ["NODE", "2", "3"]

    assert ports_of(tinylog("cluster", "up")) == [port + 1, port + 2]
    assert not first.is_watched()
    assert ports_of(tinylog("cluster", "scale", 3)) == [port, port + 1, port + 2]
    assert [node["id"] for node in tinylog("node", "list", "--json").json()["nodes"]] == [2, 3, 4]
    assert len(list(local.directory.glob("node1.removed-*/identity.json"))) == 1
    assert tinylog("consume", "-e").stdout == "kept\n"


@pytest.mark.long
def test_a_node_that_was_removed_while_it_was_down_is_not_started_again(tinylog, local, port):
    tinylog("cluster", "up", "--nodes", 4, "--port", port)
    last = local.nodes()[3]
    last.watcher.send_signal(signal.SIGSTOP)
    last.send_signal(signal.SIGKILL)
    tinylog("node", "remove", 4, "--force")
    last.watcher.send_signal(signal.SIGCONT)
    wait_for(lambda: not last.is_watched(), "the watcher to give up")
    assert "exited with 1, and stays down" in last.log_path.read_text()
    tinylog("cluster", "down")
    assert ports_of(tinylog("cluster", "up")) == [port, port + 1, port + 2]
