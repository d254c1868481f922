"""Searching a topic, over HTTP and with the CLI."""

import json
import random
from urllib.parse import urlencode

import pytest
from confluent_kafka import Producer

from tests.http.calls import call
from tinylog_raft.http.search_cursor import BEGUN_MAX
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.records.runs import HEADERS_MAX, MEDIA_TYPE
from tinylog_raft.testing.waiting import wait_for


def append(cluster, topic, partition, records, compression="none"):
    """Write one batch of (timestamp, key, value), and return its first offset."""
    made = [r if isinstance(r, Record) else Record(0, *r, []) for r in records]
    path = f"/v1/topics/{topic}/records?partition={partition}"
    batch = bytes(encode_batch(made, compression=compression))
    status, answer = call(cluster.addresses[0], "POST", path, batch, MEDIA_TYPE)
    assert status == 200, answer
    return answer["records"][0]["offset"]


def ask(address, topic, **query):
    return call(address, "GET", f"/v1/topics/{topic}/search?{urlencode(query)}")


def pages(cluster, topic, **query):
    """Each page is asked of another node, since none keeps anything."""
    for turn in range(10_000):
        status, page = ask(cluster.addresses[turn % len(cluster.addresses)], topic, **query)
        assert status == 200, page
        yield page
        if page["cursor"] is None:
            return
        query["cursor"] = page["cursor"]
    pytest.fail("the search does not end")


def search(cluster, topic, **query):
    return [record for page in pages(cluster, topic, **query) for record in page["records"]]


def places(records):
    return [(record["partition"], record["offset"]) for record in records]


@pytest.mark.parametrize("is_in_order", [True, False])
def test_it_finds_each_match_once_the_newest_first(shared_cluster, topic_name, is_in_order):
    shared_cluster.create_topic(topic_name, partitions=4, segment_bytes=1 << 20)
    chance, written, time = random.Random(1), [], 1000
    for _ in range(40):
        partition, batch = chance.randrange(3), []
        for _ in range(chance.choice([1, 3, 30])):
            time = time + 1 if is_in_order else chance.randrange(1000, 1500)
            value = chance.choice([None, b"", b"ab", b"xaby", b"a", b"b.", b"\xffab"])
            batch.append((time, chance.choice([None, b"", b"a", b"ab", b"\0\1"]), value))
        compression = chance.choice(["none", "gzip", "zstd"])
        first = append(shared_cluster, topic_name, partition, batch, compression)
        written += [(partition, first + at, *record) for at, record in enumerate(batch)]

    def matches(partition, offset, time, key, value, query):
        return (
            query.get("key", key) == key
            and ("text" not in query or (value is not None and query["text"] in value))
            and query.get("since", 0) <= time < query.get("until", 9999)
            and query.get("partition", partition) == partition
        )

    for query in [
        {},
        *({"key": key} for key in (b"", b"a", b"\0\1")),
        *({"text": text} for text in (b"", b"ab", b".", b"\xff")),
        {"since": 1200},
        {"until": 1200},
        {"key": b"ab", "text": b"a", "since": 1100, "until": 1400},
        {"partition": 1, "until": 1300},
    ]:
        expected = [each[:2] for each in reversed(written) if matches(*each, query)]
        found = places(search(shared_cluster, topic_name, max=37, **query))
        assert expected, query
        assert found == expected if is_in_order else sorted(found) == sorted(expected), query
    assert search(shared_cluster, topic_name, key="absent") == []
    found = places(search(shared_cluster, topic_name, ranges="0:2:5,2:0:1,3:0:9"))
    assert sorted(found) == [(0, 2), (0, 3), (0, 4), (2, 0)]


