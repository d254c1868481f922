import gzip
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.pipeline.topics import contents, names, values
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.spark.pipeline.history import History


def test_each_format_lands_by_key_and_in_order_and_only_once(pipeline, client, topic_name):
    client.create_topic(topic_name, 3)
    Path("a [1].csv").write_text("Users\n\nid;n\r\n007;1\r\nb;2\r\n", "utf-16")
    Path("b.jsonl.gz").write_bytes(gzip.compress(b'{"id": "007", "n": 3.0}\n'))
    pq.write_table(pa.table({"id": ["007", "c"], "n": [4, 5]}), "c.parquet")
    files = "a [1].csv", "b.jsonl.gz", "c.parquet"

    assert pipeline("load", *files, topic_name, "--key", "id") == (5, 5, 0)
    assert "a [1].csv: the header is on line 3" in pipeline.remarks
    loaded = contents(client, topic_name)
    assert [r.value for r in loaded[partition_for_key(b"007", 3)] if r.key == b"007"] == [
        b'{"id":"007","n":"1"}',
        b'{"id": "007", "n": 3.0}',
        b'{"id":"007","n":4}',
    ]

    Path("b.jsonl.gz").rename("moved.jsonl.gz")
    assert pipeline("load", "c.parquet", "moved.jsonl.gz", topic_name) == (3, 0, 0)
    assert "c.parquet is loaded already" in pipeline.remarks
    assert contents(client, topic_name) == loaded


def test_a_file_that_has_changed(pipeline, client, topic_name):
    log = Path("app.log")
    log.write_text("a\nb\n")
    assert pipeline("load", log, topic_name) == (2, 2, 0)
    log.write_text("a\nb\na\n")
    assert pipeline("load", log, topic_name) == (3, 1, 0)
    for edited in ("A\nb\na\n", "a\nb\nc\nd\n"):
        log.write_text(edited)
        assert "app.log has changed since it was loaded" in pipeline.fails("load", log, topic_name)
    assert pipeline("load", log, topic_name, "--id", "second") == (4, 4, 0)
    log.write_text("x\ny\n")
    assert pipeline("load", log, topic_name) == (2, 2, 0)
    assert b"".join(values(client, topic_name)) == b"abaabcdxy"

    client.delete_topic(topic_name)
    assert pipeline("load", log, topic_name) == (2, 2, 0)
    assert values(client, topic_name) == [b"x", b"y"]


def test_bad_rows(pipeline, client, topic_name):
    large = b'"%s"' % (b"x" * 2000)
    Path("good.jsonl").write_bytes(b"1\n")
    Path("bad.jsonl").write_bytes(b'2\n\n{"a": \xff}\n' + large + b"\n3\n")
    load = "load", "good.jsonl", "bad.jsonl", topic_name

    assert pipeline.fails(*load).startswith("tinylog: bad.jsonl, line 3: not UTF-8")
    assert topic_name not in names(client)

    client.create_topic(topic_name, config={"max_batch_bytes": "1KiB"})
    assert pipeline(*load, "--on-bad", "dead-letter") == (5, 3, 2)
    assert pipeline(*load, "--on-bad", "dead-letter") == (5, 0, 0)
    assert values(client, topic_name) == [b"1", b"2", b"3"]
    first, second = client.read(f"{topic_name}.dead-letter")
    assert (first.value, second.value) == (b'{"a": \xff}', large)
    assert dict(first.headers)[b"tinylog.origin"] == b"bad.jsonl, line 3"
    assert b"max_batch_bytes" in dict(second.headers)[b"tinylog.reason"]

    assert pipeline(*load, "--on-bad", "skip", "--id", "again") == (5, 3, 2)
    assert "first rejected: bad.jsonl, line 3" in pipeline.remarks
    assert len(client.read(f"{topic_name}.dead-letter")) == 2


def test_a_run_that_is_overtaken_publishes_nothing(pipeline, client, topic_name, monkeypatch):
    Path("a.txt").write_text("a\n")
    append = History._append

    def append_and_be_overtaken(*args):
        append(*args)
        monkeypatch.setattr(History, "_append", append)
        assert pipeline("load", "a.txt", topic_name) == (1, 1, 0)

    monkeypatch.setattr(History, "_append", append_and_be_overtaken)
    assert "another job is writing the same rows" in pipeline.fails("load", "a.txt", topic_name)
    assert pipeline("load", "a.txt", topic_name) == (1, 0, 0)
    assert values(client, topic_name) == [b"a"]


def test_a_file_that_changes_between_the_two_readings(pipeline, client, topic_name, monkeypatch):
    Path("a.txt").write_text("a\nb\n")
    append = History._append
    monkeypatch.setattr(
        History, "_append", lambda *a: (append(*a), Path("a.txt").write_text("a\nc\n"))
    )
    assert "a.txt changed while it was read" in pipeline.fails("load", "a.txt", topic_name)
    assert values(client, topic_name) == []


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        (["missing.csv", "t"], 1, "missing.csv: there is no such file"),
        (["a.csv", "t", "--key", "user"], 1, "a.csv: it has no column 'user' for --key"),
        (["a.csv", "no topic"], 1, "no topic"),
        (["a.csv", "a.csv"], 2, "'a.csv' is a file"),
        (["s3://bucket/a.csv", "t"], 2, "has to be mounted"),
        (["a.csv", "t", "--encoding", "base64"], 2, "not an encoding"),
    ],
)
def test_refusals(pipeline, args, code, cause):
    Path("a.csv").write_text("id,n\n1,2\n")
    assert cause in pipeline.fails("load", *args, returncode=code)
