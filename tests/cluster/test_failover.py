"""Nodes die under a producer that never stops."""

import pytest
from confluent_kafka import KafkaError, Producer

from tests.cluster.clients import Writer, append, read, settled_leader, topic_per_mode
from tests.kafka import wire
from tests.kafka.wire import Connection, batch
from tinylog_raft.testing.waiting import wait_for


@pytest.mark.timeout(600)  # This test starts a node twenty times, on a machine that may be busy.
@pytest.mark.parametrize("times", [3, pytest.param(20, marks=pytest.mark.long)])
def test_killed_leaders_lose_double_and_reorder_nothing(cluster, kcat, times):
    # With three partitions, the controller too is nearly always leading one.
    topics = topic_per_mode(cluster, partitions=3)
    with Writer(cluster, topics, partitions=3) as writer:
        kills = leading_controllers_killed = 0
        while kills < times or not leading_controllers_killed:
            controller = cluster.controller()
            leaders = [cluster.leader(*place) for place in writer.places]
            takes_controller = kills % 3 == 0 and controller in leaders
            victim = controller if takes_controller else leaders[kills % len(leaders)]
            victim.kill()
            kills += 1
            leading_controllers_killed += victim is controller
            if kills % 2:  # Otherwise it is back while the others are still replacing it.
                writer.wait_for_progress()
            victim.start()
            cluster.wait_healthy()
            writer.wait_for_progress()
    writer.check(kcat)


def test_all_three_killed_at_once_lose_nothing(cluster, kcat):
    with Writer(cluster, topic_per_mode(cluster)) as writer:
        for _ in range(2):
            cluster.kill()
            cluster.start()
            writer.wait_for_progress()
    writer.check(kcat)


def test_a_paused_leader_that_was_replaced_returns_harmlessly(cluster, kcat):
    topics = topic_per_mode(cluster)
    with Writer(cluster, topics) as writer:
        for topic in topics:
            deposed = cluster.leader(topic)
            deposed.pause()
            assert cluster.leader(topic) is not deposed
            writer.wait_for_progress()
            deposed.resume()
            cluster.wait_healthy()
            writer.wait_for_progress()
    writer.check(kcat)


def test_a_write_that_waited_at_a_paused_leader_is_not_acknowledged_by_it(cluster, kcat):
    deposed = settled_leader(cluster, "log")
    with Connection(deposed.address) as stale:
        assert stale.write("log", batch(b"before")).base_offset == 0
        deposed.pause()
        assert cluster.leader() is not deposed
        with Connection(cluster.leader().address) as fresh:
            wait_for(lambda: fresh.write("log", batch(b"after"), acks=1).error_code == 0, "a write")
            wait_for(lambda: fresh.find("log", -1).offset == 2, "its commit")
        stale.send(request := wire.produce("log", batch(b"stale")))
        deposed.resume()
        assert stale.receive(request).responses[0].partition_responses[0].error_code in (6, 19, 20)
    cluster.wait_healthy()
    assert read(kcat, cluster, "log") == [(0, b"before"), (1, b"after")]


def test_writes_go_on_with_one_node_down_and_resume_after_two(cluster, kcat):
    topics = topic_per_mode(cluster)
    survivor = cluster.leader("isr")
    first, second = cluster.followers("isr")
    with Writer(cluster, topics) as writer:
        first.kill()
        writer.wait_for_progress()
        second.kill()
        wait_for(lambda: "too few" in str(survivor.admin.status()["problems"]), "the news")
        problems = "\n".join(survivor.admin.status()["problems"])
        assert f"{first.address} is down; start it again" in problems
        second.start()
        writer.wait_for_progress()
    writer.check(kcat)


def test_with_two_nodes_down_a_write_is_refused_with_the_reason(cluster, kcat):
    survivor, followers = settled_leader(cluster, "log"), cluster.followers()
    cluster.create_topic("probe", 3)
    index = next(n for n in range(3) if cluster.leader("probe", n) is survivor)
    cluster.kill(followers)
    with Connection(survivor.address) as kafka:
        wait_for(lambda: kafka.write("probe", batch(b""), partition=index)[1] == 19, "a refusal")
        for acks in (1, -1):
            refusal = kafka.write("log", batch(b"refused"), acks=acks)
            assert refusal.error_code == 19
            assert "log-0 has 1 of 3 replicas in sync and needs 2" in refusal.error_message
    errors = []
    producer = Producer({"bootstrap.servers": survivor.address, "retries": 0})
    producer.produce("log", b"refused", on_delivery=lambda error, _: errors.append(error.code()))
    producer.flush(60)
    assert errors == [KafkaError.NOT_ENOUGH_REPLICAS]
    wait_for(lambda: "no controller" in str(survivor.admin.status()["problems"]), "the reason")
    followers[0].start()
    assert append(cluster, "log", b"taken") == read(kcat, cluster, "log") == [(0, b"taken")]
