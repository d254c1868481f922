"""segmentio/kafka-go, which fails at two empty batches in a row, or at a response of only one."""

import shutil
from pathlib import Path

import pytest
from confluent_kafka import Producer

from tests.programs import Program, require
from tinylog_raft import Client
from tinylog_raft.testing.waiting import wait_for

MODULE = "github.com/segmentio/kafka-go@v0.4.51"


@pytest.fixture(scope="module")
def read_with_go(tmp_path_factory):
    go = Program(require("go"))
    directory = tmp_path_factory.mktemp("go")
    shutil.copy(Path(__file__).with_name("go") / "read.go", directory)
    for step in (["mod", "init", "read"], ["get", MODULE], ["build", "-mod=mod"]):
        go("-C", directory, *step, timeout=400)
    return Program(directory / "read")


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("producers", "padding"), [(1, 0), (4, 0), (1, 600)])
def test_it_reads_a_compacted_topic(
    read_with_go, shared_cluster, brokers, topic_name, producers, padding
):
    """Compaction keeps the headers of each producer's last batches, even with no records.

    With the padding, each batch has a segment of its own, and a retention keeps them from merging.
    """
    shared_cluster.create_topic(topic_name, segment_bytes="1KiB", retention="1d")
    settings = {"bootstrap.servers": brokers, "enable.idempotence": True}
    writers = [Producer(settings) for _ in range(producers)]
    for offset, key in enumerate("abbbbcccc"):
        writer = writers[offset % producers]
        writer.produce(topic_name, str(offset), key, headers={"padding": bytes(padding)})
        assert writer.flush(60) == 0
    shared_cluster.admin.alter_topic(
        topic_name, {"cleanup": "compact,delete", "segment_age": "100ms"}
    )
    with Client(brokers) as client:
        wait_for(lambda: len(list(client.read(topic_name))) == 3, "compaction")
    assert read_with_go(brokers, topic_name, 8).stdout == "0 a=0\n4 b=4\n8 c=8\n"
