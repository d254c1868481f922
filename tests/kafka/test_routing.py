"""Topic ids, and the leader that a refusal names (KIP-951)."""

import pytest

from tests.kafka import wire
from tests.kafka.wire import Connection, batch, records_in
from tinylog_raft.testing.waiting import wait_for


def test_the_id_of_a_deleted_topic_does_not_name_its_successor(single, kafka, topic):
    def codes(key):
        written = kafka.write(key, batch(b"a"), version=13)
        return written.error_code, kafka.read(key, version=13).error_code

    old = kafka.id_of(topic)
    assert codes(old) == (0, 0)
    single.admin.delete_topic(topic)
    assert codes(old) == (100, 100)
    single.create_topic(topic)
    assert codes(old) == (100, 100)
    assert codes(kafka.id_of(topic)) == (0, 0)
    assert records_in(kafka.read(topic)) == [(0, b"a")]


@pytest.mark.parametrize("size", [0, 57, 58, 59, 16_310, 16_311, 16_312, 3 << 20])
def test_a_batch_may_have_a_length_of_any_width(kafka, topic, size):
    assert kafka.write(topic, batch(bytes(size)), version=12).base_offset == 0
    assert records_in(kafka.read(topic, version=12)) == [(0, bytes(size))]


def test_a_refusal_names_the_leader(shared_cluster, topic_name):
    shared_cluster.create_topic(topic_name)
    leader = shared_cluster.leader(topic_name)
    node_id, epoch = map(shared_cluster.partition(topic_name).get, ("leader", "epoch"))

    def told(response, partition):
        named = partition.current_leader
        endpoints = [(e.node_id, f"{e.host}:{e.port}") for e in response.node_endpoints]
        return partition.error_code, named.leader_id, named.leader_epoch, endpoints

    expected = node_id, epoch, [(node_id, leader.address)]
    with Connection(shared_cluster.followers(topic_name)[0].address) as kafka:
        topic_id = wait_for(lambda: kafka.id_of(topic_name), "the follower to know the topic")
        for key, version in (topic_name, 10), (topic_id, 13):
            response = kafka.ask(wire.produce(key, batch(b"a"), version=version))
            assert told(response, response.responses[0].partition_responses[0]) == (6, *expected)
        for asked, code in (epoch, 6), (epoch - 1, 74):
            response = kafka.ask(wire.fetch(topic_id, version=16, epoch=asked))
            assert told(response, response.responses[0].partitions[0]) == (code, *expected)
        assert kafka.write(topic_name, batch(b"a"), version=9).error_code == 6
        assert kafka.read(topic_id, version=15).error_code == 6


def test_a_flexible_request_that_is_cut_short_closes_its_connection(single, kafka, topic):
    for request, optional in [
        (wire.produce(topic, batch(b"a"), version=9), 0),
        (wire.produce(kafka.id_of(topic), batch(b"a"), version=13), 0),
        (wire.fetch(topic, version=12), 3),  # Nothing after its topics is read.
    ]:
        body = wire.encode(request)
        for size in range(14, len(body) - optional, 3):
            with Connection(single.brokers) as connection:
                connection.socket.sendall(wire.framed(body[:size]))
                assert connection.read_frame() is None
    assert kafka.end(topic) == 0
