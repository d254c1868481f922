import select

import pytest

from tests.cluster.clients import MODES, append, read, topic_led_by
from tests.kafka import wire
from tests.kafka.wire import Connection, batch
from tinylog_raft.testing.damage import cut_tail
from tinylog_raft.testing.waiting import wait_for


def test_a_paused_follower_holds_up_an_isr_topic_but_not_a_majority_topic(cluster, kcat):
    leader = cluster.controller()
    isr, majority = (topic_led_by(cluster, leader, m, commit=m, replica_lag="10m") for m in MODES)
    cluster.wait_healthy()
    follower = cluster.followers(isr)[0]
    follower.pause()
    with Connection(leader.address) as waiting, Connection(leader.address) as kafka:
        waiting.send(request := wire.produce(isr, batch(b"waited")))
        wait_for(lambda: b"waited" in leader.segments(isr)[0].read_bytes(), "the append")
        assert [kafka.write(majority, batch(b"x")).base_offset for _ in range(20)] == [*range(20)]
        assert kafka.end(isr) == 0
        assert not select.select([waiting.socket], [], [], 0)[0]

        leader.admin.timeout_s = 60
        leader.admin.alter_topic(isr, {"replica_lag": "1s"})
        outcome = waiting.receive(request).responses[0].partition_responses[0]
        assert (outcome.error_code, outcome.base_offset) == (0, 0)
    assert cluster.node_id(follower) not in cluster.partition(isr)["isr"]
    follower.resume()
    cluster.wait_healthy()
    assert read(kcat, cluster, isr) == [(0, b"waited")]


@pytest.mark.long
def test_a_leader_that_returns_first_without_its_tail_costs_no_record(cluster, kcat):
    leader, second, third = cluster.nodes
    topics = [topic_led_by(cluster, leader, mode, commit=mode) for mode in MODES]
    cluster.wait_healthy()
    written = {topic: append(cluster, topic, *(b"%d" % n for n in range(10))) for topic in topics}
    cluster.kill()
    leader.lose_power()
    for topic in topics:
        assert cut_tail(leader.segments(topic)[-1], 300) == 300

    leader.start()
    wait_for(lambda: leader.admin.status()["cluster_id"], "the leader to return")
    second.start()
    wait_for(lambda: leader.log().count("ready, as node") == 2, "the leader to register")
    third.start()
    cluster.wait_healthy()
    for topic in topics:
        assert append(cluster, topic, b"next") == [(10, b"next")]
        assert read(kcat, cluster, topic) == [*written[topic], (10, b"next")]
        assert cluster.partition(topic)["possible_loss"] is None


@pytest.mark.long
def test_a_majority_topic_resumes_under_its_last_leader_while_one_node_stays_down(cluster, kcat):
    leader, second, third = cluster.nodes
    # Writes are refused only after `replica_lag`. By then the leader has also asked to resign.
    topic = topic_led_by(cluster, leader, "majority", commit="majority", replica_lag="5s")
    cluster.wait_healthy()
    third.kill()
    before = append(cluster, topic, b"before")
    epoch = cluster.partition(topic)["epoch"]
    second.pause()
    with Connection(leader.address) as kafka:
        wait_for(lambda: kafka.write(topic, batch(b"probe"), acks=1).error_code == 19, "a refusal")
    second.kill()
    second.lose_power()
    second.start()

    wait_for(lambda: cluster.partition(topic)["epoch"] > epoch + 1, "an election")
    after = append(cluster, topic, b"after")
    found = read(kcat, cluster, topic)
    assert [record for record in found if record[1] != b"probe"] == before + after
    assert cluster.partition(topic)["possible_loss"] is None
