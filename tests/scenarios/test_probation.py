"""Followers that drop out of the ISR again and again."""

from tests.scenarios.stage import Stage
from tests.simulation.checker import require
from tinylog_raft.replication.probation import FIRST_S, FORGOTTEN_AFTER_S


def begin(seed):
    sim = Stage(seed, replica_lag=1000)
    return sim, *sim.replicas()


def drop(sim, follower):
    """Cut it off until it is dropped, and return the time that it then takes to rejoin."""
    barriers = sim.cut_records(follower)
    sim.commit(b"waits for the drop")
    sim.run_until(lambda: follower.id not in sim.partition().isr, "the drop")
    for barrier in barriers:
        barrier.lift()
    sim.feed(follower)
    began = sim.clock.now
    return lambda: time_to_rejoin(sim, follower, began)


def time_to_rejoin(sim, follower, began):
    sim.run_until(lambda: follower.id in sim.partition().isr, "the follower to rejoin", within=40)
    rejoined = sim.clock.now
    sim.wait_until_quiet()
    return rejoined - began


def test_a_flapping_follower_soon_stops_holding_up_writes(seed):
    sim, a, _, c = begin(seed)
    stalled = 0
    for period in range(10):
        sim.run(2)
        barriers = sim.cut_records(c)
        write = sim.send(a, b"%d" % period)
        sim.run(0.5)
        stalled += not write.is_answered
        sim.run(1.5)
        for barrier in barriers:
            barrier.lift()
        sim.feed(c)
    require(stalled <= 2, "a flapping follower stays out of the ISR", stalled)
    sim.settle()


def test_each_drop_doubles_the_wait_until_it_is_forgotten(seed):
    sim, _, _, c = begin(seed)
    waits = [drop(sim, c)() for _ in range(3)]
    require(waits[0] < 1, "one drop costs nothing", waits)
    require([round(wait / FIRST_S) for wait in waits[1:]] == [1, 2], "the wait grows", waits)
    sim.run(FORGOTTEN_AFTER_S)
    require(drop(sim, c)() < 1, "old drops are forgotten")


def test_a_follower_on_probation_rejoins_at_once_if_writes_need_it(seed):
    sim, _, b, c = begin(seed)
    drop(sim, c)()
    wait = drop(sim, c)
    b.crash()
    sim.run_until(lambda: c.id in sim.partition().isr, "C to rejoin")
    b.start()
    require(wait() < 2, "probation does not stop writes")


def test_a_restart_ends_the_probation(seed):
    sim, _, _, c = begin(seed)
    drop(sim, c)()
    wait = drop(sim, c)
    c.crash()
    c.start()
    require(wait() < 2, "a restarted node rejoins at once")
