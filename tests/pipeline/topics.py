"""Reads what a job has written."""

import json
from contextlib import suppress

from tinylog_raft.errors import UnknownTopicError


def contents(client, topic):
    """Return each partition's records."""
    count = len(client.describe_topic(topic)["partitions"])
    return [client.read(topic, partition=index) for index in range(count)]


def values(client, topic):
    return [record.value for records in contents(client, topic) for record in records]


def objects(client, topic):
    return list(map(json.loads, values(client, topic)))


def size(client, topic):
    """Count the offsets in use, which includes markers and uncommitted records."""
    with suppress(UnknownTopicError):
        return sum(p["high_watermark"] or 0 for p in client.describe_topic(topic)["partitions"])
    return 0


def names(client):
    return {topic["name"] for topic in client.list_topics()}


def delete_before(brokers, topic, partition, offset):
    """Moves the log's start, as retention does."""
    from confluent_kafka import TopicPartition
    from confluent_kafka.admin import AdminClient

    admin = AdminClient({"bootstrap.servers": brokers})
    for answer in admin.delete_records([TopicPartition(topic, partition, offset)]).values():
        answer.result(60)
