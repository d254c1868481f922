"""Applies the commands by which nodes join and leave. The planner moves their replicas."""

from tinylog_raft.errors import ConflictError, UnavailableError, UnknownNodeError
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.state import ClusterState, NodeId, NodeInfo, NodeState

MEMBERS_MAX = 99
_ABSENT = (NodeState.DOWN, NodeState.STOPPED)


def apply(state: ClusterState, command: commands.MemberCommand) -> None:
    match command:
        case commands.Join():
            _join(state, command)
        case commands.Describe():
            member = _member(state, command.node)
            state.wants_balancing |= member.rack != command.rack
            member.rack, member.external = command.rack, command.external
        case commands.Leave():
            check_leave(state, command)
            member = state.members[command.node]
            member.leaving = True
            member.lost |= command.accept_loss and member.state in _ABSENT
            state.wants_balancing = True
        case commands.Forget():
            _forget(state, _member(state, command.node))
        case commands.Balanced():
            state.wants_balancing &= command.over != state.usable


def with_identity(state: ClusterState, identity: str) -> NodeInfo | None:
    return next((m for m in state.members.values() if m.identity == identity), None)


def _member(state: ClusterState, node: NodeId) -> NodeInfo:
    if node not in state.members:
        raise UnknownNodeError(f"there is no node {node}; see `tinylog node list`")
    return state.members[node]


def _join(state: ClusterState, command: commands.Join) -> None:
    if with_identity(state, command.identity):
        return
    replaced = [member for member in state.staying if member.address == command.address]
    if present := [member for member in replaced if member.state not in _ABSENT]:
        raise UnavailableError(f"node {present[0].id} is not known to have left {command.address}")
    if len(state.staying) - len(replaced) >= MEMBERS_MAX:
        raise ConflictError(f"a cluster has at most {MEMBERS_MAX} nodes")
    for member in replaced:
        # Do not mark it lost: its disk may still turn up, with the only copy of a partition.
        member.leaving = True
    node = state.last_node_id + 1
    state.members[node] = NodeInfo(
        node, command.identity, command.address, roles=command.roles, rack=command.rack
    )


def _forget(state: ClusterState, member: NodeInfo) -> None:
    if not member.leaving or any(p.involves(member.id) for p in state.partitions.values()):
        raise ConflictError(f"node {member.id} is still needed")
    state.last_removed_node = max(state.last_removed_node, member.id)
    del state.members[member.id]


def check_leave(state: ClusterState, command: commands.Leave) -> None:
    """Raise an error that says why, if the node cannot be removed."""
    member = _member(state, command.node)
    is_absent = member.state in _ABSENT
    others = [other for other in state.staying if other is not member]
    why = _last_of_a_role(member, others)
    if not why and not (command.accept_loss and is_absent):
        why = _may_hold_only_copy(state, member) if is_absent else _needed_for_quorum(state, others)
        why = why or (None if member.leaving else _too_few_hosts(state, member))
    if why:
        raise ConflictError(f"node {member.id} cannot be removed: {why}")


def _last_of_a_role(member: NodeInfo, others: list[NodeInfo]) -> str | None:
    for role in member.roles:
        if not any(role in other.roles for other in others):
            return f"no other node would hold {role}; add one first"
    return None


def _needed_for_quorum(state: ClusterState, others: list[NodeInfo]) -> str | None:
    up = sum(state.is_up(other.id) for other in others)
    if 2 * up > len(others):
        return None
    return (
        f"only {up} of the other {len(others)} nodes are up, which is no quorum; "
        "start or remove those that are down first"
    )


def _may_hold_only_copy(state: ClusterState, member: NodeInfo) -> str | None:
    names = [
        partition.name
        for partition in state.partitions.values()
        if partition.leader is None and member.id in partition.replicas
    ]
    if not names:
        return None
    more = f" and {len(names) - 1} more partitions" if names[1:] else ""
    return (
        f"it may have the only copy of records in {names[0]}{more}; start it again, "
        "or give them up with --accept-loss"
    )


def _too_few_hosts(state: ClusterState, member: NodeInfo) -> str | None:
    for name, topic in state.topics.items():
        hosts = state.hosts_of(name)
        for setting in ("replicas", "min_isr"):
            needed = getattr(topic.settings, setting) or 0
            if member in hosts and needed >= len(hosts):
                return (
                    f"the topic {name!r} has {setting}={needed}, which the {len(hosts) - 1} other "
                    "nodes cannot meet; add a node first, or alter the topic"
                )
        for partition in state.partitions_of(topic):
            if partition.pinned >= len(hosts) and member in hosts:
                return (
                    f"{partition.name} was assigned {partition.pinned} replicas, which the other "
                    "nodes cannot hold; add a node first, or reassign it"
                )
    return None
