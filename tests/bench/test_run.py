import socket

import pytest
from confluent_kafka import Producer

from tinylog_bench import load
from tinylog_bench.run import run
from tinylog_bench.topics import BenchError
from tinylog_raft.testing.waiting import wait_for


def bench_topics(cluster):
    return [t["name"] for t in cluster.admin.topics() if t["name"].startswith("bench-")]


@pytest.mark.parametrize(
    "options",
    [
        ["-p", 3, "--record-size", 100],
        ["--rate", 1000, "--commit", "majority", "--fsync", "always"],
        ["--one-at-a-time", "--acks", 1],
        ["--acks", 0, "-r", 1],
    ],
)
def test_reports_a_counted_load_and_deletes_its_topic(tinylog, shared_cluster, options):
    result = tinylog("bench", "run", "-b", shared_cluster.brokers, "-n", 200, "--json", *options)
    figures = result.json()
    assert figures["records"] == 200
    assert figures["mb_per_s"] == pytest.approx(
        200 * figures["record_bytes"] / figures["seconds"] / 1e6
    )
    assert 0 < figures["latency"]["p50_ms"] <= figures["latency"]["max_ms"]
    wait_for(lambda: not bench_topics(shared_cluster), "the topic to be gone")


def test_a_duration_at_a_rate_sends_every_scheduled_record(tinylog, shared_cluster):
    options = ["--rate", 500, "--duration", "200ms"]
    result = tinylog("bench", "run", "-b", shared_cluster.brokers, *options)
    assert "100 in" in result.stdout


def test_a_refused_topic_is_one_line(tinylog, shared_cluster):
    line = tinylog.fails("bench", "run", "-b", shared_cluster.brokers, "-r", 9)
    assert "cannot create a topic" in line


def test_no_reachable_node_is_one_line(tinylog):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        line = tinylog.fails("bench", "run", "-b", address, "--timeout", "500ms")
    assert f"no node is reachable at {address}" in line


@pytest.mark.parametrize(
    ("replace", "complaint"),
    [
        (lambda value: [], "1 of 50 records .* the first being number 7"),
        (lambda value: [value, value], "number 7 was written once and came back twice"),
        (lambda value: [value[:-1]], "differs from every record written"),
    ],
)
def test_a_missing_doubled_or_damaged_record_fails_the_run(
    shared_cluster, monkeypatch, replace, complaint
):
    class Faulty(Producer):
        def produce(self, topic, value, *args, **options):
            for sent in replace(value) if value[:8] == (7).to_bytes(8) else [value]:
                super().produce(topic, sent, *args, **options)

    monkeypatch.setattr(load, "Producer", Faulty)
    with pytest.raises(BenchError, match=complaint):
        run(shared_cluster.brokers, load.Load(100, count=50, timeout_s=5), 1, None, {}, print)
    wait_for(lambda: not bench_topics(shared_cluster), "the topic to be gone")
