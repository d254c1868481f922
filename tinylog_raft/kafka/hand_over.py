"""Holding back a refusal until a leader that is handing over has done so.

A client asks who leads as soon as it is refused. Told the old leader, it backs off twice.
"""

import asyncio
from collections.abc import Callable

from tinylog_raft.broker.broker import Broker
from tinylog_raft.replication.leader import Leader

_WAIT_S_MAX = 0.1  # The connection's later answers wait too.


def after_hand_over(broker: Broker, leader: Leader, then: Callable[[], None]) -> None:
    def finish() -> None:
        timer.cancel()
        del leader.watchers[check]
        then()

    def check() -> None:
        if not leader.is_transferring:
            finish()

    def give_up() -> None:
        finish()
        broker.end_turn()

    timer = asyncio.get_running_loop().call_later(_WAIT_S_MAX, give_up)
    leader.watchers[check] = None
