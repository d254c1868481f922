"""The sink publishes in a transaction, on real nodes."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from unittest import mock

import pytest

from tests.spark.steps import commit_only, delete_before, numbered, run_task, values, write
from tests.spark.test_sink import either_way, topic  # noqa: F401
from tinylog_raft import Client, InvalidRequestError, UnavailableError
from tinylog_raft.client.api import Api
from tinylog_raft.client.kafka.transactions import TransactionalProducer
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.spark import ledger, transactional
from tinylog_raft.spark.link import Link
from tinylog_raft.spark.planning import DataLossError
from tinylog_raft.spark.publishing import STAGING
from tinylog_raft.spark.staging import write_key
from tinylog_raft.testing.waiting import wait_for

UNCOMMITTED = {"isolation": "read_uncommitted"}
FIRST = numbered("first")


class Write:
    """One write to a new topic, whose reruns compute other rows."""

    def __init__(self, cluster, client, name, rows=FIRST):
        self.cluster, self.client, self.topic = cluster, client, name
        self.options = {"topic": name, "writeId": "w"}
        self.writer, self.report = run_task(cluster, {"value": rows}, **self.options)

    def commit(self):
        self.writer.commit([self.report])

    def stop_after(self, chunks):
        commit_only(chunks, self.writer, [self.report])

    def rerun(self):
        write(self.cluster, {"value": numbered("rerun")}, **self.options)

    def values(self, **options):
        return values(self.client, self.topic, **options)

    def is_open(self):
        partition = self.cluster.partition(self.topic, 0)
        return partition["last_stable"] < partition["high_watermark"]


@pytest.fixture
def ours(shared_cluster, client, topic):  # noqa: F811
    return Write(shared_cluster, client, topic)


@pytest.mark.parametrize("chunks", [0, 1, 12])
def test_a_rerun_continues_the_open_transaction(ours, chunks):
    ours.stop_after(chunks)
    assert (ours.values(), ours.values(**UNCOMMITTED)) == ([], FIRST[: 8 * chunks])
    for _ in range(2):
        ours.rerun()
        assert ours.values() == ours.values(**UNCOMMITTED) == FIRST


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_driver_that_fails_at_the_commit_repeats_nothing(ours, has_committed):
    real = TransactionalProducer.commit

    def failing(producer):
        if has_committed:
            real(producer)
        raise UnavailableError("cut off")

    with mock.patch.object(TransactionalProducer, "commit", failing):
        ours.stop_after(1000)
    wait_for(lambda: ours.values() == (FIRST if has_committed else []), "the outcome")
    ours.rerun()
    assert ours.values() == ours.values(**UNCOMMITTED) == FIRST


@pytest.mark.long
def test_a_write_waits_for_a_transaction_that_is_open_in_the_ledger(ours):
    def ledger_partition(write_id):
        return partition_for_key(write_key(ours.topic, write_id).encode(), ledger.PARTITIONS)

    other = next(n for n in map(str, count()) if ledger_partition(n) == ledger_partition("w"))
    writer, report = run_task(ours.cluster, {"value": ["other"]}, topic=ours.topic, writeId=other)
    with mock.patch.object(
        TransactionalProducer, "commit", side_effect=UnavailableError("cut off")
    ):
        ours.stop_after(1000)
    real, has_waited = Api.fetch, threading.Event()

    async def fetch(api, *call, **options):
        if call[4:] and call[4] > 0:
            has_waited.set()
        return await real(api, *call, **options)

    with mock.patch.object(Api, "fetch", fetch), ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(writer.commit, [report])
        assert has_waited.wait(60)
        ours.rerun()
        waiting.result()
    assert ours.values(**UNCOMMITTED) == ours.values() == [*FIRST, b"other"]


@pytest.mark.long
def test_a_dead_driver_holds_readers_back_only_until_the_timeout(ours, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(transactional, "TIMEOUT_S_MIN", 0)
        ours.stop_after(3)
    ours.client.append(ours.topic, b"other")
    wait_for(lambda: ours.values() == [b"other"], "the transaction to time out")
    ours.rerun()
    assert ours.values() == [b"other", *FIRST]


@pytest.mark.long
def test_a_write_too_slow_for_a_transaction_gets_more_time_and_then_several(ours, monkeypatch):
    """The network lets eight chunks through in each transaction, and then stalls."""
    real, sent = Api.copy, []

    async def slow(api, *call):
        sent.append(producer := call[-2])
        if sent.count(producer) > 8:
            await asyncio.to_thread(wait_for, lambda: not ours.is_open(), "the timeout")
        await real(api, *call)

    for name, seconds in {"MIN": 2, "PER_CHUNK": 0, "MAX": 4}.items():
        monkeypatch.setattr(transactional, f"TIMEOUT_S_{name}", seconds)
    monkeypatch.setattr(Api, "copy", slow)
    ours.commit()
    assert ours.values() == FIRST
    assert [sent.count(producer) for producer in dict.fromkeys(sent)] == [9, 9, 7, 7, 1]


@pytest.mark.parametrize("limit", [("CHUNKS_MAX", 12), ("PARTITIONS_MAX", 2)])
def test_a_write_past_the_limits_takes_several_transactions(
    shared_cluster, client, topic_name, monkeypatch, limit
):
    monkeypatch.setattr(transactional, *limit)
    shared_cluster.create_topic(topic_name, 3, max_batch_bytes="1KiB")
    columns = {"value": FIRST, "partition": [n // 40 for n in range(120)]}
    writer, report = run_task(shared_cluster, columns, topic=topic_name, writeId="w")
    commit_only(12, writer, [report])
    assert len(values(client, topic_name)) == (96 if limit[0] == "CHUNKS_MAX" else 80)
    writer.commit([report])
    assert values(client, topic_name) == FIRST


def test_a_write_that_cannot_finish_is_aborted_at_once(ours):
    _, last = ours.report.staged[-1]
    ours.stop_after(3)
    delete_before(ours.cluster, STAGING, last.offset + 1, last.partition)
    with pytest.raises(DataLossError):
        ours.rerun()
    wait_for(lambda: not ours.is_open(), "the abort", 20)
    assert ours.values() == []


@pytest.mark.long
def test_writes_share_few_ids_and_never_abort_each_other(shared_cluster, client, topic_name):
    def ids():
        return {
            each["id"]
            for each in shared_cluster.admin.request("GET", "/v1/transactions")["transactions"]
        }

    def write_one(number):
        write(shared_cluster, {"value": [str(number)]}, topic=topic_name, writeId=str(number))

    shared_cluster.create_topic(f"{topic_name}-open", max_batch_bytes="1KiB")
    interrupted = Write(shared_cluster, client, f"{topic_name}-open")
    interrupted.stop_after(3)
    before = ids()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_one, range(16)))
    assert len(ids() - before) <= 8, "two writers need two ids for each partition of the ledger"
    assert sorted(map(int, values(client, topic_name, **UNCOMMITTED))) == list(range(16))
    interrupted.rerun()
    assert interrupted.values(**UNCOMMITTED) == FIRST


def after_chunks(number, action):
    """Run `action` once, when the driver has published that many chunks."""
    published = count(1)

    def counted(real):
        async def call(*given):
            await real(*given)
            if next(published) == number:
                await asyncio.to_thread(action)

        return call

    patches = ExitStack()
    for owner, name in (Api, "copy"), (Link, "append_signed"):
        patches.enter_context(mock.patch.object(owner, name, counted(getattr(owner, name))))
    return patches


def recreate(cluster, name, partitions=1):
    cluster.admin.delete_topic(name)
    cluster.create_topic(name, partitions, max_batch_bytes="1KiB")


@pytest.mark.long
@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("dies", [False, True])
def test_a_topic_that_is_recreated_under_a_live_driver_gets_the_rows_once(ours, dies):
    with after_chunks(3, lambda: recreate(ours.cluster, ours.topic)):
        ours.stop_after(8) if dies else ours.commit()
    ours.rerun()
    assert ours.values() == FIRST


@pytest.mark.long
def test_a_driver_does_not_skip_the_topic_that_its_rival_found_recreated(ours):
    def rival():
        recreate(ours.cluster, ours.topic)
        Write(ours.cluster, ours.client, ours.topic, numbered("rival")).stop_after(5)

    with after_chunks(3, rival):
        ours.commit()
    assert ours.values() == numbered("rival")


@pytest.mark.long
def test_a_topic_that_is_recreated_under_a_stream_gets_the_whole_micro_batch(
    shared_cluster, client, topic_name, monkeypatch
):
    monkeypatch.setattr(transactional, "CALLS_AT_ONCE", 1)
    shared_cluster.create_topic(topic_name, 2)
    columns = {"value": ["a", "b"], "partition": [0, 1]}
    writer, report = run_task(shared_cluster, columns, topic_name, topic=topic_name)
    with after_chunks(1, lambda: recreate(shared_cluster, topic_name, 2)):
        writer.commit([report], 0)
    assert values(client, topic_name) == [b"a", b"b"]


@pytest.mark.long
def test_a_write_passes_over_an_id_that_an_offline_partition_holds(cluster):
    def ledger_partition(name, write_id):
        return partition_for_key(write_key(name, write_id).encode(), ledger.PARTITIONS)

    def commit(producer):
        cluster.kill([node])
        wait_for(lambda: cluster.partition("lonely", 0)["leader"] is None, "the partition to fail")
        real(producer)

    cluster.create_topic("healthy")
    cluster.create_topic("lonely", replicas=1)
    node, real = cluster.leader("lonely"), TransactionalProducer.commit
    with mock.patch.multiple(TransactionalProducer, commit=commit, wait_for_markers=mock.Mock()):
        write(cluster, {"value": ["a"]}, topic="lonely", writeId="w")
    shared = ledger_partition("lonely", "w")
    write_id = next(n for n in map(str, count()) if ledger_partition("healthy", n) == shared)
    write(cluster, {"value": ["b"]}, topic="healthy", writeId=write_id)
    with Client(cluster.brokers) as client:
        assert values(client, "healthy") == [b"b"]


def test_a_slow_rival_does_not_abort_a_transaction_that_began_meanwhile(ours):
    real, calls = TransactionalProducer.begin, count()

    def begin(*given):
        if next(calls) == 0:
            Write(ours.cluster, ours.client, ours.topic).stop_after(3)
        real(*given)

    def first_use(*given):
        real(*given)
        raise UnavailableError("cut off")

    with mock.patch.object(TransactionalProducer, "begin", first_use):
        ours.stop_after(0)
    with mock.patch.object(TransactionalProducer, "begin", begin):
        ours.commit()
    assert ours.values() == ours.values(**UNCOMMITTED) == FIRST


def test_the_option_atomic_is_checked(shared_cluster):
    with pytest.raises(InvalidRequestError, match="is true or false, not 'no'"):
        write(shared_cluster, {"value": ["a"]}, topic="any", writeId="w", atomic="no")
