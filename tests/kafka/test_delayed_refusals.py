"""Produce responses that the core delays. The cluster is simulated, so that it can be held."""

import gc
import struct
from unittest.mock import Mock

import pytest

from tests.kafka import wire
from tests.scenarios.stage import in_both_modes
from tests.scenarios.test_client_api import numbered, replaced_unawares, stuck_transfer
from tests.simulation.cluster import TOPIC, make_batch
from tinylog_raft.broker.metrics import Metrics
from tinylog_raft.kafka import produce
from tinylog_raft.kafka.replies import Reply
from tinylog_raft.kafka.retry_tracker import RetryTracker
from tinylog_raft.protocol.codes import Code


def send_produce(node, batch, retries=None):
    """Returns a function that gives the answer's error code, or None while there is no answer."""
    connection = Mock(retries=retries or RetryTracker())
    connection.broker.partitions, connection.broker.metrics = node.core.partitions, Metrics()
    frame = bytearray(wire.encode(wire.produce(TOPIC, batch.data, version=3)))
    body_at = 10 + max(struct.unpack_from(">h", frame, 8)[0], 0)
    reply = Reply(1, len(frame))
    node.step(produce.handle, connection, reply, 3, memoryview(frame), body_at)
    assert connection.answer.called or connection.keep.called, "a delayed refusal is counted"
    gc.collect()
    frame.clear()  # Raises if an answer that waits has kept the request.

    def code():
        if not connection.answer.called:
            return None
        _, (answer,), _ = connection.answer.call_args.args
        return struct.unpack_from(">ih", answer, answer.index(TOPIC.encode()) + len(TOPIC) + 4)[1]

    return code


def test_produce_is_refused_only_once_the_transfer_is_over():
    sim, a, b, barrier = stuck_transfer(0)
    code = send_produce(b, make_batch([b"late"]))
    assert code() is None
    barrier.release()
    sim.run_until(code, "the answer")
    assert (code(), sim.leader()) == (Code.NOT_LEADER_OR_FOLLOWER, a)


def test_the_batch_behind_a_held_refusal_is_not_told_of_a_gap():
    sim, _, b, _ = stuck_transfer(0)
    retries = RetryTracker()
    first, second = (send_produce(b, numbered(sequence), retries) for sequence in range(2))
    sim.run_until(lambda: first() and second(), "the answers")
    assert first() == second() == Code.NOT_LEADER_OR_FOLLOWER


@in_both_modes
@pytest.mark.parametrize("known_batches", [0, 1])
def test_only_the_real_leader_tells_a_kafka_producer_of_a_gap(commit, known_batches):
    sim, a, b = replaced_unawares(0, commit, known_batches)
    stale, real = send_produce(a, numbered(known_batches + 1)), send_produce(b, numbered(99))
    sim.run_until(lambda: stale() and real(), "the answers")
    assert (stale(), real()) == (Code.NOT_ENOUGH_REPLICAS, Code.OUT_OF_ORDER_SEQUENCE_NUMBER)


def test_the_batch_behind_an_unconfirmed_gap_is_not_told_of_a_gap():
    sim, a, _ = replaced_unawares(0)
    retries = RetryTracker()
    first = send_produce(a, numbered(2), retries)
    sim.run_until(first, "the answer")
    sim.heal()
    sim.wait_for_leader(a)
    second = send_produce(a, numbered(3), retries)
    sim.run_until(second, "the answer")
    assert first() == second() == Code.NOT_ENOUGH_REPLICAS
