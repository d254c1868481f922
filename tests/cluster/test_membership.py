"""Real nodes that come and go, under a producer and a group on topics of both commit modes."""

from collections import Counter

import pytest
from confluent_kafka.admin import AdminClient

from tests.cluster.clients import MODES, append, read, topic_per_mode
from tests.groups.clients import ask, commit, commit_error, committed
from tests.http.calls import call
from tests.supervisor.load import load
from tinylog_raft import Client
from tinylog_raft.errors import ConflictError, StartupError
from tinylog_raft.node.recovery import recover
from tinylog_raft.supervisor.ports import HOST, reserve_ports
from tinylog_raft.testing.waiting import wait_for


def add(cluster, count=1):
    for node in [cluster.add() for _ in range(count)]:
        node.start()
    return cluster.wait_settled()


def partitions(cluster):
    return cluster.nodes[0].admin.request("GET", "/dashboard/state")["partitions"]


def check_even(cluster, status, voters):
    ids, found = [node["id"] for node in status["nodes"]], partitions(cluster)
    assert sum(node["voter"] for node in status["nodes"]) == voters
    assert {len(partition["isr"]) for partition in found} == {3}
    holds = Counter(node for partition in found for node in partition["isr"])
    for counts in holds, Counter(partition["leader"] for partition in found):
        assert max(counts[n] for n in ids) - min(counts[n] for n in ids) <= 1, counts


@pytest.mark.long
def test_a_cluster_grows_from_one_to_three_to_five_and_shrinks_to_three(make_cluster):
    cluster = make_cluster(1)
    with load(cluster.brokers) as writer:
        for size in 3, 5:
            check_even(cluster, add(cluster, 2), voters=size)
            writer.wait_for_progress()
        for node in cluster.nodes[-1], cluster.controller():
            if node in cluster.nodes:
                cluster.remove(node)
                assert node.unexpected_exit == 0
        if len(cluster.nodes) > 3:
            cluster.remove(cluster.nodes[0])
        check_even(cluster, cluster.wait_settled(), voters=3)


@pytest.mark.long
def test_all_three_nodes_are_replaced_and_one_after_dying(cluster):
    first, second, third = cluster.nodes
    with load(cluster.brokers) as writer, Client(first.address) as client:
        for node in first, second, third:
            if node is second:
                node.kill()
                cluster.add().start()
                wait_for(lambda: len(third.admin.status()["nodes"]) == 4, "the join")
            else:
                add(cluster)
            client.append("log", node.name.encode())
            cluster.remove(node)
            status = cluster.wait_settled()
            writer.wait_for_progress()
        assert [node["id"] for node in status["nodes"]] == [4, 5, 6]
        check_even(cluster, status, voters=3)
        assert [r.value for r in client.read("log", offset=0)] == [b"node1", b"node2", b"node3"]


def test_a_wiped_node_heals_the_cluster_with_its_old_command(cluster):
    with load(cluster.brokers):
        node = cluster.controller()
        old_id = cluster.node_id(node)
        node.wipe()
        node.start()
        status = cluster.wait_settled()
    assert {member["id"] for member in status["nodes"]} == {1, 2, 3, 4} - {old_id}
    check_even(cluster, status, voters=3)


@pytest.mark.long
def test_moves_show_progress_and_outlive_the_controller(make_cluster, kcat):
    cluster = make_cluster(settings={"move_rate": "1MiB"})
    written = {}
    for topic in topic_per_mode(cluster, replicas=1):
        written[topic] = append(cluster, topic, *[bytes([65 + n]) * 200_000 for n in range(10)])
    for topic in MODES:
        cluster.admin.alter_topic(topic, {"replicas": 3})

    def is_part_way():
        return any(0 < move["copied"] < move["total"] for move in cluster.admin.status()["moves"])

    wait_for(is_part_way, "a move that is part of the way")
    controller = cluster.controller()
    controller.kill()
    controller.start()
    cluster.wait_settled()
    for topic in MODES:
        assert len(cluster.partition(topic)["isr"]) == 3
        cluster.leader(topic).kill()
        assert read(kcat, cluster, topic) == written[topic]
        cluster.start()
        cluster.wait_healthy()


