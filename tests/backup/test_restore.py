import hashlib
import shutil

import pytest

from tests.backup.clients import trim
from tests.groups.clients import ask, commit, commit_error, fetch_offsets
from tinylog_raft import Client
from tinylog_raft.backup import files, restoring
from tinylog_raft.backup.saving import save
from tinylog_raft.records.batch import HEADER_BYTES, stamp


@pytest.fixture(scope="module")
def backup(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp("backup")
    save(source.admin, directory, lambda text: None)
    return directory


def contents(cluster):
    found = {}
    with Client(cluster.brokers) as log:
        for topic in log.list_topics():
            name = topic["name"]
            description = log.describe_topic(name)
            found[name] = description["config"] | {"min_isr": None}
            for index, partition in enumerate(description["partitions"]):
                start, end = partition["log_start"], partition["high_watermark"]
                records, offset = [], start
                while page := log.read(name, offset=offset, partition=index):
                    records += page
                    offset = page[-1].offset + 1
                found[name, index] = start, end, records
        for group in log.list_groups():
            found["group", group["group"]] = log.describe_group(group["group"])["offsets"]
    return found


def stored(directory):
    return {
        path.name: [(h.attributes, batch[HEADER_BYTES:]) for h, batch in files.read_batches(path)]
        for path in (directory / files.RECORDS).iterdir()
    }


def test_a_restored_cluster_has_the_same_records_at_the_same_offsets(
    tinylog, kcat, source, backup, cluster, tmp_path
):
    tinylog.env["TINYLOG_BROKERS"] = cluster.brokers
    restored = tinylog("restore", backup).stdout
    assert restored.startswith("Restored 5 topics, 509 records and 2 groups, as of ")
    cluster.kill([cluster.leader("compacted")])
    cluster.start()
    cluster.wait_healthy()
    assert contents(cluster) == contents(source)
    read = kcat("-C", "-b", cluster.brokers, "-t", "compacted", "-e", "-f", "%o %k %s\n")
    assert read.stdout == "0 first kept\n298 0 297\n299 1 298\n"
    tinylog("backup", tmp_path / "again")
    assert stored(tmp_path / "again") == stored(backup)

    with Client(cluster.brokers) as log:
        log.commit_offsets("a/group é", "trimmed", {0: 200})
        assert tinylog("restore", backup).stdout == restored
        assert log.committed_offsets("a/group é", "trimmed") == {0: 200, 2: 0}
        assert log.append("compacted", b"next", key=b"k").offset == 302
    assert "'compacted' has records that are not the backup's" in tinylog.fails("restore", backup)


class Interrupted(Exception):
    pass


def test_a_restore_that_is_interrupted_again_and_again_ends_whole(
    tinylog, source, backup, make_cluster
):
    cluster = make_cluster(size=1)
    interruptions = 0

    def interrupt(text, starts=None):
        if starts or text.startswith("Restoring"):
            raise Interrupted(text)

    while True:
        with pytest.raises(Interrupted) as stop:
            restoring.restore(cluster.admin, backup, interrupt, interrupt)
        interruptions += 1
        if str(stop.value) == "trimmed":
            break
    assert interruptions >= 9
    tinylog("restore", backup, "-b", cluster.brokers)
    assert contents(cluster) == contents(source)


def test_nothing_is_written_from_a_damaged_backup_or_over_other_records(
    tinylog, backup, make_cluster, tmp_path
):
    cluster = make_cluster(size=1)
    tinylog.env["TINYLOG_BROKERS"] = cluster.brokers

    def refusal(directory):
        before = contents(cluster)
        line = tinylog.fails("restore", directory)
        assert contents(cluster) == before
        return line

    copy = shutil.copytree(backup, tmp_path / "copy")
    with (copy / files.records_name(4, 2)).open("ab") as last:
        last.write(b"\0")
    assert "is damaged: records/4-2.batches" in refusal(copy)

    with Client(cluster.brokers) as log:
        for topic in "trimmed", "unknown", "log":
            log.append(topic, b"somebody's")
            assert f"{topic!r} has records that are not the backup's" in refusal(backup)
            log.delete_topic(topic)


def test_an_empty_topic_gives_way_and_offsets_may_be_huge(tinylog, backup, make_cluster, tmp_path):
    cluster, far = make_cluster(size=1), 10**10
    config = {"partitions": 1, "replicas": 3, "commit": "majority"}
    (tmp_path / "far" / files.RECORDS).mkdir(parents=True)
    batch = bytearray((backup / files.records_name(3, 0)).read_bytes())
    stamp(batch, far, 0)
    (tmp_path / "far" / files.records_name(0, 0)).write_bytes(batch)

    def seal(config):
        topic = files.SavedTopic("log", config, [files.SavedPartition(far, far + 1, 1, len(batch))])
        checksums = {files.records_name(0, 0): hashlib.sha256(batch).hexdigest()}
        files.seal(tmp_path / "far", files.Manifest(1, "c", "today", [topic], {}), checksums)

    seal(config)
    assert "needs 3 nodes" in tinylog.fails("restore", tmp_path / "far", "-b", cluster.brokers)
    seal(config | {"replicas": 1})
    tinylog("restore", tmp_path / "far", "-b", cluster.brokers)
    found = contents(cluster)
    assert found["log"]["commit"] == "majority"
    start, end, [record] = found["log", 0]
    assert (start, end, record.offset, record.value) == (far, far + 1, far, b"\xff\x00")


@pytest.mark.long
def test_a_restore_outlives_its_leader(tinylog, source, backup, cluster):
    victims = []

    def kill_once(text):
        if text.startswith("Restoring large") and not victims:
            victims.append(cluster.leader("large"))
            victims[0].kill()

    def trim_as_a_client(name, starts):
        for partition, offset in starts.items():
            trim(cluster, name, partition, offset)

    restoring.restore(cluster.admin, backup, trim_as_a_client, kill_once)
    victims[0].start()
    cluster.wait_healthy()
    assert contents(cluster) == contents(source)


def test_every_commit_that_kafka_allows_is_restored_as_it_was(tinylog, make_cluster, tmp_path):
    long = "\N{WOOD}" * 4096
    commits = {
        "": {0: (3, "of the nameless group")},
        "negative": {0: (-1, "none yet"), 1: (-5, ""), 2: (0, "")},
        "verbose": dict.fromkeys(range(3), (1, long)),
    }
    old, new = make_cluster(size=1), make_cluster(size=1)
    old.create_topic("t", 3)
    for group, offsets in commits.items():
        request = commit(group, "t", {index: offset for index, (offset, _) in offsets.items()})
        for partition in request.topics[0].partitions:
            partition.committed_metadata = offsets[partition.partition_index][1]
        assert commit_error(ask(old, group, request, commit_error)) == 0
    with Client(old.brokers) as log:
        assert log.committed_offsets("negative", "t") == {2: 0}
    assert len(tinylog("group", "list", "--json", "-b", old.brokers).json()) == len(commits)

    tinylog("backup", tmp_path / "backup", "-b", old.brokers)
    tinylog("restore", tmp_path / "backup", "-b", new.brokers)
    for group, offsets in commits.items():
        [topic] = ask(new, group, fetch_offsets(group)).topics
        found = {p.partition_index: (p.committed_offset, p.metadata) for p in topic.partitions}
        assert found == offsets
