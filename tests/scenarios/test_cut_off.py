"""Nodes that lose the controller while clients still reach them."""

from functools import partial

import pytest

from tests.scenarios.group_stage import GroupStage
from tests.scenarios.stage import Stage, in_both_modes
from tests.scenarios.test_client_api import error_of, numbered
from tests.simulation.checker import require
from tests.simulation.clients import Consumer, IdempotentProducer
from tests.simulation.cluster import TOPIC
from tests.simulation.group_clients import Member
from tinylog_raft.errors import CutOffError, NotEnoughReplicasError, UnavailableError
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Caller

RECOVERY_S = 10.0
NOTICE_S = 2.5  # An election timeout, NO_CONTROLLER_S, and two heartbeats.


def both_ways(sim, node):
    sim.isolate(node)


def outward(sim, node):
    sim.network.block([node], None)


def inward(sim, node):
    sim.network.block(None, [node])


def from_the_controller(sim, node):
    sim.network.cut([node], [sim.controller()])


def require_service(sim, clients, sick):
    """Each client must succeed on another node while the fault lasts."""
    deadline = sim.clock.now + RECOVERY_S
    for client in clients:
        has_left = partial(lambda c: c.connection.node is not sick, client)
        sim.clock.run(deadline - sim.clock.now, has_left)
        goal = client.successes + 2
        has_succeeded = partial(lambda c, n: c.successes >= n, client, goal)
        sim.clock.run(deadline - sim.clock.now, has_succeeded)
        require(has_left() and has_succeeded(), "clients are served during one fault", client)


@in_both_modes
@pytest.mark.parametrize("cut", [both_ways, outward, inward, from_the_controller])
@pytest.mark.parametrize("is_controller", [False, True])
def test_clients_leave_a_leader_that_is_cut_off(seed, commit, cut, is_controller):
    sim = Stage(seed, nodes=3, commit=commit, replica_lag=2000)
    a, b, _ = sim.replicas()
    sim.move_controller(a if is_controller and cut is not from_the_controller else b)
    clients = producer, consumer = IdempotentProducer(sim, 0), Consumer(sim, 0)
    sim.run_until(lambda: producer.successes and consumer.successes, "a first write and read")
    cut(sim, a)
    require_service(sim, clients, a)


@pytest.mark.parametrize("cut", [both_ways, inward, from_the_controller])
def test_members_leave_a_coordinator_that_is_cut_off(seed, cut):
    sim = GroupStage(seed, replica_lag=2000)
    member = Member(sim)
    member.is_erratic = False
    sim.run_until(lambda: member.successes, "a first commit")
    cut(sim, a := sim.leader())
    require_service(sim, [member], a)


def test_a_node_that_is_cut_off_is_no_coordinator(seed):
    """A heartbeat writes nothing, so it would go on being answered."""
    sim = GroupStage(seed)
    a = sim.leader()
    sim.isolate(a)
    sim.run(NOTICE_S)
    code = sim.call("heartbeat", Caller("any"), node=a).code
    require(code == Code.NOT_COORDINATOR, "a member looks for the new coordinator", code)
    lookup = sim.call("find_coordinator", node=a)
    require(lookup.refusal, "a client is not sent back to the old coordinator")


def test_the_writes_that_wait_are_answered_when_a_node_is_cut_off(seed):
    """A connection's answers are in order, so one that waits would hold back the refusals."""
    sim = Stage(seed)
    a = sim.leader()
    sim.isolate(a)
    write = sim.send(a, numbered(0))
    sim.run(NOTICE_S)
    require(write.is_answered, "a write does not wait on a node that is cut off")
    retry = sim.send(a, numbered(0))
    require(isinstance(retry.error, CutOffError), "a retry makes its client refresh", retry)


def test_a_node_that_is_cut_off_serves_its_records_but_not_its_end(seed):
    sim = Stage(seed)
    a = sim.leader()
    sim.commit_everywhere(b"committed")
    partition, woken = a.core.partitions.leading(TOPIC, 0), []
    a.step(partition.wait_for_commit, 1, None, woken.append)
    sim.isolate(a)
    sim.run(NOTICE_S)
    require([*map(type, woken)] == [CutOffError], "a reader that waits is sent elsewhere", woken)
    assert sim.read(a, 0) == [b"committed"]
    error = error_of(sim.read, a, 1)
    require(isinstance(error, CutOffError), "a reader at the end is sent elsewhere", error)
    error = error_of(a.core.cluster.topic, "created since")
    require(isinstance(error, UnavailableError), "a topic that may exist is not denied", error)


def test_a_node_that_is_cut_from_the_controller_names_the_new_leader(seed):
    sim = Stage(seed)
    a, b, _ = sim.replicas()
    from_the_controller(sim, a)
    sim.wait_for_leader(b)
    sim.run(NOTICE_S)
    stale = a.core.state.partitions[sim.partition().id]
    assert stale.leader == a.id
    named = a.core.cluster.leader_of(stale)
    require(named == (b.id, sim.partition().epoch), "a newer leader is passed on", named)


def test_a_lone_survivor_is_not_cut_off(seed):
    """The other nodes' ports refuse, so nobody can have replaced it."""
    sim = Stage(seed, nodes=3, replicas=1)
    [a] = sim.replicas()
    for node in sim.bystanders:
        node.crash()
    sim.run(10)
    sim.commit(b"taken")
    assert sim.read(a, 1) == []


def test_a_lone_survivor_says_that_too_few_replicas_are_in_sync(seed):
    sim = Stage(seed, nodes=3)
    a, *others = sim.replicas()
    for node in others:
        node.crash()
    sim.run(10)
    assert isinstance(sim.send(a, b"refused").error, NotEnoughReplicasError)


def test_a_refusal_long_ago_does_not_show_that_a_node_is_still_dead(seed):
    """Both come back where A cannot hear them."""
    sim = Stage(seed, nodes=3, replicas=1)
    [a] = sim.replicas()
    for node in sim.bystanders:
        node.crash()
    sim.run(1)
    sim.isolate(a)
    sim.start(*sim.bystanders)
    sim.run(NOTICE_S)
    require(sim.send(a, b"late").error, "a topic that may be gone takes no writes")


@pytest.mark.parametrize("replicas", [1, 3])
def test_the_smaller_side_stops_acknowledging_for_a_topic_that_may_be_gone(seed, replicas):
    """It has enough replicas to commit, while the larger side creates the topic anew."""
    sim = Stage(seed, commit="majority", replicas=replicas)
    a = sim.leader()
    smaller = sim.replicas()[:2]
    sim.network.cut(smaller, [node for node in sim.nodes if node not in smaller])
    write = sim.send(a, b"within the window")
    sim.run(NOTICE_S)
    assert write.offset == 0
    late = sim.send(a, b"late")
    sim.run(0.1)
    require(isinstance(late.error, CutOffError), "a topic that may be gone takes no writes", late)
    sim.command(commands.DeleteTopic(TOPIC, bytes(16)))
    sim.command(commands.CreateTopic(TOPIC, bytes(16), Settings()))


@in_both_modes
def test_an_election_of_a_controller_does_not_stop_other_leaders(seed, commit):
    sim = Stage(seed, commit=commit)
    with sim.steady_writes(every=0.05) as writes:
        sim.controller().pause()
        sim.run(5)
    assert [write for write in writes if write.error] == []
