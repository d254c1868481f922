import re
from datetime import UTC, datetime

import pytest

from tests.spark.steps import (
    Stream,
    batch_reader,
    delete_before,
    grow,
    places,
    read,
    scan,
    transactions,
)
from tinylog_raft import InvalidRequestError, NewRecord, UnknownTopicError
from tinylog_raft.client.api import Api
from tinylog_raft.spark.planning import DataLossError
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture
def topic(shared_cluster, client, topic_name):
    """Partition 0 has ten records, a second apart, and partition 1 has four."""
    shared_cluster.create_topic(topic_name, 2)
    for partition, size in enumerate([10, 4]):
        records = [NewRecord(f"{partition}.{n}", timestamp=1000 * n) for n in range(size)]
        client.append_many(topic_name, records, partition=partition)
    return topic_name


def span(partition, start, end):
    return [(partition, offset) for offset in range(start, end)]


def test_options_choose_the_records(shared_cluster, topic):
    def chosen(**options):
        return places(read(shared_cluster, **options))

    everything = span(0, 0, 10) + span(1, 0, 4)
    assert chosen(subscribe=f" {topic}, {topic}") == everything
    assert chosen(subscribePattern=f"(x|{topic})") == everything
    assert chosen(subscribePattern=topic[1:]) == []
    assert chosen(assign={topic: [1]}) == span(1, 0, 4)
    assert chosen(
        subscribe=topic,
        startingOffsets={topic: {"0": 3, "1": -2}},
        endingOffsets={topic: {"0": 5, "1": -1}},
    ) == span(0, 3, 5) + span(1, 0, 4)
    assert chosen(subscribe=topic, startingTimestamp=2001, endingTimestamp=6000) == [
        *span(0, 3, 6),
        (1, 3),
    ]
    late = {"subscribe": topic, "startingOffsetsByTimestamp": {topic: {"0": 9000, "1": 9000}}}
    assert chosen(**late, startingOffsetsByTimestampStrategy="latest") == [(0, 9)]
    with pytest.raises(InvalidRequestError, match=f"{topic}-1 has no record as late"):
        chosen(**late)


@pytest.mark.parametrize(
    ("option", "tasks"),
    [
        ({}, 2),
        ({"minPartitions": 7}, 7),
        ({"minPartitions": 99}, 14),
        ({"maxRecordsPerPartition": 4}, 4),
    ],
)
def test_tasks_share_the_records(shared_cluster, topic, option, tasks):
    reader = batch_reader(shared_cluster, subscribe=topic, **option)
    planned = reader.partitions()
    assert len(planned) == tasks
    assert places(scan(reader, planned)) == span(0, 0, 10) + span(1, 0, 4)


def test_bad_options_are_named(shared_cluster, topic):
    for options, words in [
        ({"subscribe": None}, "give one of the options"),
        ({"assign": {topic: [0]}}, "give one of the options"),
        ({"subscribe": ""}, "subscribe is empty"),
        ({"subscribe": " , "}, "subscribe is topics with commas"),
        ({"subscribe": None, "subscribePattern": "("}, "a regular expression"),
        ({"subscribe": None, "assign": {topic: 0}}, "assign is JSON such as"),
        ({"startingOffsets": "first"}, "earliest, latest, or JSON"),
        ({"startingOffsets": {topic: {"0": -3, "1": 0}}}, "earliest, latest, or JSON"),
        ({"startingOffsets": "latest"}, "cannot be latest"),
        ({"endingOffsets": {topic: {"0": -2, "1": 1}}}, "cannot be earliest"),
        ({"startingOffsets": {topic: {"0": 1}}}, f"lacks {topic}-1"),
        ({"endingOffsets": {topic: {"0": 1, "1": 1, "2": 1}}}, f"has {topic}-2"),
        ({"startingTimestamp": 3000, "endingTimestamp": 1000}, "from offset 3 back to 1"),
        ({"startingTimestamp": "yesterday"}, "a whole number"),
        ({"minPartitions": 0}, "1 or more"),
        ({"failOnDataLoss": "no"}, "true or false"),
        ({"brokers": "localhost"}, "not an address"),
        ({"user": "alice"}, "a user and a password go together"),
    ]:
        given = {name: v for name, v in ({"subscribe": topic} | options).items() if v is not None}
        with pytest.raises(InvalidRequestError, match=words):
            read(shared_cluster, **given)
    with pytest.raises(InvalidRequestError, match="a stream has no end"):
        Stream(shared_cluster, subscribe=topic, endingOffsets="latest")
    with pytest.raises(UnknownTopicError, match="nowhere"):
        read(shared_cluster, subscribe="nowhere")
    with pytest.raises(UnknownTopicError, match="no partition 2"):
        read(shared_cluster, assign={topic: [2]})


