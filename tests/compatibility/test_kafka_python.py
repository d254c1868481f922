from itertools import islice

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource

from tests.compatibility import records
from tests.compatibility.records import CODECS, PARTITIONS, TOTAL, WAIT_S


def test_the_life_of_a_topic(shared_cluster, brokers, topic_name):
    topic = group = topic_name
    admin = KafkaAdminClient(bootstrap_servers=brokers)
    assert len(admin.describe_cluster()["brokers"]) == 3
    admin.create_topics({topic: {"num_partitions": 1, "replication_factor": 3}})
    admin.create_partitions({topic: PARTITIONS})
    admin.alter_configs([ConfigResource("topic", topic, {"segment.ms": "60000"})])
    changed = admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic]
    assert {name: config["value"] for name, config in changed.items()} == {"segment.ms": "60000"}

    for codec in CODECS:
        compression = None if codec == "none" else codec
        producer = KafkaProducer(bootstrap_servers=brokers, compression_type=compression)
        sent = [
            producer.send(topic, value, partition=partition, timestamp_ms=time)
            for partition, time, value in records.records(codec)
        ]
        for each in sent:
            each.get(WAIT_S)
        producer.close()
    assert records.stored_codecs(shared_cluster, topic) == CODECS

    consumer = KafkaConsumer(
        topic, bootstrap_servers=brokers, group_id=group, auto_offset_reset="earliest"
    )
    assert sorted(record.value for record in islice(consumer, TOTAL)) == records.VALUES
    assert len(admin.describe_groups([group])[group]["members"]) == 1
    first = TopicPartition(topic, 0)
    found = consumer.offsets_for_times({first: records.SOUGHT_TIME})[first]
    assert found.offset == records.SOUGHT_OFFSET
    consumer.close()
    assert sum(each.offset for each in admin.list_group_offsets(group)[group].values()) == TOTAL
    assert group in [each["group_id"] for each in admin.list_groups()]

    assert admin.delete_records({first: 5})[first]["low_watermark"] == 5
    assert admin.delete_groups([group]) == {group: "OK"}
    admin.delete_topics([topic])
    assert topic not in admin.list_topics()
    admin.close()
