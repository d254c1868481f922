"""The leader elections that an operator asks for."""

import asyncio
from collections.abc import Callable

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.broker.broker import Broker
from tinylog_raft.core.api import recovery_plan
from tinylog_raft.metadata.commands import Appoint
from tinylog_raft.metadata.state import ClusterState, Partition
from tinylog_raft.net.loop_budget import LoopBudget

_POLL_S = 0.1
_TRANSFER_WAIT_S = 10.0
_CLEAN_ELECTION_WAIT_S = 2.0


async def elect_preferred(
    broker: Broker, admin: ClusterAdmin, ids: list[int], wait_s: float
) -> None:
    """Wait until each partition is led by its first replica, if that one is in sync.

    A leader transfers its leadership by itself, because only it can finish its writes first.
    """

    def is_due(partition: Partition) -> bool:
        is_ready = _is_ready(broker.cluster.state, partition)
        return is_ready and partition.leader != partition.replicas[0]

    await _wait_while(broker, ids, is_due, min(wait_s, _TRANSFER_WAIT_S))
    await admin.spread(admin.applied_index)


def _is_ready(state: ClusterState, partition: Partition) -> bool:
    return partition.replicas[0] in partition.isr and state.is_up(partition.replicas[0])


async def elect_unclean(
    broker: Broker, admin: ClusterAdmin, ids: list[int], budget: LoopBudget
) -> None:
    """Give each partition that stays without a leader the one that `topic recover` would offer."""
    ids = await _wait_while(broker, ids, lambda p: p.leader is None, _CLEAN_ELECTION_WAIT_S)
    reports, appointments = await admin.reports(ids), []
    for key in ids:
        await budget.yield_if_spent()
        if partition := broker.cluster.state.partitions.get(key):
            steps = recovery_plan.plan(partition, reports.get(key, {}))
            appointments += [action for _, action in steps if isinstance(action, Appoint)]
    await admin.change_all(appointments)


async def _wait_while(
    broker: Broker, ids: list[int], holds: Callable[[Partition], bool], seconds: float
) -> list[int]:
    """Return the partitions for which it still holds."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    while True:
        partitions = broker.cluster.state.partitions
        ids = [key for key in ids if (found := partitions.get(key)) and holds(found)]
        if not ids or loop.time() >= deadline:
            return ids
        await asyncio.sleep(_POLL_S)
