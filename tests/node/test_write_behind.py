import queue
import sys

import pytest

from tinylog_raft.node.write_behind import BURST_BYTES, PIECE_BYTES, WriteBehind, system_call
from tinylog_raft.storage.disk import LocalDisk


@pytest.fixture
def started():
    return queue.SimpleQueue()


@pytest.fixture
def behind(started):
    return WriteBehind(lambda _, at, size: started.put((at, size)))


@pytest.fixture
def disk(behind):
    disk = LocalDisk(on_write=behind.note)
    yield disk
    disk.close()


def test_each_whole_piece_is_passed_on_once(disk, started, tmp_path):
    path = str(tmp_path / "log")
    disk.write(path, 0, bytes(PIECE_BYTES - 1))
    disk.write(path, PIECE_BYTES - 1, bytes(10))
    assert started.get(timeout=60) == (0, PIECE_BYTES)
    disk.write(path, PIECE_BYTES + 9, bytes(2 * PIECE_BYTES))
    assert started.get(timeout=60) == (PIECE_BYTES, 2 * PIECE_BYTES)


def test_a_burst_and_a_deleted_file_are_passed_over(behind, disk, started, tmp_path):
    disk.write(str(tmp_path / "burst"), 0, bytes(BURST_BYTES + PIECE_BYTES))
    behind.note(str(tmp_path / "deleted"), 0, PIECE_BYTES)
    disk.write(str(tmp_path / "steady"), 0, bytes(BURST_BYTES))
    assert started.get(timeout=60) == (0, BURST_BYTES)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the call")
def test_the_kernel_takes_the_call(tmp_path):
    with open(tmp_path / "log", "wb", buffering=0) as file:
        file.write(bytes(PIECE_BYTES))
        assert system_call()(file.fileno(), 1 << 31, PIECE_BYTES) == 0
        assert system_call()(file.fileno(), -1, PIECE_BYTES) == -1
