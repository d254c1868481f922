import csv
import io
import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.pipeline.topics import names
from tinylog_raft import NewRecord


@pytest.fixture
def ask(pipeline, topic_name):
    """Give `ask(sql, *options)`, which returns what is printed. The table T is the test's topic."""

    def ask(sql, *options):
        result = pipeline.run("query", sql.replace(" T", f" `{topic_name}`"), *options)
        assert result.returncode == 0, result.stderr
        ask.remarks = result.stderr
        return result.stdout

    return ask


@pytest.mark.long
def test_joins_and_window_functions(ask, client, topic_name):
    sales = [("a", "x", 1), ("a", "x", 2), ("a", "y", 4), ("b", "x", 8)]
    client.append_many(
        topic_name, [json.dumps({"shop": s, "user": u, "n": n}) for s, u, n in sales]
    )
    client.append_many(
        f"{topic_name}.shops", ['{"id": "a", "city": "Oslo"}', '{"id": "b"}', "junk"]
    )
    printed = ask(
        f"""WITH cities AS (SELECT * FROM `{topic_name}.shops`)
        SELECT city, count(DISTINCT user) AS users, rank() OVER (ORDER BY sum(n) DESC) AS place
        FROM T JOIN cities ON shop = id GROUP BY city ORDER BY place""",
        *("--on-bad", "skip"),
    )
    assert printed == "city  users  place\n-     1      1\nOslo  2      2\n"
    assert f"first rejected: {topic_name}.shops, partition 0, offset 2" in ask.remarks
    assert ask.remarks.endswith("read 7, written 2, rejected 1\n")


@pytest.mark.long
def test_text_that_holds_numbers_is_not_ordered_as_text(ask, pipeline, client, topic_name):
    rows = [("9.4", "007", "01/02/2024", "a"), ("35.6", "123", "02/01/2023", "b"), ("NA",) * 4]
    columns = "temp", "zip", "day", "name"
    client.append_many(topic_name, [json.dumps(dict(zip(columns, r, strict=True))) for r in rows])
    for sql in (
        "SELECT max(temp) FROM T",
        "SELECT name FROM T ORDER BY day",
        "SELECT * FROM T ORDER BY 1",
        "SELECT name FROM T WHERE temp BETWEEN '1' AND '20'",
        "SELECT max_by(name, temp) FROM T",
        "SELECT rank() OVER (ORDER BY temp) FROM T",
        "WITH c AS (SELECT trim(temp) AS x FROM T) SELECT min(x) FROM c",
        "SELECT name FROM T WHERE temp = (SELECT max(nullif(temp, 'NA')) FROM T)",
        "SELECT max(temp) FROM T WHERE day <> name",
    ):
        line = pipeline.fails("query", sql.replace(" T", f" `{topic_name}`"))
        assert "text that holds numbers" in line, sql
    fine = "SELECT max(try_cast(temp AS DOUBLE)) AS t, min(zip) AS z, max(name) AS n FROM T"
    assert json.loads(ask(fine, "--json")) == {"t": 35.6, "z": "007", "n": "b"}
    declared = "--topic-schema", topic_name, "temp STRING"
    assert ask("SELECT min(temp) AS t FROM T", *declared) == "t\n35.6\n"


@pytest.mark.long
def test_each_format(ask, client, topic_name):
    texts = ["=1+1", "007", "-5", "1-2", "2026-01-31", 'a,"b"\né', None]
    client.append_many(
        topic_name, [NewRecord(json.dumps({"text": text, "n": -1}), "k") for text in texts]
    )
    sql = """SELECT text, n, 1.50 AS `=d`, timestamp_seconds(0) AS at, array(n) AS list, _key
        FROM T ORDER BY _offset"""
    header, *rows = csv.reader(io.StringIO(ask(sql, "--format", "csv")))
    assert header == ["text", "n", "'=d", "at", "list", "_key"]
    assert [row[0] for row in rows] == ["'=1+1", "'007", "'-5", "'1-2", *texts[4:6], ""]
    assert rows[0][1:] == ["-1", "1.50", "1970-01-01T00:00:00.000000Z", "[-1]", "k"]

    assert ask(sql, "-o", "a.csv", "--exact-text") == "read 7, written 7, rejected 0\n"
    with open("a.csv", newline="") as file:
        assert [row["text"] or None for row in csv.DictReader(file)] == texts
    ask(sql, "-o", "a.jsonl")
    assert Path("a.jsonl").read_text().splitlines()[1] == (
        '{"text":"007","n":-1,"=d":1.50,"at":"1970-01-01T00:00:00.000000Z","list":[-1],"_key":"k"}'
    )
    ask(sql, "-o", "a.parquet")
    row = ["=1+1", -1, Decimal("1.50"), datetime(1970, 1, 1, tzinfo=UTC), [-1], b"k"]
    assert list(pq.read_table("a.parquet").to_pylist()[0].values()) == row


@pytest.mark.long
def test_a_result_is_written_to_a_topic_once(pipeline, client, topic_name):
    client.append_many(topic_name, ["b", "a", "b"])
    sql = f"SELECT value AS line, count(*) AS n FROM `{topic_name}` GROUP BY value ORDER BY n"
    job = "query", sql, "--to", f"{topic_name}-out", "--key", "line"
    assert pipeline(*job) == (3, 2, 0)
    assert pipeline(*job) == (0, 0, 0)
    assert "has written its result" in pipeline.remarks
    assert [(record.key, record.value) for record in client.read(f"{topic_name}-out")] == [
        (b"a", b'{"line":"a","n":1}'),
        (b"b", b'{"line":"b","n":2}'),
    ]


@pytest.mark.long
def test_a_query_that_fails_leaves_nothing_behind(pipeline, client, topic_name):
    client.append(topic_name, '{"n": 0}')
    Path("a.csv").write_text("kept")
    faulty = f"SELECT 1 / n AS x FROM `{topic_name}`"
    assert "Division by zero" in pipeline.fails("query", faulty, "-o", "a.csv")
    assert "Division by zero" in pipeline.fails("query", faulty, "--to", f"{topic_name}-out")
    assert "no topic `nowhere`" in pipeline.fails("query", "SELECT * FROM nowhere")
    assert "Syntax error" in pipeline.fails("query", "DROP TABLE a")
    client.append(topic_name, "junk")
    assert "offset 1: not JSON" in pipeline.fails("query", faulty, "-o", "a.csv")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("a.csv", "kept")]
    assert f"{topic_name}-out" not in names(client)
