"""A backup of a topic whose producers write faster than it copies."""

from tinylog_raft import Client
from tinylog_raft.backup.saving import save


def test_markers_do_not_make_a_backup_follow_a_topic_for_ever(make_cluster, tmp_path):
    cluster = make_cluster(size=1)
    cluster.create_topic("busy", cleanup="compact")
    pages = []
    with Client(cluster.brokers) as log:

        def commit(count):
            for _ in range(count):
                with log.transaction("writer") as transaction:
                    transaction.append("busy", bytes(900_000), key="k")

        def write_more(text):
            if "Copying busy:" in text:
                pages.append(text)
                assert len(pages) <= 4, "the backup has passed the end that it first saw"
                commit(3)

        commit(4)
        manifest = save(cluster.admin, tmp_path / "backup", write_more)
    [saved] = next(topic.partitions for topic in manifest.topics if topic.name == "busy")
    assert 4 <= saved.records < 7
