"""Large compressed batches are checked on other threads, and no client can tell."""

import random
from concurrent.futures import Future

import pytest

from tests.kafka import wire
from tests.kafka.wire import batch, records_in
from tinylog_raft.broker.batch_checks import LARGE_BYTES, checked_header
from tinylog_raft.records.batch import HEADER_BYTES, read_header, seal
from tinylog_raft.records.compression import GZIP, compress
from tinylog_raft.testing.waiting import wait_for

VALUE = random.Random(0).randbytes(2 * LARGE_BYTES)


def large(number, cut=0, **fields):
    plain = batch(b"%d" % number + VALUE)
    body = bytes(compress(GZIP, plain[HEADER_BYTES : len(plain) - cut]))
    return bytes(seal(read_header(plain)._replace(attributes=GZIP, **fields), body))


def test_pipelined_batches_keep_their_order_and_a_bad_one_is_refused(kafka, topic):
    sent = [large(0), batch(b"1"), large(2, cut=1), large(3), batch(b"4")]
    requests = [wire.produce(topic, data) for data in sent]
    kafka.send(*requests)
    answers = [kafka.receive(each).responses[0].partition_responses[0] for each in requests]
    assert [(each.error_code, each.base_offset) for each in answers] == [
        (0, 0),
        (0, 1),
        (87, -1),
        (0, 2),
        (0, 3),
    ]
    assert "malformed" in answers[2].error_message
    assert [value[:1] for _, value in records_in(kafka.read(topic))] == [b"0", b"1", b"3", b"4"]


def test_the_check_corrects_the_stored_header(kafka, topic):
    assert kafka.write(topic, large(0, max_timestamp=-1)).error_code == 0
    assert kafka.find(topic, 1000).offset == 0
    assert records_in(kafka.read(topic)) == [(0, b"0" + VALUE)]


@pytest.mark.parametrize("count", [1, 5])
def test_batches_with_acks_0_are_written_though_the_client_has_left(single, kafka, topic, count):
    with wire.Connection(single.nodes[0].address) as leaving:
        leaving.send(*(wire.produce(topic, large(number), acks=0) for number in range(count)))
    found = [records_in(kafka.read(topic, offset, max_wait_ms=30_000)) for offset in range(count)]
    assert [each[0][1][:1] for each in found] == [b"%d" % number for number in range(count)]


def test_the_event_loop_does_not_wait_for_a_check_that_is_still_queued():
    queued = Future()
    assert checked_header(queued) is None
    assert queued.cancelled()


@pytest.mark.long
def test_a_batch_that_waits_for_its_commit_does_not_count_as_memory(cluster):
    """A connection may have 64 MiB unanswered. If the copies counted too, it would stop at half."""
    cluster.create_topic("waiting", 1, 3, replica_lag="10m")
    leader, size = cluster.leader("waiting"), 48 << 20
    frozen = next(node for node in cluster.nodes if node not in (leader, cluster.controller()))
    with wire.Connection(leader.address) as kafka:
        assert kafka.write("waiting", batch(b"first")).error_code == 0
        frozen.pause()
        kafka.send(*[wire.produce("waiting", large(0))] * (size // len(VALUE)))
        wait_for(lambda: leader.segments("waiting")[0].stat().st_size > size, "every batch")
        frozen.resume()
