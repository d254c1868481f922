"""A node that the launcher runs must really meet each fault, and be sound again after it."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tinylog_raft import Client
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.launcher import Control
from tinylog_raft.testing.waiting import wait_for

DAY_S = 86_400


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("launched"), size=1, with_launcher=True) as cluster:
        cluster.create_topic("synced", fsync="always")
        cluster.create_topic("unsynced", fsync="never")
        yield cluster.nodes[0]


@pytest.fixture
def client(node):
    with Client(node.address) as client:
        yield client


@pytest.mark.parametrize("store", ["log", pytest.param("raft", marks=pytest.mark.long)])
def test_a_hung_sync_holds_a_request_until_the_fault_ends(node, client, store):
    requests = {
        "log": lambda: client.append("synced", b"held"),
        "raft": lambda: node.admin.alter_topic("synced", {"replica_lag": "3s"}),
    }
    complaint = "the disk has not finished a sync"
    before = node.log().count(complaint)
    with ThreadPoolExecutor() as threads:
        with node.faulty(Control.SYNCS_HANG, 1):
            answer = threads.submit(requests[store])
            wait_for(lambda: node.log().count(complaint) > before, "the node to notice")
            assert not answer.done()
        assert answer.result()


def test_a_slow_disk_delays_a_write_that_is_not_synced(node, client):
    client.append("unsynced", b"connects")
    with node.faulty(Control.DISK_DELAY_MS, 300):
        began = time.monotonic()
        client.append("unsynced", b"slow")
        assert time.monotonic() - began >= 0.3


def test_a_stepped_date_is_stamped_on_records_until_the_fault_ends(node, client):
    def days_ahead():
        path = "/v1/topics/unsynced/records"
        offset = node.admin.request("POST", path, {"any": "value"})["records"][0]["offset"]
        [record] = client.read("unsynced", offset)
        return round((record.timestamp / 1000 - time.time()) / DAY_S)

    with node.faulty(Control.DATE_STEP_S, 30 * DAY_S):
        assert days_ahead() == 30
    assert days_ahead() == 0
