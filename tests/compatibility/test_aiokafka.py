import asyncio

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.compatibility import records
from tests.compatibility.records import CODECS, PARTITIONS, TOTAL


def test_the_life_of_a_topic(shared_cluster, brokers, topic_name):
    async def live():
        admin = AIOKafkaAdminClient(bootstrap_servers=brokers)
        await admin.start()
        try:
            await create(shared_cluster, admin, topic_name)
            await produce(shared_cluster, topic_name)
            await consume(brokers, admin, topic_name)
            await delete(admin, topic_name)
        finally:
            await admin.close()

    asyncio.run(live())


async def create(cluster, admin, topic):
    assert len((await admin.describe_cluster())["brokers"]) == 3
    await admin.create_topics([NewTopic(topic, 1, 3)])
    await admin.create_partitions({topic: NewPartitions(PARTITIONS)})
    resource = ConfigResource(ConfigResourceType.TOPIC, topic, {"segment.ms": "60000"})
    await admin.alter_configs([resource])
    [described] = await admin.describe_configs([resource])
    [(code, _, _, _, [(name, value, *_)])] = described.resources
    assert (code, name, value) == (0, "segment.ms", "60000")
    assert cluster.admin.describe_topic(topic)["config"]["segment_age"] == "1m"


async def produce(cluster, topic):
    for codec in CODECS:
        options = {"compression_type": None if codec == "none" else codec}
        async with AIOKafkaProducer(bootstrap_servers=cluster.brokers, **options) as producer:
            sent = [
                await producer.send(topic, value, partition=partition, timestamp_ms=time)
                for partition, time, value in records.records(codec)
            ]
            await asyncio.gather(*sent)
    assert records.stored_codecs(cluster, topic) == CODECS


async def consume(brokers, admin, topic):
    group, first = topic, TopicPartition(topic, 0)
    options = {"bootstrap_servers": brokers, "group_id": group, "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(topic, **options) as consumer:
        assert sorted([(await consumer.getone()).value for _ in range(TOTAL)]) == records.VALUES
        found = await consumer.offsets_for_times({first: records.SOUGHT_TIME})
        assert found[first].offset == records.SOUGHT_OFFSET
    committed = await admin.list_consumer_group_offsets(group)
    assert sum(each.offset for each in committed.values()) == TOTAL
    assert (group, "consumer") in [each[:2] for each in await admin.list_consumer_groups()]


async def delete(admin, topic):
    first = TopicPartition(topic, 0)
    assert await admin.delete_records({first: RecordsToDelete(5)}) == {first: 5}
    await admin.delete_topics([topic])
    assert topic not in await admin.list_topics()
