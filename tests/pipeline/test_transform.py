import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.pipeline.topics import delete_before, names, objects, values
from tinylog_raft import NewRecord
from tinylog_raft.spark.pipeline.job import Job
from tinylog_raft.spark.pipeline.outgoing import OnBad
from tinylog_raft.spark.pipeline.query import Query
from tinylog_raft.spark.pipeline.transform import Running, transform
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture
def source(topic_name):
    return f"{topic_name}.in"


@pytest.fixture
def target(topic_name):
    return f"{topic_name}-out"


@pytest.mark.long
def test_select_star_changes_nothing_and_the_checkpoint_is_its_own(
    pipeline, client, source, target
):
    value = (
        b'{"zip":"007","id":123456789012345678901234,"x":0.12345678901234567890123,"none":null,'
        b'"day":"2024-01-02T03:04:05.123456789Z","a.b":{"c":[1.5,null]},"\xc3\xa9":true}'
    )
    client.append(source, value, key=b"\xff", headers=[(b"h", None)], timestamp=5)
    job = "transform", source, target, "--checkpoint", "my checkpoint"
    assert pipeline(*job, "--sql", "SELECT * FROM source") == (1, 1, 0)
    assert client.read(target) == client.read(source)

    assert "for another query" in pipeline.fails(*job, "--sql", "SELECT zip FROM source")
    job = *job, "--sql", "SELECT *\n  FROM source"
    assert "no --key" in pipeline.fails(*job, "--key", "zip")
    assert f"the source '{source}'" in pipeline.fails("transform", "log", *job[2:])
    assert f"the target '{target}'" in pipeline.fails("transform", source, "log", *job[3:])

    client.append(source, b'{"zip":"1","new":1}')
    assert "offset 1: 'new' is a new field" in pipeline.fails(*job)
    client.delete_topic(source)
    client.append(source, value)
    assert "an earlier topic" in pipeline.fails(*job)
    assert values(client, target) == [value]


@pytest.mark.long
def test_bad_records(pipeline, client, source, target):
    bad = [b"", None, b'{"n": 1} junk', b'{"n": "\xff"}', b'{"n": "many"}']
    client.append_many(source, ['{"n": 1}', *(NewRecord(v, b"k") for v in bad), '{"n": 2}'])
    job = "transform", source, target, "--sql", f"SELECT n * 10 AS n FROM `{source}`", "--key", "n"

    assert pipeline.fails(*job).startswith(f"tinylog: {source}, partition 0, offset 1: empty")
    assert values(client, target) == []

    assert pipeline(*job, "--on-bad", "dead-letter", "--group", source) == (7, 2, 5)
    assert [(r.key, r.value) for r in client.read(target)] == [
        (b"10", b'{"n":10}'),
        (b"20", b'{"n":20}'),
    ]
    letters = client.read(f"{target}.dead-letter")
    assert [(letter.key, letter.value) for letter in letters] == [(b"k", v) for v in bad]
    assert dict(letters[-1].headers) == {
        b"tinylog.origin": f"{source}, partition 0, offset 5".encode(),
        b"tinylog.reason": b"""'n' is "many", which does not fit BIGINT (see --schema)""",
    }
    assert client.committed_offsets(source, source) == {0: 7}


@pytest.mark.long
def test_windows_keep_their_state_between_runs(pipeline, client, source, target):
    def add(*minutes):
        events = [{"at": f"2026-01-01T00:{minute:02}:30Z", "n": "01"} for minute in minutes]
        client.append_many(source, map(json.dumps, events))

    query = (
        "SELECT minute(window.start) AS m, sum(n) AS n FROM source GROUP BY window(at, '1 minute')"
    )
    job = "transform", source, target, "--sql", query, "--event-time", "at", "--watermark", "0s"
    add(0, 0, 1)
    assert pipeline(*job, "--schema", "at TIMESTAMP, n INT") == (3, 1, 0)
    add(1, 0, 2)
    client.append(source, '{"n": 1}')
    assert pipeline(*job, "--on-bad", "skip") == (4, 1, 2)
    assert "offset 6: no 'at' for --event-time" in pipeline.remarks
    assert "after their window had closed: 1" in pipeline.remarks
    assert objects(client, target) == [{"m": 0, "n": 2}, {"m": 1, "n": 2}]


@pytest.mark.long
def test_following_with_running_totals(pipeline, client, shared_cluster, source, target):
    client.append_many(source, ['{"n": 1}', '{"n": 2}'])
    client.create_topic(target)
    query = Query("SELECT sum(n) AS total FROM source")
    with ThreadPoolExecutor() as threads, Job(shared_cluster.addresses, print) as job:
        following = threads.submit(
            transform, job, source, target, query, OnBad("dead-letter"), Running(follow=True)
        )
        try:
            wait_for(lambda: following.done() or job.counts.read == 2, "the first batch", 150)
            client.append_many(source, ["junk", '{"n": 4}'])
            wait_for(lambda: following.done() or job.counts.read == 4, "the second batch", 150)
        finally:
            job.stopping.set()
            following.result()
    assert objects(client, target) == [{"total": 3}, {"total": 7}]
    assert values(client, f"{target}.dead-letter") == [b"junk"]


