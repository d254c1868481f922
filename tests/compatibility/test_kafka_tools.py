"""The classes behind the scripts in Kafka's bin/ directory."""

import json
import re
from pathlib import Path

import pytest

from tests.compatibility import operations
from tests.compatibility.broker import Broker
from tests.compatibility.transactor import Transactor, read_committed
from tests.kafka.wire import Connection, batch
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture
def tool(java, brokers):
    def run(name, *arguments, **options):
        kind = f"org.apache.kafka.tools.{name}"
        return java(kind, *arguments, "--bootstrap-server", brokers, **options).stdout

    return run


@pytest.mark.long
def test_topics(shared_cluster, tool, topic_name):
    topic = ("TopicCommand", "--topic", topic_name)
    tool(*topic, "--create", "--replication-factor", 3, "--config", "retention.ms=60000")
    tool(*topic, "--alter", "--partitions", 4)
    head, *partitions = tool(*topic, "--describe").splitlines()
    assert re.search(r"PartitionCount: 4\tReplicationFactor: 3\tConfigs: retention.ms=60000$", head)
    assert [re.search(r"Partition: (\d)", line)[1] for line in partitions] == list("0123")
    tool(*topic, "--delete")
    listed = tool("TopicCommand", "--list", "--exclude-internal").split()
    assert topic_name not in listed
    assert listed == [each["name"] for each in shared_cluster.admin.topics()]


@pytest.mark.long
def test_configs(shared_cluster, tool, topic_name):
    shared_cluster.create_topic(topic_name, retention="1h")
    topic = ("ConfigCommand", "--topic", topic_name)
    added = "cleanup.policy=[compact,delete],fsync=always"
    tool(*topic, "--alter", "--add-config", added, "--delete-config", "retention.ms")
    changed = re.findall(r"^  (\S+)", tool(*topic, "--describe"), re.MULTILINE)
    assert sorted(changed) == ["cleanup.policy=compact,delete", "fsync=always"]
    of_brokers = tool("ConfigCommand", "--describe", "--entity-type", "brokers", "--all")
    assert of_brokers.count("  default.replication.factor=3 ") == 3


@pytest.mark.long
def test_console_clients_and_consumer_groups(tool, topic_name):
    topic, group = ("--topic", topic_name), ("--group", topic_name)
    groups, consumer = "consumer.group.ConsumerGroupCommand", "consumer.ConsoleConsumer"
    tool("ConsoleProducer", *topic, input="a\nb\nc\n")
    assert tool(consumer, *topic, *group, "--from-beginning", "--max-messages", 2) == "a\nb\n"
    row = tool(groups, *group, "--describe").strip().splitlines()[-1].split()
    assert row[:6] == [topic_name, topic_name, "0", "2", "3", "1"]
    tool(groups, *group, *topic, "--reset-offsets", "--shift-by", -1, "--execute")
    assert tool(consumer, *topic, *group, "--max-messages", 2) == "b\nc\n"
    assert topic_name in tool(groups, "--list").split()
    assert "successful" in tool(groups, *group, "--delete")


def test_offsets_and_delete_records(shared_cluster, brokers, tool, kcat, topic_name, tmp_path):
    kcat("-P", "-b", brokers, "-t", topic_name, input="a\nb\nc\n")
    plan = tmp_path / "plan.json"
    trim = {"topic": topic_name, "partition": 0, "offset": 2}
    plan.write_text(json.dumps({"version": 1, "partitions": [trim]}))
    assert "low_watermark: 2" in tool("DeleteRecordsCommand", "--offset-json-file", plan)
    assert tool("GetOffsetShell", "--topic", topic_name, "--time", -3) == f"{topic_name}:0:2\n"
    assert shared_cluster.partition(topic_name)["log_start"] == 2


@pytest.mark.long
def test_perf_tests(shared_cluster, tool, topic_name):
    shared_cluster.create_topic(topic_name, 3)
    load = ("--topic", topic_name, "--num-records", 20_000)
    sent = tool("ProducerPerformance", *load, "--record-size", 100, "--throughput", -1)
    assert sent.splitlines()[-1].startswith("20000 records sent")
    names, values = tool("ConsumerPerformance", *load, "--timeout", 120_000).splitlines()
    report = dict(zip(names.split(", "), values.split(", "), strict=True))
    assert report["data.consumed.in.nMsg"] == "20000"


def test_verifiable_producer_and_consumer(shared_cluster, tool, topic_name):
    def events(kind, output):
        return [e for e in map(json.loads, output.splitlines()) if e["name"] == kind]

    def places(found):
        return sorted((each["partition"], each["offset"], each["value"]) for each in found)

    shared_cluster.create_topic(topic_name, 3)
    load = ("--topic", topic_name, "--max-messages", 500)
    sent = events(
        "producer_send_success", tool("VerifiableProducer", *load, "--repeating-keys", 50)
    )
    assert len(sent) == 500
    output = tool("VerifiableConsumer", *load, "--group-id", topic_name, "--verbose")
    assert places(events("record_data", output)) == places(sent)
    assert {commit["success"] for commit in events("offsets_committed", output)} == {True}


def replicas_of(cluster, topic):
    return [each["replicas"] for each in cluster.admin.describe_topic(topic)["partitions"]]


