"""Disks that finish their work, but far later than the other nodes' do."""

import pytest

from tests.scenarios.stage import Stage, in_both_modes
from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC
from tinylog_raft.broker.status import status
from tinylog_raft.core.disk_check import LEAST_RATE, RECOVERY_S
from tinylog_raft.metadata.commands import AlterTopic

NOTICE_S = 6.0
DEPOSED = "a slow disk's node gives up leading"
NOT_DEPOSED = "a disk that is not far slower deposes nobody"


def slow_writes(node, delay_s=0.05):
    node.disk.write_delay_s = delay_s


def slow_syncs(node, delay_s=0.3):
    node.sync_delay_s = delay_s


def very_slow_syncs(node):
    """A drain takes longer than a leader allows for it."""
    node.sync_delay_s = 1.5


def begin(seed, commit="isr", nodes=3, **settings):
    sim = Stage(seed, nodes=nodes, commit=commit, fsync="always", **settings)
    return sim, *sim.replicas()


def named(sim):
    """The nodes that every node's status calls slow."""
    said = [str(status(node.core)["problems"]) for node in sim.nodes if node.core]
    line = "{} has a disk that is far slower"
    return [n for n in sim.nodes if all(line.format(n.address) in each for each in said)]


def is_slow(node):
    return node.id in node.core.context.liveness.slow


def is_out(sim, node):
    return sim.leader() not in (None, node) and node.id not in sim.partition().isr


def require_nobody_is_slow(sim, seconds=12):
    epoch = sim.partition().epoch
    with sim.steady_writes(every=0.2):
        was_slow = sim.clock.run(seconds, lambda: any(map(is_slow, sim.nodes)))
    require(not was_slow and sim.partition().epoch == epoch, NOT_DEPOSED)


@in_both_modes
@pytest.mark.parametrize("fault", [slow_writes, slow_syncs, very_slow_syncs])
def test_a_slow_leader_gives_up_leading_until_its_disk_recovers(seed, commit, fault):
    sim, a, _, _ = begin(seed, commit)
    sim.move_controller(a)
    with sim.steady_writes(every=0.1):
        fault(a)
        within_s = 2 * NOTICE_S if fault is very_slow_syncs else NOTICE_S
        require(sim.clock.run(within_s, lambda: is_out(sim, a)), DEPOSED)
        sim.run(1)
        require(sim.controller() not in (None, a), "a slow disk's node is not the controller")
    epoch = sim.partition().epoch
    with sim.steady_writes(every=0.1) as writes:
        require(not sim.clock.run(8, lambda: not is_out(sim, a)), "a slow disk's node stays out")
    assert len(sim.acknowledged(writes)) == len(writes)
    assert (named(sim), sim.partition().epoch) == ([a], epoch)
    sim.heal()
    sim.run_until(lambda: sim.leader() is a, "an idle disk to recover", within=15)
    assert named(sim) == []
    sim.settle()


def test_a_slow_leader_finishes_its_writes_before_it_resigns(seed):
    sim, a, _, _ = begin(seed)
    slow_syncs(a)
    with sim.steady_writes(every=0.05) as writes:
        sim.run_until(lambda: is_out(sim, a), "another leader")
    unknown = [write for write in writes if "before the commit" in str(write.error)]
    assert unknown == []


def test_a_slow_leader_resigns_even_if_it_cannot_finish_its_writes(seed):
    sim, a, _, _ = begin(seed)
    very_slow_syncs(a)
    with sim.steady_writes(every=0.1):
        sim.run_until(lambda: is_slow(a), "a slow disk")
        sim.delay_syncs(a, 0.4)
        require(sim.clock.run(NOTICE_S, lambda: sim.leader() is not a), DEPOSED)


def test_a_slow_leader_gives_up_its_idle_partitions_too(seed):
    sim = Stage(seed, nodes=3, partitions=3, fsync="always")
    slow_syncs(idle_leader := sim.leader(1))
    with sim.steady_writes(every=0.1):
        require(sim.clock.run(NOTICE_S, lambda: sim.leader(1) is not idle_leader), DEPOSED)


def test_an_election_passes_over_a_slow_replica(seed):
    """B is as complete as C, and comes first."""
    sim = Stage(seed, commit="majority")
    a, b, c = sim.replicas()
    slow_writes(b)
    with sim.steady_writes(every=0.1):
        sim.run_until(lambda: b.id not in sim.partition().isr, "B to leave the ISR")
    sim.wait_for_copy(b)
    sim.run(0.5)
    a.crash()
    sim.run_until(lambda: sim.leader() not in (None, a), "a new leader")
    require(sim.leader() is c, "a slow disk's node is not elected")


def test_commits_do_not_wait_for_a_slow_follower(seed):
    sim, a, _, c = begin(seed)
    slow_syncs(c)
    with sim.steady_writes(every=0.1):
        sim.run(NOTICE_S)
    write = sim.send(a, b"quick")
    sim.run(0.1)
    require(write.offset is not None, "a slow disk is not waited for")


@in_both_modes
def test_a_slow_follower_rejoins_if_writes_need_it_but_does_not_lead(seed, commit):
    sim, a, b, c = begin(seed, commit)
    slow_syncs(a)
    with sim.steady_writes(every=0.1):
        sim.run_until(lambda: is_out(sim, a), "another leader")
    assert sim.leader() is b
    c.crash()
    sim.run_until(sim.controller, "a controller")  # C may have been it, and A is slow to vote.
    sim.run(3)
    epoch = sim.partition().epoch
    with sim.steady_writes(every=0.1) as writes:
        sim.run(8)
    require(sim.partition().epoch == epoch, "a slow disk's node is given no partition back")
    require(len(sim.acknowledged(writes)) == len(writes), "a slow disk serves if it is needed")


