"""Archive, and replay of what it wrote."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.pipeline.topics import contents, delete_before, values
from tinylog_raft import NewRecord
from tinylog_raft.spark.pipeline import dated
from tinylog_raft.spark.pipeline.archive import archive
from tinylog_raft.spark.pipeline.job import Job
from tinylog_raft.testing.waiting import wait_for

AWKWARD = [
    NewRecord(b"\xff\x00", b"\xfe", [(b"\xff\0", b"\xfd"), (b"a", None), (b"a", b"")], 0, 0),
    NewRecord(None, b"", timestamp=-1, partition=0),
    NewRecord(b"", None, timestamp=1_700_000_000_123, partition=2),
]


@pytest.mark.long
def test_every_byte_survives_archive_and_replay(pipeline, client, shared_spark, topic_name):
    client.create_topic(topic_name, 4)
    client.append_many(topic_name, AWKWARD)
    assert pipeline("archive", topic_name, "my archive") == (3, 3, 0)
    assert pipeline("replay", "my archive", f"{topic_name}-copy") == (3, 3, 0)

    client.append_many(topic_name, [NewRecord(b"%d" % n, partition=n % 3) for n in range(300)])
    assert pipeline("archive", topic_name, "my archive") == (300, 300, 0)
    assert pipeline("archive", topic_name, "my archive") == (0, 0, 0)
    assert len(os.listdir("my archive")) == 4
    table = pq.read_table("my archive")
    assert table["value"].to_pylist() == values(client, topic_name)
    assert shared_spark.read.parquet(str(Path("my archive").resolve())).count() == 303

    assert pipeline("replay", "my archive", f"{topic_name}-copy") == (303, 300, 0)
    assert contents(client, f"{topic_name}-copy") == contents(client, topic_name)


def test_files_fill_up_and_ranges_cross_them(pipeline, client, topic_name):
    for n in range(24):
        value = b"%02d" % n + random.randbytes(300_000)
        client.append(topic_name, value, timestamp=1000 * (n % 12))
    assert pipeline("archive", topic_name, "a", "--file-size", "1KiB") == (24, 24, 0)
    files = sorted(Path("a").iterdir())
    assert len(files) > 2
    assert pq.read_table("a")["offset"].to_pylist() == list(range(24))

    times = "--since", "1970-01-01T00:00:02Z", "--until", "1970-01-01T00:00:04Z"
    assert pipeline("replay", "a", f"{topic_name}-some", "-o", "3:15", *times) == (2, 2, 0)
    assert [value[:2] for value in values(client, f"{topic_name}-some")] == [b"03", b"14"]

    files[1].unlink()
    assert pipeline("replay", "a", f"{topic_name}-none", "--since", "-1s") == (0, 0, 0)
    assert "the archive lacks offsets" in pipeline.remarks
    damaged = bytearray(files[0].read_bytes())
    damaged[len(damaged) // 3] ^= 1
    files[0].write_bytes(damaged)
    assert f"{files[0]} is damaged" in pipeline.fails(
        "replay", "a", f"{topic_name}-none", "-o", ":1"
    )
    assert values(client, f"{topic_name}-none") == []


def test_loss_stops_it_with_the_range(pipeline, client, shared_cluster, topic_name):
    client.create_topic(topic_name, 2)
    client.append_many(topic_name, ["a"] * 5, partition=0)
    delete_before(shared_cluster.brokers, topic_name, 0, 2)
    assert pipeline("archive", topic_name, "a") == (3, 3, 0)

    client.append_many(topic_name, ["b"] * 9, partition=1)
    delete_before(shared_cluster.brokers, topic_name, 1, 7)
    line = pipeline.fails("archive", topic_name, "a")
    assert f"offsets 0 to 6 of {topic_name}-1 were removed" in line
    assert pipeline("archive", topic_name, "a", "--accept-loss") == (2, 2, 0)
    assert pipeline("archive", topic_name, "a") == (0, 0, 0)
    assert pq.read_table("a")["offset"].to_pylist() == [2, 3, 4, 7, 8]


def test_a_directory_is_for_one_topic(pipeline, client, topic_name):
    client.append(topic_name, "a")
    pipeline("archive", topic_name, "a")
    assert f"an archive of '{topic_name}'" in pipeline.fails("archive", "log", "a")
    client.delete_topic(topic_name)
    assert topic_name in pipeline.fails("archive", topic_name, "a")
    client.append_many(topic_name, ["b", "c"])
    assert "an archive of an earlier topic" in pipeline.fails("archive", topic_name, "a")
    pq.write_table(pa.table({"n": [1]}), "mine.parquet")
    assert "no part of an archive" in pipeline.fails("archive", topic_name, ".")
    assert pq.read_table("a")["value"].to_pylist() == [b"a"]


def test_following_grows_one_file(pipeline, client, shared_cluster, topic_name, tmp_path):
    def archived():
        return [
            v
            for f in tmp_path.glob("a/0*")
            for v in pq.read_table(f.open("rb"))["value"].to_pylist()
        ]

    client.append(topic_name, "0")
    with ThreadPoolExecutor() as threads, Job(shared_cluster.addresses, print) as job:
        following = threads.submit(archive, job, topic_name, tmp_path / "a", follow_every_s=0.05)
        try:
            for n in range(1, 4):
                wait_for(lambda n=n: following.done() or len(archived()) == n, "the next record")
                client.append(topic_name, str(n))
            assert "another job is using a" in pipeline.fails("archive", topic_name, "a")
        finally:
            job.stopping.set()
            following.result()
    pipeline("archive", topic_name, "a")
    assert archived() == [b"0", b"1", b"2", b"3"]
    assert len(os.listdir("a")) == 1


def test_replay_into_a_topic_that_differs(pipeline, client, topic_name):
    client.create_topic(topic_name, 2)
    large = NewRecord(b"x" * 2000, b"k", [("h", "v")], partition=1)
    late = NewRecord(b"late", timestamp=2**62, partition=1)
    client.append_many(topic_name, [NewRecord(b"fine", partition=1), large, late])
    pipeline("archive", topic_name, "a")
    small = f"{topic_name}-small"
    client.create_topic(small, config={"max_batch_bytes": "1KiB"})

    assert "pass --repartition" in pipeline.fails("replay", "a", small)
    line = pipeline.fails("replay", "a", small, "--repartition")
    assert f"{topic_name}, partition 1, offset 1: as a record it is 2,0" in line
    assert pipeline("replay", "a", small, "--repartition", "--on-bad", "dead-letter") == (3, 1, 2)
    assert values(client, small) == [b"fine"]
    first, second = client.read(f"{small}.dead-letter")
    assert (first.key, first.value, first.headers[0]) == (b"k", large.value, (b"h", b"v"))
    assert b"timestamp" in dict(second.headers)[b"tinylog.reason"]


def test_compaction_is_not_loss(pipeline, client, topic_name):
    client.create_topic(topic_name, config={"cleanup": "compact", "segment_bytes": "16KiB"})
    client.append(topic_name, "first", key="kept")
    for _ in range(12):
        client.append(topic_name, "x" * 10_000, key="replaced")
    wait_for(lambda: client.read(topic_name)[1].offset > 1, "compaction")
    read, _, _ = pipeline("archive", topic_name, "a")
    offsets = pq.read_table("a")["offset"].to_pylist()
    assert len(set(offsets)) == len(offsets) == read < 13
    assert {record.offset for record in client.read(topic_name)} <= set(offsets)
    assert pipeline("archive", topic_name, "a") == (0, 0, 0)


def sale(day, n, **others):
    return json.dumps({"at": f"2026-01-{day:02}T23:30:00-01:00", "n": n, **others})


def dated_rows(columns="date::VARCHAR, n"):
    return duckdb.sql(f"SELECT {columns} FROM 'a/**/*.parquet' ORDER BY n").fetchall()


@pytest.mark.long
def test_columns_by_date_and_an_exact_replay(pipeline, client, topic_name):
    job = "archive", topic_name, "a", "--columns"
    client.append_many(topic_name, [sale(1, 1), sale(2, 2), NewRecord(sale(1, 3), "k")])
    assert pipeline(*job, "--date", "at") == (3, 3, 0)
    assert dated_rows() == [("2026-01-02", 1), ("2026-01-03", 2), ("2026-01-02", 3)]
    assert str(pq.read_table("a").schema.field("at").type) == "timestamp[us, tz=UTC]"
    untouched = next(Path("a/date=2026-01-03").iterdir()).stat()

    client.append_many(topic_name, [b"\xff", sale(1, 4), sale(1, 5, new=True)])
    assert "offset 3: not JSON" in pipeline.fails(*job)
    assert pipeline(*job, "--on-bad", "skip") == (0, 0, 2)
    assert dated_rows("n") == [(1,), (2,), (3,), (4,)]
    assert next(Path("a/date=2026-01-03").iterdir()).stat().st_ino == untouched.st_ino

    pipeline(*job, "--on-bad", "skip", "--schema", "n INT, new BOOLEAN", "--date", "_timestamp")
    assert dated_rows("n, new")[2:] == [(3, None), (4, None), (5, True)]
    assert pipeline("replay", "a", f"{topic_name}-copy") == (6, 6, 0)
    assert contents(client, f"{topic_name}-copy") == contents(client, topic_name)

    next(Path("a/_tinylog_records").iterdir()).rename("a/_tinylog_records/_moved")
    assert "put them back" in pipeline.fails(*job, "--schema", "n BIGINT")
    assert len(dated_rows()) == 5


@pytest.mark.long
def test_columns_that_were_interrupted_are_finished(pipeline, client, topic_name, monkeypatch):
    def put_one_and_fail(draft, path):
        put_in_place(draft, path)
        raise OSError(5, "Input/output error")

    client.append_many(topic_name, [sale(1, 1), sale(2, 2)])
    pipeline("archive", topic_name, "a", "--columns", "--date", "at")
    client.append_many(topic_name, [sale(1, 3), sale(2, 4)])
    put_in_place = dated.put_in_place
    with monkeypatch.context() as patch:
        patch.setattr(dated, "put_in_place", put_one_and_fail)
        assert "Input/output error" in pipeline.fails("archive", topic_name, "a")
    assert dated_rows("n") == [(1,), (2,), (3,)]
    pipeline("archive", topic_name, "a")
    assert dated_rows("n") == [(1,), (2,), (3,), (4,)]
