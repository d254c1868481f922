from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient


def produce(cluster, topic, records, **config):
    producer = Producer({"bootstrap.servers": cluster.brokers, "enable.idempotence": True} | config)
    for fields in records:
        producer.produce(topic, **fields)
    assert producer.flush(60) == 0


def trim(cluster, topic, partition, offset):
    admin = AdminClient({"bootstrap.servers": cluster.brokers})
    for outcome in admin.delete_records([TopicPartition(topic, partition, offset)]).values():
        outcome.result(60)
