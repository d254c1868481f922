"""The state machine's checks would stop every node, so no command may be able to fail them."""

import random

import pytest
from msgspec.structs import replace

from tests.metadata.machines import UUID, create, register, started
from tinylog_raft.metadata import commands

NODES = [1, 2, 3, 4, 5]


def any_command(rng, state):
    """A command with a current version and any nodes. Only a move's steps keep their order."""
    partition = rng.choice(list(state.partitions.values()))
    current = partition.id, partition.version
    node = rng.choice(NODES)
    incarnation = state.members[node].incarnation
    nodes = tuple(rng.sample(NODES, rng.randint(1, 4)))
    step = commands.FinishMove if partition.former else commands.Admit
    return rng.choice(
        [
            commands.ChangeIsr(*current, nodes, ()),
            commands.Suspect(partition.id, node),
            commands.Resign(partition.id, partition.epoch),
            commands.Appoint(*current, node, incarnation, rng.choice([None, 0])),
            commands.Trim(partition.id, rng.randrange(100)),
            commands.Stop(node),
            commands.MarkDown(node, incarnation),
            commands.MarkUp(node, incarnation),
            commands.Move(*current, rng.choice([nodes, partition.former or partition.replicas])),
            *([step(*current)] if partition.target else []),
            commands.StartOver(*current, node),
            commands.Reshape(partition.topic, UUID, {"replicas": len(nodes)}),
            commands.AlterTopic(partition.topic, UUID, {"min_isr": rng.randint(1, 3)}),
        ]
    )


@pytest.mark.parametrize("commit", ["isr", "majority"])
def test_no_sequence_of_commands_breaks_an_invariant(commit):
    for seed in range(20):
        rng, machine = random.Random(seed), started(len(NODES))
        create(machine, "t", commit=commit, partitions=2)
        for _ in range(200):
            if rng.random() < 0.2:
                register(machine, rng.choice(NODES), trusted=rng.sample([1, 2], rng.randint(0, 2)))
            machine.apply(commands.Decision([any_command(rng, machine.state)]))


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"leader": 9, "epoch": 2}, "a leader is a replica"),
        ({"isr": (1, 9)}, "are replicas"),
        ({"elr": (9,)}, "are replicas"),
        ({"suspects": (9,)}, "are replicas"),
        ({"elr": (2,)}, "both the ISR and the ELR"),
        ({"epoch": 0}, "an epoch never falls"),
        ({"leader": 2}, "a new leader has a new epoch"),
    ],
)
def test_a_partition_that_breaks_an_invariant_is_not_stored(change, rule):
    machine = started(3)
    [partition] = create(machine, "t")
    with pytest.raises(AssertionError, match=rule):
        machine._store(replace(partition, **change))
    assert machine.state.partitions[partition.id] == partition
