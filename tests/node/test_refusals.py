"""A node that cannot start says why in one line, and harms nothing."""

import json
import shutil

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

    node.data_dir = tmp_path / "empty"
    node.start()
    assert "nodes cannot be added yet" in last_words(node)
    assert json.loads((node.data_dir / "identity.json").read_text())["cluster_id"] is None

    node.data_dir, node.peers = own_dir, cluster.addresses
    node.start()
    assert cluster.wait_healthy()["cluster_id"] == cluster_id
    assert read(kcat, cluster, "log") == written


def test_an_empty_newcomer_does_not_found_a_second_cluster(
    shared_cluster, tinylog, tmp_path, free_address
):
    address = free_address()
    peers = f"{address},{shared_cluster.brokers}"
    line = tinylog.fails(
        "serve", "--data-dir", tmp_path / "d", "--listen", address, "--peers", peers
    )
    assert f"is in cluster {shared_cluster.admin.status()['cluster_id']}" in line
    assert "nodes cannot be added yet" in line
