"""Each size and count in docs/limits.md: the limit itself is taken, and one more is refused."""

import gzip
import struct

import cramjam
import pytest
from kafka.protocol.admin import DeleteGroupsRequest, DescribeConfigsRequest
from kafka.protocol.consumer import LeaveGroupRequest

from tests.groups import clients as groups
from tests.http.calls import NDJSON, call, send
from tests.kafka import wire
from tests.kafka.wire import Connection, batch
from tests.limits.capped import MIB, answer_to
from tests.records.dense import batch_of, empty_records, with_headers
from tinylog_raft.records.batch import HEADER_BYTES, read_header, seal
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.records.runs import MEDIA_TYPE

TOO_LARGE = 10


def repeated(request, item_bytes, count):
    """The request ends in an array of one item, which is repeated."""
    body = wire.encode(request)
    return body[: -item_bytes - 4] + struct.pack(">i", count) + body[-item_bytes:] * count


def produce_of_size(size):
    body = wire.encode(wire.produce("log", b""))
    return body[:-4] + struct.pack(">i", size - len(body)) + bytes(size - len(body))


def tagged(count):
    return wire.encode(wire.metadata("log"))[:-1] + bytes([count]) + b"\5\0" * count


def configs_of(count):
    resources = [{"resource_type": 2, "resource_name": "log", "configuration_keys": None}]
    return wire.encode(wire.build(DescribeConfigsRequest, 1, resources=resources * count))


KAFKA = {
    "frame": (100 * MIB, produce_of_size),
    "other frame": (4 * MIB, lambda size: wire.encode(wire.api_versions()).ljust(size, b"\0")),
    "produce": (40_000, lambda n: repeated(wire.produce("log", b"", version=3), 8, n - 1)),
    "fetch": (40_000, lambda n: repeated(wire.fetch("none", version=4), 16, n - 1)),
    "items": (100_000, lambda n: repeated(wire.list_offsets("log", -1, version=1), 12, n - 1)),
    "tags": (100, tagged),
    "configs": (40_000, configs_of),
    "groups": (
        40_000,
        lambda n: repeated(wire.build(DeleteGroupsRequest, 1, groups_names=["g"]), 3, n),
    ),
    "leaving": (
        2000,
        lambda n: repeated(wire.build(LeaveGroupRequest, 3, members=[{"member_id": "m"}]), 5, n),
    ),
}


@pytest.mark.parametrize(("limit", "request_of"), KAFKA.values(), ids=KAFKA)
def test_a_kafka_request(single, limit, request_of):
    assert answer_to(single.brokers, request_of(limit + 1)) is None
    assert answer_to(single.brokers, request_of(limit)) is not None


def test_a_kafka_request_before_the_login(make_secured):
    cluster = make_secured(size=1, without=("tls_ca", "tls_cert", "tls_key"))
    cluster.start()
    cluster.wait_healthy()
    request = wire.encode(wire.api_versions())
    assert answer_to(cluster.brokers, request.ljust(16 << 10, b"\0")) is not None
    assert answer_to(cluster.brokers, request.ljust((16 << 10) + 1, b"\0")) is None


def expanding_to(size):
    body = with_headers(0, key=bytes(size - 13))
    assert len(body) == size
    return batch_of(body, 1, compression=0)


def compressed(plain):
    body = cramjam.zstd.compress(plain[HEADER_BYTES:])
    return bytes(seal(read_header(plain)._replace(attributes=4), memoryview(body)))


BATCHES = {
    "bytes": (64 * MIB, lambda size: bytes(expanding_to(size - HEADER_BYTES))),
    "decompressed": (64 * MIB, lambda size: compressed(expanding_to(size))),
    "records": (1_000_000, lambda n: bytes(batch_of(empty_records(n), n))),
    "headers": (4_000_000, lambda n: bytes(batch_of(with_headers(n), 1))),
}


@pytest.mark.parametrize(("limit", "batch_with"), BATCHES.values(), ids=BATCHES)
def test_a_batch(single, topic, limit, batch_with):
    with Connection(single.brokers) as kafka:
        assert kafka.write(topic, batch_with(limit + 1)).error_code == TOO_LARGE
        assert kafka.write(topic, batch_with(limit)).base_offset == 0
        assert kafka.find(topic, 1000).offset == 0


def spaces(size):
    return b'{"value": "a"}'.ljust(size)