def test_odd_records_do_not_stop_a_job(shared_cluster, client, topic_name):
    client.append(topic_name, "far", timestamp=2**62)
    client.append(topic_name, "near", timestamp=1500, headers=[(b"\xff", b"")])
    rows = read(shared_cluster, subscribe=topic_name)
    assert [row["timestamp"] for row in rows] == [None, datetime.fromtimestamp(1.5, UTC)]
    reader = batch_reader(shared_cluster, subscribe=topic_name, includeHeaders=True)
    [batch] = reader.read(*reader.partitions())
    assert batch["headers"].values.field("key").cast("binary").to_pylist() == [b"\xff"]


def test_retention_stops_a_stream_with_the_exact_range(shared_cluster, client, topic_name):
    shared_cluster.create_topic(topic_name)
    client.append_many(topic_name, ["a", "b", "c"])
    with Stream(shared_cluster, subscribe=topic_name, startingOffsets="earliest") as stream:
        assert len(stream.step()) == 3
        client.append_many(topic_name, ["d", "e"])
        client.alter_topic(topic_name, {"retention": "1s"})
        wait_for(lambda: shared_cluster.partition(topic_name)["log_start"] == 5, "retention")
        with pytest.raises(DataLossError, match=f"offsets 3 to 4 of {topic_name}-0 were removed"):
            stream.step()
    client.alter_topic(topic_name, {"retention": "forever"})
    client.append(topic_name, "f")
    with Stream(shared_cluster, stream.offset, subscribe=topic_name, failOnDataLoss=False) as lax:
        assert places(lax.step()) == [(0, 5)]


def test_loss_is_noticed_before_and_after_planning(shared_cluster, topic):
    strict = batch_reader(shared_cluster, assign={topic: [0]})
    lax = batch_reader(shared_cluster, assign={topic: [0]}, failOnDataLoss=False)
    tasks = strict.partitions()
    delete_before(shared_cluster, topic, 4)
    with pytest.raises(DataLossError, match=f"offsets 0 to 3 of {topic}-0 were removed"):
        scan(strict, tasks)
    assert places(scan(lax, tasks)) == span(0, 4, 10)
    assert places(read(shared_cluster, assign={topic: [0]})) == span(0, 4, 10)
    for option, offset, words in [
        ("startingOffsets", 2, "offsets 2 to 3 of .* were removed"),
        ("endingOffsets", 12, "offsets 10 to 11 of .* do not exist"),
    ]:
        options = {"assign": {topic: [0]}, option: {topic: {"0": offset}}}
        with pytest.raises(DataLossError, match=words):
            read(shared_cluster, **options)
        assert places(read(shared_cluster, **options, failOnDataLoss=False)) == span(0, 4, 10)


def test_compaction_is_not_loss(shared_cluster, client, topic_name):
    shared_cluster.create_topic(topic_name, cleanup="compact", segment_bytes="1KiB")
    for turn in range(8):
        keys = ["a", f"only {turn}", "b", "c"]
        client.append_many(topic_name, [NewRecord(bytes(200), key) for key in keys])
    kept = [1, 5, 9, 13, 17, 21]
    wait_for(
        lambda: [r.offset for r in client.read(topic_name) if r.offset < 24] == kept, "compaction"
    )
    ending = {"subscribe": topic_name, "endingOffsets": {topic_name: {"0": 24}}}
    for tasks in (1, 5, 24):
        rows = read(shared_cluster, **ending, minPartitions=tasks)
        assert [row["offset"] for row in rows] == kept


def test_a_stream_takes_its_share_of_each_partition(shared_cluster, client, topic):
    options = {"subscribe": topic, "startingOffsets": "earliest", "maxOffsetsPerTrigger": 7}
    with Stream(shared_cluster, **options, groupId=topic) as stream:
        stream.reader.prepareForTriggerAvailableNow()
        assert places(stream.step()) == span(0, 0, 5) + span(1, 0, 2)
        client.append(topic, "too late", partition=1)
        end = stream.plan()
        assert client.committed_offsets(topic, topic) == {0: 5, 1: 2}
        assert places(stream.step(end)) == span(0, 5, 10) + span(1, 2, 4)
        assert stream.plan() == end
        assert client.describe_group(topic)["lag"] == 1