def test_large_records_are_paged_whole_or_previewed(shared_cluster, topic_name):
    shared_cluster.create_topic(topic_name, segment_bytes=1 << 20)
    values = [*(str(n).encode() * 900_000 for n in range(7)), *[b"small"] * 60, "aéé".encode()]
    for time, value in enumerate(values):
        append(shared_cluster, topic_name, 0, [(time, None, value)])
    found = list(pages(shared_cluster, topic_name))
    assert [r["value"].encode() for page in found for r in page["records"]] == values[::-1]
    assert [(page["searched"], page["total"]) for page in found] == [(66, 68), (68, 68)]
    previews = search(shared_cluster, topic_name, preview=4)
    shown = [(r["value"], r["value_size"], r["key_size"]) for r in previews]
    assert (shown[0], shown[-1], len(shown)) == (("aé", 5, None), ("0000", 900_000, None), 68)


def test_a_record_of_too_many_headers_can_only_be_previewed(shared_cluster, topic_name):
    shared_cluster.create_topic(topic_name)
    crowded = Record(0, 1, b"k", b"v", [(b"", None)] * (HEADERS_MAX + 1))
    append(shared_cluster, topic_name, 0, [crowded], "zstd")
    for address in shared_cluster.addresses:
        status, error = ask(address, topic_name)
        assert (status, f"offset 0 of {topic_name}-0" in error["message"]) == (413, True)
    [found] = search(shared_cluster, topic_name, preview=10)
    assert (found["key"], found["value"], found["header_count"]) == ("k", "v", HEADERS_MAX + 1)


def test_it_shows_only_committed_transactions(shared_cluster, topic_name):
    shared_cluster.create_topic(topic_name)
    producer = Producer(
        {"bootstrap.servers": shared_cluster.brokers, "transactional.id": topic_name}
    )
    producer.init_transactions(60)
    for value in ("committed", "aborted", "open"):
        producer.begin_transaction()
        producer.produce(topic_name, value)
        assert producer.flush(30) == 0
        if value != "open":
            (producer.abort_transaction if value == "aborted" else producer.commit_transaction)(60)
    assert [record["value"] for record in search(shared_cluster, topic_name)] == ["committed"]
    producer.commit_transaction(60)
    wait_for(lambda: places(search(shared_cluster, topic_name)) == [(0, 4), (0, 0)], "the marker")


def test_bad_searches_are_refused(shared_cluster, topic_name):
    def refusal(**query):
        status, error = ask(shared_cluster.addresses[0], topic_name, **query)
        return status, error["message"]

    assert refusal()[0] == 404
    shared_cluster.create_topic(topic_name)
    append(shared_cluster, topic_name, 0, [(1, b"k", b"v")] * 2)
    cursor = next(pages(shared_cluster, topic_name, max=1))["cursor"]
    for query, status, words in [
        ({"keys": "k"}, 400, "unknown parameter"),
        ({"partition": 1}, 404, "has partitions 0 to 0"),
        ({"partition": 0, "ranges": "0:0:1"}, 400, "not both"),
        *(({"ranges": text}, 400, "like 0:10:20") for text in ("", "0:2:1", "0:0:1,0:1:2")),
        ({"since": 2, "until": 1}, 400, "later than"),
        ({"text": "x" * 3000}, 400, "at most"),
        *(({"cursor": text}, 400, "not a cursor") for text in ("", "é", cursor[:9])),
        ({"cursor": cursor, "key": "k"}, 409, "another search"),
    ]:
        found = refusal(**query)
        assert (found[0], words in found[1]) == (status, True), (query, found)
    shared_cluster.admin.delete_topic(topic_name)
    shared_cluster.create_topic(topic_name)
    assert refusal(cursor=cursor)[0] == 409


def test_the_command(shared_cluster, topic_name, tinylog):
    shared_cluster.create_topic(topic_name, partitions=2)
    append(shared_cluster, topic_name, 0, [(time, b"a", b"old") for time in range(600)])
    append(
        shared_cluster,
        topic_name,
        1,
        [(86_400_000, b"a", b"new"), (86_400_001, b"\0\xff", b"\xff")],
    )

    def run(*arguments):
        return tinylog("search", topic_name, "-b", shared_cluster.brokers, *arguments).stdout

    lines = run("-k", "a").splitlines()
    assert (lines[:2], len(lines)) == (["1\t0\ta\tnew", "0\t599\ta\told"], 601)
    assert run("-t", "ol", "--until", "-1h", "-n", 2, "-f", "%o,") == "599,598,"
    assert run("--key-hex", "00ff", "-f", "%o") == "1"
    found = [json.loads(line) for line in run("--since", "1970-01-02T00:00Z", "--json").split()]
    assert [record["value"] for record in found] == [{"base64": "/w=="}, "new"]


