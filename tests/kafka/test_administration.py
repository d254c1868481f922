"""Settings, partitions and deleted records. tests/compatibility compares the rest with Kafka."""

import pytest
from kafka.protocol import admin
from kafka.protocol.metadata import MetadataRequest

from tests.compatibility.broker import BROKER, DELETE, SET, TOPIC, Broker
from tests.kafka.wire import batch, build
from tinylog_raft.errors import InvalidTopicError
from tinylog_raft.kafka.schemas import ENTRIES_MAX
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture
def broker(single):
    with Broker(single.brokers) as connection:
        yield connection


@pytest.mark.parametrize("version", range(3))
def test_every_version_of_the_changes(single, kafka, topic, version):
    def setting(kind, version, name, value):
        configs = [{"name": name, "value": value}]
        resources = [{"resource_type": TOPIC, "resource_name": topic, "configs": configs}]
        return kafka.ask(build(kind, version, resources=resources)).responses[0].error_code

    assert setting(admin.AlterConfigsRequest, version, "retention.ms", "5000") == 0
    assert setting(admin.IncrementalAlterConfigsRequest, version % 2, "fsync", "never") == 0
    more = [{"name": topic, "count": 2, "assignments": None}]
    kafka.ask(build(admin.CreatePartitionsRequest, version, topics=more))
    kafka.write(topic, batch(b"a"))
    cut = [{"name": topic, "partitions": [{"partition_index": 0, "offset": 1}]}]
    kafka.ask(build(admin.DeleteRecordsRequest, version, topics=cut))
    described = single.admin.describe_topic(topic)
    assert (described["config"]["retention"], described["config"]["fsync"]) == ("5s", "never")
    assert [partition["log_start"] for partition in described["partitions"]] == [1, 0]


def test_every_version_of_the_descriptions(single, kafka, topic):
    resource = {"resource_type": TOPIC, "resource_name": topic, "configuration_keys": ["commit"]}
    for version in range(1, 5):
        request = build(admin.DescribeConfigsRequest, version, resources=[resource] * 3)
        [result] = kafka.ask(request).results
        assert [(c.name, c.value, c.read_only) for c in result.configs] == [("commit", "isr", True)]
    for version in range(2):
        cluster = kafka.ask(build(admin.DescribeClusterRequest, version))
        assert [f"{b.host}:{b.port}" for b in cluster.brokers] == single.addresses
        assert cluster.cluster_id == single.admin.status()["cluster_id"]


def test_replacing_kafkas_settings_leaves_tinylogs_own(broker, topic_name):
    broker.create(topic_name, config={"fsync": "always", "retention.ms": "5000"})
    assert broker.replace(topic_name, {"segment.ms": "7000"}) == "OK"
    assert broker.overrides(topic_name) == "OK fsync=always segment.ms=7000"
    assert broker.alter(topic_name, (DELETE, "fsync", None)) == "OK"
    assert broker.overrides(topic_name) == "OK segment.ms=7000"


def test_a_refused_change_changes_nothing(broker, topic):
    changes = (SET, "retention.ms", "5000"), (SET, "commit", "majority")
    assert broker.alter(topic, *changes) == "INVALID_CONFIG"
    assert broker.alter(topic, (9, "retention.ms", "5000")) == "INVALID_REQUEST"
    assert broker.grow(topic, 2**31 - 1) == "INVALID_PARTITIONS"
    assert broker.describe("2", kind=BROKER) == "INVALID_REQUEST"
    assert broker.overrides(topic) == "OK"


def test_a_request_for_more_than_a_cluster_can_hold_closes_the_connection(single):
    partitions = [{"partition_index": 0, "offset": 0}] * (ENTRIES_MAX + 1)
    resources = [{"resource_type": TOPIC, "resource_name": "log"}] * (ENTRIES_MAX + 1)
    for request in (
        build(admin.DeleteRecordsRequest, 1, topics=[{"name": "log", "partitions": partitions}]),
        build(admin.DescribeConfigsRequest, 3, resources=resources),
    ):
        with Broker(single.brokers) as connection:
            connection.send(request)
            assert connection.read_frame() is None


def test_an_internal_topic_can_be_read_but_not_changed(single, broker):
    wait_for(lambda: not broker.coordinator("any").error_code, "a coordinator")
    everything = broker.ask(build(MetadataRequest, 12, topics=None)).topics
    [name] = [topic.name for topic in everything if topic.is_internal]
    refusals = {
        broker.produce(name, batch(b"a")),
        broker.alter(name, (SET, "retention.ms", "1")),
        broker.replace(name, {}),
        broker.grow(name, 99),
        broker.trim(name, -1),
        broker.delete(name),
    }
    assert refusals == {"INVALID_TOPIC"}
    with pytest.raises(InvalidTopicError, match="internal"):
        single.admin.alter_topic(name, {"retention": "1s"})
    with pytest.raises(InvalidTopicError, match="internal"):
        single.admin.delete_topic(name)
    assert name not in [topic["name"] for topic in single.admin.topics()]
    assert broker.describe(name, "cleanup.policy") == "OK compact"
    assert broker.fetch(name, 0).startswith("OK")


