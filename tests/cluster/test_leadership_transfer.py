"""Leadership is transferred when a node stops, and back to the preferred leader afterwards."""

from collections import Counter

import pytest

from tests.cluster.clients import Writer, read, topic_per_mode
from tinylog_raft.testing.waiting import wait_for


@pytest.mark.long
def test_a_rolling_restart_fails_and_doubles_no_write_even_without_idempotence(cluster, kcat):
    topics = topic_per_mode(cluster, partitions=3)
    plain = {"enable_idempotence": False, "max_in_flight": 1, "socket_timeout_ms": 60_000}
    with Writer(cluster, topics, partitions=3, **plain) as writer:
        for node in cluster.nodes:
            wait_for(lambda: len({cluster.leader("isr", n) for n in range(3)}) == 3, "balance")
            assert node.stop() == 0
            writer.wait_for_progress()
            node.start()
            cluster.wait_healthy()
    assert not writer.failures
    for place in writer.places:
        found = [(offset, int(value)) for offset, value in read(kcat, cluster, *place)]
        assert found == sorted(writer.acknowledged[place])
        assert sorted(number for _, number in found) == list(range(writer.sent[place]))
    assert "may lack records" not in cluster.logs(10_000)


@pytest.mark.long
def test_leaders_are_spread_evenly_before_during_and_after_a_failure(cluster):
    topics = topic_per_mode(cluster, partitions=30)
    cluster.create_topic("pairs", 30, 2)
    victim, observer, _ = cluster.nodes

    def shares(topic):
        partitions = observer.admin.describe_topic(topic)["partitions"]
        return Counter(partition["leader"] for partition in partitions)

    def is_even():
        return all(shares(topic) == {1: 10, 2: 10, 3: 10} for topic in topics)

    pairs = observer.admin.describe_topic("pairs")["partitions"]
    assert Counter(node for p in pairs for node in p["replicas"]) == {1: 20, 2: 20, 3: 20}
    wait_for(is_even, "an even start")
    victim.kill()
    wait_for(lambda: all(shares(t) == {2: 15, 3: 15} for t in topics), "an even failover")
    victim.start()
    wait_for(is_even, "balance after the return")
    cluster.wait_healthy()