@pytest.mark.long
def test_reassignment_and_election(shared_cluster, tool, topic_name, tmp_path):
    topic = ("TopicCommand", "--topic", topic_name)
    tool(*topic, "--create", "--replica-assignment", "1:2")
    tool(*topic, "--alter", "--partitions", 2, "--replica-assignment", "1:2,2:1")
    assert replicas_of(shared_cluster, topic_name) == [[1, 2], [2, 1]]
    with Connection(shared_cluster.nodes[0].address) as kafka:
        assert kafka.write(topic_name, batch(b"moved")).error_code == 0

    command, plan = "reassign.ReassignPartitionsCommand", tmp_path / "plan.json"
    plan.write_text(json.dumps({"version": 1, "topics": [{"topic": topic_name}]}))
    generate = ("--generate", "--topics-to-move-json-file", plan, "--broker-list", "2,3")
    plan.write_text(tool(command, *generate).splitlines()[-1])
    proposed = [each["replicas"] for each in json.loads(plan.read_text())["partitions"]]
    assert list(map(set, proposed)) == [{2, 3}, {2, 3}]
    with_plan = (command, "--reassignment-json-file", plan)
    assert "Successfully started" in tool(*with_plan, "--execute", "--additional")
    wait_for(lambda: replicas_of(shared_cluster, topic_name) == proposed, "the reassignment")
    assert tool(*with_plan, "--verify").count("is completed") == 2
    assert topic_name not in tool(command, "--list")

    second = proposed[0][1]
    with Connection(shared_cluster.nodes[second - 1].address) as kafka:
        assert operations.reassign(kafka, topic_name, proposed[0][::-1]) == "OK"
        election = ("--election-type", "preferred", "--topic", topic_name, "--partition", 0)
        tool("LeaderElectionCommand", *election)
        assert kafka.end(topic_name) == 1  # Only the leader answers this.


@pytest.mark.long
def test_log_directories(shared_cluster, tool, topic_name):
    shared_cluster.create_topic(topic_name)
    described = tool("LogDirsCommand", "--describe", "--topic-list", topic_name).splitlines()[-1]
    directories = {each["broker"]: each["logDirs"] for each in json.loads(described)["brokers"]}
    assert sorted(directories) == [1, 2, 3]
    for [directory] in directories.values():
        assert [each["partition"] for each in directory["partitions"]] == [f"{topic_name}-0"]
        assert list(Path(directory["logDir"]).glob(f"{topic_name}-0.*"))


@pytest.mark.long
def test_features_and_the_quorum(shared_cluster, java, brokers):
    def tool(name, *arguments):
        return java(f"org.apache.kafka.tools.{name}", "--bootstrap-server", brokers, *arguments)

    features = tool("FeatureCommand", "describe").stdout
    levels = re.findall(r"Feature: (\S+).*FinalizedVersionLevel: (\d)", features)
    assert levels == [
        ("eligible.leader.replicas.version", "1"),
        ("group.version", "1"),
        ("transaction.version", "2"),
    ]
    status = tool("MetadataQuorumCommand", "describe", "--status").stdout
    leader = int(re.search(r"LeaderId: +(\d)", status)[1])
    assert shared_cluster.nodes[leader - 1] is shared_cluster.controller()
    voters = json.loads(re.search(r"CurrentVoters: +(.*)", status)[1])
    assert [voter["id"] for voter in voters] == [1, 2, 3]
    _, *rows = tool("MetadataQuorumCommand", "describe", "--replication").stdout.splitlines()
    assert [row.split()[-1] for row in rows] == ["Leader", "Follower", "Follower"]


@pytest.mark.long
def test_transactions(shared_cluster, java, brokers, topic_name):
    def rows(*arguments):
        kind = "org.apache.kafka.tools.TransactionsCommand"
        lines = java(kind, "--bootstrap-server", brokers, *arguments).stdout.splitlines()
        head, *rest = [[cell.strip() for cell in line.split("\t")] for line in lines] or [[]]
        return [dict(zip(head, row, strict=True)) for row in rest]

    shared_cluster.create_topic(topic_name)
    name, place = f"{topic_name}-id", ("--topic", topic_name, "--partition", 0)
    with Broker(shared_cluster.leader(topic_name).address) as leader:
        found = wait_for(lambda: not (f := leader.coordinator(name, 1)).error_code and f, "it")
        with Broker(f"{found.host}:{found.port}") as coordinator:
            producer = Transactor(coordinator, name, is_v2=True)
            producer.init(timeout_ms=900_000)
        leader.produce(topic_name, batch(b"plain"))
        # It looks old, so find-hanging has to ask its coordinator about it.
        assert producer.but(b=leader).send(topic_name, timestamp=1000) == "OK 1"

        ours = {"TransactionalId": name, "ProducerId": str(producer.id)}
        ours |= {"TransactionState": "Ongoing"}
        assert any(ours.items() <= row.items() for row in rows("list"))
        [described] = rows("describe", "--transactional-id", name)
        ours |= {"TransactionTimeoutMs": "900000", "TopicPartitions": f"{topic_name}-0"}
        assert ours.items() <= described.items()
        [active] = rows("describe-producers", *place)
        assert active["ProducerId"] == str(producer.id)
        assert active["CurrentTransactionStartOffset"] == "1"
        assert rows("find-hanging", *place) == []
        assert (
            rows("find-hanging", "--broker-id", shared_cluster.partition(topic_name)["leader"])
            == []
        )

        rows("forceTerminateTransaction", "--transactionalId", name)
        assert (
            read_committed(leader, topic_name, 1)
            == "OK (3, 3) ['1 data', '2 abort in epoch 1'] [1]"
        )
