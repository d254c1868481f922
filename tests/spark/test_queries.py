"""Through real Spark, beside its own Kafka connector."""

import re
from pathlib import Path

import pytest

from tests.spark.steps import delete_before, is_published, values
from tinylog_raft import NewRecord

ROWS = """
    SELECT CASE id % 5 WHEN 0 THEN '' ELSE repeat('é', id % 7) || id END AS key,
           CASE id % 4 WHEN 0 THEN NULL WHEN 1 THEN X'' ELSE unhex('ff00' || hex(id)) END AS value,
           CASE id % 3 WHEN 1 THEN array(named_struct('key', 'h', 'value', unhex(hex(id))),
                                         named_struct('key', 'h', 'value', binary(NULL)))
           END AS headers,
           CASE WHEN id % 11 = 0 THEN int(id % 3) END AS partition
    FROM range(0, 500, 1, 1)
"""


@pytest.mark.long
def test_both_connectors_write_and_read_the_same_rows(spark, shared_cluster, topic_name):
    brokers = {"kafka.bootstrap.servers": shared_cluster.brokers}
    for format in ("tinylog", "kafka"):
        topic = f"{topic_name}-{format}"
        shared_cluster.create_topic(topic, 3)
        writer = spark.sql(ROWS).write.format(format).options(**brokers, topic=topic)
        writer.option("kafka.compression.type", "lz4").mode("append").save()

    options = brokers | {"subscribePattern": f"{topic_name}-.*", "includeHeaders": True}
    ours, theirs = (spark.read.format(f).options(**options).load() for f in ("tinylog", "kafka"))
    assert ours.schema == theirs.schema
    rows, their_rows = (
        sorted(frame.collect(), key=lambda row: (row.topic, row.partition, row.offset))
        for frame in (ours, theirs)
    )
    assert len(rows) == 1000
    assert rows == their_rows
    written = [(row.partition, row.offset, row.key, row.value, row.headers) for row in rows]
    assert written[:500] == written[500:]


def test_a_write_id_is_published_once_even_with_no_rows(spark, shared_cluster, client, topic_name):
    for write_id, rows in [("none", 0), ("some", 3), ("some", 5)]:
        writer = spark.range(rows).selectExpr("string(id) AS value").coalesce(1).write
        writer = writer.format("tinylog").options(brokers=shared_cluster.brokers, topic=topic_name)
        writer.option("writeId", write_id).mode("append").save()
        assert is_published(shared_cluster.brokers, topic_name, write_id)
    assert values(client, topic_name) == [b"0", b"1", b"2"]


def test_a_stream_resumes_shows_its_lag_and_stops_at_loss(
    spark, shared_cluster, client, topic_name, tmp_path
):
    copy, brokers = f"{topic_name}-copy", shared_cluster.brokers

    def run():
        reader = spark.readStream.format("tinylog").options(brokers=brokers, subscribe=topic_name)
        rows = reader.options(maxOffsetsPerTrigger=2, groupId=topic_name).load()
        writer = rows.writeStream.format("tinylog").options(brokers=brokers, topic=copy)
        query = writer.trigger(availableNow=True).start(checkpointLocation=str(tmp_path))
        query.awaitTermination()
        return [progress.numInputRows for progress in query.recentProgress]

    client.append(topic_name, "before the first start")
    assert run() == [0]
    client.append_many(topic_name, [NewRecord(value, timestamp=5) for value in "abc"])
    assert client.describe_group(topic_name)["lag"] == 3
    assert run() == [2, 1]
    assert [(r.value, r.timestamp) for r in client.read(copy)] == [(b"a", 5), (b"b", 5), (b"c", 5)]
    assert client.describe_group(topic_name)["lag"] == 0

    client.append_many(topic_name, ["d", "e", "f"])
    delete_before(shared_cluster, topic_name, 6)
    with pytest.raises(Exception, match=f"offsets 4 to 5 of {topic_name}-0 were removed"):
        run()
    assert len(client.read(copy)) == 3


@pytest.mark.long
def test_a_stream_moves_over_from_the_kafka_connector(
    spark, shared_cluster, client, topic_name, tmp_path
):
    brokers, copy = {"kafka.bootstrap.servers": shared_cluster.brokers}, f"{topic_name}-copy"
    for format in ("kafka", "tinylog"):
        client.append(topic_name, f"for {format}")
        reader = spark.readStream.format(format).options(**brokers, subscribe=topic_name)
        rows = reader.option("startingOffsets", "earliest").load()
        writer = rows.writeStream.format(format).options(**brokers, topic=copy)
        writer.trigger(availableNow=True).start(checkpointLocation=str(tmp_path)).awaitTermination()
    assert values(client, copy) == [b"for kafka", b"for tinylog"]


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_benchmark_command(kafka_settings, tinylog):
    lines = tinylog("bench", "spark", "--quick", timeout=800).stdout.splitlines()
    assert [line.split()[0] for line in lines if "at least" in line] == ["read", "write", "write"]
    assert sum("at most" in line for line in lines) == 4


@pytest.mark.long
def test_the_example_in_the_docs(spark, make_cluster, tmp_path, capsys):
    page = Path(__file__).parents[2].joinpath("docs", "spark.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    example = example.replace('"checkpoint"', repr(str(tmp_path / "checkpoint")))
    brokers = make_cluster(1).brokers
    exec(example.replace('format("tinylog")', f'format("tinylog").option("brokers", "{brokers}")'))
    assert capsys.readouterr().out == "50\n"


@pytest.mark.long
def test_a_dataframe_keeps_its_offsets_and_complete_mode_appends(
    spark, shared_cluster, client, topic_name, tmp_path
):
    options = {
        "brokers": shared_cluster.brokers,
        "subscribe": topic_name,
        "startingOffsets": "earliest",
    }
    client.append(topic_name, "one")
    frame = spark.read.format("tinylog").load(**options)
    assert frame.count() == 1
    client.append(topic_name, "two")
    assert frame.count() == 1

    rows = spark.readStream.format("tinylog").load(**options, maxOffsetsPerTrigger=1)
    writer = rows.selectExpr("string(count(*)) AS value").writeStream.format("tinylog")
    writer = writer.options(brokers=shared_cluster.brokers, topic=f"{topic_name}-counts")
    writer = writer.outputMode("complete").trigger(availableNow=True)
    writer.start(checkpointLocation=str(tmp_path)).awaitTermination()
    assert values(client, f"{topic_name}-counts") == [b"1", b"2"]
