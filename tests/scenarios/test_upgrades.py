"""Clusters in which some nodes still run an older release."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest

from tests.scenarios.test_client_api import error_of, outcome_of
from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC, Simulation
from tinylog_raft.core.versions import PROTOCOL, Versions
from tinylog_raft.errors import ConflictError, UnavailableError
from tinylog_raft.metadata import commands
from tinylog_raft.replication.context import NodeSettings

RESHAPE = commands.Reshape(TOPIC, bytes(16), {"replicas": 2})
ALTER = commands.AlterTopic(TOPIC, bytes(16), {"retention": 60_000})


@contextmanager
def releases(protocols, others=PROTOCOL):
    """Each node speaks the protocol that the dict has for it when it starts."""
    begin = Versions.__init__

    def begin_as_its_release(versions, context):
        begin(versions, context)
        versions.heard(context.me, protocols.get(context.me, others))

    with patch.object(Versions, "__init__", begin_as_its_release):
        yield


def upgrade(sim, node, protocols):
    del protocols[node.id]
    node.crash()
    node.start()
    sim.run(1)


def require_readable(sim, protocol):
    newest = sim.checker.state.protocol
    require(newest <= protocol, "an older node can read every command", newest)


@pytest.mark.parametrize("rack", ["", "a rack to describe"])
def test_no_new_command_is_used_unasked_until_every_node_is_upgraded(seed, rack):
    """An older node would stop at it, at every start. Being down does not make it newer."""
    protocols = {3: 1}
    with releases(protocols):
        sim = Simulation(seed, nodes=3, profile=NodeSettings(rack=rack))
        sim.run(2)
        for node in sim.nodes:
            node.crash()
        for node in sim.nodes[:2]:
            node.start()
        sim.run(5)
        require_readable(sim, 1)
        upgrade(sim, sim.nodes[2], protocols)
        sim.run_until(lambda: sim.checker.state.protocol == PROTOCOL, "the new commands")


def test_the_voters_do_not_change_until_every_node_is_upgraded(seed):
    """The dead voter would be replaced by the fourth node, in an entry that it cannot read."""
    with releases({4: 1}):
        sim = Simulation(seed, nodes=4, profile=NodeSettings(rebuild_after_s=2))
        sim.nodes[2].crash()
        sim.run(8)
        voters = sim.controller().core.metadata_log.raft.voters
        require(set(voters) == {1, 2, 3}, "an older node can read every entry", voters)


def test_a_request_that_has_to_wait_is_refused_at_once(seed):
    protocols = {3: 1}
    with releases(protocols):
        sim = Simulation(seed, nodes=3)
        sim.run(1)
        node, submit = sim.nodes[0], sim.nodes[0].core.cluster.submit
        refusal = error_of(submit, RESHAPE, [].append)
        sim.run(1)
        require_readable(sim, 1)
        assert isinstance(refusal, ConflictError)
        assert "node 3 runs an older release" in str(refusal)
        assert "finish the upgrade first" in str(refusal)
        assert outcome_of(sim, node, submit, ALTER) is None
        upgrade(sim, sim.nodes[2], protocols)
        assert outcome_of(sim, node, submit, RESHAPE) is None


def test_a_node_that_has_not_been_heard_is_not_taken_for_upgraded(seed):
    with releases({3: 1}):
        sim = Simulation(seed, nodes=3)
        node = sim.nodes[0]
        sim.network.block([sim.nodes[2]], [node])
        node.crash()
        sim.run(0.01)  # For the heartbeats that were on their way.
        node.start()
        sim.run(0.5)
        refusal = error_of(node.core.cluster.submit, RESHAPE, [].append)
        require(isinstance(refusal, UnavailableError), "a request waits for every node's version")


def test_a_dead_older_node_can_be_removed(seed):
    with releases({3: 1}):
        sim = Simulation(seed, nodes=4)
        sim.nodes[2].destroy()
        sim.run(3)
        node, outcomes = sim.controller(), []
        refusal = error_of(node.core.cluster.submit, commands.Leave(3, False), outcomes.append)
        require(refusal is None, "a dead node holds no request up", refusal)
        sim.run_until(lambda: 3 not in sim.checker.state.members, "the removal")


def test_only_the_commands_of_the_newer_protocol_wait(seed):
    """In the upgrade to a third protocol, all that the second can read goes on."""
    with releases({3: 2}, others=3), patch.dict(commands.PROTOCOLS, {commands.AlterTopic: 3}):
        sim = Simulation(seed, nodes=3)
        sim.run(1)
        node, submit = sim.nodes[0], sim.nodes[0].core.cluster.submit
        assert isinstance(error_of(submit, ALTER, [].append), ConflictError)
        refusal = error_of(submit, RESHAPE, [].append)
        require(refusal is None, "a command that every node can read does not wait", refusal)
        node.step(lambda: None)
        sim.run_until(lambda: len(sim.partition().replicas) == 2, "the planner's move")
        require_readable(sim, 2)
