"""A metadata state machine, with no Raft around it."""

from tinylog_raft.metadata import commands
from tinylog_raft.metadata.machine import MetadataStateMachine
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.metadata.state import ClusterState, NodeInfo
from tinylog_raft.replication.rules import RULES

UUID = bytes(16)


def started(nodes):
    machine = MetadataStateMachine(RULES)
    members = {n: NodeInfo(n, f"identity{n}", f"node{n}:1") for n in range(1, nodes + 1)}
    machine.state = ClusterState("test", members)
    for node in members:
        register(machine, node)
    return machine


def register(machine, node, trusted=()):
    member = machine.state.members[node]
    start = member.start + 1
    machine.apply(commands.Register(node, member.incarnation, start, member.address, list(trusted)))


def decide(machine, command):
    [refusal] = machine.apply(commands.Decision([command]))
    if refusal:
        raise refusal


def create(machine, name, **settings):
    decide(machine, commands.CreateTopic(name, UUID, Settings(**settings)))
    return machine.state.partitions_of(machine.state.topic(name))
