"""The data directory, its log-end page and its logs, on the real file system."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from tests.storage.replica import Replica
from tinylog_raft.errors import StartupError
from tinylog_raft.storage import directory
from tinylog_raft.storage.directory import DataDirectory, read_identity
from tinylog_raft.storage.disk import LocalDisk
from tinylog_raft.storage.position import Position


@pytest.fixture
def disk():
    with closing(LocalDisk(open_files_max=2)) as disk:
        yield disk


def test_a_directory_keeps_its_identity_and_a_wiped_one_gets_another(tmp_path):
    first = DataDirectory(tmp_path / "new" / "data")
    first.enter_cluster("c1", 3)
    identity = read_identity(first.root)
    assert identity == first.identity
    assert (identity.format, identity.cluster_id, identity.node_id) == (1, "c1", 3)
    assert DataDirectory(tmp_path / "wiped").identity.member != identity.member


def test_a_second_node_is_refused(tmp_path):
    DataDirectory(tmp_path)
    with pytest.raises(StartupError, match="another node is running"):
        DataDirectory(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("thesis.tex", b"", "holds other files"),
        ("identity.json", b'{"format": 2, "member": []}', "format 2.*upgrade tinylog"),
        ("identity.json", b'{"format": 0}', "format 0.*check identity.json"),
        ("identity.json", b"", "cannot read"),
        ("identity.json", b'{"user": "me"}', "cannot read"),
        ("identity.json", b'{"format": 1, "member": "\xff"}', "cannot read"),
    ],
)
def test_a_foreign_or_newer_directory_is_refused_untouched(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(StartupError, match=message):
        DataDirectory(tmp_path)
    assert os.listdir(tmp_path) == [name]


def test_an_identity_saved_with_a_byte_order_mark_is_read(tmp_path):
    (tmp_path / "identity.json").write_text('{"format": 1, "member": "m"}', encoding="utf-8-sig")
    assert read_identity(tmp_path).member == "m"


def test_a_fresh_mount_or_an_interrupted_first_start_counts_as_empty(tmp_path):
    (tmp_path / "lost+found").mkdir()
    (tmp_path / "identity.json.new").write_text('{"form')
    assert DataDirectory(tmp_path).identity.cluster_id is None


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_page_is_found_again_only_where_a_reboot_would_erase_it(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(directory, "_is_in_memory", lambda _: in_memory)
    data = DataDirectory(tmp_path / "data")
    data.open_page(tmp_path)[0] = 1
    assert data.open_page(tmp_path)[0] == in_memory
    data.remove_page()
    assert os.listdir(tmp_path) == ["data"]


def test_a_link_in_place_of_the_page_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "_is_in_memory", lambda _: True)
    data = DataDirectory(tmp_path / "data")
    (tmp_path / "other").write_bytes(b"kept")
    (tmp_path / f"tinylog-{data.identity.member}").symlink_to(tmp_path / "other")
    data.open_page(tmp_path)[0] = 1
    assert (tmp_path / "other").read_bytes() == b"kept"


def test_a_log_of_more_files_than_may_be_open_is_cut_restarted_and_mended(tmp_path, disk):
    replica = Replica(disk=disk, root=str(tmp_path), segment_bytes=100_000, syncing=True)
    twin = Replica(segment_bytes=100_000)
    values = [b"%d" % number * 700 for number in range(300)]
    replica.log.begin_epoch(1)
    replica.append(*values, *values[:60])
    replica.log.truncate(Position(1, 300))
    twin.copy_from(replica)
    replica.stop()
    disk.close()
    Path(replica.paths()[1]).unlink()
    os.truncate(replica.paths()[2], 50_000)
    replica.start()
    assert not replica.trusted
    replica.mend_from(twin)
    assert replica.values() == values
    assert b"".join(replica.files()) == b"".join(twin.files())


def test_a_name_that_was_renamed_or_removed_is_a_new_file(tmp_path, disk):
    folder, path = str(tmp_path / "log"), str(tmp_path / "log" / "file")
    disk.make_directory(folder)
    disk.write(path, 0, b"first")
    disk.rename(folder, folder + ".deleted")
    disk.make_directory(folder)
    disk.write(path, 0, b"2nd")
    assert Path(path).read_bytes() == b"2nd"
    disk.remove(path)
    disk.write(path, 0, b"3")
    assert Path(path).read_bytes() == b"3"
