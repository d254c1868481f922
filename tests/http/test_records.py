import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.http.calls import NDJSON, call, send
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.records.runs import MEDIA_TYPE, records_in
from tinylog_raft.testing.waiting import wait_for


class Topic:
    def __init__(self, cluster, name):
        self.addresses, self.name, self.path = cluster.addresses, name, f"/v1/topics/{name}"

    def post(self, body, query="", kind=None, node=0):
        return call(self.addresses[node], "POST", f"{self.path}/records?{query}", body, kind)

    def get(self, rest, partition=0, node=0):
        return call(self.addresses[node], "GET", f"{self.path}/partitions/{partition}/{rest}")

    def values(self, partition=0):
        return [record["value"] for record in self.get("records", partition)[1]["records"]]


@pytest.fixture
def topic(shared_cluster, topic_name):
    return Topic(shared_cluster, topic_name)


def placed(*offsets, partition=0):
    return 200, {"records": [{"partition": partition, "offset": offset} for offset in offsets]}


def batch(*values, **options):
    return bytes(encode_batch([Record(0, 5, None, value, []) for value in values], **options))


def test_every_node_appends_and_reads(topic):
    for node in range(3):
        assert topic.post(b"\xff", "key=%FF+a", node=node) == placed(node)
    for node in range(3):
        status, record = topic.get("latest", node=node)
        assert (status, record["offset"], record["value"]) == (200, 2, {"base64": "/w=="})
        assert record["key"] == {"base64": "/yBh"}
        page = {"records": [record], "next_offset": 3, "high_watermark": 3}
        assert topic.get("records?offset=2", node=node) == (200, page)


def test_a_page_may_begin_and_end_inside_a_batch(topic):
    assert topic.post(batch(b"a", b"b", b"c", compression="zstd"), kind=MEDIA_TYPE) == placed(0)
    page = topic.get("records?offset=1&max=1")[1]
    assert ([r["value"] for r in page["records"]], page["next_offset"]) == (["b"], 2)
    assert topic.get("latest")[1]["value"] == "c"


def test_raw_batches_go_in_and_come_out(topic):
    assert topic.post(batch(b"a", b"b") + batch(b"c"), kind=MEDIA_TYPE) == placed(0, 2)
    for address in topic.addresses:
        path = f"{topic.path}/partitions/0/records?offset=1"
        response, run = send(address, "GET", path, headers={"Accept": MEDIA_TYPE})
        assert [record.value for record in records_in(run, 1, 9)] == [b"b", b"c"]
        assert response.headers["Tinylog-Next-Offset"] == "3"


def test_a_flood_of_headers_is_not_expanded(topic):
    flood = bytes(
        encode_batch([Record(0, 5, None, b"", [(b"", b"")] * 300_000)], compression="lz4")
    )
    assert topic.post(flood + flood, kind=MEDIA_TYPE)[0] == 413
    assert topic.post(flood, kind=MEDIA_TYPE) == placed(0)
    assert (topic.get("records")[0], topic.get("latest")[0]) == (413, 413)


def test_lines_are_spread_by_key_and_answered_in_order(shared_cluster, topic):
    shared_cluster.create_topic(topic.name, 3)
    keys = [f"k{n}" for n in range(12)]
    lines = "\ufeff" + "\r\n\r\n".join(json.dumps({"key": key, "value": key}) for key in keys)
    status, answer = topic.post(lines.encode(), kind=NDJSON)
    assert status == 200
    for key, place in zip(keys, answer["records"], strict=True):
        assert place["partition"] == partition_for_key(key.encode(), 3)
        assert topic.values(place["partition"])[place["offset"]] == key


def test_bad_input_appends_nothing_to_any_partition(shared_cluster, topic):
    shared_cluster.create_topic(topic.name, 2, max_batch_bytes="1KiB")
    good = b'{"partition": 0, "value": "a"}\n'
    for body, query, kind, status, reason in [
        (good + b"{nope", "", NDJSON, 400, "line 2: not JSON"),
        (good + b'\n{"valeu": 1}', "", NDJSON, 400, "line 3: not a record"),
        (good + b'{"partition": 2}', "", NDJSON, 400, "line 2: the topic has partitions 0 to 1"),
        (good + b'{"partition": 1, "value": "%b"}' % (b"x" * 2000), "", NDJSON, 413, "max_batch"),
        (good + b'{"partition": 1}', "key=k&expect_offset=0", NDJSON, 400, "one partition"),
        (good.decode().encode("utf-16"), "", NDJSON, 400, "UTF-16"),
        (b"\n" * 100_001, "", NDJSON, 413, "100000 lines"),
        (bytes((16 << 20) + 1), "", None, 413, "Too Large"),
        (b"a", "expect_ofset=0", None, 400, "unknown parameter"),
        (b"a", "expect_offset=0", None, 400, "name one"),
        (b"a", "partition=-1", None, 400, "whole number"),
        (b"a", "partition=2", None, 404, "0 to 1"),
        (b"a", "partition=0&producer=1", None, 400, "both"),
        (batch(b"a") + batch(b"b")[:-1], "partition=0", MEDIA_TYPE, 400, "no whole batch"),
        (batch(b"a")[:-1] + b"\x01", "partition=0", MEDIA_TYPE, 400, "checksum"),
        (b"", "partition=0", MEDIA_TYPE, 400, "no batch"),
    ]:
        found, answer = topic.post(body, query, kind)
        assert (found, reason in answer["message"]) == (status, True), answer
    assert topic.values(0) == topic.values(1) == []
    assert topic.get("latest")[1]["error"] == "no_record"