@pytest.mark.long
def test_loss_stops_it_with_the_range(pipeline, client, shared_cluster, source, target):
    job = "transform", source, target, "--sql", "SELECT _offset AS at FROM source"
    client.append_many(source, ['{"n": 1}'] * 2)
    pipeline(*job)
    client.append_many(source, ['{"n": 1}'] * 4)
    delete_before(shared_cluster.brokers, source, 0, 5)
    line = pipeline.fails(*job)
    assert f"offsets 2 to 4 of {source}-0 were removed" in line
    assert line.endswith("pass --accept-loss")
    assert pipeline(*job, "--accept-loss") == (1, 1, 0)
    assert objects(client, target) == [{"at": 0}, {"at": 1}, {"at": 5}]


@pytest.mark.long
def test_a_faulty_query_leaves_nothing_behind(pipeline, client, source, target):
    client.append(source, '{"n": 0}')
    faults = {
        ("--sql", "SELEC n"): "--sql: Syntax error",
        ("--sql", "SELECT m FROM source"): "`m` cannot be resolved",
        ("--sql", "CREATE TABLE made (n INT)"): "--sql: Syntax error",
        ("--sql", "SELECT n FROM source JOIN nowhere USING (n)"): "there is no topic `nowhere`",
        (
            "--sql",
            "SELECT m FROM source",
            "--schema",
            "m INT",
        ): "has a field 'm'; the fields are 'n'",
        ("--sql", "SELECT 1"): "does not read the topic",
        ("--sql", "SELECT n, n FROM source"): "several columns 'n'",
        ("--sql", "SELECT n FROM source ORDER BY n"): "cannot run on a stream: Sorting",
        ("--sql", "SELECT n FROM source", "--key", "m"): "no column 'm' for --key",
        ("--sql", "SELECT n FROM source", "--event-time", "m"): "no column 'm' for --event-time",
        ("--sql", "SELECT n FROM source", "--schema", "n NUMBR"): "--schema: ",
        ("--sql", "SELECT n FROM source", "--schema", "INT"): "--schema: ",
        ("--sql", "SELECT n FROM source", "--schema", "n BINARY"): "cannot be read as BINARY",
        ("--sql", "SELECT n, n AS _timestamp FROM source"): "_timestamp",
    }
    for options, cause in faults.items():
        assert cause in pipeline.fails("transform", source, target, *options)
    assert target not in names(client)
    line = pipeline.fails("transform", source, target, "--sql", "SELECT 1 / n AS x FROM source")
    assert "Division by zero" in line
    mended = "SELECT count(try_divide(1, n)) AS x FROM source"
    assert pipeline("transform", source, target, "--sql", mended) == (1, 1, 0)
    assert objects(client, target) == [{"x": 0}]


@pytest.mark.long
def test_columns_that_match_no_field_and_keys_that_are_dropped(
    pipeline, client, shared_cluster, source, target
):
    client.create_topic(source)
    job = "transform", source, target, "--sql", "SELECT shop, amount FROM source"
    schema = "--schema", "shop STRING, amount DECIMAL(10,2), coupon STRING"
    with (
        ThreadPoolExecutor() as threads,
        Job(shared_cluster.addresses, (said := []).append) as running,
    ):
        query = Query(job[-1], schema[1])
        following = threads.submit(
            transform, running, source, target, query, OnBad(), Running(follow=True)
        )
        try:
            wait_for(lambda: following.done() or target in names(client), "the job's start", 150)
            client.append(source, '{"Shop": "a", "Amount": "1.5"}', key="k")
            wait_for(lambda: following.done() or running.counts.read, "the first batch", 150)
        finally:
            running.stopping.set()
            following.result()
    assert said == ["no record so far has a value for the column 'coupon'"]
    assert values(client, target) == [b'{"shop":"a","amount":1.50}']

    assert pipeline(*job, *schema) == (0, 0, 0)
    assert "has a field 'coupon', so that column may be null" in pipeline.remarks
    assert "select _key or pass --key" in pipeline.remarks
    misspelt = "transform", source, f"{target}2", *job[3:], "--schema", "shop STRING, amout INT"
    assert "has a field 'amout'" in pipeline.fails(*misspelt)
    assert "text that holds numbers" in pipeline.fails(
        *misspelt[:4], "SELECT max(amount) FROM source"
    )


def events(*seconds):
    return [json.dumps({"at": f"2026-01-01T00:{s // 60:02}:{s % 60:02}Z"}) for s in seconds]


COUNT_BY_MINUTE = "SELECT minute(window.start) AS m, count(*) AS n FROM source GROUP BY "


