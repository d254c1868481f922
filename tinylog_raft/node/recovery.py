"""`tinylog node recover`, which turns a stopped node's directory into a cluster of one."""

import socket
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from tinylog_raft.consensus.store import RaftStore
from tinylog_raft.consensus.survivor import Survivor
from tinylog_raft.errors import StartupError
from tinylog_raft.metadata import commands, moves
from tinylog_raft.metadata.machine import MetadataStateMachine
from tinylog_raft.metadata.state import NodeId, NodeState, Partition
from tinylog_raft.replication.rules import RULES
from tinylog_raft.storage.directory import DataDirectory, read_identity
from tinylog_raft.storage.position import START
from tinylog_raft.util.address import split_address

# The other nodes may have issued more epochs, producer ids and node ids after the survivor last
# heard from them. Clients and nodes remember those, so skip far enough to reuse none.
_SKIPPED_NODES = 100
_SKIPPED = 10_000
_NAMED_MAX = 8


def recover(data_dir: Path, confirm: Callable[[list[str]], bool]) -> None:
    """Make this node the only member, if `confirm` accepts the lines that say what may be lost."""
    me = read_identity(data_dir).node_id
    if me is None or not (data_dir / "raft").is_dir():
        raise StartupError(f"{data_dir} holds no cluster; choose another survivor")
    try:
        with closing(DataDirectory(data_dir)), closing(RaftStore(data_dir / "raft")) as store:
            survivor = Survivor(store.load())
            machine = _replay(survivor)
            if machine.state.was_removed(me):
                raise StartupError(f"node {me} was removed from its cluster; choose another")
            if len(machine.state.members) == 1:
                raise StartupError(f"node {me} is its cluster's only member; just start it")
            _require_stopped(machine, me)
            if confirm(_losses(machine, me)):
                _make_only_member(machine, me)
                store.commit(survivor.alone(me, machine.snapshot()))
    except OSError as error:
        raise StartupError(f"cannot use {data_dir}: {error}") from None


def _replay(survivor: Survivor) -> MetadataStateMachine:
    if not survivor.snapshot:
        raise StartupError("its raft directory is empty; choose another survivor")
    machine = MetadataStateMachine(RULES)
    machine.restore(survivor.snapshot)
    for command in survivor.commands:
        machine.apply(commands.decode_entry(command))
    return machine


def _require_stopped(machine: MetadataStateMachine, me: NodeId) -> None:
    """Raise if another member is running.

    Running members may still have a quorum, and would exit once the survivor told them that they
    were removed.
    """
    for node, member in machine.state.members.items():
        if node != me:
            with suppress(OSError), socket.create_connection(split_address(member.address), 1):
                raise StartupError(f"{member.address} is running; stop every node first")


def _is_complete(machine: MetadataStateMachine, partition: Partition, me: NodeId) -> bool:
    rule = machine.rule(partition)
    return me in (
        partition.leader,
        *rule.eligible_leaders(partition),
        *rule.proven(partition, {me: START}),
    )


def _losses(machine: MetadataStateMachine, me: NodeId) -> list[str]:
    state = machine.state
    others = ", ".join(f"{n} at {m.address}" for n, m in state.members.items() if n != me)
    lines = [
        f"Node {me} becomes the only member. These can never return with their data: {others}",
        f"Whatever was written or changed after node {me} last heard from them is lost.",
    ]
    absent = [p for p in state.partitions.values() if me not in p.replicas]
    behind = [
        p
        for p in state.partitions.values()
        if me in p.replicas and not _is_complete(machine, p, me)
    ]
    strict = [name for name, topic in state.topics.items() if (topic.settings.min_isr or 0) > 1]
    for what, names in (
        ("It has no copy of these, so ALL their records are lost", [p.name for p in absent]),
        ("Its copy of these may lack the newest records", [p.name for p in behind]),
        ("These refuse writes until there are enough nodes for their min_isr", strict),
    ):
        if names:
            more = f" and {len(names) - _NAMED_MAX} more" if names[_NAMED_MAX:] else ""
            lines.append(f"{what}: {', '.join(names[:_NAMED_MAX])}{more}")
    return lines


def _make_only_member(machine: MetadataStateMachine, me: NodeId) -> None:
    state = machine.state
    for key, partition in state.partitions.items():
        is_complete = _is_complete(machine, partition, me) or not partition.epoch
        settings = state.topics[partition.topic].settings
        later = replace(moves.fenced(partition), epoch=partition.epoch + _SKIPPED)
        state.partitions[key] = moves.alone(machine.rule(later), later, settings, me, is_complete)
    state.last_removed_node = state.last_node_id + _SKIPPED_NODES
    state.last_incarnation += _SKIPPED
    state.members = {me: replace(state.members[me], state=NodeState.STOPPED, leaving=False)}
