import pytest

from tests.compatibility import consumer_protocol
from tests.compatibility.java import apache_kafka
from tests.kafka.wire import Connection


def test_the_answers_are_those_of_kafka(make_cluster):
    with Connection(make_cluster(size=1).brokers) as node:
        consumer_protocol.check(node)


@pytest.mark.long
def test_kafka_gives_those_answers(kafka_jars, tmp_path):
    with apache_kafka(tmp_path) as address, Connection(address) as kafka:
        consumer_protocol.check(kafka)
