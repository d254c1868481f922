"""A node that cannot start says why in one line, and harms nothing."""

import json
import shutil

import pytest

from tests.cluster.clients import append, read
from tinylog_raft.testing.waiting import wait_for


def last_words(node):
    assert wait_for(lambda: node.unexpected_exit, f"{node} to give up") == 1
    node.kill()
    return node.log().splitlines()[-1]


def test_a_port_or_a_directory_in_use(make_cluster, tinylog, tmp_path, free_address):
    cluster = make_cluster(size=1)
    [node] = cluster.nodes
    line = tinylog.fails("serve", "--data-dir", tmp_path / "other", "--listen", node.listen)
    assert f"{node.listen} is in use" in line
    assert not (tmp_path / "other").exists()
    line = tinylog.fails("serve", "--data-dir", node.data_dir, "--listen", free_address())
    assert f"another node is running on {node.data_dir}" in line
    assert append(cluster, "log", b"unharmed") == [(0, b"unharmed")]


def test_a_directory_that_is_not_for_this_tinylog(tinylog, tmp_path, free_address):
    def refusal(path):
        return tinylog.fails("serve", "--data-dir", path, "--listen", free_address())

    (tmp_path / "notes.txt").write_text("mine")
    assert "holds other files" in refusal(tmp_path)
    assert "cannot use" in refusal(tmp_path / "notes.txt")
    (tmp_path / "identity.json").write_text(json.dumps({"format": 2, "shape": "unknown"}))
    assert "has data format 2, and this tinylog reads format 1; upgrade" in refusal(tmp_path)
    assert not (tmp_path / "raft").exists()


def test_a_mistyped_flag_or_setting(tinylog, tmp_path):
    assert "--data-dir" in tinylog.fails("serve", "--datadir", "d", returncode=2)
    (tmp_path / "node.toml").write_text('data_directory = "d"')
    assert "did you mean data_dir?" in tinylog.fails("serve", "--config", tmp_path / "node.toml")


def test_a_directory_that_lost_its_votes(make_cluster):
    [node] = make_cluster(size=1).nodes
    node.stop()
    shutil.rmtree(node.data_dir / "raft")
    node.start()
    assert "raft is missing" in last_words(node)


@pytest.mark.long
def test_strangers_at_a_members_address(cluster, make_cluster, tmp_path, kcat):
    written = append(cluster, "log", b"kept")
    cluster_id = cluster.admin.status()["cluster_id"]
    node, others = cluster.nodes[0], [make_cluster(size=size) for size in (1, 2)]
    node.stop()
    own_dir = node.data_dir

    for other in others:
        other.kill()
        node.data_dir = other.nodes[-1].data_dir
        node.start()
        assert f"is in another cluster, {cluster_id}; check --data-dir" in last_words(node)

    node.data_dir, node.peers = tmp_path / "empty", []
    node.start()
    assert f"is in cluster {cluster_id}, which has a member at {node.address}" in last_words(node)
    assert json.loads((node.data_dir / "identity.json").read_text())["cluster_id"] is None

    node.data_dir, node.peers = own_dir, cluster.addresses
    node.start()
    assert cluster.wait_healthy()["cluster_id"] == cluster_id
    assert read(kcat, cluster, "log") == written


def test_peers_of_two_clusters(make_cluster, tinylog, tmp_path, free_address):
    clusters = [make_cluster(size=1) for _ in range(2)]
    peers = ",".join(cluster.brokers for cluster in clusters)
    flags = ("--data-dir", tmp_path / "d", "--listen", free_address(), "--peers", peers)
    assert "--peers names nodes of different clusters" in tinylog.fails("serve", *flags)
    assert [len(cluster.admin.status()["nodes"]) for cluster in clusters] == [1, 1]


@pytest.mark.parametrize("was_up", [True, False])
def test_the_directory_of_a_removed_node(cluster, was_up):
    node = cluster.nodes[2]
    if not was_up:
        node.kill()
    cluster.remove(node)
    assert node.unexpected_exit == (0 if was_up else None)
    node.start()
    assert "node 3 was removed from cluster" in last_words(node)
    assert [member["id"] for member in cluster.wait_settled()["nodes"]] == [1, 2]
