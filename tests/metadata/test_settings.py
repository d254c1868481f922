import pytest
from msgspec.structs import asdict, replace

from tinylog_raft.errors import InvalidRequestError, InvalidTopicError
from tinylog_raft.metadata.kafka_settings import KAFKA_SETTINGS
from tinylog_raft.metadata.setting_text import (
    kafka_settings,
    parse_cluster_settings,
    parse_settings,
    show_settings,
)
from tinylog_raft.metadata.settings import ClusterSettings, Settings, check_topic_name


@pytest.mark.parametrize(
    ("name", "text", "field", "value"),
    [
        ("replica_lag", "500ms", "replica_lag", 500),
        ("retention", "7d", "retention", 604_800_000),
        ("retention", "90", "retention", 90_000),
        ("retention.ms", "90", "retention", 90),
        ("retention.ms", 86400000.0, "retention", 86_400_000),
        ("delete.retention.ms", 1e3, "tombstone_retention", 1000),
        ("segment.ms", "+0090", "segment_age", 90),
        ("retention.ms", "2s", "retention", 2000),
        ("retention.ms", -1.0, "retention", None),
        ("partitions", 3.0, "partitions", 3),
        ("retention.bytes", "-7", "retention_bytes", None),
        ("max.message.bytes", 2**31 - 1, "max_batch_bytes", 64 << 20),
        ("cleanup.policy", "", "cleanup", "none"),
        ("message.timestamp.type", "LogAppendTime", "timestamp_type", "LogAppendTime"),
        ("max.compaction.lag.ms", str(2**63 - 1), "max_compaction_lag", None),
        ("fsync", "default", "fsync", "auto"),
        ("retention.ms", "-1", "retention", None),
        ("retention.ms", str(2**63 - 1), "retention", None),
        ("retention.bytes", str(2**63 - 1), "retention_bytes", None),
        ("retention_bytes", "1GB", "retention_bytes", 10**9),
        ("cleanup.policy", "delete, compact", "cleanup", "compact,delete"),
        ("min.insync.replicas", 3, "min_isr", 3),
        ("unclean_election", True, "unclean_election", True),
        ("segment_bytes", "1MiB", "segment_bytes", 1 << 20),
        ("replicas", "auto", "replicas", None),
    ],
)
def test_settings_are_read_under_our_names_and_kafkas(name, text, field, value):
    assert parse_settings({name: text}, Settings()).fields == {field: value}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"min_irs": 2}, "did you mean min_isr?"),
        ({"fsync": "yes"}, "auto or always or never"),
        ({"partitions": 0}, "from 1 to 10000"),
        ({"partitions": "1.5"}, "whole number"),
        ({"retention": "-5"}, "not a duration"),
        ({"retention": "1 week"}, "not a duration"),
        ({"retention.ms": "86400000.0"}, "whole number"),
        ({"retention.ms": 1.5}, "whole number"),
        ({"retention.ms": float("inf")}, "not a duration"),
        ({"retention.bytes": "1e6"}, "whole number"),
        ({"retention.ms": 2**63}, "from -1 to"),
        ({"min.insync.replicas": "auto"}, "whole number"),
        ({"flush.messages": 0}, "from 1 to"),
        ({"remote.storage.enable": True}, "no tiered storage"),
        ({"compression.type": "rar"}, "producer or uncompressed"),
        ({"leader.replication.throttled.replicas": "0:1," * 3000}, "at most 10000"),
        ({"log.retention.ms": 5}, "did you mean"),
        ({"initial_rebalance_delay": 5}, "no topic setting"),
        ({"cleanup": ""}, "delete, compact"),
        ({"min_isr": 1, "min.insync.replicas": 2}, "given twice"),
    ],
)
def test_a_bad_setting_says_what_would_do(given, message):
    with pytest.raises(InvalidRequestError) as refusal:
        parse_settings(given, Settings())
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "settings",
    [
        Settings(min_isr=2),
        Settings(min_isr=2, retention=1500, cleanup="compact", segment_age=0),
        Settings(min_isr=1, cleanup="none", timestamp_after_max=0, flush_messages=1),
    ],
)
@pytest.mark.parametrize("show", [show_settings, kafka_settings])
def test_what_is_shown_can_be_given_back(settings, show):
    change = parse_settings(show(asdict(settings), {"preallocate": "true"}), Settings())
    assert replace(Settings(), **change.fields) == settings
    assert change.texts["preallocate"] == "true"


def test_each_default_can_be_given_under_its_brokers_name():
    values = kafka_settings(asdict(Settings(min_isr=2)), {})
    given = {s.broker_name: values[name] for name, s in KAFKA_SETTINGS.items() if s.broker_name}
    change = parse_cluster_settings(given | {"group.initial.rebalance.delay.ms": 3000})
    settings = ClusterSettings().changed(change.fields, change.texts)
    assert (settings.topic, settings.initial_rebalance_delay) == (Settings(min_isr=2), 3000)


@pytest.mark.parametrize(
    ("default", "fields", "min_isr"),
    [
        (1, {"replicas": 2}, 1),
        (3, {}, 3),
        (3, {"replicas": 1}, None),
        (3, {"commit": "majority"}, None),
        (1, {"min_isr": 2}, 2),
    ],
)
def test_the_default_min_isr_fits_each_topic(default, fields, min_isr):
    assert ClusterSettings(Settings(min_isr=default)).for_topic(fields, 3).min_isr == min_isr


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "a b", "é", "a\n", "x" * 250, "__ours"])
def test_bad_topic_names_are_refused_in_one_line(name):
    with pytest.raises(InvalidTopicError) as refusal:
        check_topic_name(name)
    assert "\n" not in str(refusal.value)
