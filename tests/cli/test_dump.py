import json
from contextlib import closing

import pytest

from tests.storage.replica import Replica, batch
from tinylog_raft.records.batch import HEADER_BYTES, read_header, seal
from tinylog_raft.storage.directory import DataDirectory
from tinylog_raft.storage.disk import LocalDisk
from tinylog_raft.testing.damage import flip_bit

SEGMENT = "logs/orders-0.7/00000000000000000000.log"


@pytest.fixture
def replica(tmp_path):
    root = tmp_path / "data"
    DataDirectory(root).enter_cluster("c1", 2)
    with closing(LocalDisk()) as disk:
        replica = Replica(disk=disk, root=str(root))
        replica.log.begin_epoch(1)
        replica.append(b"a", b"\xff")
        replica.log.begin_epoch(3)
        replica.append(b"c", compression="gzip", producer_id=5, producer_epoch=0, base_sequence=0)
        replica.store.take(8, "audit-2.x", 1)
        yield replica


@pytest.fixture
def data(replica, tmp_path):
    replica.stop()
    return tmp_path / "data"


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def test_it_lists_the_identity_and_each_log(tinylog, data):
    first, *lines = tinylog("dump", data).stdout.splitlines()
    assert first.startswith("Node 2 of cluster c1.")
    assert [line.split() for line in lines if line] == [
        ["TOPIC", "PARTITION", "START", "END", "EPOCHS", "BATCHES", "BYTES"],
        ["audit-2.x", "1", "0", "0", "-", "0", "0"],
        ["orders", "0", "0", "3", "1-3", "5", str((data / SEGMENT).stat().st_size)],
        ["No", "damage", "found."],
    ]


def test_json_for_one_partition(tinylog, data):
    report = tinylog("dump", data, "-p", 0, "--json").json()
    assert (report["format"], report["cluster_id"], report["node_id"]) == (1, "c1", 2)
    assert report["logs"] == [
        {
            "topic": "orders",
            "partition": 0,
            "directory": str(data / "logs/orders-0.7"),
            "log_start": 0,
            "log_end": 3,
            "epochs": [1, 3],
            "batches": 5,
            "records": 3,
            "bytes": (data / SEGMENT).stat().st_size,
            "damage": [],
            "notes": [],
        }
    ]


def test_batches(tinylog, data):
    rows = [line.split() for line in tinylog("dump", data, "--batches").stdout.splitlines()]
    assert rows[:3] == [
        ["TOPIC", "PARTITION", "OFFSET", "EPOCH", "RECORDS", "BYTES", "KIND"],
        ["orders", "0", "0", "1", "0", "61", "marker"],
        ["orders", "0", "0", "1", "1", "69", "data"],
    ]
    listed = json_lines(tinylog("dump", data, "orders", "--batches", "--json"))
    assert [(b["offset"], b["kind"], b["producer_id"], b["sequence"]) for b in listed[2:]] == [
        (1, "data", None, None),
        (2, "marker", None, None),
        (2, "data", 5, 0),
    ]


def test_records_are_what_consume_printed(tinylog, make_cluster):
    cluster = make_cluster(1)
    line = '{"key": "k", "value": {"base64": "/w=="}, "headers": [["h", null]]}\n{}\n'
    tinylog("produce", "-b", cluster.brokers, "--json", input=line)
    consumed = tinylog("consume", "-b", cluster.brokers, "-e", "--json").stdout
    cluster.nodes[0].stop()
    assert len(consumed.splitlines()) == 2
    assert tinylog("dump", cluster.nodes[0].data_dir, "log", "--records").stdout == consumed


def test_damage_exits_1_shows_the_rest_and_changes_nothing(tinylog, data):
    flip_bit(data / SEGMENT, 100, 0)
    before = snapshot(data)
    finding = "damage: orders-0: 00000000000000000000.log: bytes 61 to 129, from offset 0, are"
    report = tinylog("dump", data, check=False)
    assert "found damage in 1 log" in report.error_line()
    assert finding in report.stdout
    rescued = tinylog("dump", data, "--records", check=False)
    assert (rescued.returncode, finding in rescued.stderr) == (1, True)
    assert [record["value"] for record in json_lines(rescued)] == [{"base64": "/w=="}, "c"]
    assert snapshot(data) == before


def test_a_missing_segment_and_an_unreadable_log_are_damage(tinylog, data):
    (data / SEGMENT).unlink()
    (data / "logs/other-0.9").touch()
    result = tinylog("dump", data, "--json", check=False)
    _, missing, unreadable = (log["damage"] for log in result.json()["logs"])
    assert "found damage in 2 logs" in result.error_line()
    assert "has 0 bytes, and had" in missing[0]
    assert "Not a directory" in unreadable[0]


def test_an_unfinished_write_and_offsets_given_up_are_only_notes(tinylog, replica, tmp_path):
    segment = tmp_path / "data" / SEGMENT
    flip_bit(segment, 100, 0)
    replica.scrub()
    replica.give_up()
    with segment.open("ab") as file:
        file.write(bytes(7))
    assert tinylog("dump", replica.root, "orders", "--json").json()["logs"][0]["notes"] == [
        "offsets 0 to 0 were given up",
        "00000000000000000000.log ends in 7 bytes of an unfinished write",
        "00000000000000000000.61.damaged holds bytes that were set aside",
    ]


def test_a_batch_that_cannot_be_decoded_does_not_hide_the_next(tinylog, replica):
    sound = batch(b"d", compression="gzip")
    replica.log.append(memoryview(seal(read_header(sound), sound[HEADER_BYTES + 3 :])))
    replica.append(b"e")
    result = tinylog("dump", replica.root, "--records", check=False)
    assert (result.returncode, "cannot decode offset 3" in result.stderr) == (1, True)
    assert [record["offset"] for record in json_lines(result)] == [0, 1, 2, 4]


def test_a_topic_too_long_for_a_directory_name_is_found(tinylog, replica):
    replica.store.take(9, "t" * 249, 0)
    assert (
        tinylog("dump", replica.root, "t" * 249, "--json").json()["logs"][0]["topic"] == "t" * 249
    )


def test_what_cannot_be_dumped_gets_one_line(tinylog, data):
    assert "does not exist" in tinylog.fails("dump", data / "typo")
    assert "not a tinylog data directory" in tinylog.fails("dump", data.parent)
    assert f"give {data}" in tinylog.fails("dump", data / SEGMENT)
    assert "no partition 4 of topic 'orders'" in tinylog.fails("dump", data, "orders", "-p", 4)
    assert "together" in tinylog.fails("dump", data, "--batches", "--records", returncode=2)
    (data / "identity.json").write_text('{"format": 2}')
    assert "format 2" in tinylog.fails("dump", data)
