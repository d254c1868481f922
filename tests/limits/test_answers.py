"""How much one answer holds, and that the rest can still be read."""

import pytest

from tests.http.calls import call, send
from tests.kafka import wire
from tests.kafka.wire import Connection, batch
from tests.limits.capped import MIB
from tests.limits.exact import batch_of_size
from tests.records.dense import batch_of, empty_records, with_headers
from tinylog_raft.records.runs import MEDIA_TYPE

ALL = {"each": 100 * MIB, "max_bytes": 100 * MIB}


def write(cluster, topic, *batches):
    with Connection(cluster.brokers) as kafka:
        assert not any(kafka.write(topic, bytes(each)).error_code for each in batches)


def page(cluster, topic, query):
    return call(cluster.brokers, "GET", f"/v1/topics/{topic}/partitions/0/records?{query}")


@pytest.mark.parametrize(
    ("batches", "answers"),
    [
        ([5 * MIB, 3 * MIB, 200], [8 * MIB, 200]),
        ([5 * MIB, 3 * MIB + 1], [5 * MIB, 3 * MIB + 1]),
        ([8 * MIB + 1, 200], [8 * MIB + 1, 200]),
    ],
    ids=["at the limit", "past it", "the first batch is whole"],
)
def test_a_fetch_answer(single, topic, batches, answers):
    write(single, topic, *map(batch_of_size, batches))
    offset = 0
    with Connection(single.brokers) as kafka:
        for size in answers:
            answer = kafka.read(topic, offset, **ALL)
            assert len(answer.records) == size
            offset += len(wire.batches_in(answer))
    assert offset == len(batches)


@pytest.mark.parametrize(("second", "taken"), [(3 * MIB, 3 * MIB), (3 * MIB + 1, 0)])
def test_the_partitions_in_a_fetch_answer_share_its_limit(single, topic_name, second, taken):
    single.create_topic(topic_name, 2, fsync="never")
    with Connection(single.brokers) as kafka:
        for index, size in enumerate([5 * MIB, second]):
            assert kafka.write(topic_name, batch_of_size(size), partition=index).error_code == 0
        [answer] = kafka.ask(wire.fetch(topic_name, partitions=(0, 1), **ALL)).responses
    single.admin.delete_topic(topic_name)
    assert [len(partition.records) for partition in answer.partitions] == [5 * MIB, taken]


def test_the_records_of_a_page(single, topic):
    write(single, topic, batch_of(empty_records(10_001), 10_001))
    _, first = page(single, topic, "max=10001")
    assert (len(first["records"]), first["next_offset"]) == (10_000, 10_000)
    _, rest = page(single, topic, "max=10001&offset=10000")
    assert [record["offset"] for record in rest["records"]] == [10_000]


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_page_ends_after_a_few_megabytes(single, topic, is_compressed):
    value = b"a" * (MIB // 2)
    one = batch_of(with_headers(0, key=value), 1) if is_compressed else batch(value)
    write(single, topic, *[one] * 20)
    _, first = page(single, topic, "max=10000")
    assert 2 <= len(first["records"]) == first["next_offset"] <= 10


def test_the_headers_read_as_json_from_one_batch(single, topic):
    for last in (125_000, 125_001):
        write(single, topic, batch_of(with_headers(125_000) + with_headers(last, delta=1), 2))

    def headers(query):
        return [len(record["headers"]) for record in page(single, topic, query)[1]["records"]]

    assert headers("offset=0&max=2") == [125_000, 125_000]
    status, refusal = page(single, topic, "offset=2&max=2")
    assert (status, "250000 headers" in refusal["message"]) == (413, True)
    assert headers("offset=2&max=1") == [125_000]
    path = f"/v1/topics/{topic}/partitions/0/records?offset=2"
    raw, _ = send(single.brokers, "GET", path, headers={"Accept": MEDIA_TYPE})
    assert (raw.status, raw.headers["Tinylog-Next-Offset"]) == (200, "4")
