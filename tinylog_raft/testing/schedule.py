"""The kinds of fault in a verify run, and the order in which they come."""

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tinylog_raft.testing import data_faults, faults, network_faults
from tinylog_raft.testing.injection import Injection

HOLD_S = 6.0  # This is longer than any timer by which the cluster notices a fault.
LONG_HOLD_S = 15.0  # This is for faults that do their harm gradually or again and again.


@dataclass(frozen=True, slots=True)
class Kind:
    inject: Callable[[Injection], None]
    nodes_min: int = 1
    hold_s: float = HOLD_S  # A measured fault that can be undone lasts at least this long.
    stops_service: bool = False  # The cluster cannot be expected to serve until it is undone.
    is_silent: bool = False  # Clients hear nothing from the node, and wait for their own timeout.


KINDS = [
    Kind(faults.kill_one),
    Kind(faults.kill_several, nodes_min=2, stops_service=True),
    Kind(faults.kill_all, stops_service=True),
    Kind(faults.terminate),
    Kind(faults.pause, is_silent=True),
    Kind(faults.hang_syncs),
    Kind(faults.slow_disk, hold_s=LONG_HOLD_S),
    Kind(faults.step_date),
    Kind(network_faults.isolate, is_silent=True),
    Kind(network_faults.cut_from_peers, nodes_min=2),
    Kind(network_faults.cut_outward, nodes_min=2),
    Kind(network_faults.cut_inward, nodes_min=2),
    Kind(network_faults.cut_from_controller, nodes_min=2),
    Kind(network_faults.cut_from_clients, stops_service=True),
    Kind(network_faults.split, nodes_min=2),
    Kind(network_faults.isolate_then_kill, nodes_min=2, stops_service=True),
    Kind(network_faults.flap, nodes_min=2, hold_s=LONG_HOLD_S),
    Kind(network_faults.lose_packets, nodes_min=2, hold_s=LONG_HOLD_S),
    Kind(data_faults.lose_tail, nodes_min=2),
    Kind(data_faults.flip_bit, nodes_min=2),
    Kind(data_faults.replace),
    Kind(data_faults.wipe, nodes_min=3),
]


@dataclass(frozen=True, slots=True)
class Turn:
    kind: Kind
    is_measured: bool
    # Each fault has its own random stream, so that what it finds cannot change the later faults.
    seed: float = 0.0
    then_settle: bool = True  # Otherwise the next fault may hit a cluster that is still recovering.


def schedule(nodes: int, fsync: str, seed: int) -> Iterator[Turn]:
    """Yield turns without end, in rounds that have each kind once measured and once brief.

    They come in runs of three of either sort, so that brief faults can overlap.
    """
    kinds = [
        kind
        for kind in KINDS
        if nodes >= kind.nodes_min and (kind.inject, fsync) != (data_faults.lose_tail, "always")
    ]
    rng = random.Random(seed)
    while True:
        brief, measured = rng.sample(kinds, len(kinds)), rng.sample(kinds, len(kinds))
        for at in range(0, len(kinds), 3):
            for kind in brief[at : at + 3]:
                yield Turn(kind, False, rng.random(), then_settle=rng.random() < 0.4)
            for kind in measured[at : at + 3]:
                yield Turn(kind, True, rng.random())


def schedule_for_transactions(
    nodes: int, fsync: str, seed: int, checkpoint: Kind
) -> Iterator[Turn]:
    """Yield brief turns only. Every other one is a kill, a pause or `checkpoint`."""
    rng = random.Random(seed)
    brief = (turn for turn in schedule(nodes, fsync, seed) if not turn.is_measured)
    basic = faults.kill_one, faults.pause
    for inject in itertools.cycle([*basic, checkpoint.inject, *basic]):
        yield Turn(Kind(inject), False, rng.random())
        yield next(brief)
