import json
import signal
import subprocess

import pytest

from tests.backup.clients import trim
from tinylog_raft import Client
from tinylog_raft.backup import files
from tinylog_raft.backup.saving import save
from tinylog_raft.errors import TinylogError, UnavailableError
from tinylog_raft.records.runs import records_in
from tinylog_raft.testing.waiting import wait_for


def quiet(text):
    pass


def saved_records(directory, manifest, name):
    number = [topic.name for topic in manifest.topics].index(name)
    return records_in((directory / files.records_name(number, 0)).read_bytes(), 0, 1 << 30)


def during_the_first_page_of(topic, action):
    actions = [action]

    def progress(text):
        if f"Copying {topic}:" in text and actions:
            actions.pop()()

    return progress


def test_what_a_backup_holds(tinylog, source, tmp_path):
    directory = tmp_path / "new" / "backup"
    saved = tinylog("backup", directory, "-b", source.brokers).stdout
    assert saved == f"Saved 5 topics, 509 records and 2 groups in {directory}.\n"
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=directory, check=True)
    manifest = json.loads((directory / "manifest.json").read_text())
    assert manifest["format"] == 1
    ranges = [(p["start"], p["end"], p["records"]) for p in manifest["topics"][-1]["partitions"]]
    assert ranges == [(101, 300, 199), (300, 300, 0), (0, 300, 300)]
    assert manifest["groups"]["other"] == [{"topic": "log", "partition": 0, "offset": 1}]

    before = sorted(directory.rglob("*"))
    assert "is not empty" in tinylog.fails("backup", directory, "-b", source.brokers)
    assert sorted(directory.rglob("*")) == before


def test_any_missing_shortened_or_changed_file_is_noticed(source, tmp_path):
    manifest = save(source.admin, tmp_path, quiet)
    for path in [path for path in tmp_path.rglob("*") if path.is_file()]:
        whole = path.read_bytes()
        middle = len(whole) // 2
        path.unlink()
        with pytest.raises(TinylogError, match="incomplete"):
            files.verify(tmp_path, quiet)
        for other in {whole[:middle], whole[:middle] + b"~" + whole[middle + 1 :]} - {whole}:
            path.write_bytes(other)
            with pytest.raises(TinylogError, match="damaged"):
                files.verify(tmp_path, quiet)
        path.write_bytes(whole)
    assert files.verify(tmp_path, quiet) == manifest

    (tmp_path / "manifest.json").write_text('{"format": 3}')
    with pytest.raises(TinylogError, match=r"format 3.*upgrade"):
        files.verify(tmp_path, quiet)
    with pytest.raises(TinylogError, match="holds no backup"):
        files.verify(tmp_path / "missing", quiet)


def test_a_cluster_that_changes_under_a_backup(make_cluster, tmp_path):
    cluster = make_cluster(size=1)
    with Client(cluster.brokers) as log:

        def fill(topic, **config):
            """Write enough records for several pages."""
            cluster.create_topic(topic, **config)
            for number in range(5):
                log.append(topic, bytes(1_500_000), key=b"%d" % number)

        def back_up(name, topic, action):
            progress = during_the_first_page_of(topic, action)
            manifest = save(cluster.admin, tmp_path / name, progress)
            assert files.verify(tmp_path / name, quiet) == manifest
            return manifest

        def supersede():
            log.append("a", bytes(1_500_000), key=b"3")
            wait_for(lambda: log.read("a", offset=3)[0].offset == 4, "compaction")

        fill("a", cleanup="compact", segment_age="200ms")
        records = saved_records(tmp_path / "compacted", back_up("compacted", "a", supersede), "a")
        assert [record.key for record in records] == [b"0", b"1", b"2", b"4", b"3"]

        fill("b")
        manifest = back_up("trimmed", "b", lambda: trim(cluster, "b", 0, 3))
        assert [r.offset for r in saved_records(tmp_path / "trimmed", manifest, "b")] == [3, 4]

        log.commit_offsets("g", "a", {0: 1})
        manifest = back_up("deleted", "a", lambda: cluster.admin.delete_topic("a"))
        assert ([topic.name for topic in manifest.topics], manifest.groups) == (["b", "log"], {})

    cluster.admin.timeout_s = 0.5
    with pytest.raises(UnavailableError):
        back_up("failed", "b", cluster.kill)
    assert list((tmp_path / "failed").iterdir()) == []


@pytest.mark.long
def test_sigterm_removes_a_backup_that_runs_in_the_background(tinylog, make_cluster, tmp_path):
    cluster = make_cluster(size=2)
    cluster.create_topic("stuck", 2, replicas=1)
    cluster.nodes[1].kill()

    def as_a_background_job():
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    directory = tmp_path / "backup"
    process = tinylog.start(
        "backup",
        directory,
        "-b",
        cluster.brokers,
        "--timeout",
        "1h",
        preexec_fn=as_a_background_job,
    )
    wait_for((directory / files.records_name(0, 0)).exists, "the backup to be under way")
    process.terminate()
    assert process.communicate() == (b"", b"")
    assert (process.returncode, list(directory.iterdir())) == (130, [])
