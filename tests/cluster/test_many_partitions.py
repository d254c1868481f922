"""A topic of 3,000 partitions comes and goes beside a small one, which a client keeps writing."""

import re

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from tests.cluster.clients import MODES, Writer
from tinylog_raft.testing.waiting import wait_for

PARTITIONS = 3000


def marked_down(cluster):
    logs = "".join(node.log() for node in cluster.nodes)
    return set(re.findall(r"at (\S+) is down$", logs, re.MULTILINE))


def write_to_each_partition(producer):
    errors = []
    for index in range(PARTITIONS):
        producer.produce("large", b"x", None, index, lambda error, _: errors.append(error))
    assert (producer.flush(100), errors) == (0, [None] * PARTITIONS)


@pytest.mark.long
@pytest.mark.timeout(400)
@pytest.mark.parametrize("commit", MODES)
def test_no_running_node_is_taken_for_dead(cluster, kcat, commit):
    cluster.create_topic("small", 3, commit=commit)
    config = {"bootstrap.servers": cluster.brokers, "log_level": 0}
    producer = Producer(config | {"allow.auto.create.topics": False})
    listers = [AdminClient(config) for _ in range(50)]
    with Writer(cluster, ["small"], 3) as writer:
        cluster.admin.create_topic("large", PARTITIONS, config={"commit": commit})
        write_to_each_partition(producer)
        victim = cluster.controller()
        victim.kill()
        for lister in listers:
            assert len(lister.list_topics(timeout=60).topics["large"].partitions) == PARTITIONS
        write_to_each_partition(producer)
        writer.wait_for_progress()
        cluster.admin.delete_topic("large")
        survivors = [node for node in cluster.nodes if node.running]
        wait_for(
            lambda: not any(any(node.data_dir.glob("logs/large-*")) for node in survivors),
            "the removal of the files",
        )
        writer.wait_for_progress()
    assert marked_down(cluster) == {victim.address}
    writer.check(kcat)