@pytest.mark.parametrize("min_isr", [2, 3])
def test_two_slow_nodes_do_not_pass_a_partition_back_and_forth(seed, min_isr):
    """If the ISR needs all three, A's resignation elects B, and B's elects A."""
    sim, a, b, c = begin(seed, nodes=5, min_isr=min_isr)
    slow_syncs(a)
    slow_syncs(b)
    with sim.steady_writes(every=0.1):
        sim.run_until(lambda: is_slow(a) and is_slow(b), "two slow disks")
        sim.run(NOTICE_S)
        epoch = sim.partition().epoch
        sim.run(NOTICE_S)
    require(sim.partition().epoch == epoch, "a partition settles on one leader", sim.partition())
    assert min_isr == 3 or sim.leader() is c


def test_a_slow_node_goes_on_leading_what_no_other_node_has(seed):
    sim, a = begin(seed, replicas=1)
    slow_writes(a)
    with sim.steady_writes(every=0.1) as writes:
        sim.run(NOTICE_S + 2)
    assert (named(sim), len(sim.acknowledged(writes))) == ([a], len(writes))


@pytest.mark.parametrize("fault", [slow_writes, slow_syncs])
@pytest.mark.parametrize("count", [2, 3])
def test_nobody_is_deposed_if_most_disks_are_slow(seed, fault, count):
    sim, *nodes = begin(seed)
    for node in nodes[:count]:
        fault(node)
    require_nobody_is_slow(sim)
    sim.heal()
    require_nobody_is_slow(sim, 3)


def test_an_idle_disk_is_not_taken_to_be_quick(seed):
    sim, _ = begin(seed, replicas=1)
    for node in sim.nodes:
        slow_syncs(node)
    require_nobody_is_slow(sim)


def test_nobody_is_deposed_for_having_more_syncs_running(seed):
    """Each disk takes 40 ms for a sync, and on A eight of them are ahead of each."""
    sim, a, b, c = begin(seed)
    for node, syncs in ((a, 9), (b, 1), (c, 1)):
        slow_syncs(node, 0.04 * syncs)
    require_nobody_is_slow(sim)


def test_nobody_is_deposed_for_writing_much(seed):
    """A takes a burst for a topic of its own, and its disk then works through that for a while."""
    sim, a, _, _ = begin(seed)
    a.disk.written_bytes += 15 * LEAST_RATE
    slow_syncs(a, 0.5)
    slow_writes(a)
    require_nobody_is_slow(sim, 10)


def test_nobody_is_deposed_for_lacking_a_cpu(seed):
    sim, a, _, _ = begin(seed)
    a.cpu_wait_s = 0.1
    sim.delay_syncs(a, 0.6)
    require_nobody_is_slow(sim)


def test_nobody_is_deposed_for_short_spells(seed):
    sim, a, _, _ = begin(seed)
    for _ in range(4):
        slow_writes(a)
        require_nobody_is_slow(sim, 1.2)
        sim.heal()
        require_nobody_is_slow(sim, 1)


def test_quick_disks_are_not_probed(seed):
    sim, *nodes = begin(seed)
    for node in nodes:
        node.probe_disk = lambda _: require(False, "a disk is probed only after a doubt")
    require_nobody_is_slow(sim, 3)


def time_to_recover(sim, node):
    slow_syncs(node)
    with sim.steady_writes(every=0.1):
        sim.run_until(lambda: is_slow(node), "a slow disk")
    sim.heal()
    began = sim.clock.now
    sim.run_until(lambda: not is_slow(node), "a quick disk")
    return sim.clock.now - began


def test_each_relapse_doubles_the_time_to_recover(seed):
    sim, a, _, _ = begin(seed)
    waits = [round(time_to_recover(sim, a) / RECOVERY_S[0]) for _ in range(3)]
    require(waits == [1, 2, 4], "a slow disk does not flap", waits)


@pytest.mark.parametrize("quick_s", [0.15, 0.0])
def test_a_disk_does_not_recover_while_it_is_near_the_limit_or_often_slow(seed, quick_s):
    sim, a, _, _ = begin(seed)
    slow_syncs(a)
    with sim.steady_writes(every=0.1):
        sim.run_until(lambda: is_slow(a), "a slow disk")
    for _ in range(6):
        for delay_s in (quick_s, quick_s or 0.3):
            slow_syncs(a, delay_s)
            require(not sim.clock.run(1.5, lambda: not is_slow(a)), "a slow disk does not flap")


def test_a_controller_too_slow_to_transfer_its_role_is_replaced(seed):
    """No answer reaches it in time for a transfer, because its own messages wait for its saves."""
    sim, a, b, _ = begin(seed, "majority")
    sim.move_controller(a)
    slow_syncs(a, 1.5)
    sim.send(a, b"slow")

    def keep_it_saving(_=None):
        b.core.context.requests.add(AlterTopic(TOPIC, bytes(16), {}), keep_it_saving)

    b.step(keep_it_saving)
    sim.run_until(lambda: is_slow(a), "a slow disk")
    require(sim.clock.run(3, lambda: sim.controller() not in (None, a)), DEPOSED)
