"""What tinylog's own readers, tools and backups show of a Kafka client's transactions."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.http.test_metrics import call, scrape, values
from tinylog_raft import Client
from tinylog_raft.backup.saving import save
from tinylog_raft.errors import OffsetConflictError
from tinylog_raft.testing.waiting import wait_for


def producer(cluster, name):
    made = Producer({"bootstrap.servers": cluster.brokers, "transactional.id": name})
    made.init_transactions(60)
    return made


def begin(writer, topic, *texts):
    writer.begin_transaction()
    for text in texts:
        writer.produce(topic, text, partition=0)
    assert writer.flush(60) == 0


def write_history(cluster, topic, name):
    """Offset 0 is committed, 2 is aborted, and 4 is open. The plain record 5 lies behind it."""
    cluster.create_topic(topic)
    writer = producer(cluster, name)
    begin(writer, topic, "committed")
    writer.commit_transaction(60)
    begin(writer, topic, "aborted")
    writer.abort_transaction(60)
    begin(writer, topic, "open")
    with Client(cluster.brokers) as log:
        assert log.append(topic, b"plain").offset == 5
    return writer


def get(node, path):
    status, body = call(node, path)
    assert status == 200, body
    return json.loads(body)


def page(node, topic, query=""):
    found = get(node, f"/v1/topics/{topic}/partitions/0/records?{query}")
    records = [(record["offset"], record["value"]) for record in found["records"]]
    return records, found["next_offset"], found["high_watermark"]


def test_http_shows_only_what_is_committed_unless_asked(shared_cluster, topic_name):
    writer = write_history(shared_cluster, topic_name, topic_name)
    latest = f"/v1/topics/{topic_name}/partitions/0/latest"
    everything = [(0, "committed"), (2, "aborted"), (4, "open"), (5, "plain")]
    for node in shared_cluster.nodes:  # Two of them forward the request.
        assert page(node, topic_name) == ([(0, "committed")], 4, 4)
        assert page(node, topic_name, "offset=1") == ([], 4, 4)
        assert page(node, topic_name, "isolation=read_uncommitted") == (everything, 6, 6)
        assert get(node, latest)["value"] == "committed"
        assert get(node, latest + "?isolation=read_uncommitted")["value"] == "plain"
        assert call(node, latest + "?isolation=all")[0] == 400
    [described] = shared_cluster.admin.describe_topic(topic_name)["partitions"]
    assert (described["last_stable"], described["high_watermark"]) == (4, 6)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(page, node, topic_name, "offset=1&wait=50")
        writer.abort_transaction(60)
        assert waiting.result() == ([(5, "plain")], 7, 7)


def test_an_append_after_the_latest_record_skips_what_is_hidden(shared_cluster, topic_name):
    shared_cluster.create_topic(topic_name)
    writer = producer(shared_cluster, topic_name)
    begin(writer, topic_name, "committed")
    writer.commit_transaction(60)
    begin(writer, topic_name, "aborted")
    with Client(shared_cluster.brokers) as log:
        expected = log.latest(topic_name).offset + 1
        with pytest.raises(OffsetConflictError):
            log.append(topic_name, b"too early", expect_offset=expected)
        writer.abort_transaction(60)
        assert log.append(topic_name, b"first", expect_offset=expected).offset == 4
        with pytest.raises(OffsetConflictError):
            log.append(topic_name, b"second", expect_offset=expected)


def test_an_operator_sees_an_open_transaction(shared_cluster, topic_name, tinylog):
    def run(*args):
        return tinylog("transaction", *args, "-b", shared_cluster.brokers).stdout

    def is_listed_as_open():
        return name in [row["id"] for row in json.loads(run("list", "--open", "--json"))]

    name = f"{topic_name}/é \x1b[2J"
    writer = write_history(shared_cluster, topic_name, name)
    assert is_listed_as_open()
    assert f"{topic_name}/é \\x1b[2J" in run("list")
    found = json.loads(run("describe", name, "--json"))
    assert (found["state"], found["timeout_ms"], found["has_offsets"]) == ("Ongoing", 60_000, False)
    assert found["partitions"] == [{"topic": topic_name, "partition": 0}]
    assert run("describe", name).splitlines()[-1].split() == [topic_name, "0"]
    assert call(shared_cluster.nodes[0], "/v1/transactions/unknown")[0] == 404

    def metric(name, **labels):
        return values(scrape(*shared_cluster.nodes), name, **labels)

    assert metric("partition_last_stable_offset", topic=topic_name) == [4]
    assert sum(metric("open_transactions")) >= 1
    wait_for(lambda: metric("partition_transaction_age_seconds", topic=topic_name), "its age")
    commits = sum(metric("transactions_total", outcome="commit"))
    writer.commit_transaction(60)
    wait_for(lambda: not is_listed_as_open(), "its markers")
    assert sum(metric("transactions_total", outcome="commit")) == commits + 1


def test_a_backup_and_a_dump_have_no_aborted_record(make_cluster, tinylog, tmp_path):
    source, target = make_cluster(1), make_cluster(1)
    writer = write_history(source, "orders", "writer")
    group = Consumer({"bootstrap.servers": source.brokers, "group.id": "pending"})
    sent = [TopicPartition("orders", 0, 1)]
    writer.send_offsets_to_transaction(sent, group.consumer_group_metadata(), 60)
    group.close()
    is_waiting = Event()

    def progress(text):
        if text == "Waiting for an open transaction in orders-0":
            is_waiting.set()

    with ThreadPoolExecutor() as threads:
        saving = threads.submit(save, source.admin, tmp_path / "backup", progress)
        assert is_waiting.wait(60)
        writer.commit_transaction(60)
        assert saving.result().groups == {}  # It read the offsets while they were pending.
    tinylog("restore", tmp_path / "backup", "-b", target.brokers)
    committed = [(0, "committed"), (4, "open"), (5, "plain")]
    assert page(target.nodes[0], "orders", "isolation=read_uncommitted") == (committed, 7, 7)
    assert page(target.nodes[0], "orders") == (committed, 7, 7)

    [node] = source.nodes
    node.stop()

    def dumped(*flags):
        lines = tinylog("dump", node.data_dir, "orders", *flags).stdout.splitlines()
        return [json.loads(line) for line in lines]

    assert [(record["offset"], record["value"]) for record in dumped("--records")] == committed
    kinds = [batch["kind"] for batch in dumped("--batches", "--json")]
    assert " ".join(kinds) == "marker transaction commit transaction abort transaction data commit"
