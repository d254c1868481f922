"""Damaged bytes, and partitions that cannot heal by themselves."""

import pytest

from tests.cluster.clients import MODES, append, read, topic_led_by
from tests.kafka.wire import Connection, records_in
from tinylog_raft.errors import ConflictError
from tinylog_raft.testing.damage import flip_bit
from tinylog_raft.testing.waiting import wait_for

VALUES = [b"first", b"second", b"third"]


def spoil(node, topic, value):
    [segment] = node.segments(topic)
    return flip_bit(segment, segment.read_bytes().index(value), 0)


def test_a_flipped_bit_is_never_served_and_is_mended_from_a_peer(cluster, kcat):
    for mode in MODES:
        cluster.create_topic(mode, commit=mode)
        written = append(cluster, mode, *VALUES)
        leader = cluster.leader(mode)
        [segment] = leader.segments(mode)
        sound = segment.read_bytes()
        flipped = spoil(leader, mode, b"second")
        with Connection(leader.address) as kafka:
            found = kafka.read(mode, 1)
        assert found.error_code or records_in(found) == written[1:]
        wait_for(flipped.is_mended, "the repair")
        cluster.wait_healthy()
        assert segment.read_bytes().startswith(sound)
        assert read(kcat, cluster, mode) == written


def test_an_only_copy_says_what_is_unreadable_until_that_is_given_up(make_cluster, tinylog, kcat):
    cluster = make_cluster(size=1)
    [node] = cluster.nodes
    append(cluster, "log", *VALUES)
    flipped = spoil(node, "log", b"second")
    with Connection(node.address) as kafka:
        wait_for(lambda: kafka.read("log", 1).error_code == 2, "a refusal")
        wait_for(lambda: cluster.partition("log")["possible_loss"], "the only copy to lead on")
        wait_for(lambda: records_in(kafka.read("log", 2)) == [(2, b"third")], "the rest")
        assert records_in(kafka.read("log", 0)) == [(0, b"first")]
    [problem] = wait_for(lambda: node.admin.status()["problems"], "a problem")
    assert "log-0: offsets 1 to 1 are damaged on disk" in problem
    assert "tinylog topic recover log" in problem
    assert not flipped.is_mended()

    said = tinylog("topic", "recover", "log", "--force", "-b", cluster.brokers).stdout
    assert "offsets 1 to 1" in said
    cluster.wait_healthy()
    assert append(cluster, "log", b"fourth") == [(3, b"fourth")]
    assert read(kcat, cluster, "log") == [(0, b"first"), (2, b"third"), (3, b"fourth")]


@pytest.mark.long
@pytest.mark.parametrize("forced_by", ["operator", "setting"])
def test_a_stale_replica_leads_only_when_forced_to(cluster, tinylog, kcat, forced_by):
    cluster.create_topic("pair", replicas=2, min_isr=1)
    complete, [stale] = cluster.leader("pair"), cluster.followers("pair")
    append(cluster, "pair", b"kept")
    stale.stop()
    append(cluster, "pair", b"lost")
    complete.kill()
    stale.start()

    [step] = wait_for(lambda: stale.admin.plan_recovery("pair"), "a plan")
    assert "from offset 1 on" in step["summary"]
    assert cluster.partition("pair")["leader"] is None
    assert "tinylog topic recover" in str(stale.admin.status()["problems"])
    if forced_by == "operator":
        tinylog("topic", "recover", "pair", "--force", "-b", cluster.brokers)
    else:
        cluster.admin.alter_topic("pair", {"unclean_election": True})
    assert cluster.leader("pair") is stale
    assert stale.admin.describe_topic("pair")["partitions"][0]["possible_loss"]["offset"] == 1
    assert "may have been lost" in stale.admin.status()["warnings"][0]
    with pytest.raises(ConflictError):
        cluster.admin.recover("pair", [step])

    append(cluster, "pair", b"new")
    complete.start()
    cluster.wait_healthy()
    assert read(kcat, cluster, "pair") == [(0, b"kept"), (1, b"new")]
    assert b"lost" not in complete.segments("pair")[0].read_bytes()


def test_a_recreated_topic_inherits_nothing_even_on_a_node_that_was_away(cluster, kcat):
    away = cluster.nodes[2]
    topic = topic_led_by(cluster, away, "reborn")
    append(cluster, topic, b"old", b"older")
    away.kill()
    cluster.leader(topic)
    cluster.admin.delete_topic(topic)
    cluster.create_topic(topic)
    assert append(cluster, topic, b"new") == [(0, b"new")]
    away.start()
    cluster.wait_healthy()
    for node in cluster.nodes:
        wait_for(lambda node=node: len(node.segments(topic)) == 1, "the old log to go")
        content = node.segments(topic)[0].read_bytes()
        assert (b"new" in content, b"older" in content) == (True, False)
    assert read(kcat, cluster, topic) == [(0, b"new")]