@pytest.mark.long
def test_a_node_that_stays_dead_is_rebuilt_and_gets_its_share_when_it_returns(make_cluster):
    cluster = make_cluster(4, {"rebuild_after": "2s"})
    topic_per_mode(cluster, partitions=4)
    cluster.nodes[1].kill()
    wait_for(
        lambda: all(len(p["isr"]) == 3 and 2 not in p["isr"] for p in partitions(cluster)),
        "three copies of everything without it",
    )
    cluster.start()
    check_even(cluster, cluster.wait_settled(), voters=3)


def test_racks_spread_replicas_and_reach_kafka_clients(make_cluster):
    cluster = make_cluster(4, start=False)
    for node, rack in zip(cluster.nodes, "aabb", strict=True):
        node.settings["rack"] = rack
    cluster.start()
    wait_for(lambda: all(node["rack"] for node in cluster.wait_settled()["nodes"]), "the racks")
    described = cluster.create_topic("t", partitions=8, replicas=2)
    assert all(
        sorted(n > 2 for n in p["replicas"]) == [False, True] for p in described["partitions"]
    )
    admin = AdminClient({"bootstrap.servers": cluster.brokers})
    nodes = admin.describe_cluster(request_timeout=30).result().nodes
    assert {node.id: node.rack for node in nodes} == {1: "a", 2: "a", 3: "b", 4: "b"}


def test_each_listener_describes_the_cluster_by_its_own_addresses(make_cluster, kcat):
    cluster = make_cluster(start=False)
    with reserve_ports(3) as ports:
        outside = [f"{HOST}:{port}" for port in ports]
        for node, address in zip(cluster.nodes, outside, strict=True):
            node.settings["external_listen"] = address
        cluster.start()
        cluster.wait_healthy()

    def brokers(address):
        found = AdminClient({"bootstrap.servers": address}).list_topics(timeout=30).brokers
        return [f"{broker.host}:{broker.port}" for _, broker in sorted(found.items())]

    wait_for(lambda: brokers(outside[0]) == outside, "the external addresses")
    assert brokers(cluster.addresses[0]) == cluster.addresses
    assert [n["address"] for n in call(outside[0], "GET", "/v1/nodes")[1]["nodes"]] == outside
    kcat("-P", "-b", outside[1], "-t", "log", input="through\n")
    assert (
        kcat("-G", "g", "-b", outside[2], "-o", "beginning", "-c", 1, "log").stdout == "through\n"
    )


@pytest.mark.long
def test_a_survivor_is_recovered_and_grows_a_cluster_again(cluster, kcat):
    survivor, *lost = cluster.nodes
    written = {topic: append(cluster, topic, b"one", b"two") for topic in topic_per_mode(cluster)}
    cluster.create_topic("single", partitions=3, replicas=1)
    kept = next(index for index in range(3) if cluster.leader("single", index) is survivor)
    written_alone = append(cluster, "single", b"alone", partition=kept)
    ask(cluster, "g", commit("g", "isr", {0: 1}), commit_error)
    wait_for(
        lambda: all(end == p["committed"] for p in partitions(cluster) for _, end in p["ends"]),
        "every copy to be whole",
    )
    with pytest.raises(StartupError, match="another node is running"):
        recover(survivor.data_dir, lambda lines: True)
    survivor.kill()
    with pytest.raises(StartupError, match="is running; stop every node first"):
        recover(survivor.data_dir, lambda lines: True)
    cluster.kill()
    said = []
    recover(survivor.data_dir, lambda lines: said.extend(lines) or True)
    gone = ", ".join(f"single-{index}" for index in range(3) if index != kept)
    assert f"It has no copy of these, so ALL their records are lost: {gone}" in said

    for node in lost:
        cluster.retire(node)
    survivor.start()
    status = cluster.wait_settled()
    assert any("single-" in warning for warning in status["warnings"])
    for topic in MODES:
        written[topic] += append(cluster, topic, b"three")
    lost[0].start()
    assert wait_for(lambda: lost[0].unexpected_exit, "the old member to give up") == 1
    add(cluster, 2)
    assert read(kcat, cluster, "single", kept) == written_alone
    survivor.kill()
    assert {topic: read(kcat, cluster, topic) for topic in MODES} == written
    assert committed(cluster, "g") == {0: 1}


def test_a_refused_removal_says_why(cluster):
    cluster.create_topic("t", replicas=3)
    with pytest.raises(ConflictError, match="'t' has replicas=3"):
        cluster.admin.request("DELETE", "/v1/nodes/1")
    assert call(cluster.addresses[0], "DELETE", "/v1/nodes/9")[0] == 404
    assert not any(node["leaving"] for node in cluster.admin.status()["nodes"])