def test_reads_and_bad_input_create_no_topic(topic):
    assert topic.post(b"{", kind=NDJSON)[0] == 400
    for rest in ("records", "latest", "records"):
        status, answer = topic.get(rest)
        assert (status, answer["error"]) == (404, "unknown_topic")


def test_topics_that_cannot_be_written(make_cluster):
    cluster = make_cluster(1, {"auto_create_topics": "false"})
    assert Topic(cluster, "missing").post(b"a")[0] == 404
    assert Topic(cluster, "__groups").post(b"a")[1]["error"] == "invalid_topic"
    assert [topic["name"] for topic in cluster.admin.topics()] == ["log"]


def test_an_offset_out_of_range_is_told_the_range(topic):
    topic.post(b"a")
    for node in range(3):
        status, answer = topic.get("records?offset=2", node=node)
        assert (status, answer["error"]) == (400, "offset_out_of_range")
        assert (answer["log_start"], answer["high_watermark"]) == (0, 1)


def test_a_long_poll_ends_at_a_record_or_in_time(topic):
    topic.post(b"a")
    assert topic.get("records?offset=1&wait=0.05")[1]["records"] == []
    with ThreadPoolExecutor() as threads:
        polls = [threads.submit(topic.get, "records?offset=1&wait=50", node=n) for n in range(3)]
        topic.post(b"b")
        assert [poll.result()[1]["records"][0]["value"] for poll in polls] == ["b"] * 3


def test_a_retry_gets_its_offset_and_a_rival_a_conflict(topic):
    producer = call(topic.addresses[0], "POST", f"{topic.path}/producers")[1]["producer"]
    for node in range(3):
        query = f"producer={producer}&sequence=0&expect_offset=0"
        assert topic.post(b"a", query, node=node) == placed(0)
        for offset in (0, 2):
            status, answer = topic.post(b"b", f"expect_offset={offset}", node=node)
            assert (status, answer["high_watermark"]) == (409, 1)
    assert topic.post(b"c", f"producer={producer}&sequence=5")[1]["error"] == "out_of_sequence"
    assert topic.values() == ["a"]


def test_reading_passes_over_what_compaction_removed(shared_cluster, topic):
    shared_cluster.create_topic(topic.name, cleanup="compact", segment_bytes="1MiB")
    for _ in range(4):
        topic.post(b"x" * 600_000, "key=same")
    first = wait_for(lambda: topic.get("records?max=1")[1]["records"][0]["offset"], "compaction")
    assert topic.get("records?offset=0&max=1")[1]["next_offset"] > first
    assert topic.get("latest")[1]["offset"] == 3


def test_group_offsets_through_every_node(topic):
    topic.post(b"{}\n{}\n{}", kind=NDJSON)
    name = f"<b>{{{topic.name}}}/100%\n"
    path = "/v1/groups/" + quote(name, safe="")
    for offset, address in enumerate(topic.addresses):
        entry = {"topic": topic.name, "partition": 0, "offset": offset}
        assert call(address, "POST", f"{path}/offsets", {"offsets": [entry]}) == (200, {})
        summary = {
            "group": name,
            "type": "classic",
            "state": "Empty",
            "members": 0,
            "lag": 3 - offset,
        }
        assert summary in call(address, "GET", "/v1/groups")[1]["groups"]
        assert call(address, "GET", path)[1] == summary | {"offsets": [entry | {"lag": 3 - offset}]}
    wrong = {"offsets": [entry | {"offset": 0}, entry | {"partition": 1}]}
    assert call(address, "POST", f"{path}/offsets", wrong)[0] == 404
    assert call(address, "GET", path)[1]["lag"] == 1
    assert call(address, "DELETE", path) == (200, {})
    assert call(address, "GET", path)[1]["error"] == "unknown_group"
