from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from tests.spark.steps import (
    commit_only,
    delete_before,
    is_published,
    numbered,
    read,
    run_task,
    values,
    write,
)
from tinylog_raft import ConflictError, InvalidRequestError, Record
from tinylog_raft.records.codec import encode_batch
from tinylog_raft.records.runs import batches_in
from tinylog_raft.spark import publishing, staging
from tinylog_raft.spark.link import CALLS_AT_ONCE, Access, Link
from tinylog_raft.spark.planning import DataLossError
from tinylog_raft.storage.producers import PRODUCERS_MAX
from tinylog_raft.util.concurrency import gather_limited


@pytest.fixture
def topic(shared_cluster, topic_name):
    shared_cluster.create_topic(topic_name, max_batch_bytes="1KiB")
    return topic_name


@pytest.fixture
def without_transactions(monkeypatch):
    monkeypatch.setenv("TINYLOG_ATOMIC", "false")


@pytest.fixture(params=["true", "false"])
def either_way(request, monkeypatch):
    monkeypatch.setenv("TINYLOG_ATOMIC", request.param)


@pytest.mark.parametrize("staged", [{}, {"writeId": "w"}, {"writeId": "w", "atomic": "false"}])
def test_a_task_keeps_its_order(shared_cluster, client, topic, staged):
    rows = numbered("row", 1500)
    write(shared_cluster, {"value": rows}, topic=topic, **staged)
    assert values(client, topic) == rows
    with Link(Access(shared_cluster.brokers)) as link:
        page = link.run(link.api.fetch(topic, 0, 0, 100))
    assert {header.attributes for header, _ in batches_in(page.batches)} == {0}, "compressed"


def test_rows_may_name_their_topics(shared_cluster, client, topic):
    other = f"{topic}-other"
    columns = {"value": ["a", "b", "c"], "topic": [topic, other, topic]}
    for _ in range(2):
        write(shared_cluster, columns, writeId=topic)
    assert (values(client, topic), values(client, other)) == ([b"a", b"c"], [b"b"])
    assert is_published(shared_cluster.brokers, other, topic)
    write(shared_cluster, columns, topic=other)
    assert values(client, other) == [b"b", b"a", b"b", b"c"]


def test_a_bad_row_publishes_nothing(shared_cluster, client, topic):
    def last_row(**odd):
        good = {"value": "fine"} | {name: None for name in odd if name != "value"}
        return {name: [good[name]] * 1100 + [(good | odd)[name]] for name in good}

    for columns, words in [
        ({"values": ["a"]}, "no column value among values"),
        ({"value": [1]}, "value is bigint; cast it to string or binary"),
        ({"value": ["a"], "VALUE": ["a"]}, "several columns value"),
        ({"value": ["a"], "timestamp": [1]}, "cast it to timestamp"),
        ({"value": ["a"], "headers": [["a"]]}, "cast it to array<struct"),
        (last_row(partition=1), "partition 1, and .* has 0 to 0"),
        (last_row(partition=-1), "partition -1, and"),
        (last_row(value="x" * 1000), "a row is 1070 bytes, and .* takes 1024"),
        (last_row(timestamp=datetime(1969, 1, 1, tzinfo=UTC)), "before 1970"),
        (last_row(headers=[{"key": "a", "value": b""}, {"key": None}]), "header's key is null"),
    ]:
        with pytest.raises(InvalidRequestError, match=words):
            write(shared_cluster, columns, topic=topic, writeId="w")
    with pytest.raises(InvalidRequestError, match="name the topic"):
        write(shared_cluster, {"value": ["a"]})
    with pytest.raises(InvalidRequestError, match="topic is null"):
        write(shared_cluster, {"value": ["a", "b"], "topic": [topic, None]})
    assert values(client, topic) == []
    assert not is_published(shared_cluster.brokers, topic, "w")


@pytest.mark.parametrize("chunks", [0, 1, 12])
@pytest.mark.parametrize("epochs", [publishing.EPOCHS, 5])
@pytest.mark.usefixtures("without_transactions")
def test_a_rerun_finishes_the_first_attempt(
    shared_cluster, client, topic, monkeypatch, chunks, epochs
):
    monkeypatch.setattr(publishing, "EPOCHS", epochs)
    monkeypatch.setattr(staging, "EPOCHS", epochs)
    writer, report = run_task(
        shared_cluster, {"value": numbered("first")}, topic=topic, writeId="w"
    )
    assert values(client, topic) == []
    commit_only(chunks, writer, [report])
    assert values(client, topic) == numbered("first", 8 * chunks)
    assert not is_published(shared_cluster.brokers, topic, "w")
    for _ in range(2):
        write(shared_cluster, {"value": numbered("rerun")}, topic=topic, writeId="w")
        assert values(client, topic) == numbered("first")
    assert is_published(shared_cluster.brokers, topic, "w")


