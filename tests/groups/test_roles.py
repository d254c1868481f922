import pytest

from tests.groups.clients import coordinator
from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.node.config import load_config
from tinylog_raft.testing.waiting import wait_for


def test_groups_run_on_nodes_of_their_own(make_cluster, tinylog):
    cluster = make_cluster(start=False)
    for node, roles in zip(cluster.nodes, ["groups", "logs", "logs"], strict=True):
        node.settings["roles"] = roles
    cluster.start()
    status = cluster.wait_healthy()
    assert sorted(node["roles"] for node in status["nodes"]) == [["groups"], ["logs"], ["logs"]]
    cluster.create_topic("orders", partitions=6)
    tinylog.env["TINYLOG_BROKERS"] = cluster.brokers
    tinylog("produce", "orders", input="one\n")
    assert tinylog("consume", "orders", "-g", "g", "-e").stdout == "one\n"
    assert tinylog("consume", "orders", "-g", "g", "-e").stdout == ""

    first = cluster.nodes[0]
    assert coordinator(cluster, "g") is first
    held = [
        {path.name.partition("-")[0] for path in node.data_dir.glob("logs/*-*")}
        for node in cluster.nodes
    ]
    assert held == [{"__groups"}, {"log", "orders"}, {"log", "orders"}]

    first.settings["roles"] = "groups,logs"
    first.restart()
    assert wait_for(lambda: first.unexpected_exit, "a refusal") == 1
    assert "began with --roles groups," in first.log().splitlines()[-1]


@pytest.mark.long
def test_a_cluster_needs_a_node_for_each_role(make_cluster):
    [alone] = make_cluster(size=1, settings={"roles": "groups"}, start=False).nodes
    alone.start()
    assert wait_for(lambda: alone.unexpected_exit, "a refusal") == 1
    assert "no node has the role 'logs'" in alone.log()

    pair = make_cluster(size=2, settings={"roles": "logs"}, start=False)
    pair.start()
    for node in pair.nodes:
        wait_for(lambda node=node: "role 'groups'" in str(node.admin.status()), "the reason")
    pair.nodes[1].settings["roles"] = "groups"
    pair.nodes[1].restart()
    assert pair.wait_healthy()["healthy"]


@pytest.mark.parametrize("roles", ["", ",", "log", "logs groups"])
def test_roles_that_do_not_exist_are_refused(roles):
    with pytest.raises(InvalidSettingError, match="logs, groups or both"):
        load_config({"data_dir": "d", "roles": roles}, {}, None)
