"""Today's sink finishes the released sink's work, and writes to a cluster in mid-upgrade."""

import pytest

from tests.spark.steps import commit_only, numbered, run_task, values, write
from tests.upgrade.release import Release
from tests.upgrade.test_rolling_upgrade import partly_upgraded
from tinylog_raft import Client

# The release's own tests have the same steps. Its driver ends in the middle of publishing.
DIE_WHILE_PUBLISHING = """
import os, sys, types
from tests.spark.steps import run_task
from tinylog_raft.spark.link import Link

real, left = Link.append_signed, iter(range(5))
async def dying(*call):
    if next(left, None) is None:
        os._exit(0)
    await real(*call)
Link.append_signed = dying

cluster, rows = types.SimpleNamespace(brokers=sys.argv[1]), {"value": sys.argv[3:]}
if sys.argv[2] == "stream":
    writer, report = run_task(cluster, rows, "query", topic="stream")
    writer.commit([report], 0)
else:
    writer, report = run_task(cluster, rows, topic="batch", writeId="w")
    writer.commit([report])
"""


@pytest.mark.long
def test_what_the_release_left_half_published_is_finished(make_cluster, tmp_path):
    cluster, release = make_cluster(start=False), Release(tmp_path / "release", "9f08dd3")
    release.start(*cluster.nodes)
    cluster.wait_healthy()
    first, rerun = numbered("first"), {"value": numbered("rerun")}
    for topic in ("batch", "stream"):
        cluster.create_topic(topic, max_batch_bytes="1KiB")
        release.python("-c", DIE_WHILE_PUBLISHING, cluster.brokers, topic, *first)
    for node in cluster.nodes:
        node.restart()
        cluster.wait_healthy()
    with Client(cluster.brokers) as client:
        assert values(client, "batch") == values(client, "stream") == first[:40]
        write(cluster, rerun, topic="batch", writeId="w")
        assert values(client, "batch") == first
        for batch_id in (0, 1):
            writer, report = run_task(cluster, rerun, "query", topic="stream")
            writer.commit([report], batch_id)
        assert values(client, "stream") == first + rerun["value"]


@pytest.mark.long
def test_a_write_needs_no_transactions_until_the_upgrade_is_over(make_cluster, tmp_path):
    def interrupt_and_finish(topic):
        """Return how many rows a reader saw in between."""
        cluster.create_topic(topic, 3, max_batch_bytes="1KiB")
        columns = {"value": rows, "partition": [n // 40 for n in range(120)]}
        writer, report = run_task(cluster, columns, topic=topic, writeId="w")
        commit_only(12, writer, [report])
        with Client(cluster.brokers) as client:
            seen = len(values(client, topic))
            writer.commit([report])
            assert values(client, topic) == rows
        return seen

    cluster, _ = partly_upgraded(make_cluster, tmp_path, "9f08dd3")
    rows = numbered("row")
    assert interrupt_and_finish("during") > 0
    for node in cluster.nodes[1:]:
        node.restart()
        cluster.wait_healthy()
    assert interrupt_and_finish("after") == 0
