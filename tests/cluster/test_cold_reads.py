"""A node's old records are on a slow disk. The clients have default settings."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from unittest import mock

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.cluster.clients import append
from tests.http.calls import call
from tests.kafka import wire
from tests.kafka.test_fetch import start_polling
from tests.kafka.wire import Connection, batch, records_in
from tests.programs import require

VALUES = [b"%02d" % number + bytes(300_000) for number in range(40)]


@pytest.fixture
def slow_reads(tmp_path):
    """The environment for a node, whose HANG_READS names the file that makes its reads hang."""
    source, library = Path(__file__).with_name("slow_reads.c"), tmp_path / "slow_reads.so"
    subprocess.run([require("gcc"), "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return {"LD_PRELOAD": str(library), "HANG_READS": str(tmp_path / "hang")}


def test_writes_go_on_while_readers_wait_for_old_records(make_cluster, slow_reads):
    cluster = make_cluster(size=1)
    [node] = cluster.nodes
    cluster.create_topic("old", segment_bytes="2MiB")
    with Connection(node.address) as kafka:
        for number, value in enumerate(VALUES):
            assert kafka.write("old", batch(value, timestamps=[number])).base_offset == number
    with mock.patch.dict(os.environ, slow_reads):
        node.restart()
    cluster.wait_healthy()
    hang = Path(slow_reads["HANG_READS"])
    consumer = Consumer({"bootstrap.servers": node.address, "group.id": "old"})
    with ThreadPoolExecutor(1) as thread, closing(consumer), ExitStack() as stack:
        hang.touch()
        stack.callback(hang.unlink, missing_ok=True)
        consumer.assign([TopicPartition("old", 0, 0)])
        # These are more than the node has disk threads, and each write below needs one.
        requests = [wire.fetch("old", offset, each=1) for offset in range(0, 40, 3)]
        requests.append(wire.list_offsets("old", 17))
        readers = [stack.enter_context(Connection(node.address)) for _ in requests]
        for reader, request in zip(readers, requests, strict=True):
            start_polling(reader, request)
        target = "/v1/topics/old/partitions/0/"
        page = thread.submit(call, node.address, "GET", target + "records?offset=22&max=1")
        assert append(cluster, "log", b"a", b"b") == [(0, b"a"), (1, b"b")]
        with Connection(node.address) as kafka:
            assert records_in(kafka.read("log", 1)) == [(1, b"b")]
        hang.unlink()
        *fetched, found = map(Connection.receive, readers, requests)
        for offset, answer in zip(range(0, 40, 3), fetched, strict=True):
            assert records_in(answer.responses[0].partitions[0]) == [(offset, VALUES[offset])]
        assert found.topics[0].partitions[0].offset == 17
        assert page.result()[1]["records"][0]["offset"] == 22
        assert call(node.address, "GET", target + "latest")[1]["offset"] == 39
        assert [message.value() for message in consumer.consume(len(VALUES), 60)] == VALUES
