"""A leader takes only so much that its followers have not copied."""

import pytest

from tests.cluster.clients import topic_led_by
from tests.http.calls import call
from tests.kafka import wire
from tests.kafka.wire import Connection, batch
from tests.limits.capped import MIB, answer_to, cap
from tests.limits.exact import batch_of_size
from tinylog_raft.testing.waiting import wait_for

NOT_ENOUGH_REPLICAS = 19
TIMED_OUT_AFTER_APPEND = 20
# A write that waits for its commit gives up at once, and stays in the log.
IMPATIENT = {"acks": 1, "timeout_ms": 1}


@pytest.mark.long
def test_writes_wait_and_then_are_refused_while_a_follower_holds_up_the_commit(make_cluster):
    cluster = cap(make_cluster())
    leader = cluster.controller()
    topic = topic_led_by(cluster, leader, "behind", replica_lag="10m", fsync="never")
    large, small = batch_of_size(8 * MIB), batch(b"a")

    def codes(*batches):
        writes = [wire.produce(topic, each, **IMPATIENT) for each in batches]
        with Connection(leader.address) as kafka:
            kafka.send(*writes)
            answers = [kafka.receive(write) for write in writes]
        return {answer.responses[0].partition_responses[0].error_code for answer in answers}

    wait_for(lambda: len(cluster.partition(topic)["isr"]) == 3, "all replicas in sync")
    follower = cluster.followers(topic)[0]
    follower.pause()

    assert codes(*[large] * 4) == {0}
    assert codes(small) == {TIMED_OUT_AFTER_APPEND}
    # With acks=0, a write that has waited in vain ends the connection.
    unasked = wire.encode(wire.produce(topic, small, acks=0, timeout_ms=1))
    assert answer_to(leader.address, unasked) is None

    rest = [large] * 27 + [batch_of_size(8 * MIB - 2 * len(small))]
    for at in range(0, len(rest), 7):
        assert codes(*rest[at : at + 7]) == {TIMED_OUT_AFTER_APPEND}
    # Exactly 256 MiB are uncommitted, and the write that passes the limit is the last one taken.
    assert codes(small) == {TIMED_OUT_AFTER_APPEND}
    assert codes(small) == {NOT_ENOUGH_REPLICAS}
    status, refusal = call(leader.address, "POST", f"/v1/topics/{topic}/records", b"a")
    assert (status, "far behind" in refusal["message"]) == (503, True)

    follower.resume()
    taken = 4 + 2 + len(rest) + 1
    wait_for(lambda: cluster.partition(topic)["high_watermark"] == taken, "the commit")
    with Connection(leader.address) as kafka:
        assert kafka.write(topic, small, **IMPATIENT).base_offset == taken
    cluster.admin.delete_topic(topic)
