"""One node keeps going silent."""

import pytest

from tests.cluster.clients import topic_led_by
from tests.cluster.test_stuck_disk import metric
from tinylog_raft.testing.waiting import wait_for


@pytest.mark.long
def test_a_node_that_keeps_going_silent_steps_aside_until_it_is_steady(make_cluster):
    cluster = make_cluster()
    sick, other, _ = cluster.nodes
    topic, sick_id = topic_led_by(cluster, sick, "unsteady"), cluster.node_id(sick)

    def says(words):
        return f"{sick.address} {words}" in str(other.admin.status()["problems"])

    def is_unsteady_after_a_silence():
        sick.pause()
        wait_for(lambda: says("is down"), "the silence to be noticed")
        sick.resume()
        wait_for(lambda: not says("is down"), "the node to be heard")
        return says("keeps losing touch")

    wait_for(is_unsteady_after_a_silence, "status to name the node")
    assert (metric(sick, "node_unsteady"), metric(other, "node_unsteady")) == (1, 0)
    wait_for(lambda: sick_id not in cluster.partition(topic, 0)["isr"], "the node to leave the ISR")
    wait_for(lambda: cluster.leader(topic) is sick, "the preferred leader")
    cluster.wait_healthy()
