"""The probes and /metrics, on real nodes."""

import json
import re
import urllib.error
import urllib.request
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from tinylog_raft.testing.waiting import wait_for

ROOT = Path(__file__).parents[2]
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(node, path, body=None):
    try:
        with _direct.open(f"http://{node.listen}{path}", body, timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except urllib.error.URLError:
        return None, ""


def scrape(*nodes):
    texts = [call(node, "/metrics")[1] for node in nodes]
    return [s for text in texts for f in text_string_to_metric_families(text) for s in f.samples]


def values(samples, name, **labels):
    name = f"tinylog_{name}"
    return [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]


def produce(cluster, topic, count):
    producer = Producer({"bootstrap.servers": cluster.brokers, "batch.num.messages": 1})
    for _ in range(count):
        producer.produce(topic, b"x" * 100, partition=0)
    assert producer.flush(30) == 0


def commit(cluster, group, topic, offset):
    consumer = Consumer({"bootstrap.servers": cluster.brokers, "group.id": group})
    consumer.commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False)
    consumer.close()


def test_a_node_is_alive_before_it_is_ready(make_cluster):
    cluster = make_cluster(start=False)
    first, *others = cluster.nodes
    first.start()
    wait_for(lambda: call(first, "/healthz") == (200, "ok\n"), "the probe")
    status, reason = call(first, "/readyz")
    assert status == 503
    assert "no cluster yet" in reason
    assert values(scrape(first), "ready") == [0]
    assert json.loads(call(first, "/dashboard/state")[1])["status"]["problems"]

    cluster.start()
    cluster.wait_healthy()
    assert call(first, "/readyz") == (200, "ok\n")
    assert values(scrape(first), "ready") == [1]

    cluster.kill(others)
    wait_for(lambda: values(scrape(first), "raft_has_leader") == [0], "the loss of the quorum")
    assert call(first, "/readyz")[0] == 200


def test_traffic_is_counted_once_for_each_protocol(cluster, kcat):
    produce(cluster, "log", 40)
    assert kcat("-C", "-b", cluster.brokers, "-t", "log", "-e").stdout.count("\n") == 40
    follower = cluster.followers()[0]
    assert call(follower, "/v1/topics/log/records", b"12345")[0] == 200
    assert call(follower, "/v1/topics/log/records?expect_offset=0", b"123")[0] == 409
    _, read = call(follower, "/v1/topics/log/partitions/0/records?offset=40")

    samples = scrape(*cluster.nodes)

    def total(name, protocol):
        return sum(values(samples, name, protocol=protocol))

    assert total("appends_total", "kafka") - total("failed_appends_total", "kafka") == 40
    assert total("received_bytes_total", "kafka") >= total("sent_bytes_total", "kafka") > 4000
    assert 0 < total("commit_seconds_count", "kafka") < 40
    assert total("commit_seconds_sum", "kafka") > 0
    assert total("appends_total", "http") == 2
    assert total("failed_appends_total", "http") == total("commit_seconds_count", "http") == 1
    assert total("received_bytes_total", "http") == 8
    assert total("sent_bytes_total", "http") == len(read)
    assert values(samples, "partition_high_watermark", topic="log") == [41]


def test_a_failover_shows_as_an_election_a_shrink_and_lag(cluster):
    old = cluster.leader()
    old_id = str(cluster.node_id(old))
    others = cluster.followers()
    old.kill()
    wait_for(lambda: values(scrape(*others), "partition_isr", topic="log") == [2], "a new leader")
    produce(cluster, "log", 7)

    samples = scrape(*others)
    assert sum(values(samples, "elections_total", kind="clean")) == 1
    assert sum(values(samples, "elections_total", kind="unclean")) == 0
    assert sum(values(samples, "isr_changes_total", change="shrink")) == 1
    assert values(samples, "member_up", member=old_id) == [0, 0]
    assert values(samples, "replica_lag_records", replica=old_id) == [7]

    old.start()
    cluster.wait_healthy()
    assert sum(values(scrape(*others), "isr_changes_total", change="expand")) >= 1
    wait_for(lambda: values(scrape(*cluster.nodes), "replica_lag_records") == [0, 0], "no lag")


def test_no_group_name_breaks_a_label(shared_cluster, topic_name):
    group = '<b>"} 1\ntinylog_forged{a="\\é'
    shared_cluster.create_topic(topic_name)
    produce(shared_cluster, topic_name, 10)
    commit(shared_cluster, group, topic_name, 3)

    def lags():
        return values(scrape(*shared_cluster.nodes), "group_lag_records", group=group)

    assert wait_for(lags, "the group's lag") == [7]
    assert not values(scrape(*shared_cluster.nodes), "forged")


def test_the_alerts_and_the_docs_name_metrics_that_exist(shared_cluster, topic_name):
    shared_cluster.create_topic(topic_name)
    commit(shared_cluster, topic_name, topic_name, 0)
    writer = Producer({"bootstrap.servers": shared_cluster.brokers, "transactional.id": topic_name})
    writer.init_transactions(60)
    writer.begin_transaction()
    writer.produce(topic_name, "open")
    late = {"tinylog_group_lag_records", "tinylog_partition_transaction_age_seconds"}

    def names():
        found = {sample.name for sample in scrape(*shared_cluster.nodes)}
        return late <= found and found

    served = {name for name in wait_for(names, "every metric") if name.startswith("tinylog_")}
    writer.abort_transaction(60)
    alerts = set(re.findall(r"tinylog_\w+", (ROOT / "configs/alerts.yml").read_text()))
    assert alerts
    assert alerts <= served

    def families(names):
        return {re.sub(r"_(bucket|count|sum)$", "", name) for name in names}

    documented = re.findall(r"tinylog_\w+", (ROOT / "docs/monitoring.md").read_text())
    assert families(documented) == families(served)
