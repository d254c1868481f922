"""A disk that is really full. Mounting one takes root, so elsewhere this is skipped."""

import subprocess

import pytest

from tests.cluster.clients import append, read, settled_leader
from tests.kafka.wire import Connection, batch
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture
def small_disk(tmp_path):
    path = tmp_path / "small"
    path.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "ballast").write_bytes(bytes(12 << 20))


def test_a_full_disk_refuses_writes_and_serves_reads_until_it_has_room(
    small_disk, make_cluster, kcat
):
    cluster = make_cluster(size=1, start=False)
    [node] = cluster.nodes
    node.data_dir = small_disk / "node"
    cluster.start()
    cluster.wait_healthy()
    written = append(cluster, "log", b"before")
    fill(small_disk)
    with Connection(node.address) as kafka:
        refusal = kafka.write("log", batch(b"x" * 100_000))
    assert refusal.error_code == 56
    assert "the disk is full" in refusal.error_message
    wait_for(lambda: "disk is full" in str(node.admin.status()["problems"]), "the problem")
    assert read(kcat, cluster, "log") == written
    (small_disk / "ballast").unlink()
    written += append(cluster, "log", b"y" * 100_000)
    cluster.wait_healthy()
    assert read(kcat, cluster, "log") == written


def test_a_leader_with_a_full_disk_steps_aside_and_catches_up_later(small_disk, make_cluster, kcat):
    cluster = make_cluster(start=False)
    full = cluster.nodes[0]
    full.data_dir = small_disk / "node"
    cluster.start()
    cluster.wait_healthy()
    assert settled_leader(cluster, "log") is full
    fill(small_disk)
    written = append(cluster, "log", b"x" * 100_000, b"y" * 100_000)
    assert cluster.leader() is not full
    (small_disk / "ballast").unlink()
    cluster.wait_healthy()
    assert b"y" * 100_000 in full.segments("log")[0].read_bytes()
    assert read(kcat, cluster, "log") == written
