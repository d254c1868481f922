import asyncio
import errno
import threading

import pytest

from tinylog_raft.broker.broker import Broker
from tinylog_raft.consensus.raft import bootstrap_rows
from tinylog_raft.consensus.store import RaftStore
from tinylog_raft.errors import UnknownOutcomeError
from tinylog_raft.metadata.machine import bootstrap_state
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.node import machine_time
from tinylog_raft.replication.rules import RULES
from tinylog_raft.storage.disk import LocalDisk
from tinylog_raft.storage.log_end_page import PAGE_BYTES
from tinylog_raft.storage.store import LogStore

ADDRESS = "127.0.0.1:1"  # Nothing listens on this address or connects to it.


@pytest.fixture
def make_broker(tmp_path):
    store = RaftStore(tmp_path / "raft")
    state = bootstrap_state("cluster", [NodeInfo(1, "me", ADDRESS)], bytes(16), RULES)
    store.commit(bootstrap_rows([1], state))
    logs = LogStore(LocalDisk(), str(tmp_path), bytearray(PAGE_BYTES), machine_time.read)
    yield lambda: Broker(1, ADDRESS, store, logs)
    store.close()


def test_a_sync_that_fails_during_a_stop_is_reported_before_the_logs_close(make_broker):
    failure = OSError(errno.EIO, "the disk failed")
    may_fail = threading.Event()
    reported = []

    def sync():
        may_fail.wait()
        raise failure

    async def stop_during_sync():
        broker = make_broker()
        broker.in_background(sync, reported.append)
        broker.stop()
        assert broker.has_ended
        threading.Timer(0.2, may_fail.set).start()  # By then, only the threads are waited for.
        await broker.run()
        assert reported == [failure]
        await asyncio.sleep(0)

    asyncio.run(stop_during_sync())
    assert reported == [failure]


def test_a_bug_in_a_query_fails_only_its_request(make_broker):
    async def query_and_call():
        broker = make_broker()
        with pytest.raises(KeyError):
            broker.query({}.__getitem__, "missing")
        assert not broker.has_ended
        with pytest.raises(UnknownOutcomeError):
            broker.call({}.__getitem__, "missing")
        with pytest.raises(KeyError):
            await broker.run()

    asyncio.run(query_and_call())


def test_nothing_is_acted_on_after_a_failure(make_broker):
    acted = []

    def break_a_rule(broker):
        broker.after_step(lambda: acted.append("reply"))
        raise AssertionError("a broken rule")

    async def fail():
        broker = make_broker()
        broker.in_background(lambda: None, acted.append)
        broker.step(break_a_rule, broker)
        broker.stop()
        with pytest.raises(AssertionError, match="a broken rule"):
            await broker.run()
        await asyncio.sleep(0)

    asyncio.run(fail())
    assert acted == []
