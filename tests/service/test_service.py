import asyncio
import errno
import threading

import pytest

from tinylog_raft.consensus.raft import founding_rows
from tinylog_raft.consensus.store import RaftStore
from tinylog_raft.metadata.machine import founding_state
from tinylog_raft.metadata.state import Member
from tinylog_raft.replication.rules import RULES
from tinylog_raft.service.service import Service
from tinylog_raft.storage.disk import LocalDisk
from tinylog_raft.storage.store import LogStore
from tinylog_raft.storage.witness import PAGE_BYTES

ADDRESS = "127.0.0.1:1"  # Never listened on or dialled.


@pytest.fixture
def make_service(tmp_path):
    store = RaftStore(tmp_path / "raft")
    state = founding_state("cluster", [Member(1, "me", ADDRESS)], bytes(16), RULES)
    store.commit(founding_rows([1], state))
    logs = LogStore(LocalDisk(), str(tmp_path), bytearray(PAGE_BYTES))
    yield lambda: Service(1, ADDRESS, store, logs)
    store.close()


def test_a_sync_that_fails_during_a_stop_is_reported_before_the_logs_close(make_service):
    failure = OSError(errno.EIO, "the disk failed")
    may_fail = threading.Event()
    reported = []

    def sync():
        may_fail.wait()
        raise failure

    async def stop_during_sync():
        service = make_service()
        service.in_background(sync, reported.append)
        service.stop()
        assert service.has_ended
        threading.Timer(0.2, may_fail.set).start()  # By then, only the threads are waited for.
        await service.run()
        assert reported == [failure]
        await asyncio.sleep(0)

    asyncio.run(stop_during_sync())
    assert reported == [failure]


def test_nothing_is_acted_on_after_a_failure(make_service):
    acted = []

    async def fail():
        service = make_service()
        service.in_background(lambda: None, acted.append)
        service.after_turn(lambda: acted.append("reply"))
        service.fail(AssertionError("a broken rule"))
        service.stop()
        with pytest.raises(AssertionError, match="a broken rule"):
            await service.run()
        await asyncio.sleep(0)

    asyncio.run(fail())
    assert acted == []
