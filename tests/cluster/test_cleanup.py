"""Retention and compaction on real nodes, as real clients see them."""

import json

import pytest

from tinylog_raft.testing.waiting import wait_for

YEAR_3000_MS = 32_503_680_000_000


def stored_bytes(node, topic):
    try:
        return sum(segment.stat().st_size for segment in node.segments(topic))
    except FileNotFoundError:  # The cleaner deleted the file meanwhile.
        return stored_bytes(node, topic)


@pytest.mark.long
def test_an_idle_topic_expires_whatever_the_producers_clock_and_a_late_follower_resets(
    cluster, tinylog, kcat
):
    cluster.create_topic("t", retention="1s")
    late = cluster.followers("t")[0]
    late.kill()
    line = json.dumps({"value": "x" * 1000, "timestamp": YEAR_3000_MS}) + "\n"
    tinylog("produce", "t", "--json", "-b", cluster.brokers, input=line * 100)
    wait_for(lambda: cluster.partition("t")["log_start"] == 100, "every record to expire")
    wait_for(lambda: not any(stored_bytes(n, "t") > 1000 for n in cluster.nodes), "free space")
    cluster.admin.alter_topic("t", {"retention": "forever"})
    late.start()
    cluster.wait_healthy()
    cluster.kill()
    cluster.start()
    cluster.wait_healthy()
    kcat("-P", "-b", cluster.brokers, "-t", "t", input="next\n")
    read = kcat("-C", "-b", cluster.brokers, "-t", "t", "-e", "-f", "%o %s\n")
    assert read.stdout == "100 next\n"


def test_retention_by_size_keeps_the_newest_records(shared_cluster, topic_name, kcat):
    cluster, topic = shared_cluster, topic_name
    cluster.create_topic(topic, retention_bytes="20KiB", segment_bytes="4KiB")
    lines = [f"{number:0500}" for number in range(400)]
    options = "-b", cluster.brokers, "-t", topic
    kcat("-P", *options, "-X", "batch.num.messages=4", input="\n".join(lines) + "\n")
    wait_for(lambda: cluster.partition(topic)["log_start"] > 350, "the oldest to expire")
    kept = kcat("-C", *options, "-e").stdout.split()
    assert kept == lines[-len(kept) :]
    assert 38 <= len(kept) < 50


def test_compaction_keeps_each_keys_last_value_and_in_time_drops_tombstones(
    shared_cluster, topic_name, tinylog, kcat
):
    cluster, topic = shared_cluster, topic_name
    cluster.create_topic(topic, cleanup="compact", segment_age="200ms", tombstone_retention="0s")
    options = "-b", cluster.brokers, "-t", topic
    lines = "".join(f"k{number % 3}:{number}\n" for number in range(3000))
    kcat(
        "-P",
        *options,
        "-K:",
        "-Z",
        "-z",
        "lz4",
        "-X",
        "batch.num.messages=7",
        input=lines + "k2:\n",
    )

    # The last offsets are empty, which is where a client could wait for ever.
    def read():
        return kcat("-C", *options, "-e", "-f", "%o %k %s\n").stdout

    wait_for(lambda: read() == "2997 k0 2997\n2998 k1 2998\n", "compaction")
    wait_for(lambda: all(stored_bytes(n, topic) < 1000 for n in cluster.nodes), "every replica")
    assert tinylog("consume", topic, "-b", cluster.brokers, "-e").stdout == "2997\n2998\n"
    assert tinylog("consume", topic, "-b", cluster.brokers, "-e", "-o", 5).stdout == "2997\n2998\n"
