import pytest
from msgspec.structs import replace

from tinylog_raft.errors import InvalidRequestError, InvalidTopicError
from tinylog_raft.metadata.settings import (
    Settings,
    check_topic_name,
    kafka_settings,
    parse_settings,
    show_settings,
)


@pytest.mark.parametrize(
    ("name", "text", "field", "value"),
    [
        ("replica_lag", "500ms", "replica_lag", 500),
        ("retention", "7d", "retention", 604_800_000),
        ("retention", "90", "retention", 90_000),
        ("retention.ms", "90", "retention", 90),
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
    assert parse_settings({name: text}) == {field: value}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"min_irs": 2}, "did you mean min_isr?"),
        ({"fsync": "yes"}, "auto or always or never"),
        ({"partitions": 0}, "from 1 to 10000"),
        ({"partitions": "1.5"}, "whole number"),
        ({"retention": "-5"}, "not a duration"),
        ({"retention": "1 week"}, "not a duration"),
        ({"cleanup": ""}, "delete, compact"),
        ({"min_isr": 1, "min.insync.replicas": 2}, "given twice"),
    ],
)
def test_a_bad_setting_says_what_would_do(given, message):
    with pytest.raises(InvalidRequestError) as refusal:
        parse_settings(given)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "settings",
    [Settings(min_isr=2), Settings(min_isr=2, retention=1500, cleanup="compact", segment_age=0)],
)
@pytest.mark.parametrize("show", [show_settings, kafka_settings])
def test_what_is_shown_can_be_given_back(settings, show):
    assert replace(Settings(), **parse_settings(show(settings, 2))) == settings


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "a b", "é", "a\n", "x" * 250, "__ours"])
def test_bad_topic_names_are_refused_in_one_line(name):
    with pytest.raises(InvalidTopicError) as refusal:
        check_topic_name(name)
    assert "\n" not in str(refusal.value)
