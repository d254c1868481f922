import re
from pathlib import Path

import pytest

from tinylog_cli.topic_plan import make_plan, read_file
from tinylog_raft.errors import InvalidRequestError

EXAMPLE = Path(__file__).parents[2] / "configs" / "topics.toml"


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "topics.toml").write_text(text, encoding)
        return path

    return write


def test_plan_apply_change_and_prune(tinylog, make_cluster, write):
    cluster = make_cluster(size=1)
    tinylog.env["TINYLOG_BROKERS"] = cluster.brokers

    def names():
        return [topic["name"] for topic in cluster.admin.topics()]

    plan = tinylog("apply", "-f", EXAMPLE, "--dry-run")
    assert plan.stdout.splitlines() == [
        "create orders: partitions=6, retention=7d",
        "create payments: commit=majority, fsync=always",
        "create customers.latest: partitions=3, cleanup=compact",
    ]
    assert names() == ["log"]
    assert tinylog("apply", "-f", EXAMPLE).stdout == plan.stdout
    assert names() == ["customers.latest", "log", "orders", "payments"]
    again = tinylog("apply", "-f", EXAMPLE, "--json")
    assert again.json() == {"steps": []}
    assert "kept without --prune: log." in again.stderr

    path = write("[topics.orders]\npartitions = 8\n[topics.payments]\nfsync = 'always'")
    refused = tinylog("apply", "-f", path, "--prune", check=False)
    assert (refused.returncode, "--force" in refused.stderr) == (2, True)
    assert len(cluster.admin.describe_topic("orders")["partitions"]) == 6
    assert tinylog("apply", "-f", path, "--prune", "--force").stdout.splitlines() == [
        "alter orders: partitions 6 -> 8, retention 7d -> forever",
        "delete customers.latest",
        "delete log",
    ]
    assert names() == ["orders", "payments"]
    config = cluster.admin.describe_topic("orders")["config"]
    assert (config["partitions"], config["retention"]) == (8, "forever")


def test_other_spellings_of_a_value_are_no_change(shared_cluster, topic_name, write):
    settings = {"retention": "2d", "segment_bytes": "1MiB", "cleanup": "compact,delete"}
    shared_cluster.create_topic(topic_name, 2, min_isr=3, **settings)
    text = f"""
        [topics.{topic_name}]\r
        retention.ms = 172_800_000
        "segment.bytes" = 1048576
        cleanup = "delete, compact"
        min.insync.replicas = "3"
    """
    plan = make_plan(shared_cluster.admin, read_file(write(text, "utf-16")))
    assert [step for step in plan if step.action != "delete"] == []


@pytest.mark.parametrize(
    ("settings", "line", "change"),
    [
        ({}, "replicas = 1", {"replicas": 1}),
        ({"min_isr": 3}, "", {"min_isr": 2}),
        ({}, "min_isr = 1", {"min_isr": 1}),
        ({"commit": "majority"}, "replicas = 1", {"replicas": 1}),
    ],
)
def test_min_isr_is_sent_only_when_it_has_to_be(
    shared_cluster, topic_name, write, settings, line, change
):
    shared_cluster.create_topic(topic_name, **settings)
    plan = make_plan(shared_cluster.admin, read_file(write(f"[topics.{topic_name}]\n{line}")))
    assert plan[0].after == change


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("partitions = 1", "partitions cannot be removed"),
        ("commit = 'majority'", "cannot be changed"),
        ("replicas = 4", "can place at most 3"),
        ("min_isr = 4", "min_isr=4 of 3"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_step(
    tinylog, shared_cluster, topic_name, write, line, expected
):
    shared_cluster.create_topic(topic_name, 2)
    path = write(f"[topics.{topic_name}-new]\n[topics.{topic_name}]\n{line}")
    assert expected in tinylog.fails("apply", "-f", path, "-b", shared_cluster.brokers)
    assert f"{topic_name}-new" not in [topic["name"] for topic in shared_cluster.admin.topics()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "has no topic"),
        ("[topics]", "has no topic"),
        ("[[topics]]\nname = 'a'", "like [topics.orders]"),
        ("[topic.a]", "has 'topic' outside any topic"),
        ("[topics]\na = 3", "under a line [topics.a]"),
        ("[topics.a.b]", '[topics."a.b"]'),
        ("[topics.a.b]\npartitions = 2", '[topics."a.b"]'),
        ("[topics.a]\npartition = 2", "did you mean partitions?"),
        ("[topics.a]\npartitions = 1.5", "topic 'a': partitions cannot be '1.5'"),
        ("[topics.a]\nretention = 7d", "line 2"),
        ("[defaults]\nretension = 1", "defaults: there is no cluster setting"),
        ("[topics.__groups]", "reserved"),
    ],
)
def test_a_bad_file_is_refused(write, text, expected):
    with pytest.raises(InvalidRequestError, match=re.escape(expected)):
        read_file(write(text))


def test_defaults_and_hints(tinylog, make_cluster, write):
    cluster = make_cluster(size=1)
    tinylog.env["TINYLOG_BROKERS"] = cluster.brokers
    tinylog("topic", "defaults", "-c", "fsync=always")
    path = write(
        "[defaults]\nlog.retention.ms = 6e4\npartitions = 2\n"
        "[topics.a]\ncompression.type = 'zstd'\n[topics.log]"
    )
    assert tinylog("apply", "-f", path).stdout.splitlines() == [
        "defaults: partitions 1 -> 2, fsync always -> auto, retention forever -> 1m",
        "create a: compression.type=zstd",
        "alter log: retention forever -> 1m",
    ]
    assert tinylog("apply", "-f", path, "--json").json() == {"steps": []}
    assert tinylog("topic", "defaults", "--json").json()["config"]["retention"] == "1m"
    changes = tinylog("apply", "-f", write("[topics.a]")).stdout
    assert changes == "alter a: compression.type zstd -> default\n"
    config = cluster.admin.describe_topic("a")["config"]
    assert (config["partitions"], config["retention"]) == (2, "1m")
    assert "compression.type" not in config
    only_defaults = ("apply", "-f", write("[defaults]"), "--prune", "--force")
    assert "would delete them all" in tinylog.fails(*only_defaults, returncode=2)


def test_a_topic_with_two_replicas_comes_with_a_warning(tinylog, shared_cluster, topic_name, write):
    tinylog.env["TINYLOG_BROKERS"] = shared_cluster.brokers
    warning = "needs all 2 of its replicas"
    assert warning in tinylog("apply", "-f", write(f"[topics.{topic_name}]\nreplicas = 2")).stderr
    assert warning in tinylog("topic", "create", f"{topic_name}-b", "-r", 2).stderr
    assert not tinylog("topic", "alter", topic_name, "-c", "min_isr=1").stderr
