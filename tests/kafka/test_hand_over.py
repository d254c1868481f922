"""Answers that wait for a change of leader. The cluster is simulated, so that it can be held."""

import asyncio
import gc
import struct
from unittest.mock import AsyncMock, Mock

import pytest

from tests.scenarios.stage import Stage, in_both_modes
from tests.simulation.cluster import TOPIC, make_batch
from tinylog_raft.broker.metrics import Metrics
from tinylog_raft.broker.records import LedPartition
from tinylog_raft.core.messages import Propose
from tinylog_raft.errors import NotEnoughReplicasError, OutOfSequenceError
from tinylog_raft.kafka import produce, topics
from tinylog_raft.kafka.hand_over import after_hand_over
from tinylog_raft.kafka.replies import Reply
from tinylog_raft.kafka.retry_tracker import RetryTracker
from tinylog_raft.protocol.codes import Code, code_of


def stuck_hand_over():
    """From B to A, until the network is healed."""
    sim = Stage(0)
    a, b, _ = sim.replicas()
    sim.fail_over(to=b)
    sim.wait_for_isr(*sim.replicas())
    sim.network.block([b], None, Propose)
    sim.run_until(lambda: sim.leadership(b).is_transferring, "B to drain")
    return sim, a, b


def send_produce(node, batch, refusals=None):
    """Returns a function that gives the answer's error code, or None while there is no answer."""
    connection = Mock(retries=refusals or RetryTracker())
    connection.broker.core, connection.broker.metrics = node.core, Metrics()
    name = TOPIC.encode()
    options = struct.pack(">hhiih", -1, -1, 1000, 1, len(name))
    frame = bytearray(options + name + struct.pack(">iii", 1, 0, len(batch.data)) + batch.data)
    node.step(produce.handle, connection, Reply(1, len(frame)), 3, memoryview(frame), 0, True)
    gc.collect()
    frame.clear()  # Raises if an answer that waits has kept the request.

    def code():
        if not connection.answer.called:
            return None
        _, (answer,), _ = connection.answer.call_args.args
        return struct.unpack_from(">ih", answer, answer.index(name) + len(name) + 4)[1]

    return code


def test_produce_is_refused_only_once_the_leader_has_handed_over():
    sim, a, b = stuck_hand_over()

    async def write():
        code = send_produce(b, make_batch([b"late"]))
        assert code() is None
        sim.heal()
        sim.run_until(lambda: sim.leadership(a) and not sim.leadership(b), "A to lead")
        return code()

    assert asyncio.run(write()) == Code.NOT_LEADER_OR_FOLLOWER


def replaced_unawares(commit, known_batches):
    """A still thinks that it leads, and B has taken a batch since. Also returns the next batch."""
    sim = Stage(0, commit=commit)
    a, b, _ = sim.replicas()
    batches = [make_batch([b"%d" % n], 7, n) for n in range(known_batches + 2)]
    for batch in batches[:known_batches]:
        sim.commit_everywhere(batch)
    sim.isolate(a)
    sim.wait_for_leader(b)
    sim.alter(replica_lag=200)
    sim.commit(batches[-2])
    assert sim.leadership(a)
    return sim, a, b, batches[-1]


@in_both_modes
@pytest.mark.parametrize("known_batches", [0, 1])
def test_only_the_real_leader_tells_a_kafka_producer_of_a_gap(commit, known_batches):
    sim, a, b, following = replaced_unawares(commit, known_batches)
    stale, real = send_produce(a, following), send_produce(b, make_batch([b"far"], 7, 99))
    sim.run_until(lambda: stale() and real(), "the answers")
    assert stale() == code_of(NotEnoughReplicasError())
    assert real() == code_of(OutOfSequenceError())


def test_the_batch_behind_an_unconfirmed_gap_is_not_told_of_a_gap():
    sim, a, _, following = replaced_unawares("isr", known_batches=1)
    refusals = RetryTracker()
    first = send_produce(a, following, refusals)
    sim.run_until(first, "the answer")
    sim.heal()
    sim.wait_for_leader(a)
    second = send_produce(a, make_batch([b"behind"], 7, following.sequence + 1), refusals)
    sim.run_until(second, "the answer")
    assert first() == second() == code_of(NotEnoughReplicasError())


@in_both_modes
@pytest.mark.parametrize("expect_offset", [None, 2])
def test_only_the_real_leader_tells_an_http_producer_of_a_gap(commit, expect_offset):
    sim, a, b, following = replaced_unawares(commit, known_batches=1)

    async def error_from(node, batch):
        led = LedPartition(Mock(core=node.core, has_ended=False), TOPIC, 0)
        writing = asyncio.create_task(led.append(memoryview(bytearray(batch.data)), expect_offset))
        await asyncio.sleep(0)
        sim.run(10)
        await asyncio.wait([writing], timeout=30)
        return writing.exception()

    assert isinstance(asyncio.run(error_from(a, following)), NotEnoughReplicasError)
    assert isinstance(asyncio.run(error_from(b, make_batch([b"far"], 7, 99))), OutOfSequenceError)


@pytest.mark.parametrize("ending", ["handed over", "stopped", "stuck"])
def test_a_refusal_is_held_until_the_hand_over_ends_somehow(ending):
    sim, a, b = stuck_hand_over()
    leader, refuse = sim.leadership(b), Mock()

    async def hold():
        told = asyncio.Event()
        refuse.side_effect = told.set
        after_hand_over(Mock(), leader, refuse)
        sim.run(0.3)
        assert not told.is_set()
        if ending == "handed over":
            sim.heal()
            sim.run_until(lambda: sim.leadership(a) and not sim.leadership(b), "A to lead")
        elif ending == "stopped":
            b.core.begin_stopping()
        assert told.is_set() == (ending != "stuck")
        await told.wait()

    asyncio.run(hold())
    assert refuse.call_count == 1
    assert not leader.watchers


def test_metadata_waits_for_a_stuck_election_only_once(monkeypatch):
    sim = Stage(0, commit="majority")
    sim.hold_log_end_reports(*sim.replicas())
    sim.fence()
    sleep = AsyncMock()
    monkeypatch.setattr(topics.asyncio, "sleep", sleep)
    served = topics.Topics(sim.controller().core, AsyncMock(), auto_create=False)
    asyncio.run(served._outwait_failover())
    sleep.assert_awaited()
    sleep.reset_mock()
    asyncio.run(served._outwait_failover())
    sleep.assert_not_awaited()