def test_deleted_records_are_not_found_by_time(broker, topic):
    for times in ([90, 10], [20, 70, 30], [40]):
        broker.produce(topic, batch(*[b"v"] * len(times), timestamps=times))
    assert broker.offset_at(topic, -3) == "OK 0 90"
    broker.trim(topic, 1)
    assert [broker.offset_at(topic, t) for t in (-3, 50, 80)] == ["OK 3 70", "OK 3 70", "OK -1 -1"]
    broker.trim(topic, 4)
    assert [broker.offset_at(topic, t) for t in (-3, 0)] == ["OK 5 40", "OK 4 30"]
    assert broker.write(topic, batch(b"v")).log_start_offset == 4


def test_uncommitted_records_are_neither_deleted_nor_found(cluster):
    cluster.create_topic("t", replica_lag="10m")
    with Broker(cluster.leader("t").address) as leader:
        assert leader.produce("t", batch(b"a", b"b", timestamps=[20, 10])) == "OK 0"
        for follower in cluster.followers("t"):
            follower.pause()
        assert leader.produce("t", batch(b"c", timestamps=[30]), acks=1) == "OK 2"
        assert leader.offset_at("t", -3) == "OK 0 20"
        assert leader.trim("t", 3) == "OFFSET_OUT_OF_RANGE"


def test_deleted_records_stay_deleted_through_a_failover(cluster):
    cluster.create_topic("t")
    with Broker(cluster.followers("t")[0].address) as follower:
        assert follower.trim("t", 0).startswith("NOT_LEADER")
    first = cluster.leader("t")
    with Broker(first.address) as leader:
        leader.produce("t", batch(b"a", b"b", b"c"))
        assert leader.trim("t", 2) == "OK 2"
    first.kill()
    with Broker(cluster.leader("t").address) as leader:
        leader.wait_for_partitions("t", 1)
        assert leader.offset_at("t", -2) == "OK 2 -1"
        assert leader.fetch("t", 1) == "OFFSET_OUT_OF_RANGE"


def test_settings_are_read_back_as_given_with_their_types(single, broker, topic_name):
    given = {
        "cleanup.policy": ("delete,compact", 7),
        "compression.type": ("zstd", 2),
        "min.cleanable.dirty.ratio": ("0.1", 6),
        "retention.ms": (str(2**63 - 1), 5),
        "segment.bytes": (str(2**31 - 1), 3),
        "unclean.leader.election.enable": ("false", 1),
    }
    broker.create(topic_name, config={name: value for name, (value, _) in given.items()})
    assert {c.name: (c.value, c.config_type) for c in broker.own_configs(topic_name)} == given
    config = single.admin.alter_topic(topic_name, {"retention": "1s", "cleanup": "default"})[
        "config"
    ]
    assert (config["compression.type"], config["segment_bytes"]) == ("zstd", 1 << 30)
    assert broker.describe(topic_name, "retention.ms", "cleanup.policy") == "OK 1000 delete"
    assert broker.replace(topic_name, {}) == "OK"
    assert broker.overrides(topic_name) == "OK"


def test_a_fraction_of_milliseconds_is_refused_and_a_whole_float_is_not(single, broker, topic):
    assert broker.alter(topic, (SET, "retention.ms", "86400000.0")) == "INVALID_CONFIG"
    config = single.admin.alter_topic(topic, {"retention.ms": 86400000.0})["config"]
    assert config["retention"] == "1d"


def test_the_clusters_defaults_reach_new_topics_through_every_node(cluster):
    given = {
        "num.partitions": "2",
        "default.replication.factor": "2",
        "min.insync.replicas": "1",
        "log.retention.ms": "60000",
        "group.initial.rebalance.delay.ms": "3000",
    }
    first, second, _ = cluster.nodes
    with Broker(first.address) as broker:
        broker.catch_up = lambda: None  # Only Kafka answers before it applies a change.
        too_many = (SET, "default.replication.factor", "4")
        assert broker.alter("", too_many, kind=BROKER) == "INVALID_REQUEST"
        assert broker.alter("", (SET, "num.io.threads", "4"), kind=BROKER) == "INVALID_REQUEST"
        assert broker.alter("", *[(SET, *each) for each in given.items()], kind=BROKER) == "OK"
    with Broker(second.address) as broker:
        assert {c.name: c.value for c in broker.configs("", kind=BROKER).configs} == given
        broker.look_up("new", create=True)
    new, old = (second.admin.describe_topic(name) for name in ("new", "log"))
    assert [len(partition["replicas"]) for partition in new["partitions"]] == [2, 2]
    assert (new["config"]["retention"], new["warning"]) == ("1m", None)
    assert (old["config"]["retention"], old["config"]["min_isr"]) == ("forever", 2)
    cluster.followers("new")[0].kill()
    with Broker(cluster.leader("new").address) as broker:
        wait_for(lambda: broker.produce("new", batch(b"a")).startswith("OK"), "a write")


def test_a_broker_says_whether_it_creates_topics_by_itself(broker):
    assert broker.describe("1", "auto.create.topics.enable", kind=BROKER) == "OK true"
