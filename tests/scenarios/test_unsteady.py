"""Nodes that keep stalling commits, though never for long enough to be dropped."""

import pytest

from tests.scenarios.stage import Stage, in_both_modes
from tests.scenarios.test_slow_disks import is_out, is_slow
from tests.simulation import faults
from tests.simulation.checker import require
from tinylog_raft.broker.status import status
from tinylog_raft.core.link_check import WINDOW_S
from tinylog_raft.core.messages import Heartbeat

STEPS_ASIDE = "an unsteady node neither leads nor is waited for"
NOT_BLAMED = "a node whose network is steady keeps its roles"


def begin(seed, commit="isr"):
    sim = Stage(seed, nodes=3, commit=commit)
    sim.run(0.5)
    return sim, *sim.replicas()


def flapping(sim, node):
    faults.flap(sim, node, 2.0)


def pausing(sim, node):
    def pause(heals):
        if sim.heals == heals:
            node.pause()
            sim.clock.after(2, node.resume)
            sim.clock.after(4, pause, heals)

    pause(sim.heals)


def require_nobody_is_blamed(sim, seconds):
    running = lambda: (node for node in sim.nodes if node.core)  # noqa: E731
    require(not sim.clock.run(seconds, lambda: any(map(is_slow, running()))), NOT_BLAMED)


@in_both_modes
@pytest.mark.parametrize("fault", [faults.lossy_node, flapping, pausing])
def test_an_unsteady_node_steps_aside_until_it_is_steady(seed, commit, fault):
    sim, a, b, _ = begin(seed, commit)
    sim.move_controller(a)
    fault(sim, a)
    require(sim.clock.run(15, lambda: is_out(sim, a) and is_slow(a)), STEPS_ASIDE)
    require(not sim.clock.run(12, lambda: not is_out(sim, a)), STEPS_ASIDE)
    assert sim.controller() is not a
    line = f"{a.address} keeps losing touch"
    sim.run_until(lambda: line in str(status(b.core)["problems"]), "status to name it", within=4)
    sim.heal()
    sim.run_until(lambda: sim.leader() is a, "the preferred leader", within=WINDOW_S + 8)


def test_a_lossy_node_is_found_though_chance_spares_most_of_what_it_sends(seed):
    sim, a, _, _ = begin(seed)
    for ends in (None, [a]), ([a], None), (None, [a]):
        lost = sim.network.block(*ends, Heartbeat)
        sim.run(0.3)
        lost.lift()
        sim.run(0.6)
    require(sim.clock.run(1, lambda: is_slow(a)), STEPS_ASIDE)


def test_one_outage_is_not_held_against_a_node(seed):
    sim, a, _, _ = begin(seed)
    sim.isolate(a)
    sim.run(3)
    sim.heal()
    require_nobody_is_blamed(sim, 3)


def test_restarts_are_not_held_against_a_node(seed):
    sim, a, _, _ = begin(seed)
    for _ in range(2):
        a.crash()
        sim.run(2)
        a.start()
        require_nobody_is_blamed(sim, 2)


@pytest.mark.parametrize("busy", [1, 2])
def test_a_busy_node_is_not_unsteady_and_blames_no_other(seed, busy):
    """Its heartbeats leave late, and it reads those of the others late."""
    sim, *nodes = begin(seed)
    for _ in range(10):
        for node in nodes[:busy]:
            node.pause()
        require_nobody_is_blamed(sim, 0.8)
        sim.heal()
        require_nobody_is_blamed(sim, 0.4)


def test_nobody_is_blamed_if_every_link_flaps(seed):
    sim, *nodes = begin(seed)
    for node in nodes:
        faults.flap(sim, node, 0.6)
    require_nobody_is_blamed(sim, 10)


def test_nobody_is_blamed_for_one_link_that_flaps(seed):
    """Either end could be at fault."""
    sim, a, b, _ = begin(seed)
    for _ in range(6):
        sim.network.cut([a], [b])
        require_nobody_is_blamed(sim, 0.6)
        sim.heal()
        require_nobody_is_blamed(sim, 0.6)


def test_a_partition_is_not_handed_to_a_node_that_was_just_down(seed):
    """It was in the ISR all along, and has had no time to show that it is well."""
    sim, a, b, _ = begin(seed)
    sim.move_controller(b)
    a.crash()
    sim.wait_for_leader(b)
    a.start()
    sim.run_until(lambda: a.id in sim.partition().isr, "A to rejoin")
    sim.isolate(a)
    sim.run(2.3)
    sim.heal()
    require(not sim.clock.run(2, lambda: sim.leader() is a), "a node that was down must settle")
