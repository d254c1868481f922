"""Answers that wait for a change of leader. The cluster is simulated, so that it can be held."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from tests.stories.stage import Stage
from tinylog_raft.kafka import topics
from tinylog_raft.kafka.hand_over import after_hand_over
from tinylog_raft.service.messages import Propose


@pytest.mark.parametrize("ending", ["handed over", "stopped", "stuck"])
def test_a_refusal_is_held_until_the_hand_over_ends_somehow(ending):
    sim = Stage(0)
    a, b, _ = sim.replicas()
    sim.fail_over(to=b)
    sim.wait_for_isr(*sim.replicas())
    sim.network.block([b], None, Propose)
    leader = sim.leadership(b)
    sim.run_until(lambda: leader.is_handing_over, "B to drain")
    refuse = Mock()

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
