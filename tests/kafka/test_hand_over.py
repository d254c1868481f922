"""Answers that wait for a change of leader. The cluster is simulated, so that it can be held."""

import asyncio
import struct
from unittest.mock import AsyncMock, Mock

import pytest

from tests.simulation.cluster import TOPIC, make_batch
from tests.stories.stage import Stage
from tinylog_raft.kafka import codes, produce, topics
from tinylog_raft.kafka.hand_over import after_hand_over
from tinylog_raft.kafka.refusals import Refusals
from tinylog_raft.kafka.replies import Reply
from tinylog_raft.service.messages import Propose
from tinylog_raft.service.meters import Meters


def stuck_hand_over():
    """From B to A, until the network is healed."""
    sim = Stage(0)
    a, b, _ = sim.replicas()
    sim.fail_over(to=b)
    sim.wait_for_isr(*sim.replicas())
    sim.network.block([b], None, Propose)
    sim.run_until(lambda: sim.leadership(b).is_handing_over, "B to drain")
    return sim, a, b


def test_produce_is_refused_only_once_the_leader_has_handed_over():
    sim, a, b = stuck_hand_over()
    connection = Mock(refusals=Refusals())
    connection.service.core, connection.service.meters = b.core, Meters()
    name, records = TOPIC.encode(), make_batch([b"late"]).data
    options = struct.pack(">hhiih", -1, -1, 1000, 1, len(name))
    frame = bytearray(options + name + struct.pack(">iii", 1, 0, len(records)) + records)

    async def write():
        produce.handle(connection, Reply(1, len(frame)), 3, memoryview(frame), 0, is_allowed=True)
        connection.answer.assert_not_called()
        sim.heal()
        sim.run_until(lambda: sim.leadership(a) and not sim.leadership(b), "A to lead")
        _, (answer,), _ = connection.answer.call_args.args
        return struct.unpack_from(">ih", answer, answer.index(name) + len(name) + 4)

    assert asyncio.run(write()) == (0, codes.NOT_LEADER_OR_FOLLOWER)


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
    sim.hold_standings(*sim.replicas())
    sim.fence()
    sleep = AsyncMock()
    monkeypatch.setattr(topics.asyncio, "sleep", sleep)
    served = topics.Topics(sim.controller().core, AsyncMock(), auto_create=False)
    asyncio.run(served._outwait_failover())
    sleep.assert_awaited()
    sleep.reset_mock()
    asyncio.run(served._outwait_failover())
    sleep.assert_not_awaited()
