"""Data directories that a release wrote open whole, and can be written to."""

import json
from typing import get_args

import pytest

from tests.kafka.wire import batch, init_producer_id
from tests.upgrade import sample
from tinylog_raft import Client
from tinylog_raft.metadata import commands
from tinylog_raft.records.batch import COMPRESSION_MASK
from tinylog_raft.records.compression import COMPRESSIONS
from tinylog_raft.storage import checkpoint, log_start_snapshot
from tinylog_raft.storage.directory import FORMAT
from tinylog_raft.storage.disk import LocalDisk
from tinylog_raft.storage.inspection import StoredBatch, contents
from tinylog_raft.storage.position import START
from tinylog_raft.storage.segment import Segment
from tinylog_raft.testing.waiting import wait_for

NAMES = sorted(path.stem for path in sample.SAMPLES.glob("*.json"))
RELEASED_KINDS = {
    *("Register", "Request", "Decision", "CreateTopic", "AlterTopic", "DeleteTopic", "ChangeIsr"),
    *("Suspect", "Resign", "Appoint", "Trim", "Stop", "MarkDown", "MarkUp"),
}


def unpack(name, directory):
    sample.unpack(name, directory)
    return json.loads((sample.SAMPLES / f"{name}.json").read_text())


def subset(found, expected):
    """Later versions may say more."""
    return {name: found.get(name) for name in expected}


def test_the_format_that_is_written_has_a_sample():
    assert f"format-{FORMAT}" in NAMES


def test_the_first_sample_has_every_kind_of_state_and_each_is_understood(tmp_path):
    unpack("format-1", tmp_path)
    node, disk = tmp_path / "node1", LocalDisk()
    snapshot, kinds = sample.stored_metadata(node)
    assert snapshot.index > 1
    assert kinds == RELEASED_KINDS
    assert set(map(sample.tag_of, get_args(commands.Entry | commands.Command))) >= RELEASED_KINDS

    marks = [(tmp_path / f"node{n}/stopped").exists() for n in (1, 2, 3)]
    assert marks == [True, True, False]
    for pattern in ("base", "synced", "*.index", "*damaged"):
        assert list(tmp_path.glob(f"node?/logs/*/{pattern}")), pattern
    remembered = 0
    # A node would pass over an unreadable one of these in silence.
    for path in tmp_path.glob("node?/logs/*/*.state"):
        segment = Segment(disk, str(path.parent), START._replace(offset=int(path.stem)))
        saved = checkpoint.load(segment)
        remembered += len(saved.load_producers().batches)
        segment.end = saved.end
        assert checkpoint.load_index(segment), path
    assert remembered
    for path in tmp_path.glob("node?/logs/trimmed-*/base"):
        assert log_start_snapshot.load(disk, str(path.parent), [path.name]).producers

    for topic in ("isr", "majority", "compacted"):
        [directory] = node.glob(f"logs/{topic}-0.*")
        headers = [b.header for b in contents(disk, str(directory)) if isinstance(b, StoredBatch)]
        assert len({h.attributes & COMPRESSION_MASK for h in headers}) == len(COMPRESSIONS)
        assert sum(h.is_epoch_marker for h in headers) > 1
        assert len(list(directory.glob("*.log"))) > 1
    assert any(not h.record_count and not h.is_epoch_marker for h in headers)


# The others hold the same, as later releases wrote it.
@pytest.mark.parametrize(
    "name", [NAMES[0], *(pytest.param(name, marks=pytest.mark.long) for name in NAMES[1:])]
)
def test_a_sample_opens_whole_and_takes_writes(name, make_cluster, tinylog, tmp_path):
    expected = unpack(name, tmp_path / "sample")
    cluster = make_cluster(start=False)
    for node in cluster.nodes:
        (tmp_path / "sample" / node.name).rename(node.data_dir)
        node.runtime_dir.mkdir(exist_ok=True)
        for page in (tmp_path / "sample" / f"{node.name}.runtime").iterdir():
            (node.runtime_dir / page.name).write_bytes(page.read_bytes())
        logs = sample.logs_in(tinylog("dump", node.data_dir, "--json").stdout)
        wanted = expected["logs"][node.name]
        assert [subset(log, old) for log, old in zip(logs, wanted, strict=True)] == wanted
    set_aside = sorted(tmp_path.glob("*/node?/logs/*/*damaged"))

    with sample.holding_addresses(), Client(cluster.brokers, timeout=60) as client:
        try:
            cluster.start()
            assert cluster.wait_healthy()["cluster_id"] == expected["cluster_id"]
            check_topics(client, expected)
            check_groups(client, expected)
            check_records(cluster, client, expected)
            # Or one replica could have been refused, and copied afresh from the others.
            assert [node for node in cluster.nodes if "may lack records" in node.log()] == []
            assert sorted(tmp_path.glob("*/node?/logs/*/*damaged")) == set_aside
            check_producers(cluster, expected)
            check_writes(cluster, client, expected)
        finally:
            cluster.kill()


def check_topics(client, expected):
    assert sorted(topic["name"] for topic in client.list_topics()) == sorted(expected["topics"])
    for name, wanted in expected["topics"].items():
        found = client.describe_topic(name)
        assert subset(found["config"], wanted["config"]) == wanted["config"]
        pairs = zip(found["partitions"], wanted["partitions"], strict=True)
        assert [subset(new, old) for new, old in pairs] == wanted["partitions"], name


def check_groups(client, expected):
    groups = {group["group"]: group["members"] for group in client.list_groups()}
    assert groups == {name: group["members"] for name, group in expected["groups"].items()}
    for name, group in expected["groups"].items():
        assert sample.offsets_of(client, name) == group["offsets"]


def check_records(cluster, client, expected):
    for name, topic in expected["topics"].items():
        for index in range(len(topic["partitions"])):
            wanted = expected["records"].get(f"{name}/{index}", [])
            assert sample.rows_of(client, name, index) == wanted, name
    for name, ends in expected["epoch_ends"].items():
        assert [sample.end_of_epoch(cluster, name, e) for e in range(1, len(ends) + 1)] == ends
        for offset, timestamp, *_ in expected["records"][f"{name}/0"][::7]:
            found = sample.ask_leader(cluster, name, 0, lambda k, n=name, t=timestamp: k.find(n, t))
            assert found.offset == offset


def check_producers(cluster, expected):
    """A retry of a producer's last batch is recognised, and its id is not given out again."""
    for place, last in expected["last_batches"].items():
        topic, index = place.split("/")
        retry = bytes.fromhex(last["hex"])
        assert sample.write(cluster, topic, int(index), retry) == last["offset"], place
    new = sample.ask_leader(cluster, "log", 0, lambda kafka: kafka.ask(init_producer_id()))
    assert new.producer_id > max(last["producer"] for last in expected["last_batches"].values())


def check_writes(cluster, client, expected):
    for place, old in expected["records"].items():
        topic, index = place.split("/")
        offset = sample.write(cluster, topic, int(index), batch(b"new"))
        assert offset == old[-1][0] + 1
        assert sample.rows_of(client, topic, int(index)) == [*old, [offset, 1000, None, "new", []]]

    client.commit_offsets("idle", "isr", {0: 5})
    assert client.committed_offsets("idle", "isr") == {0: 5, 1: 1}
    client.create_topic("deleted")
    assert client.append("deleted", b"anew").offset == 0

    client.append("compacted", b"replaced", key=b"only-4")
    kept = [row for row in expected["records"]["compacted/0"] if row[2] != "only-4"]
    wait_for(lambda: sample.rows_of(client, "compacted")[:-2] == kept, "old segments to compact")
    cluster.wait_healthy()
