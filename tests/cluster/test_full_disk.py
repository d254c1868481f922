"""Disks that are really full. Mounting one takes root, so elsewhere this is skipped."""

import itertools
import os
import subprocess

import pytest

from tests.cluster.clients import MODES, append, read, settled_leader, topic_per_mode
from tests.compatibility.broker import Broker
from tests.http.calls import call
from tests.kafka.wire import Connection, batch
from tinylog_raft.testing.waiting import wait_for

DISK_BYTES = 24 << 20
PAGE_BYTES = 4096
KINDS = ["tmpfs", pytest.param("ext4", marks=pytest.mark.long)]


@pytest.fixture
def mount(tmp_path):
    mounted = []

    def mount_one(kind):
        path, image = tmp_path / f"disk{len(mounted)}", tmp_path / f"image{len(mounted)}"
        path.mkdir()
        script = {
            "tmpfs": f'mount -t tmpfs -o size={DISK_BYTES} tmpfs "$0"',
            "ext4": f'truncate -s {DISK_BYTES} "$1" && mkfs.ext4 -q -b {PAGE_BYTES} "$1" '
            '&& mount -o loop "$1" "$0"',
        }[kind]
        if subprocess.run(["sh", "-c", script, path, image], capture_output=True).returncode:
            pytest.skip(f"cannot mount {kind}")
        mounted.append(path)
        return path

    yield mount_one
    for path in mounted:
        subprocess.run(["umount", "--lazy", path], check=True)


@pytest.fixture
def on_small_disks(mount, make_cluster):
    def make(size, small, kind="tmpfs"):
        cluster = make_cluster(size, start=False)
        for node in cluster.nodes[:small]:
            node.data_dir = mount(kind) / "node"
        cluster.start()
        cluster.wait_healthy()
        return cluster

    return make


def fill(*nodes):
    for node in nodes:
        with open(node.data_dir.with_name("ballast"), "ab", buffering=0) as ballast:
            for size in (1 << 20, PAGE_BYTES):
                os.fsync(ballast.fileno())
                with pytest.raises(OSError, match="No space"):
                    list(map(ballast.write, itertools.repeat(bytes(size), DISK_BYTES // size)))


def free(*nodes):
    for node in nodes:
        node.data_dir.with_name("ballast").unlink()


def fill_last_page(cluster, topic):
    """Fill the segment's allocated space, so that not even an epoch marker fits in it."""
    size = cluster.leader(topic).segments(topic)[-1].stat().st_size
    values = (b"p" * length for length in range(100, 2 * PAGE_BYTES))
    value = next(v for v in values if (size + len(batch(v))) % PAGE_BYTES == 0)
    with Connection(cluster.leader(topic).address) as kafka:
        return [(kafka.write(topic, batch(value)).base_offset, value)]


def check_refuses(cluster, topic):
    def refused():
        with Connection(cluster.leader(topic).address) as kafka:
            refusal = kafka.write(topic, batch(b"x" * 100_000))
        assert refusal.error_code in (6, 19, 56), "nothing may be written"
        return refusal.error_code == 56 and "the disk is full" in refusal.error_message

    def refused_over_http():
        status, refusal = call(cluster.addresses[0], "POST", path, b"x" * 100_000)
        assert status == 503
        return refusal["error"] == "storage_error" and "the disk is full" in refusal["message"]

    path = f"/v1/topics/{topic}/records"
    wait_for(refused, "a refusal that gives the reason")
    wait_for(refused_over_http, "the same over HTTP")
    wait_for(lambda: "disk is full" in str(cluster.admin.status()["problems"]), "the problem")


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [1, 3])
def test_with_every_disk_full_only_writes_stop(on_small_disks, kcat, size, kind):
    cluster = on_small_disks(size, size, kind)
    topics = topic_per_mode(cluster)
    cluster.create_topic("spent")
    cluster.create_topic("old", segment_bytes="256KiB")
    append(cluster, "spent", *[b"s" * 500_000] * 2)
    append(cluster, "old", *[b"o" * 200_000] * 5)
    written = {t: append(cluster, t, b"before") + fill_last_page(cluster, t) for t in topics}
    wait_for(
        lambda: len({n.segments(MODES[1])[0].stat().st_size for n in cluster.nodes}) == 1, "copies"
    )

    def stop_cleanly():
        assert [node.stop() for node in cluster.nodes] == [0] * size

    for stop in (lambda: None, cluster.kill, stop_cleanly):
        fill(*cluster.nodes)
        stop()
        fill(*cluster.nodes)
        cluster.start()
        for node in cluster.nodes:
            wait_for(node.admin.status, f"the port of {node}")
        for topic in topics:
            wait_for(lambda t=topic: cluster.partition(t)["high_watermark"] == 2, "a leader")
            check_refuses(cluster, topic)
            assert read(kcat, cluster, topic) == written[topic]

    def trimmed():
        with Broker(cluster.leader("old").address) as broker:
            return broker.trim("old", 4).startswith("OK")

    wait_for(trimmed, "the deletion of records")
    wait_for(lambda: all(len(n.segments("old")) <= 2 for n in cluster.nodes), "their space")
    written[topics[0]] += append(cluster, topics[0], b"y" * 200_000)
    fill(*cluster.nodes)
    cluster.admin.delete_topic("spent")
    written[topics[1]] += append(cluster, topics[1], b"z" * 200_000)
    free(*cluster.nodes)
    for topic in topics:
        written[topic] += append(cluster, topic, b"after")
    cluster.wait_healthy()
    for topic in topics:
        assert read(kcat, cluster, topic) == written[topic]
        assert not cluster.partition(topic)["possible_loss"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_leader_with_a_full_disk_steps_aside_restarts_and_catches_up(on_small_disks, kcat, kind):
    cluster = on_small_disks(3, 1, kind)
    full = cluster.nodes[0]
    assert settled_leader(cluster, "log") is full
    fill(full)
    written = append(cluster, "log", b"x" * 100_000)
    assert cluster.leader() is not full
    full.kill()
    fill(full)
    full.start()
    wait_for(lambda: "disk is full" in str(full.admin.status()["problems"]), "the problem")
    written += append(cluster, "log", b"y" * 100_000)
    assert read(kcat, cluster, "log") == written
    free(full)
    cluster.wait_healthy()
    assert b"y" * 100_000 in full.segments("log")[0].read_bytes()
    assert read(kcat, cluster, "log") == written
