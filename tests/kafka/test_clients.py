"""Real clients, against three nodes."""

import confluent_kafka
import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from tests.kafka.wire import Connection, batches_in
from tinylog_raft.testing.waiting import wait_for

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
VALUES = [b"%d " % n + b"squeeze me " * 100 for n in range(50)]


def write_with_confluent_kafka(request, brokers, topic, codec):
    config = {"bootstrap.servers": brokers, "compression.type": codec, "enable.idempotence": True}
    producer = confluent_kafka.Producer(config)
    for value in VALUES:
        producer.produce(topic, value)
    assert producer.flush(60) == 0


def write_with_kcat(request, brokers, topic, codec):
    kcat = request.getfixturevalue("kcat")
    kcat("-P", "-b", brokers, "-t", topic, "-z", codec, input=b"\n".join(VALUES) + b"\n")


def write_with_kafka_python(request, brokers, topic, codec):
    compression = None if codec == "none" else codec
    producer = KafkaProducer(bootstrap_servers=brokers.split(","), compression_type=compression)
    sent = [producer.send(topic, value) for value in VALUES]
    assert [each.get(60).offset for each in sent] == list(range(len(VALUES)))
    producer.close()


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize(
    "write", [write_with_confluent_kafka, write_with_kcat, write_with_kafka_python]
)
def test_records_are_stored_as_they_were_compressed(
    request, shared_cluster, kcat, topic_name, write, codec
):
    write(request, shared_cluster.brokers, topic_name, codec)
    leader = shared_cluster.leader(topic_name)
    with Connection(leader.address) as connection:
        stored = batches_in(connection.read(topic_name))
    assert {each.compression_type for each in stored} == {CODECS.index(codec)}
    on_disk = leader.segments(topic_name)[0].stat().st_size
    assert (on_disk < sum(map(len, VALUES)) / 2) == (codec != "none")
    reading = ("-C", "-b", shared_cluster.brokers, "-t", topic_name, "-c", len(VALUES))
    assert kcat(*reading, "-X", "check.crcs=true").stdout_bytes.splitlines() == VALUES


def test_kafka_python_reads_and_seeks_by_time(shared_cluster, topic_name):
    servers = shared_cluster.addresses
    producer = KafkaProducer(bootstrap_servers=servers)
    for time, key in [(1000, None), (2000, b""), (3000, b"\xff")]:
        producer.send(topic_name, b"v", key, [("h", b"\0")], timestamp_ms=time).get(60)
    producer.close()
    consumer = KafkaConsumer(bootstrap_servers=servers, auto_offset_reset="earliest")
    partition = TopicPartition(topic_name, 0)
    consumer.assign([partition])
    found = [next(consumer) for _ in range(3)]
    assert [record.key for record in found] == [None, b"", b"\xff"]
    assert found[0].headers == [("h", b"\0")]
    assert consumer.offsets_for_times({partition: 1500})[partition].offset == 1
    assert consumer.end_offsets([partition]) == {partition: 3}
    consumer.close()


def test_confluent_kafka_creates_and_deletes_topics(shared_cluster, topic_name):
    admin = AdminClient({"bootstrap.servers": shared_cluster.brokers})
    topic = NewTopic(topic_name, 4, 3, config={"commit": "majority"})
    admin.create_topics([topic])[topic_name].result(60)
    assert shared_cluster.admin.describe_topic(topic_name)["config"]["commit"] == "majority"
    with pytest.raises(confluent_kafka.KafkaException, match="exists already"):
        admin.create_topics([topic])[topic_name].result(60)
    admin.delete_topics([topic_name])[topic_name].result(60)
    wait_for(lambda: topic_name not in admin.list_topics(timeout=60).topics, "the topic to go")


def test_a_follower_sends_clients_to_the_leader(shared_cluster, topic_name):
    shared_cluster.create_topic(topic_name)
    with Connection(shared_cluster.followers(topic_name)[0].address) as follower:
        assert follower.write(topic_name, b"").error_code == 6
        assert follower.read(topic_name).error_code == 6
        assert follower.find(topic_name, -1).error_code == 6
