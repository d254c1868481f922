import asyncio
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tinylog_raft
from tinylog_bench import clients
from tinylog_raft import (
    Ack,
    AsyncClient,
    BatchTooLargeError,
    Client,
    NewRecord,
    OffsetConflictError,
    OffsetOutOfRangeError,
    Record,
    UnavailableError,
    UnknownTopicError,
)
from tinylog_raft.supervisor.ports import reserve_ports


def test_a_record_comes_back_whole(log, topic_name):
    log.create_topic(topic_name)
    assert log.latest(topic_name) is None
    assert log.read(topic_name) == []
    assert log.read_arrow(topic_name).num_rows == 0
    ack = log.append(topic_name, b"\xff", key="é", headers=[("h", None)], timestamp=7)
    record = Record(0, 7, "é".encode(), b"\xff", [(b"h", None)])
    assert (ack, log.latest(topic_name), log.read(topic_name)) == (Ack(0, 0), record, [record])


def test_many_records_are_split_to_fit_and_acknowledged_in_order(log, topic_name):
    log.create_topic(topic_name, 3, config={"max_batch_bytes": "4KiB"})
    records = [NewRecord(b"%d" % n * (n % 40), key=str(n)) for n in range(600)]
    acks = log.append_many(topic_name, records)
    stored = [log.read(topic_name, partition=index) for index in range(3)]
    assert [stored[a.partition][a.offset].value for a in acks] == [r.value for r in records]
    assert sum(map(len, stored)) == 600


def test_reads_span_pages(log, topic_name):
    values = [b"%05d" % n * 200 for n in range(5000)]
    assert log.append_many(topic_name, values)[-1] == Ack(0, 4999)
    assert [record.value for record in log.read(topic_name)] == values
    assert [record.value for record in log.read(topic_name, 70, 4000)] == values[70:4070]
    assert log.read(topic_name, max_records=0) == log.read(topic_name, 5000, wait=0.05) == []
    assert log.read_arrow(topic_name, 70, 4000)["value"].to_pylist() == values[70:4070]


def test_a_bad_record_keeps_all_from_being_written(log, topic_name):
    log.create_topic(topic_name, config={"max_batch_bytes": "1KiB"})
    for bad, error in [
        (bytes(2000), BatchTooLargeError),
        (5, TypeError),
        (NewRecord("a", headers={"ab": "c"}), TypeError),
        (NewRecord("a", partition=1), UnknownTopicError),
    ]:
        with pytest.raises(error):
            log.append_many(topic_name, [b"good"] * 500 + [bad])
    with pytest.raises(TypeError, match="use append"):
        log.append_many(topic_name, "text")
    assert log.read(topic_name) == []


def test_errors_carry_their_offsets(log, topic_name):
    with pytest.raises(UnknownTopicError):
        log.read(topic_name)
    log.append_many(topic_name, ["a", "b"], expect_offset=0)
    with pytest.raises(OffsetConflictError) as conflict:
        log.append(topic_name, "c", expect_offset=0)
    assert log.append(topic_name, "c", expect_offset=conflict.value.high_watermark).offset == 2
    with pytest.raises(OffsetOutOfRangeError) as refusal:
        log.read(topic_name, 9)
    assert (refusal.value.log_start, refusal.value.high_watermark) == (0, 3)


def test_it_outlives_its_topic(shared_cluster, log, topic_name):
    log.append(topic_name, "old")
    shared_cluster.admin.delete_topic(topic_name)
    assert log.append(topic_name, "new") == Ack(0, 0)


def test_threads_share_it_while_one_tails(log, topic_name):
    log.create_topic(topic_name)
    tail = log.tail(topic_name)
    with ThreadPoolExecutor(8) as threads:
        seen = threads.submit(lambda: [next(tail).value for _ in range(80)])
        acks = list(threads.map(lambda n: log.append(topic_name, b"%d" % n), range(80)))
        assert [seen.result()[ack.offset] for ack in acks] == [b"%d" % n for n in range(80)]


def test_it_works_inside_a_running_loop(log, topic_name):
    async def cell():
        return log.append(topic_name, "a")

    assert asyncio.run(cell()) == Ack(0, 0)
    log.close()
    with pytest.raises(RuntimeError, match="closed"):
        log.read(topic_name)


def test_groups_and_administration(log, topic_name):
    log.create_topic(topic_name)
    group = f"a/{topic_name} ?".ljust(1000, "\N{WOOD}")
    assert log.committed_offsets(group, topic_name) == {}
    log.commit_offsets(group, topic_name, {0: 4})
    assert log.committed_offsets(group, topic_name) == {0: 4}
    assert group in [listed["group"] for listed in log.list_groups()]
    log.delete_group(group)
    assert log.committed_offsets(group, topic_name) == {}
    assert len(log.alter_topic(topic_name, {"partitions": 2})["partitions"]) == 2
    log.delete_topic(topic_name)
    assert topic_name not in [topic["name"] for topic in log.list_topics()]


def test_no_node_means_not_written():
    with (
        reserve_ports(1) as [port],
        Client(f"127.0.0.1:{port}") as log,
        pytest.raises(UnavailableError, match="no node is reachable"),
    ):
        log.append("log", "a")


def test_both_clients_have_the_same_methods():
    def methods(kind):
        names = (name for name in vars(kind) if not name.startswith("_"))
        found = {name: inspect.signature(getattr(kind, name)).parameters for name in names}
        return {name: str(each).replace("AsyncSub", "Sub") for name, each in found.items()}

    assert methods(Client) == methods(AsyncClient)
    assert all(getattr(tinylog_raft, name).__name__ == name for name in tinylog_raft.__all__)


def test_the_import_is_light_and_pyarrow_optional():
    program = """
import sys, tinylog_raft
assert "aiohttp" not in sys.modules
sys.modules["pyarrow"] = None
tinylog_raft.Client().read_arrow("log")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stderr.endswith("needs pyarrow; run `pip install pyarrow`\n")


@pytest.mark.long
def test_the_benchmark_checks_what_it_times():
    results = clients.measure(clients.QUICK)
    assert [(c.method, c.ratio > 0) for c in results.comparisons] == [
        ("append_many", True),
        ("read_arrow", True),
    ]
    assert "30 idle long polls" in clients.lines(results)[-1]
