"""An exception on the record path stops a node, so no bytes from a client may raise one."""

import contextlib
import socket
import struct

import pytest
from crc32c import crc32c
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kafka.protocol.admin import (
    DescribeClusterRequest,
    DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
)
from kafka.protocol.metadata import FindCoordinatorRequest

from tests.compatibility.broker import TOPIC, Broker
from tests.kafka import wire
from tests.kafka.wire import Connection, batch, records_in
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.records.compression import COMPRESSIONS

efforts = pytest.mark.parametrize("effort", [1, pytest.param(4, marks=pytest.mark.long)])
quick = settings(
    max_examples=300,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
EDGES = st.sampled_from([b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\x80\0\0\0", b"\0\0\0\0"])
CHANGES = st.lists(
    st.tuples(st.integers(0, 999), st.binary(min_size=1, max_size=2) | EDGES),
    min_size=1,
    max_size=3,
)


def changed(data, changes, start=0):
    data = bytearray(data)
    for place, new in changes:
        at = start + place % (len(data) - start)
        data[at : at + len(new)] = new[: len(data) - at]
    return bytes(data)


def integers(bits):
    edges = [-(1 << bits - 1), (1 << bits - 1) - 1]
    return st.integers(-2, 3) | st.sampled_from(edges) | st.integers(*edges)


def reading_requests(topic):
    return [
        *(wire.fetch(topic, version=version) for version in (4, 7, 11)),
        *(wire.list_offsets(topic, 5, version=version) for version in (1, 5)),
        wire.list_offsets(topic, -3, version=7),
        wire.build(DescribeClusterRequest, 1),
        wire.build(
            DescribeConfigsRequest, 3, resources=[{"resource_type": TOPIC, "resource_name": topic}]
        ),
        wire.epoch_end(topic, 1),
        wire.metadata(topic),
        wire.init_producer_id(),
        wire.api_versions(3),
        wire.build(FindCoordinatorRequest, 2, key="group"),
    ]


def send_and_leave(address, data):
    with Connection(address) as client, contextlib.suppress(OSError):
        client.socket.sendall(data)
        client.socket.shutdown(socket.SHUT_WR)
        while client.socket.recv(1 << 16):
            pass


def test_a_request_cut_short_is_never_acted_on(single, kafka, topic):
    before = single.admin.topics()
    longer = topic + "-longer"
    requests = [
        *(wire.produce(topic, batch(b"a"), version=version) for version in (3, 8)),
        *(wire.metadata(longer, version=version, create=True) for version in (0, 1, 4, 9, 12)),
        wire.create_topic(longer),
        wire.delete_topic(longer),
        wire.delete_topic(topic),
    ]
    for whole in map(wire.encode, requests):
        for cut in range(len(whole)):
            with Connection(single.brokers) as client:
                client.socket.sendall(wire.framed(whole[:cut]))
                assert client.read_frame() is None, (whole, cut)
    assert single.admin.topics() == before
    assert kafka.write(topic, batch(b"first")).base_offset == 0


def test_a_write_with_bytes_left_over_is_not_acted_on(single, kafka, topic):
    send_and_leave(
        single.brokers, wire.framed(wire.encode(wire.produce(topic, batch(b"a"))) + b"!")
    )
    assert kafka.write(topic, batch(b"first")).base_offset == 0


@pytest.mark.parametrize("count", [-1, -(2**31), 100_000])
def test_an_absurd_number_of_partitions_is_refused(single, count):
    for request, each in [
        (wire.produce("log", b"", version=3), 8),
        (wire.fetch("log", version=4), 16),
    ]:
        head = wire.encode(request)[: -each - 4]
        body = head + struct.pack(">i", count) + bytes(each * max(count, 0))
        with Connection(single.brokers) as client:
            client.socket.sendall(wire.framed(body))
            assert client.read_frame() is None


def test_a_frame_over_the_limit_is_refused_by_its_length(kafka):
    kafka.socket.sendall(((100 << 20) + 1).to_bytes(4))
    assert kafka.read_frame() is None


def test_a_huge_request_that_holds_no_records_is_refused(kafka):
    kafka.send(wire.metadata(*(f"{n:0200}" for n in range(25_000))))
    assert kafka.read_frame() is None


@efforts
def test_garbage_changes_nothing(single, kafka, topic, effort):
    kafka.write(topic, batch(b"kept"))
    before = single.admin.topics()
    spoiled = batch(b"a")[:17] + b"junk" + batch(b"a")[21:]
    requests = [wire.encode(r) for r in [*reading_requests(topic), wire.produce(topic, spoiled)]]
    # Once mutated, it could be a valid request to create a topic.
    requests.remove(wire.encode(wire.metadata(topic)))
    mangled = st.builds(changed, st.sampled_from(requests), CHANGES, st.just(2))

    @settings(quick, max_examples=200 * effort)
    @given(st.binary(max_size=60) | (mangled | st.binary(max_size=60)).map(wire.framed))
    def check(data):
        send_and_leave(single.brokers, data)
        assert kafka.end(topic) == 1

    check()
    assert single.admin.topics() == before


def test_any_numbers_in_a_read_get_an_answer(kafka, topic):
    for _ in range(3):
        kafka.write(topic, batch(b"a"))

    @quick
    @given(integers(64), integers(32), integers(32), integers(32), integers(32), integers(32))
    def check(offset, partition, epoch, each, max_bytes, min_bytes):
        limits = {"each": each, "max_bytes": max_bytes, "min_bytes": min_bytes}
        for index, current in [(0, -1), (partition, epoch)]:
            found = kafka.read(topic, offset, partitions=[index], epoch=current, **limits)
            assert found.error_code in (0, 1, 3, 74, 75)
            if found.error_code == 0 and offset < 3:
                assert records_in(found)[0] == (offset, b"a")
        assert kafka.find(topic, offset).error_code in (0, 35)
        assert kafka.ask(wire.epoch_end(topic, epoch)).topics[0].partitions[0].error_code == 0

    check()


@efforts
def test_a_batch_with_a_good_checksum_is_refused_or_stored_readably(
    single, kafka, topic_name, effort
):
    single.create_topic(topic_name, fsync="never", segment_bytes=4096)
    records = [Record(0, 5 + n, b"key", b"value", [(b"name", None)]) for n in range(2)]
    sound = [
        bytes(encode_batch(records, compression=compression, **producer))
        for compression in COMPRESSIONS
        for producer in ({}, {"producer_id": 1, "producer_epoch": 0, "base_sequence": 0})
    ]

    @settings(quick, max_examples=200 * effort)
    @given(st.sampled_from(sound), CHANGES, integers(32))
    def check(data, changes, timeout_ms):
        data = changed(data, changes)
        data = data[:17] + crc32c(data[21:]).to_bytes(4) + data[21:]
        end = kafka.end(topic_name)
        outcome = kafka.write(topic_name, data, acks=1, timeout_ms=timeout_ms)
        if outcome.error_code:
            assert outcome.error_code in (10, 45, 47, 87)
            assert kafka.end(topic_name) == end
        else:
            assert kafka.read(topic_name, outcome.base_offset, each=0).error_code == 0
            assert kafka.find(topic_name, 7).error_code == 0

    check()
    single.nodes[0].restart()
    single.wait_healthy()


@efforts
def test_any_administration_gets_an_answer(make_cluster, effort):
    cluster = make_cluster(size=1)
    names = st.sampled_from(["log", "", "__groups", "missing"])
    keys = ["retention.ms", "retention.bytes", "segment.ms", "segment.bytes", "cleanup.policy"]
    keys += ["delete.retention.ms", "min.insync.replicas", "replicas", "replica_lag", "", "x" * 999]
    words = st.sampled_from(["", ",", "compact", "auto", "nan", "1e999", "9" * 5000, "\u00b2"])
    values = st.none() | words | integers(64).map(str) | st.text(max_size=9)
    change = st.fixed_dictionaries(
        {"config_operation": st.integers(-1, 4), "name": st.sampled_from(keys), "value": values}
    )

    with Broker(cluster.brokers) as broker:

        @settings(quick, max_examples=75 * effort)
        @given(names, st.lists(change, max_size=2), integers(32), integers(64))
        def check(name, changes, number, offset):
            resources = [{"resource_type": TOPIC, "resource_name": name, "configs": changes}]
            broker.ask(wire.build(IncrementalAlterConfigsRequest, 1, resources=resources))
            broker.configs(name)
            broker.grow(name, number, dry_run=number > 3)
            broker.trim(name, offset, number)
            broker.trim(name, offset)
            assert broker.produce("log", batch(b"a", timestamps=[abs(number)])).startswith("OK")
            assert broker.offset_at("log", -3).startswith("OK")

        check()
    cluster.wait_healthy()
