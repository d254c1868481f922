"""Builds the cluster's status as one node sees it, with advice for each problem."""

import re
from collections.abc import Callable, Iterable, Iterator

from tinylog_raft.core.core import Core
from tinylog_raft.metadata.state import ClusterState, NodeId, NodeInfo, Nodes, NodeState, Partition
from tinylog_raft.metadata.voters import voters_wanted
from tinylog_raft.records.codec import COMPILED

_NAMED_MAX = 5
_HIDDEN = "partitions that this user may not describe"
_SHOWN_STATES = {
    NodeState.NEW: "starting",
    NodeState.UP: "up",
    NodeState.DOWN: "down",
    NodeState.STOPPING: "stopping",
    NodeState.STOPPED: "down",
}


def status_before_bootstrap(problem: str) -> dict[str, object]:
    return _status(None, None, [], [problem], [], settled=False)


def status(
    core: Core, is_external: bool = False, is_shown: Callable[[str], bool] = bool
) -> dict[str, object]:
    """It names only the topics for which `is_shown` is true."""
    raft, members = core.metadata_log.raft, core.state.members.values()
    states = {member.id: shown_state(core, member) for member in members}
    nodes: list[dict[str, object]] = [
        {
            "id": m.id,
            "address": m.address_for(is_external),
            "state": states[m.id],
            "voter": m.id in raft.voters,
            "roles": m.roles,
            "rack": m.rack or None,
            "leaving": m.leaving,
        }
        for m in members
    ]
    problems, liveness, now = [], core.context.liveness, core.context.now
    for member in members:
        name = f"node {member.id} at {member.address}"
        if liveness.has_stuck_disk(member, now):
            problems.append(f"{name} has a disk that is stuck in a sync; check the disk")
        elif liveness.disk(member, now).is_slow:
            problems.append(
                f"{name} has a disk that is far slower than the other nodes'; check the disk"
            )
        elif liveness.is_cut_off(member, now):
            problems.append(
                f"{name} is running, but cannot reach the controller; check the network"
            )
        elif liveness.is_unsteady(member, now):
            problems.append(
                f"{name} keeps losing touch with the other nodes; check its network and its CPU"
            )
        elif states[member.id] == "up":
            lines = (_trouble(line, is_shown) for line in core.troubles.get(member.id, []))
            problems += [f"{name}: {line}" for line in dict.fromkeys(lines)]
        elif member.leaving:
            problems.append(f"{name} is down, and is being removed{_obstacle(core, member)}")
        elif states[member.id] == "down" and raft.leader is None:
            problems.append(f"{name} is down; start it again")
        elif states[member.id] == "down":
            problems.append(
                f"{name} is down; start it again, or if it is gone for good, "
                f"run `tinylog node remove {member.id}`"
            )
        else:
            problems.append(f"{name} is {states[member.id]}")
    if raft.leader is None:
        problems.append(
            f"there is no controller: it takes {len(raft.voters) // 2 + 1} of the "
            f"{len(raft.voters)} voters to choose one, and until then no leader can be replaced; "
            "if too many are gone for good, see `tinylog node recover`"
        )
    partitions = list(core.state.partitions.values())
    problems += _lines(_partition_problems(partitions, lambda node: states[node] == "up"), is_shown)
    warnings = [
        f"{p.name}: no replica was known to be complete in epoch {p.forced.epoch}; records from "
        f"offset {p.forced.offset} on may have been lost then"
        for p in partitions
        if p.forced and p.is_led_by_force and is_shown(p.topic)
    ]
    if len(warnings) > _NAMED_MAX:
        warnings[_NAMED_MAX:] = [f"and the same for {len(warnings) - _NAMED_MAX} more partitions"]
    up = [node for node, state in states.items() if state == "up"]
    warnings += _held_back(core, up, is_shown)
    waiting = (p for p in partitions if p.requested and not p.target)
    warnings += _lines(((p, _why_waiting(core.state, p, states)) for p in waiting), is_shown)
    return _status(core.state.cluster_id, raft.leader, nodes, problems, warnings, is_settled(core))


def _held_back(core: Core, nodes: list[int], is_shown: Callable[[str], bool]) -> list[str]:
    return [
        f"{partition.name}: an open transaction has held read_committed readers back for "
        f"{seconds} s, and ends by its timeout; see `tinylog transaction list --open`"
        for node in nodes
        for key, seconds in core.held_back.get(node, ())
        if (partition := core.state.partitions.get(key)) and is_shown(partition.topic)
    ]


