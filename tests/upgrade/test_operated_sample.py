"""A cluster that was saved in mid-change carries on, and its operator's files still work."""

import json
from typing import get_args

import pyarrow.parquet as pq
import pytest

from tests.pipeline.conftest import kafka_settings, pipeline, shared_spark, spark  # noqa: F401
from tests.upgrade import sample
from tests.upgrade.make_operated_sample import PASSWORD, TRANSFORM, sales, values_of
from tests.upgrade.test_samples import RELEASED_KINDS
from tinylog_raft import Client, TinylogError
from tinylog_raft.metadata import commands
from tinylog_raft.testing.waiting import wait_for

MEMBERSHIP_KINDS = {
    *("Reshape", "Join", "Describe", "Leave", "Forget", "Balanced"),
    *("Move", "Admit", "FinishMove", "StartOver"),
}


@pytest.fixture(
    params=["format-1-operated-9f08dd3", pytest.param("format-1-operated", marks=pytest.mark.long)]
)
def saved(request, tmp_path):
    sample.unpack(request.param, tmp_path / "sample")
    return tmp_path / "sample"


@pytest.fixture
def reopen(saved, make_cluster):
    """Returns the cluster once the node that was leaving has left."""

    def reopen(stage):
        cluster = make_cluster(4, start=False)
        for node, directory in zip(cluster.nodes, sorted((saved / stage).iterdir()), strict=True):
            directory.rename(node.data_dir)
        cluster.start()
        leaver = cluster.nodes[0]
        wait_for(lambda: not leaver.running, "the removal to end", 120)
        assert leaver.unexpected_exit == 0
        cluster.retire(leaver)
        cluster.wait_settled()
        return cluster

    with sample.holding_addresses():
        yield reopen


def check_contents(client):
    for topic in ("isr", "majority"):
        for index in range(4):
            values = [record.value for record in client.read(topic, partition=index)]
            assert values == values_of(topic, index)
    assert client.committed_offsets("readers", "isr") == {0: 1, 3: 2}


def test_every_kind_of_entry_is_in_a_sample(saved):
    _, kinds = sample.stored_metadata(saved / "logged" / "node2")
    assert kinds >= MEMBERSHIP_KINDS
    released = [kind for kind, protocol in commands.PROTOCOLS.items() if protocol <= 2]
    known = {sample.tag_of(kind) for kind in (*get_args(commands.Entry), *released)}
    assert known == RELEASED_KINDS | MEMBERSHIP_KINDS
    snapshot, kinds = sample.stored_metadata(saved / "snapshotted" / "node2")
    assert snapshot.index > 1
    assert "Leave" not in kinds  # So only the snapshot says who is leaving.


@pytest.mark.parametrize("stage", ["logged", pytest.param("snapshotted", marks=pytest.mark.long)])
def test_a_replacement_that_was_under_way_ends_with_everything_kept(reopen, stage):
    cluster = reopen(stage)
    assert [member["id"] for member in cluster.admin.status()["nodes"]] == [2, 3, 5]
    with Client(cluster.brokers, timeout=60) as client:
        check_contents(client)
        lost = client.describe_topic("lost")["partitions"]
        assert sum(bool(partition["possible_loss"]) for partition in lost) == 2
        for topic, copies in ("isr", 2), ("majority", 3):
            partitions = client.describe_topic(topic)["partitions"]
            assert [len(partition["replicas"]) for partition in partitions] == [copies] * 4
            assert client.append(topic, b"new", partition=0).offset == 4


def test_the_backup_restores(saved, cluster, tinylog):
    tinylog("restore", saved / "backup", "-b", cluster.brokers)
    with Client(cluster.brokers) as client:
        check_contents(client)


def test_the_user_logs_in(saved, make_cluster):
    cluster = make_cluster(1, {"users_file": str(saved / "users.toml")}, start=False)
    cluster.start()
    with Client(cluster.brokers, user="alice", password=PASSWORD) as client:
        wait_for(client.list_topics, "a login")
        client.create_topic("only-an-admin-can")
    with (
        Client(cluster.brokers, user="alice", password="another") as client,
        pytest.raises(TinylogError, match="password"),
    ):
        client.list_topics()


@pytest.mark.long
@pytest.mark.timeout(600)
def test_each_job_goes_on_from_where_it_was(saved, reopen, pipeline):  # noqa: F811
    cluster = reopen("logged")
    brokers = ("-b", cluster.brokers)
    (saved / "more.jsonl").write_text(sales(range(90, 130)))
    assert pipeline("load", saved / "sales.jsonl", saved / "more.jsonl", "sales", *brokers)[1] == 40
    checkpoint = ("--checkpoint", saved / "checkpoint")
    assert pipeline("transform", "sales", "totals", *checkpoint, *TRANSFORM, *brokers) == (40, 1, 0)
    with Client(cluster.brokers) as client:
        totals = [json.loads(record.value)["cents"] for record in client.read("totals")]
    assert totals == [sum(range(60)), sum(range(60, 120))]
    assert pipeline("archive", "sales", saved / "archive", *brokers) == (40, 40, 0)
    archived = pq.read_table(saved / "archive")["value"].to_pylist()
    assert archived == sales(range(130)).encode().splitlines()