@pytest.mark.usefixtures("without_transactions")
def test_a_rerun_adds_nothing_after_the_producer_is_forgotten(shared_cluster, client, topic):
    writer, report = run_task(shared_cluster, {"value": numbered("ours")}, topic=topic, writeId="w")
    commit_only(3, writer, [report])
    other = [Record(0, 0, None, b"other", [])]
    batches = (
        encode_batch(other, producer_id=2**62 + n, producer_epoch=0, base_sequence=0)
        for n in range(PRODUCERS_MAX)
    )
    with Link(Access(shared_cluster.brokers)) as link:
        appends = (link.append_signed(topic, 0, batch) for batch in batches)
        link.run(gather_limited(appends, CALLS_AT_ONCE))
    writer.commit([report])
    assert [value for value in values(client, topic) if value != b"other"] == numbered("ours")


@pytest.mark.usefixtures("without_transactions")
def test_a_rerun_adds_nothing_after_the_published_part_is_deleted(shared_cluster, client, topic):
    writer, report = run_task(shared_cluster, {"value": numbered("ours")}, topic=topic, writeId="w")
    commit_only(12, writer, [report])
    delete_before(shared_cluster, topic, 96)
    writer.commit([report])
    assert values(client, topic) == numbered("ours")[96:]


@pytest.mark.usefixtures("either_way")
def test_of_rival_drivers_one_wins_whole(shared_cluster, client, topic):
    attempts = [numbered(f"rival {n}") for n in range(4)]
    tasks = [run_task(shared_cluster, {"value": rows}, topic, topic=topic) for rows in attempts]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda task: task[0].commit([task[1]], 0), tasks))
    assert values(client, topic) in attempts


def test_each_micro_batch_of_each_query_is_published_once(shared_cluster, client, topic):
    def commit(query, batch_id, value, to=topic):
        writer, report = run_task(shared_cluster, {"value": [value]}, topic + query, topic=to)
        writer.commit([report], batch_id)

    commit("a", 0, "a0")
    commit("a", 0, "again")
    commit("b", 0, "b0")
    commit("a", 1, "a1")
    with pytest.raises(ConflictError, match="its checkpoint is an old copy"):
        commit("a", 0, "from a backup")
    commit("a", 1, "from a copied checkpoint", to=f"{topic}-fork")
    assert values(client, topic) == [b"a0", b"b0", b"a1"]
    assert values(client, f"{topic}-fork") == [b"from a copied checkpoint"]
    rows = read(shared_cluster, subscribePattern=f"_spark.*|{topic}")
    assert {row["topic"] for row in rows} == {topic}


def test_a_write_id_belongs_to_one_topic_while_it_lasts(shared_cluster, client, topic):
    for name in (topic, f"{topic}-other"):
        write(shared_cluster, {"value": ["old"]}, topic=name, writeId="w")
        assert values(client, name) == [b"old"]
    client.delete_topic(topic)
    assert not is_published(shared_cluster.brokers, topic, "w")
    for _ in range(2):
        write(shared_cluster, {"value": ["new"]}, topic=topic, writeId="w")
    assert values(client, topic) == [b"new"]


@pytest.mark.usefixtures("either_way")
def test_a_topic_that_is_recreated_in_mid_write_gets_the_rows_once(shared_cluster, client, topic):
    writer, report = run_task(shared_cluster, {"value": numbered("old")}, topic=topic, writeId="w")
    commit_only(3, writer, [report])
    client.delete_topic(topic)
    write(shared_cluster, {"value": ["new"]}, topic=topic, writeId="w")
    assert values(client, topic) == [b"new"]


@pytest.mark.usefixtures("either_way")
def test_expired_chunks_stop_only_an_unfinished_write(shared_cluster, client, topic):
    def expire(report):
        [(_, chunk)] = report.staged
        delete_before(shared_cluster, publishing.STAGING, chunk.offset + 1, chunk.partition)

    done, done_report = run_task(shared_cluster, {"value": ["done"]}, topic=topic, writeId="done")
    done.commit([done_report])
    expire(done_report)
    done.commit([done_report])
    cut, cut_report = run_task(shared_cluster, {"value": ["cut"]}, topic=topic, writeId="cut")
    commit_only(0, cut, [cut_report])
    expire(cut_report)
    with pytest.raises(DataLossError, match=f"rows for {topic}-0 are gone .* from offset [12] on"):
        write(shared_cluster, {"value": ["other rows"]}, topic=topic, writeId="cut")
    assert values(client, topic) == [b"done"]


@pytest.mark.usefixtures("either_way")
def test_other_rows_at_a_chunks_offset_are_not_published(shared_cluster, client, topic):
    """This happens if the staging topic was deleted and has filled again."""
    writer, report = run_task(shared_cluster, {"value": ["ours"]}, topic=topic, writeId="w")
    _, foreign = run_task(shared_cluster, {"value": ["theirs"]}, topic=topic, writeId="other")
    [(place, ours)], [(_, theirs)] = report.staged, foreign.staged
    report.staged = [(place, replace(theirs, checksum=ours.checksum))]
    with pytest.raises(DataLossError):
        writer.commit([report])
    assert values(client, topic) == []
