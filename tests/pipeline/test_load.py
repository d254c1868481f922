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


@pytest.mark.long
def test_a_rotated_log_is_loaded_once_and_in_order(pipeline, client, topic_name):
    logs = Path("logs")
    logs.mkdir()
    (logs / "app.log").write_text("a\nready\n")
    assert pipeline("load", logs, topic_name) == (2, 2, 0)
    (logs / "app.log.1").write_text("a\nready\nb\n")
    (logs / "app.log").write_text("c\nready\n")
    assert pipeline("load", logs, topic_name) == (5, 3, 0)
    (logs / "app.log.2.gz").write_bytes(gzip.compress(b"a\nready\nb\n"))
    (logs / "app.log.1").write_text("c\nready\nd\n")
    (logs / "app.log").write_text("e\nf\nhalf a li")
    assert pipeline("load", logs, topic_name) == (9, 4, 0)
    assert b" ".join(values(client, topic_name)) == b"a ready b c ready d e f half a li"

    Path("moved.log").write_text("e\nf\nhalf a line\n")
    assert "has changed since it was loaded as" in pipeline.fails("load", "moved.log", topic_name)


def test_rows_exported_again_with_other_columns_are_not_doubled(pipeline, client, topic_name):
    file = Path("a.csv")
    file.write_text("id,name,n\n1,Ann,5\n2,Bob,6\n")
    assert pipeline("load", file, topic_name) == (2, 2, 0)
    assert "a.csv: the header names the columns 'id', 'name', 'n'" in pipeline.remarks
    for again in ("id,name,n,x\n3,Cy,7,a\n2,Bob,6,b\n", "N,ID\n5,1\n", "id,who,n\n1,Ann,5\n"):
        file.write_text(again)
        assert "a.csv has changed since it was loaded" in pipeline.fails("load", file, topic_name)
    assert len(values(client, topic_name)) == 2


@pytest.mark.long
def test_a_directory_name_is_a_column(pipeline, client, topic_name):
    for store in "12":
        Path(f"in/store={store}").mkdir(parents=True)
        Path(f"in/store={store}/a.csv").write_text("item,n\nnut,1\n")
    Path("in/store=2/b.jsonl").write_text('{"n": 1.0}\n{"store": 3}\n')
    assert pipeline("load", "in/store=1", topic_name, "--key", "store") == (1, 1, 0)
    assert pipeline("load", "in", topic_name, "--key", "store") == (4, 3, 0)
    assert [(record.key, record.value) for record in client.read(topic_name)] == [
        (b"1", b'{"item":"nut","n":"1","store":"1"}'),
        (b"2", b'{"item":"nut","n":"1","store":"2"}'),
        (b"2", b'{"n": 1.0,"store":"2"}'),
        (b"3", b'{"store": 3}'),
    ]


@pytest.mark.long
def test_types_and_timestamps_in_a_file_that_tasks_share(pipeline, client, topic_name, monkeypatch):
    monkeypatch.setattr("tinylog_raft.spark.pipeline.survey.MARK_ROWS", 1)
    Path("a.csv").write_text(
        "day,zip,n,temp,ok,price,note\n"
        "2012/01/01,007,1,9.40,true,1.5,-\n"
        "2012/01/02,123,NA,35,FALSE,,7\n"
        "2012/01/03,123,3,1,true,1.234,7\n"
    )
    job = "load", "a.csv", topic_name, "--on-bad", "dead-letter", "--timestamp", "DAY"
    types = "--infer-types", "--null", "NA", "--schema", "Price DECIMAL(5,2)"
    tasks = []
    write = History.write
    monkeypatch.setattr(History, "write", lambda *a: (tasks.extend(a[-1]), write(*a)))
    assert pipeline(*job, *types) == (3, 2, 1)
    assert len(tasks) == 2
    assert "'note' stays text, since it has '-' and '7'" in pipeline.remarks
    assert "types: day DATE, zip STRING, n BIGINT, temp DOUBLE, ok BOOLEAN" in pipeline.remarks
    assert values(client, topic_name) == [
        b'{"day":"2012-01-01","zip":"007","n":1,"temp":9.40,"ok":true,"price":1.50,"note":"-"}',
        b'{"day":"2012-01-02","zip":"123","n":null,"temp":35.0,"ok":false,"price":null,"note":"7"}',
    ]
    assert [r.timestamp for r in client.read(topic_name)] == [1325376000000, 1325462400000]
    assert values(client, f"{topic_name}.dead-letter") == [b"2012/01/03,123,3,1,true,1.234,7"]
    assert pipeline(*job) == (3, 0, 0)


@pytest.mark.long
@pytest.mark.parametrize(("cell", "form"), [("02/01/2012", "%d/%m/%Y"), ("1325462400", "%s")])
def test_a_date_format(pipeline, client, topic_name, cell, form):
    Path("a.csv").write_text(f"at,n\n{cell},1\n")
    job = "load", "a.csv", topic_name, "--schema", "at TIMESTAMP"
    assert "see --date-format" in pipeline.fails(*job)
    assert pipeline(*job, "--date-format", form) == (1, 1, 0)
    assert values(client, topic_name) == [b'{"at":"2012-01-02T00:00:00.000000Z","n":"1"}']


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
        (["hdfs://host/a.csv", "t"], 2, "mount other storage"),
        (["a.csv", "t", "--schema", "m INT"], 1, "a.csv: it has no column 'm' for --schema"),
        (["a.csv", "t", "--schema", "n NUMBR"], 1, "'n NUMBR' is not a name and a type"),
        (["a.csv", "t", "--schema", "n DATE"], 1, "a.csv, line 2: 'n' is '2', not a date"),
        (["a.csv", "t", "--timestamp", "at"], 1, "it has no column 'at' for --timestamp"),
        (["a.csv", "t", "--timestamp", "n"], 1, "looks like seconds"),
        (["a.csv", "t", "--infer-types", "--date-format", "dd/MM/yyyy"], 2, "like %d/%m/%Y"),
        (["a.csv", "t", "--encoding", "base64"], 2, "not an encoding"),
    ],
)
def test_refusals_come_before_spark_starts(pipeline, monkeypatch, args, code, cause):
    monkeypatch.delattr("tinylog_raft.spark.pipeline.job.start_session")
    Path("a.csv").write_text("id,n\n1,2\n")
    assert cause in pipeline.fails("load", *args, returncode=code)
