from itertools import permutations

import pytest

from tests.cluster.clients import append, read
from tests.kafka import wire
from tests.kafka.wire import Connection
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.errors import UnavailableError
from tinylog_raft.peers.handshake import PREAMBLE, PROTOCOL, Hello, framed
from tinylog_raft.testing.waiting import wait_for


def says(node, text):
    return wait_for(lambda: text in str(node.admin.status()["problems"]), repr(text))


@pytest.mark.parametrize(
    "order",
    [
        order if order == (2, 1, 0) else pytest.param(order, marks=pytest.mark.long)
        for order in permutations(range(3))
    ],
    ids=str,
)
def test_nodes_may_start_in_any_order(make_cluster, order):
    cluster = make_cluster(start=False)
    *early, last = (cluster.nodes[index] for index in order)
    for node in early:
        node.start()
        says(node, last.address)
        assert node.admin.status()["cluster_id"] is None
    last.start()
    status = cluster.wait_healthy()
    assert [node["address"] for node in status["nodes"]] == cluster.addresses
    assert {node.admin.status()["cluster_id"] for node in cluster.nodes} == {status["cluster_id"]}


@pytest.mark.parametrize(("size", "voters"), [(2, 1), pytest.param(4, 3, marks=pytest.mark.long)])
def test_an_even_cluster_has_an_odd_number_of_voters(make_cluster, kcat, size, voters):
    cluster = make_cluster(size)
    assert sum(node["voter"] for node in cluster.admin.status()["nodes"]) == voters
    written = append(cluster, "log", b"kept")
    cluster.kill()
    cluster.start()
    cluster.wait_healthy()
    assert read(kcat, cluster, "log") == written


@pytest.mark.long
def test_after_a_typo_in_peers_each_node_says_for_whom_it_waits(make_cluster, free_address):
    cluster = make_cluster(start=False)
    right, _, wrong = cluster.nodes
    wrong.peers[1] = typo = free_address()
    cluster.start()
    wait_for(lambda: f"waiting for {typo} to start" in wrong.log(), "a line about the typo")
    wait_for(lambda: "give every node the same list" in right.log(), "a line about the list")
    says(right, f"waiting for {wrong.address}")
    with pytest.raises(UnavailableError, match="there is no cluster yet: waiting for"):
        AdminClient([right.address], timeout_s=0.5).topics()
    with Connection(right.address) as kafka:
        kafka.send(wire.metadata())
        assert kafka.read_frame() is None
    wrong.peers = cluster.addresses
    wrong.restart()
    cluster.wait_healthy()


def test_an_empty_node_that_a_cluster_claims_bootstraps_nothing(make_cluster):
    node, other = make_cluster(2, start=False).nodes
    node.start()
    says(node, other.address)
    with Connection(node.address) as connection:
        hello = Hello(
            PROTOCOL, "control", 2, other.address, "theirs", "connection", "the wiped one"
        )
        connection.socket.sendall(PREAMBLE + framed(hello))
        connection.read_frame()
        other.peers = [other.address, node.address]
        other.start()
        assert wait_for(lambda: node.unexpected_exit, "it to give up") == 1
    assert f"is in cluster theirs, which has a member at {node.address}" in node.log()
    assert other.admin.status()["cluster_id"] is None


def test_a_joiner_waits_and_says_why(make_cluster, free_address):
    cluster = make_cluster(size=1, start=False)
    [first], joiner = cluster.nodes[:], cluster.add()
    joiner.address = free_address()
    joiner.start()
    says(joiner, f"waiting for {first.address} to start")
    first.start()
    says(joiner, f"it cannot reach this node at {joiner.address}; see --advertise")
    assert len(first.admin.status()["nodes"]) == 1
    joiner.address = joiner.listen
    joiner.restart()
    assert [node["id"] for node in cluster.wait_settled()["nodes"]] == [1, 2]
    wait_for(lambda: "this cluster has grown; add --peers" in first.log(), "the advice")


def test_empty_nodes_that_name_only_each_other_bootstrap_nothing(make_cluster):
    first, second = make_cluster(2, start=False).nodes
    first.peers, second.peers = [second.address], [first.address]
    for node in first, second:
        node.start()
    for node in first, second:
        says(node, "to have a cluster to join; to bootstrap one together, give every node the same")


@pytest.mark.parametrize("moving", [1, 3])
def test_nodes_may_restart_at_new_ports(cluster, kcat, free_address, moving):
    written = append(cluster, "log", b"kept")
    for node in cluster.nodes[:moving]:
        node.stop()
        node.listen = node.address = free_address()
        node.admin.brokers = [node.listen]
    addresses = [node.address for node in cluster.nodes]
    for node in cluster.nodes:
        node.peers = addresses
    cluster.start()
    assert [node["address"] for node in cluster.wait_healthy()["nodes"]] == addresses
    assert read(kcat, cluster, "log") == written


def test_a_member_without_its_quorum_does_not_deny_that_a_topic_exists(cluster):
    behind = cluster.nodes[0]
    behind.stop()
    cluster.create_topic("new")
    cluster.kill()
    behind.start()
    says(behind, "no controller")
    with Connection(behind.address) as kafka:
        assert kafka.ask(wire.metadata("new")).topics[0].error_code == 5
    with pytest.raises(UnavailableError, match="cannot tell whether 'new' exists"):
        AdminClient([behind.address], timeout_s=1).describe_topic("new")
