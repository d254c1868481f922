"""One node's syncs hang. The client has default settings."""

import os
import shutil
import subprocess
import urllib.request
from pathlib import Path
from unittest import mock

import pytest
from confluent_kafka import Producer

from tests.cluster.clients import read, topic_led_by
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture
def hang_syncs(tmp_path):
    """The environment for a node, whose HANG_SYNCS names the file that makes its syncs hang."""
    if not shutil.which("gcc"):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("gcc is not installed")
    source, library = Path(__file__).with_name("hang_syncs.c"), tmp_path / "hang_syncs.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"LD_PRELOAD": str(library), "HANG_SYNCS": str(tmp_path / "hang")}


@pytest.mark.parametrize("ending", ["recovers", pytest.param("stops", marks=pytest.mark.long)])
def test_writes_go_on_while_one_disk_is_stuck(make_cluster, hang_syncs, kcat, ending):
    cluster = make_cluster(start=False)
    sick, other, _ = cluster.nodes
    with mock.patch.dict(os.environ, hang_syncs):
        sick.start()
    cluster.start()
    cluster.wait_healthy()
    topic = topic_led_by(cluster, sick, "synced", fsync="always")
    producer = Producer(
        {"bootstrap.servers": sick.address, "enable.idempotence": True, "log_level": 0}
    )

    def write(value):
        outcomes = []
        producer.produce(topic, value, on_delivery=lambda error, _: outcomes.append(error))
        assert (producer.flush(60), outcomes) == (0, [None])

    write(b"before")
    Path(hang_syncs["HANG_SYNCS"]).touch()
    write(b"during")
    assert f"{sick.address} has a disk that is stuck" in str(other.admin.status()["problems"])
    assert "the disk has not finished a sync" in sick.log()
    with urllib.request.urlopen(f"http://{sick.address}/metrics") as scrape:
        [line] = [line for line in scrape if line.startswith(b"tinylog_disk_sync_wait_seconds")]
    assert float(line.split()[1]) > 2
    if ending == "stops":
        assert sick.stop() == 1
        assert "stopping without waiting for the disk" in sick.log()
    Path(hang_syncs["HANG_SYNCS"]).unlink()
    cluster.start()
    cluster.wait_healthy()
    wait_for(lambda: cluster.leader(topic) is sick, "the preferred leader")
    assert read(kcat, cluster, topic) == [(0, b"before"), (1, b"during")]
