import uuid

import pytest
from kafka.protocol.metadata import MetadataRequest

from tests.compatibility.operations import placed
from tests.kafka import wire
from tests.kafka.wire import Connection


def names(cluster):
    return [topic["name"] for topic in cluster.admin.topics()]


def setting(name, value):
    return {"configs": [{"name": name, "value": value}]}


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("arguments", "fields", "code", "reason"),
    [
        (["log"], {}, 36, "exists already"),
        ([".."], {}, 17, "not a topic name"),
        (["a/b"], {}, 17, "not a topic name"),
        ([""], {}, 17, "not a topic name"),
        (["x" * 250], {}, 17, "at most 249"),
        (["__mine"], {}, 17, "reserved"),
        (["new", 0], {}, 37, "1 to 10000"),
        (["new", 10_000], {}, 37, "at most 10000 partitions"),
        (["new", 1, 0], {}, 38, "1 to 99"),
        (["new", 1, 2], {}, 38, "2 replicas need 2 nodes"),
        (["new"], setting("min.insync.replica", "1"), 40, "did you mean min.insync.replicas?"),
        (["new"], setting("min.insync.replicas", "2"), 40, "could never be met"),
        (["new"], setting("cleanup.policy", "shred"), 40, "cannot be 'shred'"),
        (["new"], {"assignments": placed([1], [2])}, 39, "node 2 cannot hold 'new'"),
        (["new"], {"assignments": placed([1, 1])}, 39, "only one replica"),
        (["new"], {"assignments": placed([1], [])}, 39, "at least one replica"),
        (["new"], {"assignments": placed([1], [1])[1:]}, 39, "numbered from 0"),
        (["new"], {"assignments": placed(*[[1] * 9] * 9000)}, 39, "too many replicas at once"),
        (["new", 1], {"assignments": placed([1])}, 42, "both counts must be -1"),
    ],
)
def test_a_bad_topic_is_refused(single, kafka, arguments, fields, code, reason, dry_run):
    before = names(single)
    [outcome] = kafka.ask(wire.create_topic(*arguments, dry_run=dry_run, **fields)).topics
    assert outcome.error_code == code
    assert reason in outcome.error_message
    assert names(single) == before


def test_a_dry_run_creates_nothing(single, kafka, topic_name):
    assert kafka.ask(wire.create_topic(topic_name, dry_run=True)).topics[0].error_code == 0
    assert topic_name not in names(single)


def test_settings_go_by_kafkas_names_too(single, kafka, topic_name):
    kafka.ask(wire.create_topic(topic_name, **setting("max.message.bytes", "4096")))
    assert single.admin.describe_topic(topic_name)["config"]["max_batch_bytes"] == 4096


def test_the_longest_name_holds_records(kafka):
    assert kafka.ask(wire.create_topic("x" * 249)).topics[0].error_code == 0
    assert kafka.write("x" * 249, wire.batch(b"a")).base_offset == 0


def test_metadata_creates_a_topic_only_when_asked_to(kafka, topic_name):
    assert kafka.ask(wire.metadata(topic_name)).topics[0].error_code == 3
    [topic] = kafka.ask(wire.metadata(topic_name, create=True)).topics
    assert (topic.error_code, topic.partitions[0].leader_id) == (0, 1)


def test_creation_by_metadata_can_be_turned_off(make_cluster):
    cluster = make_cluster(size=1, settings={"auto_create_topics": "false"})
    with Connection(cluster.brokers) as kafka:
        for version in (1, 12):
            request = wire.metadata("new", version=version, create=True)
            assert kafka.ask(request).topics[0].error_code == 3
    assert names(cluster) == ["log"]


def test_no_names_means_all_topics_only_in_version_0(single, kafka):
    def listed(answer):  # Another test may have made the groups' topic, which HTTP hides.
        return sorted(topic.name for topic in answer.topics if topic.name != "__groups")

    assert listed(kafka.ask(wire.metadata(version=0))) == names(single)
    assert kafka.ask(wire.metadata(version=1)).topics == []
    everything = kafka.ask(wire.build(MetadataRequest, 1, topics=None))
    assert listed(everything) == names(single)


def test_a_topic_is_described_once_however_often_it_is_named(kafka):
    assert [topic.name for topic in kafka.ask(wire.metadata(*["log"] * 1000)).topics] == ["log"]


@pytest.mark.parametrize("no_name", [None, ""])
def test_a_topic_is_found_by_an_id_that_its_successor_lacks(single, kafka, topic, no_name):
    def by_id(topic_id):
        wanted = [{"name": no_name, "topic_id": topic_id}]
        return kafka.ask(wire.build(MetadataRequest, 12, topics=wanted)).topics[0]

    topic_id = kafka.ask(wire.metadata(topic)).topics[0].topic_id
    assert by_id(topic_id).name == topic
    assert by_id(uuid.uuid4()).error_code == 100
    single.admin.delete_topic(topic)
    single.create_topic(topic)
    assert by_id(topic_id).error_code == 100
