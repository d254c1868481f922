from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from tests.compatibility import records
from tests.compatibility.records import CODECS, PARTITIONS, TOTAL, WAIT_S
from tinylog_raft.testing.waiting import wait_for


def only(futures):
    [future] = futures.values()
    return future.result(WAIT_S)


def test_the_life_of_a_topic(shared_cluster, brokers, topic_name):
    topic = group = topic_name
    servers = {"bootstrap.servers": brokers}
    admin = AdminClient(servers)
    assert len(admin.describe_cluster().result(WAIT_S).nodes) == 3
    only(admin.create_topics([NewTopic(topic, 1, 3, config={"retention.ms": "-1"})]))
    only(admin.create_partitions([NewPartitions(topic, PARTITIONS)]))
    change = ConfigEntry("segment.ms", "60000", incremental_operation=AlterConfigOpType.SET)
    only(
        admin.incremental_alter_configs(
            [ConfigResource("topic", topic, incremental_configs=[change])]
        )
    )
    configs = only(admin.describe_configs([ConfigResource("topic", topic)]))
    assert {n: c.value for n, c in configs.items() if not c.is_default} == {
        "retention.ms": "-1",
        "segment.ms": "60000",
    }

    for codec in CODECS:
        producer = Producer(servers | {"compression.type": codec})
        for partition, time, value in records.records(codec):
            producer.produce(topic, value, partition=partition, timestamp=time)
        assert producer.flush(WAIT_S) == 0
    assert records.stored_codecs(shared_cluster, topic) == CODECS

    consumer = Consumer(servers | {"group.id": group, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    assert sorted(m.value() for m in consumer.consume(TOTAL, WAIT_S)) == records.VALUES
    [member] = only(admin.describe_consumer_groups([group])).members
    assert len(member.assignment.topic_partitions) == PARTITIONS
    [found] = consumer.offsets_for_times([TopicPartition(topic, 0, records.SOUGHT_TIME)], WAIT_S)
    assert found.offset == records.SOUGHT_OFFSET
    consumer.close()
    committed = only(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
    assert sum(partition.offset for partition in committed.topic_partitions) == TOTAL
    assert group in [g.group_id for g in admin.list_consumer_groups().result(WAIT_S).valid]

    first = TopicPartition(topic, 0)
    newest = only(admin.list_offsets({first: OffsetSpec.max_timestamp()}))
    assert newest.offset == TOTAL // PARTITIONS - 1
    assert only(admin.delete_records([TopicPartition(topic, 0, 5)])).low_watermark == 5
    assert only(admin.list_offsets({first: OffsetSpec.earliest()})).offset == 5
    only(admin.delete_consumer_groups([group]))
    only(admin.delete_topics([topic]))
    wait_for(lambda: topic not in admin.list_topics(timeout=WAIT_S).topics, "the topic to go")


def test_an_idempotent_producer_outlives_its_topic(shared_cluster, brokers, topic_name):
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
    outcomes = []
    for _ in range(2):
        shared_cluster.create_topic(topic_name)
        producer.produce(topic_name, on_delivery=lambda e, m: outcomes.append(e or m.offset()))
        producer.flush(WAIT_S)
        shared_cluster.admin.delete_topic(topic_name)
    assert outcomes == [0, 0]
