import json
from contextlib import closing

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.compatibility.conftest import kafka_jars  # noqa: F401
from tinylog_bench.peers import compare
from tinylog_bench.peers.java_loads import JAVA_LOADS
from tinylog_bench.peers.java_measure import java_load
from tinylog_bench.peers.java_process import JavaProcess
from tinylog_bench.peers.results import Effort
from tinylog_bench.peers.tinylog import Tinylog
from tinylog_bench.peers.turn import Turn
from tinylog_bench.topics import client_config


@pytest.fixture
def asked(monkeypatch):
    """Each line that the Java client was given, with its answer."""
    lines, ask = [], JavaProcess.ask

    def noting(java, kind, *words):
        lines.append((words, ask(java, kind, *words)))
        return lines[-1][1]

    monkeypatch.setattr(JavaProcess, "ask", noting)
    return lines


@pytest.mark.long
@pytest.mark.timeout(600)
def test_both_systems_get_figures_for_each_load(kafka_jars, tinylog, tmp_path):  # noqa: F811
    options = "--quick", "--measure", "java", "--measure", "distant-follower", "--out", tmp_path
    output = tinylog("bench", "peers", *options, timeout=580).stdout
    verdicts = [line for line in output.splitlines() if " <= " in line or " >= " in line]
    assert len(verdicts) == 13
    assert all(line.endswith(("met", "missed")) for line in verdicts)
    assert output.count("not within 0.5 s") == 12
    samples = json.loads((tmp_path / "peers.json").read_text())["samples"]
    assert all(sample["value"] > 0 for sample in samples)
    distant = {s["system"]: s["value"] for s in samples if s["figure"] == "distant follower, p50"}
    # Without the delay, a write would take a small part of a round trip.
    assert distant["tinylog"] > 0.5
    assert distant["kafka"] > 0.5
    assert (tmp_path / "warm-up.svg").exists()


@pytest.mark.long
def test_a_full_topic_is_checked_and_replaced(kafka_jars, asked):  # noqa: F811
    effort = Effort(2, duration_s=30, flood_bytes=10**6, warm_up_share=0, warm_up_bound_s=0)
    with closing(Turn(Tinylog, effort, print)) as turn:
        java_load(turn, JAVA_LOADS["java-default"])
    assert [words[0] for words, _ in asked] == ["open", "run", "close"] * 3
    # Each of the 12 partitions has a first record, which is not timed.
    assert [answer for words, answer in asked if words[0] == "close"] == [(2012, 2012)] * 3


def delete_a_record(brokers, topic):
    admin = AdminClient(client_config(brokers))
    [deleted] = admin.delete_records([TopicPartition(topic, 0, 1)]).values()
    deleted.result()


def add_a_record(brokers, topic):
    producer = Producer(client_config(brokers))
    producer.produce(topic, bytes(100))
    assert not producer.flush(30)


@pytest.mark.long
@pytest.mark.parametrize(
    ("damage", "message"),
    [(delete_a_record, "were acknowledged, but"), (add_a_record, "differs from every record")],
)
def test_a_wrong_topic_leaves_no_figure(kafka_jars, asked, monkeypatch, damage, message):  # noqa: F811
    ask = JavaProcess.ask

    def damaging(java, kind, *words):
        if words[0] == "close":
            damage(*asked[0][0][1:3])
        return ask(java, kind, *words)

    monkeypatch.setattr(JavaProcess, "ask", damaging)
    results = compare.compare(["tinylog"], ["java-one-writer"], Effort.quick(1), print)
    assert (results.samples, results.warm_ups) == ([], [])
    assert message in results.failures[0]


def test_without_java_the_loads_are_reported_as_not_run(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    results = compare.compare(["tinylog"], JAVA_LOADS, Effort.quick(1), print)
    assert (results.samples, results.failures) == ([], [])
    assert "java is not on PATH" in results.missing["the Java client"]