def _trouble(line: str, is_shown: Callable[[str], bool]) -> str:
    """A node's line about one of its replicas begins with the partition's name."""
    partition = re.match(r"(\S+)-\d+[: ]", line)
    return line if not partition or is_shown(partition[1]) else f"{_HIDDEN}: stopped or damaged"


def _obstacle(core: Core, member: NodeInfo) -> str:
    held = [p for p in core.state.partitions.values() if member.id in p.replicas]
    if not member.lost and any(partition.leader is None for partition in held):
        return (
            ", but may have the only copy of some records; start it on its old disk, or give "
            f"them up with `tinylog node remove {member.id} --accept-loss`"
        )
    return f"; {len(held)} replicas are still to be rebuilt"


def _why_waiting(state: ClusterState, partition: Partition, states: dict[NodeId, str]) -> str:
    if gone := _gone(state, partition.requested):
        return (
            f"a reassignment names node {min(gone)}, which is leaving or has left; "
            "cancel or replace it"
        )
    if absent := [node for node in partition.requested if states[node] != "up"]:
        return f"a reassignment waits for node {min(absent)}"
    return "a reassignment waits for other moves to end, or for replicas to be in sync"


def _gone(state: ClusterState, nodes: Nodes) -> list[NodeId]:
    return [node for node in nodes if node not in state.members or state.members[node].leaving]


def is_settled(core: Core) -> bool:
    """Return whether no change of members, voters, replicas or leaders is under way or due."""
    state, voters = core.state, core.metadata_log.raft.voters
    if core.replicas is None or state.wants_balancing or len(state.staying) < len(state.members):
        return False
    if not all(member.incarnation for member in state.members.values()):
        return False
    slow = core.context.liveness.slow
    return len(voters) == voters_wanted(len(state.members)) and all(
        not p.target
        and (not p.requested or _gone(state, p.requested))  # That one will never begin.
        and (p.leader == p.replicas[0] or p.replicas[0] not in p.isr or p.replicas[0] in slow)
        for p in state.partitions.values()
    )


def shown_state(core: Core, member: NodeInfo) -> str:
    """Return a member's state for display.

    This node's own view of liveness overrides the metadata, which cannot change without a quorum.
    """
    context = core.context
    if member.id == context.me and core.replicas is None:
        return "starting"
    alive = context.liveness.is_alive(member, context.now)
    return _SHOWN_STATES[member.state] if alive else "down"


def _partition_problems(
    partitions: list[Partition], is_up: Callable[[int], bool]
) -> Iterator[tuple[Partition, str]]:
    for partition in partitions:
        in_sync = sum(map(is_up, partition.isr))
        if partition.leader is None or not is_up(partition.leader):
            what = (
                "no leader; start the missing nodes, or if they are gone for good see "
                "`tinylog topic recover`"
            )
        elif in_sync < partition.min_isr:
            what = "too few replicas in sync, so writes are refused until more return"
        elif in_sync < min(map(len, partition.replica_sets)):
            behind = (n for n in partition.replicas if not (n in partition.isr and is_up(n)))
            nodes = " and ".join(f"node {node}" for node in sorted(behind))
            what = f"not every replica is in sync; writes go on without {nodes}"
        else:
            continue
        yield partition, what


def _lines(remarks: Iterable[tuple[Partition, str]], is_shown: Callable[[str], bool]) -> list[str]:
    """Return one line for all the partitions that have the same remark."""
    groups: dict[str, list[str]] = {}
    for partition, what in remarks:
        names = groups.setdefault(what, [])
        if is_shown(partition.topic):
            names.append(partition.name)
    lines = []
    for what, names in groups.items():
        more = f" and {len(names) - _NAMED_MAX} more" if len(names) > _NAMED_MAX else ""
        lines.append(f"{', '.join(names[:_NAMED_MAX]) or _HIDDEN}{more}: {what}")
    return lines


def _status(
    cluster_id: str | None,
    controller: int | None,
    nodes: list[dict[str, object]],
    problems: list[str],
    warnings: list[str],
    settled: bool,
) -> dict[str, object]:
    return {
        "healthy": not problems,
        "settled": settled,
        "cluster_id": cluster_id,
        "controller": controller,
        "nodes": nodes,
        "problems": problems,
        "warnings": warnings,
        "moves": [],
        "codec": "compiled" if COMPILED else "python",
    }
