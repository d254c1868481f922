"""One node's disk is stuck or slow. The client has default settings, unless a test says not."""

import os
import subprocess
import urllib.request
from pathlib import Path
from unittest import mock

import pytest
from confluent_kafka import Producer

from tests.cluster.clients import read, topic_led_by
from tests.programs import require
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture
def hang_syncs(tmp_path):
    """The environment for a node, in which each variable names a file that sets off a fault."""
    source, library = Path(__file__).with_name("hang_syncs.c"), tmp_path / "hang_syncs.so"
    subprocess.run([require("gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
    faults = "HANG_SYNCS", "SLOW_SYNCS", "HANG_WRITES", "SLOW_WRITES"
    return {"LD_PRELOAD": str(library)} | {fault: str(tmp_path / fault) for fault in faults}


def begin(make_cluster, environment, sick_count=1):
    """The first `sick_count` nodes get the environment."""
    cluster = make_cluster(start=False)
    with mock.patch.dict(os.environ, environment):
        for node in cluster.nodes[:sick_count]:
            node.start()
    cluster.start()
    cluster.wait_healthy()
    return cluster


def writer(node, topic, **settings):
    """Returns a function that writes one value, and waits for its acknowledgement."""
    producer = Producer(
        {"bootstrap.servers": node.address, "enable.idempotence": True, "log_level": 0} | settings
    )

    def write(value):
        outcomes = []
        producer.produce(topic, value, on_delivery=lambda error, _: outcomes.append(error))
        assert (producer.flush(60), outcomes) == (0, [None])

    return write


def metric(node, name):
    with urllib.request.urlopen(f"http://{node.address}/metrics") as scrape:
        [line] = [line for line in scrape if line.startswith(f"tinylog_{name} ".encode())]
    return float(line.split()[1])


@pytest.mark.parametrize("ending", ["recovers", pytest.param("stops", marks=pytest.mark.long)])
def test_writes_go_on_while_one_disk_is_stuck(make_cluster, hang_syncs, kcat, ending):
    cluster = begin(make_cluster, hang_syncs)
    sick, other, _ = cluster.nodes
    topic = topic_led_by(cluster, sick, "synced", fsync="always")
    write = writer(sick, topic)
    write(b"before")
    Path(hang_syncs["HANG_SYNCS"]).touch()
    write(b"during")
    assert f"{sick.address} has a disk that is stuck" in str(other.admin.status()["problems"])
    assert "the disk has not finished a sync" in sick.log()
    assert metric(sick, "disk_sync_wait_seconds") > 2
    if ending == "stops":
        assert sick.stop() == 1
        assert "stopping without waiting for the disk" in sick.log()
    Path(hang_syncs["HANG_SYNCS"]).unlink()
    cluster.start()
    cluster.wait_healthy()
    wait_for(lambda: cluster.leader(topic) is sick, "the preferred leader")
    assert read(kcat, cluster, topic) == [(0, b"before"), (1, b"during")]


@pytest.mark.parametrize(
    ("fault", "fsync"),
    [("SLOW_WRITES", "never"), pytest.param("SLOW_SYNCS", "always", marks=pytest.mark.long)],
)
def test_a_node_with_a_slow_disk_gives_up_leading_until_it_recovers(
    make_cluster, hang_syncs, kcat, fault, fsync
):
    cluster = begin(make_cluster, hang_syncs)
    sick, other, _ = cluster.nodes
    topic = topic_led_by(cluster, sick, "slow", fsync=fsync)
    write, values, sick_id = writer(sick, topic), [], cluster.node_id(sick)

    def is_out_after_a_write():
        values.append(b"%d" % len(values))
        write(values[-1])
        [partition] = other.admin.describe_topic(topic)["partitions"]
        return partition["leader"] and sick_id not in partition["isr"]

    assert not is_out_after_a_write()
    Path(hang_syncs[fault]).touch()
    wait_for(is_out_after_a_write, "the node to leave the ISR")
    wait_for(lambda: other.admin.status()["controller"] not in (None, sick_id), "a controller")
    assert all(is_out_after_a_write() for _ in range(10))
    assert f"{sick.address} has a disk that is far slower" in str(other.admin.status()["problems"])
    assert "the disk is far slower than the other nodes'" in sick.log()
    assert (metric(sick, "disk_slow"), metric(other, "disk_slow")) == (1, 0)
    Path(hang_syncs[fault]).unlink()
    wait_for(lambda: cluster.leader(topic) is sick, "the preferred leader")
    cluster.wait_healthy()
    assert read(kcat, cluster, topic) == list(enumerate(values))


@pytest.mark.long
def test_no_node_gives_up_leading_if_every_disk_is_slow(make_cluster, hang_syncs):
    cluster = begin(make_cluster, hang_syncs, sick_count=3)
    leader = cluster.nodes[0]
    topic = topic_led_by(cluster, leader, "slow")
    write = writer(leader, topic)
    Path(hang_syncs["SLOW_WRITES"]).touch()
    for _ in range(80):  # Each takes 100 ms or more, so together they outlast several comparisons.
        write(b"slow")
    assert cluster.leader(topic) is leader
    assert not any("far slower" in node.log() for node in cluster.nodes)


@pytest.mark.long
def test_a_node_whose_write_hangs_is_replaced(make_cluster, hang_syncs, kcat):
    """The node is silent, so the client leaves it only after a timeout of its own."""
    cluster = begin(make_cluster, hang_syncs)
    sick, other, _ = cluster.nodes
    topic = topic_led_by(cluster, sick, "hung")
    write = writer(other, topic, **{"socket.timeout.ms": 3000})
    write(b"before")
    Path(hang_syncs["HANG_WRITES"]).touch()
    write(b"during")
    assert f"{sick.address} is down" in str(other.admin.status()["problems"])
    Path(hang_syncs["HANG_WRITES"]).unlink()
    cluster.wait_healthy()
    assert read(kcat, cluster, topic) == [(0, b"before"), (1, b"during")]
