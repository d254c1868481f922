"""A run on three nodes with one fault that lasts. Clients must be served while it does.

The topic and the clients have their default settings. The clients never reconnect by chance, and
their timeouts are not scaled down, so only what the nodes tell them can move them to a new leader.
"""

import contextlib
import re
from collections.abc import Callable
from typing import NamedTuple
from unittest.mock import patch

from tests.simulation import connection, faults, group_clients
from tests.simulation.checker import require
from tests.simulation.clients import Consumer, IdempotentProducer
from tests.simulation.group_clients import Member, is_stable
from tinylog_raft.broker.status import status

RESUMES_WITHIN_S = 10.0
# A transaction writes to several partitions in turn, and each may wait for the sick replica once.
TRANSACTIONS_RESUME_WITHIN_S = 14.0
HOLDS_FOR_S = 8.0
GAP_MAX_S = (
    1.5  # Once service has resumed. It is below `replica_lag`, so no commit may wait that out.
)
CLIENT_TIMEOUT_S = 30.0
UNSERVED = "clients are served while one fault lasts"
UNNAMED = "status names the node that has the fault"

_POLL_S = 0.1


class Lasting(NamedTuple):
    begin: Callable
    said: str | None  # A pattern for the line of `status`, in which {} stands for the node's id.
    # A silent node keeps its connections open and answers nothing, so a client leaves it only after
    # a timeout of its own. That is scaled down, and added to the time that is allowed.
    is_silent: bool = False


def cut_both_ways(sim, node):
    sim.network.cut([node], None)


def cut_outward(sim, node):
    sim.network.block([node], None)


def cut_inward(sim, node):
    sim.network.block(None, [node])


def cut_from_one_node(sim, node):
    """It is both ways or one way. Either end may be named, since neither is more at fault."""
    other = sim.rng.choice([each for each in sim.nodes if each is not node])
    for ends in sim.rng.sample([([node], [other]), ([other], [node])], sim.rng.randint(1, 2)):
        sim.network.block(*ends)
    return other


def cut_of_records(sim, node):
    sim.network.cut([node], None, faults.RECORDS)


def slow_writes(sim, node):
    node.disk.write_delay_s = sim.rng.choice([0.02, 0.05, 0.1])


def slow_syncs(sim, node):
    node.sync_delay_s = sim.rng.choice([0.3, 0.6, 1.2])


def failing_syncs(sim, node):
    node.disk.failing_syncs = 1 << 30


def flapping_node(sim, node):
    faults.flap(sim, node, period_s=2.0)


def stepped_date(sim, node):
    node.date_error_s = sim.rng.choice([-1, 1]) * sim.rng.choice([3600.0, 9e8])


_DOWN = r"node {} at \S+ is down"
_UNREACHABLE = r"node {0} at \S+ is (down|running, but cannot reach)"
_BEHIND = r"without node {0}\b"
_UNSTEADY = r"node {0} at \S+ (keeps losing touch|is down|is running, but cannot reach)"
LASTING = {
    each.begin.__name__: each
    for each in (
        Lasting(faults.process_crash, _DOWN),
        Lasting(faults.clean_stop, _DOWN),
        Lasting(faults.power_loss, _DOWN, is_silent=True),
        Lasting(faults.pause, _DOWN, is_silent=True),  # A write that hangs does this too.
        Lasting(cut_both_ways, _DOWN),
        Lasting(cut_outward, _DOWN),
        Lasting(cut_inward, _UNREACHABLE),
        Lasting(cut_from_one_node, f"{_UNREACHABLE}|{_BEHIND}"),
        Lasting(cut_of_records, _BEHIND),
        Lasting(flapping_node, _UNSTEADY),
        Lasting(faults.lossy_node, _UNSTEADY),
        Lasting(slow_writes, r"node {} at \S+ has a disk that is far slower"),
        Lasting(slow_syncs, r"node {} at \S+ has a disk that is far slower"),
        Lasting(faults.hung_disk, r"node {} at \S+ has a disk that is stuck"),
        Lasting(faults.full_disk, r"node {} at \S+ its disk is full"),
        Lasting(failing_syncs, r"node {} at \S+ \S+ stopped"),
        Lasting(stepped_date, None),  # No rule depends on the date, so there is nothing to name.
    )
}


@contextlib.contextmanager
def _client_timeouts(fault):
    timeout_s = connection.REQUEST_TIMEOUT_S if fault.is_silent else CLIENT_TIMEOUT_S
    with (
        patch.object(connection, "REQUEST_TIMEOUT_S", timeout_s),
        patch.object(group_clients, "REQUEST_TIMEOUT_S", timeout_s),
    ):
        yield timeout_s


def plain_clients(sim):
    """Returns the clients, and the members among them."""
    members = [Member(sim, is_steady=True) for _ in range(2)]
    clients = [kind(sim, 0, is_steady=True) for kind in (IdempotentProducer, Consumer)]
    sim.run_until(lambda: is_stable(sim, members), "a stable group")
    return [*clients, *members], members


def run(sim, kind, choose_node, begin_load, has_transactions):
    """Returns the load. The fault is still there."""
    fault = LASTING[kind]
    with _client_timeouts(fault) as timeout_s:
        sim.write_timeout_s = timeout_s
        clients = (load := begin_load()).served
        sim.run_until(lambda: all(client.successes for client in clients), "a first success")
        sim.run(sim.rng.random())
        node = choose_node()
        other = fault.begin(sim, node)
        at_fault = [node, other] if other in sim.nodes else [node]
        allowed_s = TRANSACTIONS_RESUME_WITHIN_S if has_transactions else RESUMES_WITHIN_S
        _watch(sim, clients, allowed_s + fault.is_silent * timeout_s)
        if fault.said:
            _require_named(sim, fault.said, at_fault)
    return load


def _watch(sim, clients, allowed_s):
    began = sim.clock.now
    last = {client: (client.successes, began) for client in clients}
    while (elapsed_s := sim.clock.now - began) < allowed_s + HOLDS_FOR_S:
        for client, (successes, at) in last.items():
            if client.successes > successes:
                last[client] = client.successes, sim.clock.now
            elif elapsed_s >= allowed_s:
                gap_s = sim.clock.now - at
                detail = f"none for {gap_s:.1f} s, {elapsed_s:.1f} s into the fault"
                require(gap_s <= GAP_MAX_S, UNSERVED, type(client).__name__, detail)
        sim.run(_POLL_S)


def _require_named(sim, said, at_fault):
    pattern = "|".join(said.format(node.id) for node in at_fault)
    for node in sim.nodes:
        if node not in at_fault:
            problems = status(node.core)["problems"]
            require(any(re.search(pattern, line) for line in problems), UNNAMED, problems)
