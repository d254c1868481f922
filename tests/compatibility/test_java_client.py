from pathlib import Path

from tests.compatibility import records
from tests.compatibility.records import CODECS, PARTITIONS, TOTAL


def test_the_life_of_a_topic(shared_cluster, brokers, java, topic_name):
    output = java(Path(__file__).with_name("LifeOfATopic.java"), brokers, topic_name).stdout
    assert dict(line.split(": ") for line in output.splitlines()) == {
        "nodes": "3",
        "partitions": str(PARTITIONS),
        "segment.ms": "60000",
        "distinct records": str(TOTAL),
        "group": "Stable with 1",
        "offset by time": str(records.SOUGHT_OFFSET),
        "committed": str(TOTAL),
        "newest": str(TOTAL // PARTITIONS - 1),
        "log start": "5",
        "group is listed": "false",
        "internal topics are listed": "false",
        "offsets in a topic created twice": "[0, 0]",
    }
    assert records.stored_codecs(shared_cluster, topic_name) == CODECS
