import os
import pty
from functools import partial

import pytest

from tinylog_raft.testing.waiting import wait_for


@pytest.fixture
def topic(tinylog, shared_cluster):
    tinylog.env["TINYLOG_BROKERS"] = shared_cluster.brokers
    return partial(tinylog, "topic")


def names(topic):
    return [entry["name"] for entry in topic("list", "--json").json()["topics"]]


def answer_on_a_terminal(tinylog, answer, *args):
    keyboard, terminal = pty.openpty()
    try:
        process = tinylog.start(*args, stdin=terminal, text=True)
        os.write(keyboard, answer)
        stdout, stderr = process.communicate()
    finally:
        os.close(keyboard)
        os.close(terminal)
    return process.returncode, stdout, stderr


def test_create_list_describe_alter_delete(tinylog, topic, topic_name):
    created = topic("create", topic_name, "-p", 4, "-r", 2, "-c", "segment_bytes=16MiB")
    assert created.stdout == f"Created {topic_name}: 4 partitions, 2 replicas, isr commits.\n"
    assert [topic_name, "4", "2", "isr"] in map(str.split, topic("list").stdout.splitlines())

    description = topic("describe", topic_name, "--json").json()
    assert description["config"]["segment_bytes"] == 16 << 20
    assert [len(partition["replicas"]) for partition in description["partitions"]] == [2] * 4

    topic("alter", topic_name, "-c", "replica_lag=5s", "-c", "unclean_election=true")
    rows = [line.split() for line in topic("describe", topic_name).stdout.splitlines()]
    assert ["replica_lag", "5s"] in rows
    assert ["unclean_election", "true"] in rows
    assert [row[0] for row in rows[-5:]] == ["PARTITION", "0", "1", "2", "3"]

    topic("delete", topic_name, "--force")
    assert topic_name not in names(topic)
    assert topic_name in tinylog.fails("topic", "describe", topic_name)


def test_the_commit_mode_is_fixed_at_creation(tinylog, topic, topic_name):
    description = topic("create", topic_name, "--commit", "majority", "--json").json()
    assert description["config"]["commit"] == "majority"
    assert "commit" in tinylog.fails("topic", "alter", topic_name, "-c", "commit=isr")


def test_an_existing_topic_is_not_replaced(tinylog, topic, topic_name):
    topic("create", topic_name, "-p", 2)
    assert "exists" in tinylog.fails("topic", "create", topic_name)
    assert len(topic("describe", topic_name, "--json").json()["partitions"]) == 2


MORE_BAD_NAMES = ["", "a/b", "log?x", "x" * 300, "a\nb", "\udcff"]


@pytest.mark.parametrize(
    "name",
    ["..", "log/recovery", "\x1b[2Jx"]
    + [pytest.param(name, marks=pytest.mark.long) for name in MORE_BAD_NAMES],
    ids=ascii,
)
def test_a_bad_name_gets_one_plain_line(tinylog, topic, name):
    before = names(topic)
    for verb in ["create"], ["describe"], ["delete", "--force"]:
        assert tinylog.fails("topic", *verb, name).isprintable()
    assert names(topic) == before


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["-r", 4], "replicas"),
        (["-c", "min_irs=2"], "min_isr"),
        (["-c", "fsync=sometimes"], "always"),
        (["-c", "replica_lag=[bold]soon"], "[bold]soon"),
    ],
)
def test_a_bad_setting_creates_nothing(tinylog, topic, topic_name, options, expected):
    assert expected in tinylog.fails("topic", "create", topic_name, *options)
    assert topic_name not in names(topic)


def test_delete_needs_a_yes_or_force(tinylog, topic, topic_name):
    topic("create", topic_name)
    assert "--force" in tinylog.fails("topic", "delete", topic_name, input="y\n", returncode=2)

    returncode, _, stderr = answer_on_a_terminal(tinylog, b"\n", "topic", "delete", topic_name)
    assert returncode == 1
    assert f"Really delete {topic_name}" in stderr
    assert topic_name in names(topic)

    returncode, stdout, _ = answer_on_a_terminal(tinylog, b"y\n", "topic", "delete", topic_name)
    assert (returncode, stdout) == (0, f"Deleted {topic_name}.\n")
    assert topic_name not in names(topic)


def test_recover_leaves_a_sound_topic_alone(topic, shared_cluster, topic_name):
    shared_cluster.create_topic(topic_name)
    assert topic("recover", topic_name).stdout == f"Nothing in {topic_name} needs recovery.\n"


def test_recover_shows_the_loss_before_it_elects_a_stale_replica(tinylog, cluster):
    tinylog.env["TINYLOG_BROKERS"] = cluster.brokers
    cluster.create_topic("orders", replicas=2, min_isr=1)
    tinylog("produce", "orders", input="on both\n")
    leader, [follower] = cluster.leader("orders"), cluster.followers("orders")
    follower.stop()
    tinylog("produce", "orders", input="on the leader alone\n")
    leader.kill()
    follower.start()
    wait_for(lambda: cluster.admin.plan_recovery("orders"), "the partition to be stuck")

    refused = tinylog("topic", "recover", "orders", check=False)
    assert "--force" in refused.error_line(returncode=2)
    assert refused.stdout.startswith("Partition 0: ")
    assert cluster.partition("orders")["leader"] is None

    def forced():
        return tinylog("topic", "recover", "orders", "--force", check=False).stdout

    # The plan is refused if the returning replica reports in between showing it and acting on it.
    wait_for(lambda: "Recovered 1 partition." in forced(), "the recovery")
    assert cluster.leader("orders") is follower
    assert tinylog("consume", "orders", "-e").stdout == "on both\n"


def test_alter_changes_partitions_and_replicas(topic, shared_cluster, topic_name):
    topic("create", topic_name, "-r", 1)
    changed = topic("alter", topic_name, "-p", 2, "-r", 3).stdout
    assert changed == f"Changed {topic_name}: partitions=2, replicas=3.\n"

    def copies():
        return [
            len(p["isr"]) for p in shared_cluster.admin.describe_topic(topic_name)["partitions"]
        ]

    wait_for(lambda: copies() == [3, 3], "the new replicas")
