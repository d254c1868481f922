"""Drivers, tasks and leaders die. No row is lost, and none is doubled."""

import json
import random
import signal
import sys

import pyarrow.parquet as pq
import pytest

from tests.pipeline.drivers import JOB
from tests.pipeline.topics import contents, objects, size
from tinylog_raft import Client, NewRecord
from tinylog_raft.spark.publishing import STAGING

ROWS = 3000
# A rerun sends each row to another partition, so the row's number cannot tell what is a repeat.
RANDOM_KEYS = "SELECT reflect('java.util.UUID', 'randomUUID') AS _key, n, pad FROM source"
# Small batches make publishing take long enough to be interrupted.
SMALL_BATCHES = {"max_batch_bytes": "1KiB"}
MASTERS = pytest.mark.parametrize("master", ["local[2,4]", "local-cluster[2,1,1024]"])

DIE_AT_SECOND_RENAME = """
import os, signal, sys
renames = []
def watch(event, args):
    if event == "os.rename" and str(args[1]).endswith(".parquet"):
        renames.append(args)
        if len(renames) == 2:
            os.killpg(0, signal.SIGKILL)
sys.addaudithook(watch)
"""


def lines(start, end):
    return [json.dumps({"n": n, "pad": "x" * 200}) for n in range(start, end)]


def add_rows(client, topic, start, end):
    client.append_many(topic, [NewRecord(line, key=line) for line in lines(start, end)])


def numbers(client, topic):
    return sorted(row["n"] for row in objects(client, topic))


def kill_in_mid_commit(driver, client, topic, is_atomic=True):
    before = size(client, topic)
    driver.wait_until(lambda: size(client, topic) > before)
    driver.kill()
    seen = len(objects(client, topic))
    assert seen == 0 if is_atomic else 0 < seen < ROWS


@pytest.mark.long
def test_a_transform_killed_in_mid_commit(
    pipeline, start_driver, shared_cluster, client, topic_name
):
    target = f"{topic_name}-out"
    client.create_topic(target, 3, config=SMALL_BATCHES)
    add_rows(client, topic_name, 0, ROWS)
    job = "transform", topic_name, target, "--sql", RANDOM_KEYS
    kill_in_mid_commit(start_driver(shared_cluster, *job), client, target)
    pipeline(*job)
    assert numbers(client, target) == list(range(ROWS))


@pytest.mark.long
@pytest.mark.timeout(1500)
@MASTERS
def test_transform_under_every_fault(start_driver, cluster, master):
    def start_and_reach_mid_batch():
        staged, written = size(client, STAGING), size(client, "out")
        driver = start_driver(cluster, *job)
        driver.wait_until(lambda: size(client, STAGING) > staged)
        return driver, written

    job = "transform", "in", "out", "--sql", RANDOM_KEYS, "--master", master
    with Client(cluster.brokers) as client:
        cluster.create_topic("in", 4)
        cluster.create_topic("out", 3, **SMALL_BATCHES)
        add_rows(client, "in", 0, ROWS)

        driver, _ = start_and_reach_mid_batch()
        driver.kill()
        assert size(client, "out") == 0

        driver, _ = start_and_reach_mid_batch()
        with driver.frozen():
            assert size(client, "out") == 0
            driver.kill_workers()
        kill_in_mid_commit(driver, client, "out")
        assert "Lost task" in driver.log.read_text()

        add_rows(client, "in", ROWS, 2 * ROWS)
        driver, _ = start_and_reach_mid_batch()
        with driver.frozen():
            leader = cluster.leader("in", 3)
            leader.kill()
        leader.start()
        driver.wait_until(lambda: objects(client, "out"))
        first_batch = size(client, "out")
        driver.wait_until(lambda: size(client, "out") > first_batch + 3)  # Markers take three.
        with driver.frozen():
            assert len(objects(client, "out")) == ROWS
            cluster.wait_healthy()
            leader = cluster.leader("out")
            leader.kill()
        assert driver.finish() == (f"read {2 * ROWS}, written {2 * ROWS}, rejected 0\n", "")
        assert numbers(client, "out") == list(range(2 * ROWS))


