"""The list of all groups, from which a backup starts."""

from tests.groups.clients import coordinator
from tinylog_raft.client.kafka import group_requests
from tinylog_raft.client.kafka.coordinators import Coordinators
from tinylog_raft.protocol.groups import Caller
from tinylog_raft.testing.waiting import wait_for


def test_no_group_is_left_out_because_its_coordinator_has_changed(make_cluster):
    cluster = make_cluster(size=3)
    brokers, names = [node.address for node in cluster.nodes], list("abcdefghijkl")
    earlier = Coordinators(brokers, 30, create=True)
    for name in names:
        earlier.get(name, group_requests.commit(name, Caller(), "log", {0: 0}))
    returning = coordinator(cluster, "a")
    returning.stop()
    coordinators = Coordinators(brokers, 30, create=False)
    assert coordinators.names() == names
    returning.start()
    wait_for(lambda: coordinator(cluster, "a") is returning, "its leaderships to return")
    assert coordinators.names() == names
