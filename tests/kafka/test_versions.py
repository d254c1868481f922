"""Every version that the node advertises."""

import struct

import pytest
from kafka.protocol.metadata import ApiVersionsResponse, FindCoordinatorRequest

from tests.kafka import wire
from tests.kafka.wire import batch, records_in

SERVED = {
    0: (0, 13),
    1: (4, 18),
    2: (1, 11),
    3: (0, 13),
    8: (2, 10),
    9: (1, 10),
    10: (0, 6),
    11: (0, 9),
    12: (0, 4),
    13: (0, 5),
    14: (0, 5),
    15: (0, 6),
    16: (0, 5),
    18: (0, 5),
    19: (2, 7),
    20: (1, 6),
    21: (0, 2),
    22: (0, 5),
    23: (2, 4),
    24: (0, 3),
    25: (0, 4),
    26: (0, 5),
    28: (0, 6),
    29: (1, 3),
    30: (1, 3),
    31: (1, 3),
    32: (1, 4),
    33: (0, 2),
    35: (1, 5),
    37: (0, 3),
    42: (0, 3),
    43: (0, 2),
    44: (0, 1),
    45: (0, 1),
    46: (0, 0),
    47: (0, 0),
    48: (0, 1),
    50: (0, 0),
    51: (0, 0),
    55: (0, 2),
    60: (0, 2),
    61: (0, 0),
    65: (0, 0),
    66: (0, 2),
    68: (0, 1),
    69: (0, 1),
    74: (0, 1),
    75: (0, 0),
}


def versions(key):
    return range(SERVED[key][0], SERVED[key][1] + 1)


def ranges(response):
    return {api.api_key: (api.min_version, api.max_version) for api in response.api_keys}


def test_api_versions(kafka):
    for version in versions(18):
        response = kafka.ask(wire.api_versions(version))
        assert (response.error_code, ranges(response)) == (0, SERVED)


def test_a_client_that_expects_another_node_is_told_to_start_over(single, kafka):
    def code(cluster_id, node_id):
        return kafka.ask(wire.api_versions(5, cluster_id=cluster_id, node_id=node_id)).error_code

    ours = single.admin.status()["cluster_id"]
    assert [code(ours, 1), code(ours, 2), code("other", 1)] == [0, 129, 129]
    assert [code(ours, -1), code(None, 1)] == [42, 42]


def test_a_too_new_api_versions_is_answered_in_version_0(kafka):
    kafka.socket.sendall(wire.framed(struct.pack(">hhih", 18, 99, 7, -1) + b"from the future"))
    response = ApiVersionsResponse.decode(kafka.read_frame(), version=0, header=True)
    assert (response.header.correlation_id, response.error_code) == (7, 35)
    assert ranges(response) == SERVED
    assert kafka.ask(wire.api_versions()).error_code == 0


@pytest.mark.parametrize(("key", "version"), [(0, 14), (1, 3), (1, 19), (3, -1), (27, 0), (-1, 0)])
def test_any_other_unserved_request_closes_the_connection(kafka, key, version):
    kafka.socket.sendall(wire.framed(struct.pack(">hhih", key, version, 1, -1) + bytes(40)))
    assert kafka.read_frame() is None


def test_produce(kafka, topic):
    for version in versions(0):
        key = topic if version < 13 else kafka.id_of(topic)
        outcome = kafka.write(key, batch(b"%d" % version), version=version)
        expected = (35, -1) if version < 3 else (0, version - 3)
        assert (outcome.error_code, outcome.base_offset) == expected
        refusal = kafka.write(key, batch(b"x"), version=version, partition=1)
        assert refusal.error_code == (35 if version < 3 else 3)
    assert records_in(kafka.read(topic)) == [(n - 3, b"%d" % n) for n in range(3, 14)]


def test_fetch(kafka, topic):
    kafka.write(topic, batch(b"a", b"b"))
    for version in versions(1):
        key = topic if version < 13 else kafka.id_of(topic)
        request = wire.fetch(key, version=version, partitions=(0, 1))
        found, missing = kafka.ask(request).responses[0].partitions
        assert records_in(found) == [(0, b"a"), (1, b"b")]
        assert (found.error_code, found.high_watermark, found.last_stable_offset) == (0, 2, 2)
        assert found.log_start_offset == (0 if version >= 5 else -1)
        assert found.preferred_read_replica == -1
        assert (missing.partition_index, missing.error_code) == (1, 3)


def test_list_offsets(kafka, topic):
    kafka.write(topic, batch(b"a", b"b", timestamps=[10, 20]))
    for version in versions(2):
        found = [kafka.find(topic, time, version=version) for time in (-2, -1, 15)]
        assert [(f.error_code, f.offset, f.timestamp) for f in found] == [
            (0, 0, -1),
            (0, 2, -1),
            (0, 1, 20),
        ]
        assert {f.leader_epoch for f in found} == {1 if version >= 4 else -1}


def test_metadata(single, kafka, topic):
    for version in versions(3):
        response = kafka.ask(wire.metadata(topic, "no/name", version=version))
        assert [f"{b.host}:{b.port}" for b in response.brokers] == single.addresses
        found, invalid = response.topics
        assert (found.name, found.error_code, invalid.error_code) == (topic, 0, 17)
        [partition] = found.partitions
        assert (partition.leader_id, partition.replica_nodes, partition.isr_nodes) == (1, [1], [1])
        assert partition.leader_epoch == (1 if version >= 7 else -1)
        assert bool(found.topic_id) == (version >= 10)
        assert response.cluster_id == (single.admin.status()["cluster_id"] if version > 1 else None)


def test_find_coordinator(kafka):
    def find(version, key, **fields):
        names = {"key": key} if version < 4 else {"coordinator_keys": [key, "other"]}
        response = kafka.ask(wire.build(FindCoordinatorRequest, version, **names, **fields))
        if version < 4:
            return response
        assert [found.key for found in response.coordinators] == [key, "other"]
        return response.coordinators[1]

    for version in versions(10):
        assert find(version, "g").node_id == 1
        if version:
            assert find(version, "t", key_type=1).node_id == 1


def test_create_and_delete_topics(single, kafka, topic_name):
    for create, delete in zip(versions(19), versions(20), strict=True):
        [made] = kafka.ask(wire.create_topic(topic_name, 2, 1, version=create)).topics
        assert made.error_code == 0
        assert len(single.admin.describe_topic(topic_name)["partitions"]) == 2
        for code in (0, 3):
            [outcome] = kafka.ask(wire.delete_topic(topic_name, version=delete)).responses
            assert (outcome.name, outcome.error_code) == (topic_name, code)


def test_init_producer_id(kafka):
    named = [kafka.ask(wire.init_producer_id(version=version)) for version in versions(22)]
    assert {(response.error_code, response.producer_epoch) for response in named} == {(0, 0)}
    assert len({response.producer_id for response in named}) == len(named)
    assert kafka.ask(wire.init_producer_id(transactional_id="")).error_code == 42


def test_offset_for_leader_epoch(kafka, topic):
    kafka.write(topic, batch(b"a"))
    for version in versions(23):
        [found] = kafka.ask(wire.epoch_end(topic, 1, version=version)).topics[0].partitions
        assert (found.error_code, found.leader_epoch, found.end_offset) == (0, 1, 1)