@pytest.mark.long
@pytest.mark.timeout(1500)
@MASTERS
def test_archive_under_every_fault(start_driver, cluster, master, tmp_path):
    def add_records():
        for index in range(4):
            client.append_many("in", [random.randbytes(2000) for _ in range(2000)], partition=index)

    def archived():
        """Return the archive as a reader sees it. It is always a prefix of each partition."""
        rows = pq.read_table(directory).sort_by(
            [("partition", "ascending"), ("offset", "ascending")]
        )
        for index, records in enumerate(contents(client, "in")):
            found = rows.filter([p == index for p in rows["partition"].to_pylist()])
            assert found["value"].to_pylist() == [record.value for record in records[: len(found)]]
        return len(rows)

    def start_and_reach_mid_batch():
        old = set(directory.glob(".draft-*"))
        driver = start_driver(cluster, *job)
        driver.wait_until(lambda: set(directory.glob(".draft-*")) - old)
        return driver

    directory = tmp_path / "archive"
    job = "archive", "in", directory, "--file-size", "6MB", "--master", master
    with Client(cluster.brokers) as client:
        cluster.create_topic("in", 4)
        add_records()

        dying = sys.executable, "-c", DIE_AT_SECOND_RENAME + JOB
        start_driver(cluster, *job, command=dying).finish(-signal.SIGKILL)
        assert archived() == 2000

        add_records()
        start_and_reach_mid_batch().kill()
        assert archived() == 2000

        driver = start_and_reach_mid_batch()
        with driver.frozen():
            assert archived() == 2000
            driver.kill_workers()
            cluster.leader("in").kill()
        assert driver.finish() == ("read 14000, written 14000, rejected 0\n", "")
        assert "Lost task" in driver.log.read_text()
        assert archived() == 16000
        assert not list(directory.glob(".*"))


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_load_and_replay_killed_in_mid_commit_on_separate_executors(
    start_driver, cluster, tmp_path
):
    def start(*args):
        return start_driver(cluster, *args, "--master", "local-cluster[2,1,1024]")

    def finish_the_rest(topic, total, *args):
        driver = start(*args)
        before = len(objects(client, topic))
        out, err = driver.finish()
        assert out == f"read {total}, written {total - before}, rejected 0\n"
        assert "an earlier run was interrupted" in err
        assert "--id" not in err

    (tmp_path / "a.jsonl").write_text("\n".join(lines(0, ROWS)))
    (tmp_path / "b.jsonl").write_text("\n".join(lines(ROWS, ROWS + 10)))
    with Client(cluster.brokers) as client:
        for topic in ("in", "copy"):
            cluster.create_topic(topic, 2, **SMALL_BATCHES)
        kill_in_mid_commit(start("load", "a.jsonl", "in", "--key", "n"), client, "in")
        finish_the_rest("in", ROWS + 10, "load", "a.jsonl", "b.jsonl", "in", "--key", "n")
        assert numbers(client, "in") == list(range(ROWS + 10))

        start("archive", "in", "archive").finish()
        kill_in_mid_commit(start("replay", "archive", "copy"), client, "copy", is_atomic=False)
        finish_the_rest("copy", ROWS + 10, "replay", "archive", "copy")
        for copy, original in zip(contents(client, "copy"), contents(client, "in"), strict=True):
            assert [(r.key, r.value, r.timestamp) for r in copy] == [
                (r.key, r.value, r.timestamp) for r in original
            ]


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_running_totals_killed_in_mid_commit_on_separate_executors(start_driver, cluster):
    query = "SELECT uuid() AS _key, n, max(pad) AS pad, count(*) AS times FROM source GROUP BY n"
    job = "transform", "in", "out", "--sql", query, "--master", "local-cluster[2,1,1024]"
    with Client(cluster.brokers) as client:
        cluster.create_topic("out", 3, **SMALL_BATCHES)
        add_rows(client, "in", 0, ROWS)
        kill_in_mid_commit(start_driver(cluster, *job), client, "out")
        add_rows(client, "in", 0, 10)
        start_driver(cluster, *job).finish()
        totals = sorted((row["times"], row["n"]) for row in objects(client, "out"))
        assert totals == [(1, n) for n in range(ROWS)] + [(2, n) for n in range(10)]