@pytest.mark.long
@pytest.mark.timeout(600)
def test_small_batches_are_taken_evenly_in_time(pipeline, client, source, target):
    client.create_topic(source, 2)
    client.append_many(source, events(0, 1, 2, 3, 4), partition=0)
    client.append_many(source, events(70, 130, 190, 250, 310), partition=1)
    query = COUNT_BY_MINUTE + "window(at, '1 minute')"
    job = "transform", source, target, "--sql", query, "--event-time", "at", "--watermark", "0s"
    assert pipeline(*job, "--batch-records", 2) == (10, 5, 0)
    assert {row["m"]: row["n"] for row in objects(client, target)} == {0: 5, 1: 1, 2: 1, 3: 1, 4: 1}


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("window", "late", "counts"),
    [
        ("window(at, '1 minute')", [5, 59], {0: 1, 1: 3}),
        ("session_window(at, '15 seconds'), _partition", [5, 59, 60], {0: 1, 1: 2}),
        ("window(at, '2 minutes', '1 minute', '30 seconds')", [5], {58: 1, 59: 6, 0: 4}),
    ],
)
def test_late_rows_are_counted_and_become_dead_letters(
    pipeline, client, source, target, window, late, counts
):
    query = COUNT_BY_MINUTE.replace("window", window.partition("(")[0]) + window
    job = "transform", source, target, "--sql", query, "--event-time", "at"
    job = *job, "--watermark", "0s", "--on-bad", "dead-letter"
    client.append_many(source, events(0, 80))
    pipeline(*job)
    client.append_many(source, events(5, 59, 60, 70, 160))
    assert pipeline(*job)[::2] == (5, len(late))
    assert pipeline(*job) == (0, 0, 0)
    assert {row["m"]: row["n"] for row in objects(client, target)} == counts
    letters = client.read(f"{target}.dead-letter")
    assert [letter.value.decode() for letter in letters] == events(*late)
    assert b"window had closed" in dict(letters[0].headers)[b"tinylog.reason"]


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_row_from_before_1970_is_counted_as_late(pipeline, client, source, target):
    """Spark's watermark begins at 1970."""
    client.append_many(source, ['{"at": "1960-01-01T00:07Z"}', *events(0, 80)])
    query = COUNT_BY_MINUTE + "window(at, '1 minute')"
    job = "transform", source, target, "--sql", query, "--event-time", "at", "--watermark", "0s"
    assert pipeline(*job, "--on-bad", "dead-letter") == (3, 1, 1)
    assert objects(client, target) == [{"m": 0, "n": 1}]
    assert values(client, f"{target}.dead-letter") == [b'{"at": "1960-01-01T00:07Z"}']


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_join_and_a_changed_query_that_keeps_its_position(pipeline, client, source, target):
    shops = f"{source}.shops"
    client.create_topic(shops, config={"cleanup": "compact"})
    for shop, city in [("a", "Oslo"), ("b", "Rome"), ("a", "Lima")]:
        client.append(shops, json.dumps({"id": shop, "city": city}), key=shop)
    client.append_many(source, ['{"shop": "a", "n": 1}', '{"shop": "c", "n": 2}'])
    job, tables = ("transform", source, target, "--sql"), f"source LEFT JOIN `{shops}` ON shop = id"
    assert pipeline(*job, f"SELECT n, city FROM {tables}") == (2, 2, 0)

    client.append(source, '{"shop": "b", "n": 3}')
    changed = f"SELECT n, upper(city) AS city FROM {tables}"
    assert "pass --keep-position" in pipeline.fails(*job, changed)
    total = "SELECT sum(n) FROM source"
    assert "cannot keep its position" in pipeline.fails(*job, total, "--keep-position")
    assert pipeline(*job, changed, "--keep-position") == (1, 1, 0)
    rows = sorted((row["n"], row["city"]) for row in objects(client, target))
    assert rows == [(1, "Lima"), (2, None), (3, "ROME")]


@pytest.mark.long
@pytest.mark.timeout(600)
def test_totals_keep_their_position_only_if_their_state_is_the_same(
    pipeline, client, source, target
):
    job = "transform", source, target, "--keep-position", "--sql"
    client.append(source, '{"shop": "a", "n": 1, "m": 10}')
    assert pipeline(*job, "SELECT shop, sum(n) AS x FROM source GROUP BY shop") == (1, 1, 0)
    client.append(source, '{"shop": "a", "n": 2, "m": 20}')
    for other in (
        "SELECT shop, sum(m) AS x FROM source GROUP BY shop",
        "SELECT shop, sum(n) AS x FROM (SELECT shop, m AS n FROM source) GROUP BY shop",
        "SELECT shop, sum(n) AS x FROM source WHERE m > 10 GROUP BY shop",
        "SELECT sum(n) AS x FROM source GROUP BY upper(shop)",
        "SELECT shop, n AS x FROM source",
    ):
        assert "cannot keep its position" in pipeline.fails(*job, other)
    assert pipeline(*job, "SELECT shop, 100 * sum(n) AS y FROM source GROUP BY shop") == (1, 1, 0)
    assert objects(client, target) == [{"shop": "a", "x": 1}, {"shop": "a", "y": 300}]
