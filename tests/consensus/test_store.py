import errno
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.consensus.cluster import Member
from tinylog_raft.consensus.store import FIRST_MAP_BYTES, RESERVE_BYTES, RaftStore

needs_fallocate = pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="no fallocate")

# A lone voter that compacts constantly, and prints how many commands it has acknowledged.
WRITER = """
import pathlib, random, sys
from tests.consensus.cluster import Member, initial_rows
from tinylog_raft.consensus.store import RaftStore

store = RaftStore(pathlib.Path(sys.argv[1]))
if not store.load():
    store.commit(initial_rows([1]))
member = Member(1, store.load(), random.Random(0), 0, snapshot_every=3)
for _ in range(5000):
    ready = member.raft.ready()
    store.commit(ready.writes)
    member.finish(ready)
    print(len(member.commands), flush=True)
    member.raft.propose(b"%d" % len(member.commands), 0)
"""


@pytest.fixture
def store(tmp_path):
    with closing(RaftStore(tmp_path / "raft")) as store:
        yield store


def test_acknowledged_commands_survive_kill_9(tmp_path, pytestconfig):
    for commits_before_kill in (5, 21, 40):
        command = [sys.executable, "-c", WRITER, str(tmp_path)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=pytestconfig.rootpath) as writer:
            lines = [writer.stdout.readline() for _ in range(commits_before_kill)]
            writer.kill()
            acknowledged = int(b"".join([*lines, writer.stdout.read()]).split()[-1])
        with closing(RaftStore(tmp_path)) as store:
            member = Member(1, store.load(), random.Random(0), 0)
        member.drain()
        assert acknowledged >= commits_before_kill - 1
        assert member.commands[:acknowledged] == [b"%d" % n for n in range(acknowledged)]


def test_commits_are_synced(store):
    # A killed process leaves the page cache behind, so the test above cannot show this.
    flags = store._env.flags()
    assert (flags["sync"], flags["metasync"], flags["writemap"]) == (True, True, False)


def test_writes_and_deletes_from_another_thread_survive_reopening(store, tmp_path):
    with ThreadPoolExecutor(1) as worker:
        worker.submit(store.commit, {b"a": b"1", b"b": b"2"}).result()
    store.commit({b"a": None, b"never written": None, b"c": b""})
    store.close()
    with closing(RaftStore(tmp_path / "raft")) as reopened:
        assert reopened.load() == {b"b": b"2", b"c": b""}


def test_the_map_grows(store, tmp_path):
    rows = {b"big": bytes(FIRST_MAP_BYTES + 1)}
    store.commit(rows)
    store.close()
    with closing(RaftStore(tmp_path / "raft")) as reopened:
        assert reopened.load() == rows


def test_a_failed_commit_is_an_os_error_and_writes_nothing(store):
    with pytest.raises(OSError, match="Raft store"):
        store.commit({b"a": b"1", b"too long" * 100: b"2"})
    assert store.load() == {}


def test_a_store_cannot_be_opened_twice(store, tmp_path):
    with pytest.raises(OSError, match="already open"):
        RaftStore(tmp_path / "raft")


def test_a_closed_store_is_an_os_error(store):
    store.close()
    with pytest.raises(OSError, match="Raft store"):
        store.commit({b"a": b"1"})


def test_a_file_that_is_not_lmdb_is_an_os_error(tmp_path):
    (tmp_path / "data.mdb").write_bytes(b"?" * 20_000)
    with pytest.raises(OSError, match="Raft store"):
        RaftStore(tmp_path)


def test_a_truncated_file_is_an_os_error(store, tmp_path):
    store.commit({b"%d" % n: bytes(1000) for n in range(500)})
    store.close()
    os.truncate(tmp_path / "raft" / "data.mdb", 65_536)
    with pytest.raises(OSError, match="cut short"):
        RaftStore(tmp_path / "raft")


@needs_fallocate
def test_space_is_reserved_ahead(store, tmp_path):
    written = RESERVE_BYTES + 100_000
    store.commit({b"a": bytes(written)})
    assert (tmp_path / "raft" / "data.mdb").stat().st_blocks * 512 >= written + RESERVE_BYTES


@needs_fallocate
def test_commits_go_on_when_no_more_can_be_reserved(store, monkeypatch):
    refusals = []

    def full_disk(*arguments):
        refusals.append(arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", full_disk)
    store.commit({b"a": bytes(RESERVE_BYTES + 1)})
    store.commit({b"b": b"2"})
    assert refusals
    assert store.load().keys() == {b"a", b"b"}
