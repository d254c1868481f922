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
    assert pipeline(*job, "--on-bad", "skip") == (4, 1, 1)
    assert "offset 6: no 'at' for --event-time" in pipeline.remarks
    assert "after their window had closed" in pipeline.remarks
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
