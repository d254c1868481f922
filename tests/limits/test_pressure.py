"""Clients that send too fast, stop half-way or stop reading get a bounded share of a node."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tests.cluster.clients import topic_led_by
from tests.endurance.gauges import elections
from tests.http.calls import NDJSON, call
from tests.kafka import wire
from tests.kafka.wire import Connection, batch
from tests.limits.capped import MIB, cap, connect, head, peak_mib, push
from tests.limits.test_sizes import repeated
from tests.records.dense import batch_of, with_headers
from tinylog_raft.records.runs import MEDIA_TYPE
from tinylog_raft.testing.waiting import wait_for

# The room for clients, one request past it, and the node itself.
PEAK_MIB = 512
LARGE = batch(os.urandom(7 * MIB))
WRITE = wire.framed(wire.encode(wire.produce("log", LARGE, acks=1)))
POST = head("POST", "/v1/topics/log/records", f"Content-Length: {7 * MIB}") + bytes(7 * MIB)
FETCH = wire.framed(wire.encode(wire.fetch("log", max_wait_ms=wire.FOREVER_MS)))
GET = head("GET", "/v1/topics/log/partitions/0/records", f"Accept: {MEDIA_TYPE}")
TURNED_OUT = "has stalled while the memory for clients is used up"


def alone(make_cluster):
    cluster = cap(make_cluster(size=1))
    cluster.admin.alter_topic("log", {"fsync": "never"})
    return cluster.nodes[0]


@pytest.mark.long
def test_half_sent_requests_are_bounded_in_total(make_cluster):
    node = alone(make_cluster)
    with ExitStack() as stack, Connection(node.address) as kafka:
        halves = [memoryview(request)[:-1] for request in (WRITE, POST)] * 60
        push(
            {connect(stack, node.address): half for half in halves},
            lambda: TURNED_OUT in node.log(),
        )
        assert kafka.write("log", batch(b"small")).base_offset == 0
        assert TURNED_OUT in node.log()
        assert peak_mib(node) < PEAK_MIB
    with Connection(node.address) as kafka:
        assert kafka.write("log", LARGE).base_offset == 1


def test_more_large_requests_than_there_is_room_for_are_all_taken(make_cluster):
    node = alone(make_cluster)
    with ExitStack() as stack:
        unsent = {connect(stack, node.address): memoryview(r) for r in (WRITE, POST) * 25}
        clients = list(unsent)
        push(unsent, lambda: False)
        for client in clients:
            client.settimeout(60)
            assert client.recv(1)
    with Connection(node.address) as kafka:
        assert kafka.end("log") == 50
    assert peak_mib(node) < PEAK_MIB


def test_readers_that_stop_are_bounded_in_total(make_cluster):
    node = alone(make_cluster)
    with Connection(node.address) as kafka:
        kafka.write("log", LARGE)
        kafka.write("log", batch(b"small"))
        with ExitStack() as stack:
            for request in (FETCH, GET) * 60:
                connect(stack, node.address, request * 10)
            assert wire.records_in(kafka.read("log", 1)) == [(1, b"small")]
            wait_for(lambda: TURNED_OUT in node.log(), "stalled readers to be turned out")
            assert peak_mib(node) < PEAK_MIB
        assert len(kafka.read("log", max_wait_ms=wire.FOREVER_MS).records) == len(LARGE)


@pytest.mark.long
def test_readers_that_stop_are_bounded_inside_tls_too(make_secured):
    cluster = make_secured(size=1)
    cluster.start()
    cap(cluster).wait_healthy()
    [node] = cluster.nodes
    with cluster.connect("write") as kafka, ExitStack() as stack:
        kafka.write("log", LARGE)
        for _ in range(120):
            stack.enter_context(cluster.connect("read")).socket.sendall(FETCH * 10)
        wait_for(lambda: TURNED_OUT in node.log(), "stalled readers to be turned out")
        assert peak_mib(node) < PEAK_MIB


@pytest.mark.long
@pytest.mark.parametrize(("readers", "are_kept"), [(30, True), (40, False)])
def test_readers_may_stop_for_as_long_as_there_is_room(make_cluster, readers, are_kept):
    node = alone(make_cluster)
    with Connection(node.address) as kafka, ExitStack() as stack:
        kafka.write("log", batch(bytes(8 * MIB - 100)))
        for _ in range(readers):
            connect(stack, node.address, FETCH)
        kafka.read("log", 1, max_wait_ms=15_000)
        assert (TURNED_OUT not in node.log()) == are_kept


def test_a_connection_is_not_read_past_its_unanswered_requests(single, topic):
    """The poll ends only once the write behind it is read."""
    poll, write = wire.fetch(topic, max_wait_ms=1500), wire.produce(topic, batch(b"a"))
    between = wire.framed(wire.encode(wire.fetch(topic)))
    for count, is_read in [(4096, False), (4095, True)]:
        with Connection(single.brokers) as kafka:
            poll.topics[0].partitions[0].fetch_offset = kafka.end(topic)
            kafka.send(poll)
            kafka.socket.sendall(between * count)
            kafka.send(write)
            assert bool(kafka.receive(poll).responses[0].partitions[0].records) == is_read
            assert all(kafka.read_frame() for _ in range(count + 1))


@pytest.mark.long
def test_a_fast_producer_and_a_stopped_reader_grow_no_node_and_depose_nobody(make_cluster):
    cluster = cap(make_cluster())
    node = cluster.controller()
    # On a busy machine both followers could lag, and a refusal with acks=0 ends the connection.
    settings = {"retention_bytes": "32MiB", "segment_bytes": "16MiB", "replica_lag": "1m"}
    topic = topic_led_by(cluster, node, "fast", **settings)
    before = elections(cluster.nodes)
    write = wire.framed(wire.encode(wire.produce(topic, batch(os.urandom(MIB)), acks=0)))
    with Connection(node.address) as kafka, ExitStack() as stack:
        fetch = wire.fetch(topic, max_wait_ms=wire.FOREVER_MS)
        connect(stack, node.address, wire.framed(wire.encode(fetch)) * 500)
        for _ in range(400):
            kafka.socket.sendall(write)
        assert kafka.write(topic, batch(b"last")).base_offset == 400
    assert max(map(peak_mib, cluster.nodes)) < 256
    assert elections(cluster.nodes) == before


def converse(node, *frames):
    with Connection(node.address) as kafka, ThreadPoolExecutor(1) as sender:
        sender.submit(kafka.socket.sendall, b"".join(map(wire.framed, frames)))
        assert all(kafka.read_frame() for _ in frames)


@pytest.mark.long
def test_requests_that_take_seconds_depose_nobody(make_cluster):
    cluster = cap(make_cluster())
    node = cluster.controller()
    topic = topic_led_by(cluster, node, "slow")
    before = elections(cluster.nodes)
    dense = bytes(batch_of(with_headers(0, key=bytes(8 * MIB)), 1))
    write = wire.produce(topic, dense, version=3)
    converse(node, repeated(write, 8 + len(dense), 400))
    converse(node, *[wire.encode(write)] * 400)
    converse(node, repeated(wire.list_offsets(topic, 1000, version=1), 12, 400))
    assert cluster.partition(topic)["high_watermark"] == 800
    assert elections(cluster.nodes) == before


@pytest.mark.long
def test_requests_with_the_most_items_depose_nobody(make_cluster):
    cluster = cap(make_cluster())
    node = cluster.controller()
    topic = topic_led_by(cluster, node, "slow")
    before = elections(cluster.nodes)
    converse(node, *[repeated(wire.list_offsets(topic, -1, version=1), 12, 99_999)] * 2)
    lines = b'{"headers":[%s]}\n' % b",".join([b'["",""]'] * 80_000) * 12
    assert call(node.address, "POST", f"/v1/topics/{topic}/records", lines, NDJSON)[0] == 200
    assert elections(cluster.nodes) == before


@pytest.mark.long
def test_refused_batches_that_are_never_retried_are_bounded_in_total(make_cluster):
    node = alone(make_cluster)
    request = wire.produce("missing", batch(b"a", producer=(7, 0, 0)), version=3)
    [topic] = request.topic_data
    [first] = topic.partition_data
    topic.partition_data = [type(first)(index=n, records=first.records) for n in range(39_000)]
    frame = wire.framed(wire.encode(request))
    with ExitStack() as stack:
        for _ in range(100):
            kafka = stack.enter_context(Connection(node.address))
            kafka.socket.sendall(frame)
            with suppress(ConnectionError):
                kafka.read_frame()
        assert "while the memory for clients is used up" in node.log()
        assert peak_mib(node) < PEAK_MIB
