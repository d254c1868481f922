"""Released nodes are replaced one at a time by today's, while a producer writes."""

import pytest

from tests.cluster.clients import Writer, topic_per_mode
from tests.upgrade.release import RELEASES, Release, runs_release
from tinylog_raft import Client
from tinylog_raft.errors import ConflictError
from tinylog_raft.records.codec import COMPILED


@pytest.mark.long
@pytest.mark.parametrize("end", ["stop", "kill"])
@pytest.mark.parametrize("release", RELEASES)
def test_a_rolling_upgrade_loses_and_repeats_nothing(make_cluster, kcat, tmp_path, release, end):
    cluster = make_cluster(start=False)
    Release(tmp_path / "release", release).start(*cluster.nodes)
    cluster.wait_healthy()
    topics = topic_per_mode(cluster, partitions=3)
    with Client(cluster.brokers, timeout=60) as client, Writer(cluster, topics, 3) as writer:
        for step, node in enumerate(cluster.nodes, start=1):
            assert runs_release(node)
            client.commit_offsets("readers", "isr", {0: step})
            getattr(node, end)()
            writer.wait_for_progress()
            node.start()
            cluster.wait_healthy()
            assert runs_release(node) != COMPILED
            writer.wait_for_progress()
            assert client.committed_offsets("readers", "isr") == {0: step}
            # Old nodes must understand what a new one proposes.
            node.admin.create_topic(f"after-{step}")
            node.admin.alter_topic(f"after-{step}", {"retention": "1d"})
            for other in cluster.nodes:
                with Client(other.address, timeout=60) as through:
                    through.append(f"after-{step}", b"mixed")
            assert len(client.read(f"after-{step}")) == len(cluster.nodes)
    writer.check(kcat)


def partly_upgraded(make_cluster, tmp_path, release):
    """Three nodes of a release, of which the first has been upgraded."""
    cluster = make_cluster(start=False)
    Release(tmp_path / "release", release).start(*cluster.nodes)
    cluster.wait_healthy()
    topics = topic_per_mode(cluster)
    cluster.nodes[0].restart()
    cluster.wait_healthy()
    return cluster, topics


@pytest.mark.long
def test_a_command_that_an_older_node_cannot_read_is_refused_at_once(
    make_cluster, tinylog, tmp_path
):
    cluster, _ = partly_upgraded(make_cluster, tmp_path, "2e0492e")
    upgraded, *older = cluster.nodes
    alter = "topic", "alter", "isr", "-r", 2, "-b", upgraded.address
    # A client that kept retrying would outlast the test's own time limit.
    patient = "--timeout", 3600
    for command in alter, ("node", "remove", 3, "--force", "-b", upgraded.address):
        refused = tinylog(*command, *patient, check=False)
        assert refused.returncode == 1
        assert "finish the upgrade first" in refused.stderr
    refused = tinylog("node", "remove", 3, "--force", "-b", older[0].address, check=False)
    assert "finish the upgrade first" in refused.stderr
    for node in older:
        node.restart()
        cluster.wait_healthy()
    tinylog(*alter)


@pytest.mark.long
def test_replicas_move_while_nodes_of_the_last_release_still_run(make_cluster, kcat, tmp_path):
    cluster, topics = partly_upgraded(make_cluster, tmp_path, RELEASES[-1])
    with Writer(cluster, topics, 1) as writer:
        for replicas in 2, 3:
            for topic in topics:
                cluster.nodes[0].admin.alter_topic(topic, {"replicas": replicas})
            cluster.wait_settled()
            assert [len(cluster.partition(topic)["replicas"]) for topic in topics] == [replicas] * 2
            writer.wait_for_progress()
    writer.check(kcat)


@pytest.mark.long
def test_new_settings_wait_for_the_last_node_and_old_ones_do_not(make_cluster, tmp_path):
    cluster, _ = partly_upgraded(make_cluster, tmp_path, RELEASES[-1])
    upgraded, *older = cluster.nodes
    admin = upgraded.admin
    admin.create_topic("t", config={"retention.ms": 5000, "message.timestamp.type": "CreateTime"})
    admin.alter_topic("t", {"segment.ms": 7000, "flush.messages": "default"})
    config = older[0].admin.describe_topic("t")["config"]
    assert (config["retention"], config["segment_age"]) == ("5s", "7s")
    changes = [
        lambda: admin.create_topic("new", config={"timestamp_type": "LogAppendTime"}),
        lambda: admin.alter_topic("t", {"compression.type": "zstd"}),
        lambda: admin.alter_defaults({"partitions": 2}),
    ]
    for change in changes:
        with pytest.raises(ConflictError, match="finish the upgrade first"):
            change()
    for node in older:
        node.restart()
        cluster.wait_healthy()
    for change in changes:
        change()
    assert older[0].admin.describe_topic("t")["config"]["compression.type"] == "zstd"