@pytest.mark.long
def test_a_partition_with_no_leader_is_named_and_searched_when_it_returns(cluster, tinylog):
    cluster.create_topic("single", partitions=3, replicas=1)
    for partition in range(3):
        append(cluster, "single", partition, [(partition, None, b"v")])
    victim = cluster.leader("single", 1)
    address = next(node.address for node in cluster.nodes if node is not victim)
    victim.kill()
    _, page = ask(address, "single")
    assert (places(page["records"]), page["unavailable"]) == ([(2, 0), (0, 0)], [1])
    status, error = ask(address, "single", cursor=page["cursor"])
    assert (status, "cannot search single-1" in error["message"]) == (503, True)
    assert "cannot search partition 1" in tinylog("search", "single", "-b", address, "-n", 1).stderr
    victim.start()
    cluster.wait_healthy()
    wait_for(lambda: ask(address, "single", cursor=page["cursor"])[0] == 200, "the leader")
    assert places(search(cluster, "single", cursor=page["cursor"])) == [(1, 0)]


@pytest.mark.long
def test_a_wide_topic_is_searched_whole_with_a_cursor_that_fits_a_url(make_cluster):
    cluster, count = make_cluster(size=2), 3 * BEGUN_MAX
    cluster.create_topic("wide", partitions=count, replicas=1, fsync="never")
    producer = Producer({"bootstrap.servers": cluster.brokers})
    for time in range(3 * count):
        producer.produce("wide", str(time // count), partition=time % count, timestamp=time + 1)
    assert producer.flush(60) == 0
    found = list(pages(cluster, "wide", max=150))
    times = [record["timestamp"] for page in found for record in page["records"]]
    assert times[:BEGUN_MAX] == list(range(3 * count, 3 * count - BEGUN_MAX, -1))
    assert sorted(times) == list(range(1, 3 * count + 1))
    assert max(len(page["cursor"] or "") for page in found) < 4000
    assert sorted(places(search(cluster, "wide", text="0"))) == [(p, 0) for p in range(count)]


@pytest.mark.long
def test_a_search_of_compressed_batches_is_bounded_in_time_and_memory(make_cluster):
    cluster = make_cluster(size=1)
    append(cluster, "log", 0, [(1, b"wanted", b"v")])
    batch = bytes(encode_batch([Record(0, 2, None, bytes(600), [])] * 50_000, compression="zstd"))
    for _ in range(30):
        call(cluster.addresses[0], "POST", "/v1/topics/log/records", batch, MEDIA_TYPE)
    found = list(pages(cluster, "log", key="wanted"))
    searched = [page["searched"] for page in found]
    assert searched == sorted(set(searched))
    assert (len(found) > 1, searched[-1]) == (True, 1_500_001)
    assert places(found[-1]["records"]) == [(0, 0)]
    with open(f"/proc/{cluster.nodes[0].pid}/status") as status:
        [peak_kib] = [int(line.split()[1]) for line in status if line.startswith("VmHWM")]
    assert peak_kib < 400 << 10  # The records take 900 MB.


@pytest.mark.long
def test_a_search_that_another_leader_refuses_gives_its_memory_back(cluster):
    cluster.create_topic("mixed", partitions=2)
    cluster.wait_settled()
    append(cluster, "mixed", 0, [(1, None, b"k")] * 300_000, "zstd")
    append(cluster, "mixed", 1, [Record(0, 1, b"k", b"", [(b"", b"")] * (HEADERS_MAX + 1))], "zstd")
    address = cluster.leader("mixed", 0).address
    for _ in range(40):  # Their reservations add up to more than the pool has.
        assert ask(address, "mixed", key="k")[0] == 413
    assert call(address, "POST", "/v1/topics/log/records", bytes(1 << 20))[0] == 200