def test_latest_means_the_same_after_a_restart(shared_cluster, client, topic):
    with Stream(shared_cluster, subscribe=topic) as first:
        client.append(topic, "one", partition=0)
        end = first.plan()
    client.append(topic, "two", partition=0)
    with Stream(shared_cluster, subscribe=topic) as second:
        assert [row["value"] for row in second.step(end)] == [b"one"]
        assert [row["value"] for row in second.step()] == [b"two"]


def test_new_partitions_and_topics_are_read_from_their_start(shared_cluster, client, topic):
    with Stream(shared_cluster, subscribePattern=f"{re.escape(topic)}(-more)?") as stream:
        assert stream.step() == []
        grow(shared_cluster, topic, 3)
        client.append(topic, "in a new partition", partition=2)
        client.append(f"{topic}-more", "in a new topic")
        assert [row["value"] for row in stream.step()] == [b"in a new partition", b"in a new topic"]


def test_a_recreated_topic_is_noticed_even_if_it_is_longer(shared_cluster, client, topic):
    with Stream(shared_cluster, subscribe=topic) as stream:
        stream.step()
        client.append(topic, "planned", partition=0)
        start, end = stream.offset, stream.plan()
        client.delete_topic(topic)
        with pytest.raises(DataLossError, match="was deleted, so"):
            stream.plan()
        shared_cluster.create_topic(topic, 2)
        client.append_many(topic, [NewRecord("new", partition=n % 2) for n in range(40)])
        with pytest.raises(DataLossError, match="deleted and created anew"):
            stream.plan()
        with pytest.raises(DataLossError, match="deleted and created anew"):
            stream.step(end)
    with Stream(shared_cluster, start, subscribe=topic, failOnDataLoss=False) as lax:
        assert lax.step(end) == []
        assert places(lax.step()) == span(0, 0, 20) + span(1, 0, 20)


def test_a_checkpoint_that_does_not_fit_is_refused(shared_cluster, topic):
    for offset, words in [
        ({topic: {"0": 12, "1": 4}}, "offsets 10 to 11 of .* do not exist"),
        ({"log": {"0": 0}}, "the checkpoint is for 'log'"),
    ]:
        with (
            Stream(shared_cluster, offset, subscribe=topic) as stream,
            pytest.raises(DataLossError, match=words),
        ):
            stream.plan()


def test_a_partition_that_a_node_does_not_list_keeps_its_offset(shared_cluster, topic):
    offset = {topic: {"0": 9, "1": 4, "2": 7}}
    with Stream(shared_cluster, offset, subscribe=topic) as stream:
        assert places(stream.step()) == [(0, 9)]
        assert stream.offset[topic] == {"0": 10, "1": 4, "2": 7}


def test_only_committed_records_are_read_unless_asked(shared_cluster, client, topic_name):
    def texts(rows):
        return b" ".join(row["value"] for row in rows).decode()

    client.create_topic(topic_name)
    options = {"subscribe": topic_name, "startingOffsets": "earliest"}
    with (
        transactions(shared_cluster, topic_name) as write,
        Stream(shared_cluster, **options, maxOffsetsPerTrigger=1) as stream,
    ):
        write("aborted").abort_transaction()
        write("committed").commit_transaction()
        write("last").abort_transaction()
        assert texts(read(shared_cluster, **options)) == "committed"
        assert texts(read(shared_cluster, **options, maxRecordsPerPartition=1)) == "committed"

        still_open = write("open")
        client.append(topic_name, "plain")
        assert texts(read(shared_cluster, **options)) == "committed"
        assert texts(row for _ in range(8) for row in stream.step()) == "committed"
        assert stream.offset[topic_name] == {"0": 6}
        for name in ("isolation", "kafka.isolation.level"):
            rows = read(shared_cluster, **options, **{name: "read_uncommitted"})
            assert texts(rows) == "aborted committed last open plain"

        still_open.commit_transaction()
        assert texts(row for _ in range(4) for row in stream.step()) == "open plain"
        assert stream.offset[topic_name] == {"0": 9}


def test_aborted_records_at_the_start_are_no_loss_while_the_leader_is_silent(
    shared_cluster, client, topic_name, monkeypatch
):
    """A description then has no offsets, and a fetch passes over what it cannot show."""

    async def without_offsets(api, topic):
        return [{"partition": 0, "log_start": None, "high_watermark": None}]

    client.create_topic(topic_name)
    with (
        transactions(shared_cluster, topic_name) as write,
        Stream(shared_cluster, subscribe=topic_name) as stream,
    ):
        write("aborted" * 1000).abort_transaction()
        write("committed").commit_transaction()
        monkeypatch.setattr(Api, "partitions", without_offsets)
        assert places(stream.step()) == [(0, 2)]
