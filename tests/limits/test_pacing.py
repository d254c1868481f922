import asyncio
import time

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
