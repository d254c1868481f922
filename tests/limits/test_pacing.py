import asyncio
import time
from unittest.mock import patch

import uvloop

from tinylog_raft.net.loop_budget import LoopBudget


def test_slow_steps_keep_their_order_and_let_timers_fire_between_them():
    async def run():
        budget, events = LoopBudget(), []

        async def step(number):
            await budget.turn()
            events.append(number)
            time.sleep(0.05)

        async def tick():
            while True:
                await asyncio.sleep(0.001)
                events.append(None)

        ticking = asyncio.create_task(tick())
        early = [asyncio.create_task(step(number)) for number in range(6)]
        await early[1]
        await asyncio.gather(*early, step(6), step(7))
        ticking.cancel()
        return events

    events = uvloop.run(run())
    assert [event for event in events if event is not None] == list(range(8))
    assert "sss" not in "".join("t" if event is None else "s" for event in events)


def test_only_small_requests_get_overtime_and_only_once_in_a_slice():
    async def run():
        budget = LoopBudget()

        def admitted_at(now):
            with patch("tinylog_raft.net.loop_budget.monotonic", lambda: now):
                return budget.admits(100_000), budget.admits(100)

        return [admitted_at(now) for now in (1.0, 1.5, 1.505, 1.52, 2.0)]

    both, small, neither = (True, True), (False, True), (False, False)
    assert uvloop.run(run()) == [both, small, small, neither, neither]
