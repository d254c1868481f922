import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from tinylog_raft.storage import disk as disk_module
from tinylog_raft.storage.disk import LocalDisk


@pytest.mark.parametrize("number", [errno.EIO, errno.ENOSPC])
def test_a_sync_beside_or_after_a_failed_one_fails_too(tmp_path, monkeypatch, number):
    """The kernel reports the failure once, and would tell the second caller that all is well."""
    disk, path = LocalDisk(), str(tmp_path / "segment")
    disk.write(path, 0, b"record")
    began, may_fail = threading.Event(), threading.Event()

    def fail_once(descriptor):
        if not began.is_set():
            began.set()
            may_fail.wait()
            raise OSError(number, "the disk failed")

    monkeypatch.setattr(disk_module, "_sync_descriptor", fail_once)
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(disk.sync, path)
        began.wait()
        beside = threads.submit(disk.sync, path)
        may_fail.set()
        after = threads.submit(disk.sync, path)
    assert [sync.exception().errno for sync in (first, beside, after)] == [errno.EIO] * 3
    disk.sync(str(tmp_path))
    disk.close()


def test_a_tree_shrinks_by_so_much_at_a_time(tmp_path):
    (doomed := tmp_path / "doomed").mkdir()
    for name, size in ("a", 250), ("b", 30), ("c", 0):
        (doomed / name).write_bytes(bytes(size))
    sizes = []
    while not LocalDisk().shrink_tree(str(doomed), 100):
        sizes.append(sum(file.stat().st_size for file in doomed.iterdir()))
    assert sizes == [180, 80]
    assert not doomed.exists()


def test_a_read_that_never_waits_gives_all_the_bytes_or_none(tmp_path):
    disk, path = LocalDisk(), str(tmp_path / "segment")
    disk.write(path, 0, b"record")
    assert disk.read_cached(path, 1, 3) in (b"eco", None)  # Not every file system can tell.
    assert disk.read_cached(path, 1, 30) is None
    assert disk.load(path, 1, 30) == b"ecord"
    disk.close()


@pytest.mark.parametrize(("number", "calls"), [(errno.EAGAIN, 2), (errno.EOPNOTSUPP, 1)])
def test_bytes_count_as_cold_if_the_kernel_says_so_or_cannot_tell(
    tmp_path, monkeypatch, number, calls
):
    monkeypatch.setattr(disk_module, "_NO_WAIT", 8)
    refuse = Mock(side_effect=OSError(number, "refused"))
    monkeypatch.setattr(os, "preadv", refuse)
    disk, path = LocalDisk(), str(tmp_path / "segment")
    disk.write(path, 0, b"record")
    assert [disk.read_cached(path, 0, 6), disk.read_cached(path, 0, 6)] == [None, None]
    assert refuse.call_count == calls
    disk.close()
