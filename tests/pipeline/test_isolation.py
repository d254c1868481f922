"""Jobs read committed records only, and end although a topic ends in markers."""

import pyarrow.parquet as pq
import pytest

from tests.pipeline.topics import objects
from tests.spark.steps import transactions


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("options", "first", "later"),
    [((), [1, 3], [5]), (("--isolation", "read_uncommitted"), [0, 1, 2, 3, 4, 5], [])],
)
def test_each_job(pipeline, client, shared_cluster, topic_name, options, first, later):
    def check(expected, new):
        asked = pipeline.run("query", f"SELECT n FROM `{topic_name}` ORDER BY n", *options)
        assert asked.stdout.split() == ["n", *map(str, expected)]
        sql = "--sql", "SELECT n FROM source", "--event-time", "_timestamp", "--batch-records", 3
        assert pipeline("transform", topic_name, target, *sql, *options) == (new, new, 0)
        assert sorted(row["n"] for row in objects(client, target)) == expected
        assert pipeline("archive", topic_name, "a", "--columns", *options) == (new, new, 0)
        assert sorted(pq.read_table("a")["n"].to_pylist()) == expected

    target = f"{topic_name}-out"
    client.create_topic(topic_name, 2)
    with transactions(shared_cluster, topic_name) as write:
        write('{"n": 0}', 0).abort_transaction()
        write('{"n": 1}', 0).commit_transaction()
        write('{"n": 2}', 0).abort_transaction()
        write('{"n": 3}', 1).commit_transaction()
        write('{"n": 4}', 1).abort_transaction()
        still_open = write('{"n": 5}', 1)
        check(first, len(first))
        still_open.commit_transaction()
        check(first + later, len(later))
