import random

import pytest

from tests.backup.clients import produce, trim
from tinylog_raft import Client
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """One node, with a topic for each thing that a backup has to keep."""
    with (
        Cluster(tmp_path_factory.mktemp("source"), size=1) as cluster,
        Client(cluster.brokers) as log,
    ):
        log.append("log", b"\xff\x00", key=b"", headers=[("h", None)])
        cluster.create_topic("empty", 2, retention="7d")

        cluster.create_topic("trimmed", 3, commit="majority", fsync="always")
        records = [{"value": b"%d" % n * 20, "partition": n % 3} for n in range(900)]
        produce(
            cluster, "trimmed", records, **{"compression.type": "zstd", "batch.num.messages": 64}
        )
        trim(cluster, "trimmed", 0, 101)
        trim(cluster, "trimmed", 1, 300)

        cluster.create_topic(
            "compacted", cleanup="compact", segment_age="200ms", tombstone_retention="0s"
        )
        records = [{"key": b"first", "value": b"kept"}]
        records += [{"key": b"%d" % (n % 3), "value": b"%d" % n} for n in range(300)]
        records += [{"key": b"2", "value": None}]
        produce(
            cluster, "compacted", records, **{"compression.type": "lz4", "batch.num.messages": 7}
        )
        wait_for(lambda: len(log.read("compacted", offset=0, max_records=9)) == 3, "compaction")

        cluster.create_topic("large")
        for _ in range(6):
            log.append("large", random.randbytes(700_000))
        cluster.admin.alter_topic("large", {"max_batch_bytes": "1KiB"})

        log.commit_offsets("a/group é", "trimmed", {0: 150, 2: 0})
        log.commit_offsets("other", "log", {0: 1})
        yield cluster
