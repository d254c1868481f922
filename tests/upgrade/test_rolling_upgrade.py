"""Released nodes are replaced one at a time by today's, while a producer writes."""

import pytest

from tests.cluster.clients import Writer, topic_per_mode
from tests.upgrade.release import Release, runs_release
from tinylog_raft import Client
from tinylog_raft.records.codec import COMPILED


@pytest.mark.long
@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_rolling_upgrade_loses_and_repeats_nothing(make_cluster, kcat, tmp_path, end):
    cluster = make_cluster(start=False)
    Release(tmp_path / "release").start(*cluster.nodes)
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
