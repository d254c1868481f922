"""The calls that Spark makes on a reader or a writer, without the cost of a JVM."""

import json
from contextlib import contextmanager
from unittest import mock

import pyarrow as pa
import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions
from pyspark import TaskContext
from pyspark.sql.pandas.types import from_arrow_schema

from tinylog_raft import UnavailableError
from tinylog_raft.client.api import Api
from tinylog_raft.spark.format import TinylogFormat
from tinylog_raft.spark.ledger import Entry
from tinylog_raft.spark.link import Link
from tinylog_raft.spark.lookups import Lookups
from tinylog_raft.spark.options import Options
from tinylog_raft.spark.staging import write_key
from tinylog_raft.testing.waiting import wait_for


def source(cluster, **options):
    text = {name: v if isinstance(v, str) else json.dumps(v) for name, v in options.items()}
    return TinylogFormat({"brokers": cluster.brokers} | text)


def scan(reader, tasks):
    return [row for task in tasks for batch in reader.read(task) for row in batch.to_pylist()]


def batch_reader(cluster, **options):
    format = source(cluster, **options)
    return format.reader(format.schema())


def read(cluster, **options):
    reader = batch_reader(cluster, **options)
    return scan(reader, reader.partitions())


def places(rows):
    return [(row["partition"], row["offset"]) for row in rows]


class Stream:
    def __init__(self, cluster, offset=None, **options):
        format = source(cluster, **options)
        self.reader = format.streamReader(format.schema())
        self.offset = offset or self.reader.initialOffset()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reader.stop()

    def plan(self):
        return json.loads(json.dumps(self.reader.latestOffset(self.offset, None)))

    def step(self, end=None):
        start, self.offset = self.offset, end or self.plan()
        return scan(self.reader, self.reader.partitions(start, self.offset))


def run_task(cluster, columns, query_id=None, **options):
    """Run one task, and return the writer and the task's report for its `commit`."""
    table = pa.table(columns)
    format = source(cluster, **options)
    make = format.streamWriter if query_id else format.writer
    writer = make(from_arrow_schema(table.schema), False)
    context = mock.Mock(getLocalProperty={"sql.streaming.queryId": query_id}.get)
    with mock.patch.object(TaskContext, "get", return_value=context):
        return writer, writer.write(iter(table.to_batches(1000)))


def write(cluster, columns, **options):
    writer, report = run_task(cluster, columns, **options)
    writer.commit([report])


def commit_only(chunks, writer, *arguments):
    """Commit, but let the network fail after that many chunks are published."""
    left = iter(range(chunks))

    def failing(real):
        async def call(*given):
            if next(left, None) is None:
                raise UnavailableError("cut off")
            await real(*given)

        return call

    with (
        mock.patch.object(Link, "append_signed", failing(Link.append_signed)),
        mock.patch.object(Api, "copy", failing(Api.copy)),
        pytest.raises(UnavailableError, match="cut off"),
    ):
        writer.commit(*arguments)


def numbered(label, count=120):
    """With max_batch_bytes=1KiB, about eight fit a batch."""
    return [f"{label} {n}".ljust(100).encode() for n in range(count)]


def values(client, topic, **options):
    """Return the topic's values, partition by partition."""
    indexes = range(len(client.describe_topic(topic)["partitions"]))
    return [
        record.value
        for index in indexes
        for record in client.read(topic, partition=index, **options)
    ]


def count(cluster, topic):
    described = cluster.admin.describe_topic(topic)
    return sum(partition["high_watermark"] or 0 for partition in described["partitions"])


def delete_before(cluster, topic, offset, partition=0):
    admin = AdminClient({"bootstrap.servers": cluster.brokers})
    [done] = admin.delete_records([TopicPartition(topic, partition, offset)]).values()
    done.result()
    wait_for(lambda: cluster.partition(topic, partition)["log_start"] == offset, "the deletion")


@contextmanager
def transactions(cluster, topic):
    """Give `write(value, partition)`, which begins a transaction and returns its producer."""
    producer = Producer({"bootstrap.servers": cluster.brokers, "transactional.id": topic})
    producer.init_transactions(60)

    def write(value, partition=0):
        producer.begin_transaction()
        producer.produce(topic, value, partition=partition)
        assert producer.flush(60) == 0
        return producer

    try:
        yield write
    finally:
        producer.close()


def grow(cluster, topic, partitions):
    admin = AdminClient({"bootstrap.servers": cluster.brokers})
    admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()


def is_published(brokers, topic, write_id):
    """Tell whether all of that write is in the topic."""
    access = Options({"brokers": brokers}).access()
    with Link(access) as link:
        for scope in (topic, None):
            manifest = link.run(Entry(link, write_key(scope, write_id)).read())
            if manifest and not manifest.deliveries and topic in manifest.topic_ids:
                return Lookups(access).topic_ids([topic]).get(topic) == manifest.topic_ids[topic]
    return False
