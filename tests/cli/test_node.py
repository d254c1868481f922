"""`node remove` under a supervisor is in tests/supervisor/test_scale.py."""

import random

from tinylog_raft import Client
from tinylog_raft.testing.waiting import wait_for


def test_status_shows_a_node_that_is_leaving_and_its_moves(tinylog, make_cluster):
    cluster = make_cluster(size=2, settings={"move_rate": "1KiB", "rack": "east"})
    tinylog.env["TINYLOG_BROKERS"] = cluster.brokers
    cluster.create_topic("single", replicas=1)
    [holder] = cluster.partition("single")["replicas"]
    with Client(cluster.brokers) as log:
        for _ in range(20):
            log.append("single", random.randbytes(200_000))
    assert "is leaving" in tinylog("node", "remove", holder, "--no-wait", "--force").stdout
    wait_for(
        lambda: "single" in [move["topic"] for move in cluster.admin.status()["moves"]], "the move"
    )
    rows = [line.split() for line in tinylog("status", check=False).stdout.splitlines()]
    [leaving] = [row for row in rows if "up,leaving" in row]
    assert (leaving[0], leaving[-1]) == (str(holder), "east")
    [move] = [row for row in rows if row[:1] == ["single-0"]]
    assert move[1:3] + move[4:] == [str(holder), str(3 - holder), "of", "20"]


def test_the_only_copy_goes_only_with_accept_loss(tinylog, cluster):
    tinylog.env["TINYLOG_BROKERS"] = cluster.brokers
    cluster.create_topic("single", replicas=1)
    [holder] = cluster.partition("single")["replicas"]
    cluster.node(holder).kill()

    def states():
        return {node["id"]: node["state"] for node in cluster.admin.status()["nodes"]}

    wait_for(lambda: states()[holder] == "down", "its death to be noticed")
    assert "single" in tinylog.fails("node", "remove", holder, "--force")
    tinylog("node", "remove", holder, "--force", "--accept-loss")
    listed = tinylog("node", "list", "--json").json()["nodes"]
    assert {node["id"] for node in listed} == {1, 2, 3} - {holder}


def test_recover_says_what_may_be_lost_and_asks(tinylog, cluster):
    survivor = cluster.leader()
    tinylog.env["TINYLOG_BROKERS"] = survivor.address
    tinylog("produce", input="kept\n")
    recover = "node", "recover", "--data-dir", survivor.data_dir
    assert "running" in tinylog.fails(*recover, "--force")
    cluster.kill()
    unasked = tinylog(*recover, check=False)
    assert "--force" in unasked.error_line(returncode=2)
    assert unasked.stdout
    assert tinylog(*recover, "--force").stdout.startswith(unasked.stdout)
    survivor.start()
    assert len(tinylog("status", "--wait", 60, "--json").json()["nodes"]) == 1
    tinylog("produce", input="new\n")
    assert tinylog("consume", "-e").stdout == "kept\nnew\n"