def with_headers_in_all(count):
    line = b'{"headers":[%s]}\n'
    full, rest = divmod(count, 1000)
    return line % b",".join([b'["",""]'] * 1000) * full + line % b",".join([b'["",""]'] * rest)


ONE = bytes(encode_batch([Record(0, 1000, None, b"a", [])]))
APPENDS = {
    "body": (16 * MIB, spaces, {}, 413, "at most 16777216 bytes"),
    "chunked": (16 * MIB, lambda size: iter([spaces(size)]), {}, 413, "at most 16777216 bytes"),
    "gzip": (
        16 * MIB,
        lambda size: gzip.compress(spaces(size), 1),
        {"Content-Encoding": "gzip"},
        413,
        "at most 16777216 bytes",
    ),
    "lines": (100_000, lambda n: b"{}\n" * n, {}, 413, "100000 lines"),
    "headers": (1_000_000, with_headers_in_all, {}, 413, "1000000 headers"),
    "items": (250_000, lambda n: b'{"topic": [%s0]}' % (b"0," * (n - 2)), {}, 400, "250000 items"),
    "depth": (
        100,
        lambda n: b'{"topic": %s%s}' % (b"[" * (n - 1), b"]" * (n - 1)),
        {},
        400,
        "100 deep",
    ),
    "batches": (1000, lambda n: ONE * n, {"Content-Type": MEDIA_TYPE}, 413, "1000 batches"),
}


@pytest.mark.parametrize(
    ("limit", "body_of", "headers", "status", "why"), APPENDS.values(), ids=APPENDS
)
def test_an_http_append(single, topic, limit, body_of, headers, status, why):
    path, headers = f"/v1/topics/{topic}/records", {"Content-Type": NDJSON} | headers
    response, refusal = send(single.brokers, "POST", path, body_of(limit + 1), headers)
    assert (response.status, why in refusal["message"]) == (status, True)
    _, answer = send(single.brokers, "POST", path, body_of(limit), headers)
    assert answer["records"][0]["offset"] == 0


def test_brackets_and_commas_in_a_string_count_for_nothing(single, topic):
    line = b'{"key": "\\\\", "value": "%s"}' % (b'[{\\",' * 300_000)
    assert call(single.brokers, "POST", f"/v1/topics/{topic}/records", line, NDJSON)[0] == 200


def test_other_json_bodies_have_the_same_limits(single):
    body = b'{"config": {%s"a": 1}}' % (b'"a": 1,' * 250_000)
    status, refusal = call(single.brokers, "PATCH", "/v1/topics/log", body)
    assert (status, "250000 items" in refusal["message"]) == (400, True)


def test_offsets_in_an_http_commit(single):
    def commit(count):
        offsets = [{"topic": "log", "partition": 0, "offset": 0}] * count
        return call(single.brokers, "POST", "/v1/groups/many/offsets", {"offsets": offsets})[0]

    groups.committed(single, "many")
    assert (commit(10_000), commit(10_001)) == (200, 400)


def test_a_url(single):
    def get(size):
        return call(single.brokers, "GET", "/healthz?".ljust(size, "x"))[0]

    assert (get(16 << 10), get((16 << 10) + 1)) == (200, 400)


def test_the_producers_that_a_partition_remembers(single, topic):
    with Connection(single.brokers) as kafka:
        writes = [wire.produce(topic, batch(b"a", producer=(n, 0, 0))) for n in range(4097)]
        for at in range(0, len(writes), 500):
            kafka.send(*writes[at : at + 500])
            assert all(kafka.read_frame() for _ in writes[at : at + 500])
        doubtful = batch(b"b", producer=(0, 0, 1))  # Its timestamp is that of a forgotten batch.
        assert [kafka.write(topic, doubtful).error_code for _ in range(2)] == [19, 59]
        assert kafka.write(topic, batch(b"b", producer=(1, 0, 1))).base_offset == 4097


def test_the_partitions_of_a_cluster(single):
    left = 10_000 - len(partitions_of(single))
    with Connection(single.brokers) as kafka:
        [refusal] = kafka.ask(wire.create_topic("wide", left + 1, dry_run=True)).topics
        assert "at most 10000 partitions" in refusal.error_message
        assert kafka.ask(wire.create_topic("wide", left, dry_run=True)).topics[0].error_code == 0


def partitions_of(cluster):
    with Connection(cluster.brokers) as kafka:
        return [p for t in kafka.ask(wire.metadata(version=0)).topics for p in t.partitions]
