"""Plans moves that spread replicas over racks, and even out replicas and leaders to within one.

The goals rank in that order. Each move improves one goal and worsens none of the earlier ones, so
balancing always ends. A partition is moved only if its replicas are all in sync, and no operator
chose them.
"""

from collections.abc import Iterator

from tinylog_raft.metadata.commands import Move
from tinylog_raft.metadata.load import Load
from tinylog_raft.metadata.state import ClusterState, NodeId, Nodes, Partition

_Movable = dict[int, Partition]


def _movable(state: ClusterState, load: Load) -> _Movable:
    return {
        key: partition
        for key, partition in state.partitions.items()
        if partition.leader is not None
        and not (partition.target or partition.requested or partition.pinned)
        and partition.isr == partition.replicas
        and all(node in load.racks for node in partition.replicas)
    }


def replicas(state: ClusterState, load: Load) -> Iterator[Move]:
    """Yield moves that spread replicas over racks, then moves that even out their numbers."""
    movable = _movable(state, load)
    if any(load.racks.values()):
        for partition in list(movable.values()):
            crowded = load.most_dispensable(partition, partition.replicas)
            rest = [node for node in partition.replicas if node != crowded]
            host = load.best_host(partition, rest)
            if host and load.crowding(host, rest) < load.crowding(crowded, rest):
                yield load.move(movable.pop(partition.id), _swapped(partition, crowded, host))
    while move := _next_replica_move(load, movable):
        yield move


def _swapped(partition: Partition, old: NodeId, new: NodeId) -> Nodes:
    return tuple(new if node == old else node for node in partition.replicas)


def _next_replica_move(load: Load, movable: _Movable) -> Move | None:
    by_load = sorted(load.racks, key=load.holds.__getitem__)
    for light in by_load:
        for heavy in reversed(by_load):
            if load.holds[heavy] - load.holds[light] > 1 and (
                partition := _best_to_move(load, movable, heavy, light)
            ):
                return load.move(movable.pop(partition.id), _swapped(partition, heavy, light))
    return None


def _best_to_move(load: Load, movable: _Movable, heavy: NodeId, light: NodeId) -> Partition | None:
    """Choose a partition to move from `heavy` to `light`.

    Prefer the most uneven topic. Otherwise a new node might get only the partitions of an idle
    topic.
    """

    def fits(partition: Partition) -> bool:
        nodes = partition.replicas
        if heavy not in nodes or light in nodes or light not in load.hosts(partition.topic):
            return False
        return load.crowding(light, _swapped(partition, heavy, light)) <= load.crowding(
            heavy, nodes
        )

    def gain(partition: Partition) -> tuple[int, bool]:
        topic = partition.topic
        should_lead = load.leads_of[topic, heavy] - load.leads_of[topic, light] > 1
        return (
            load.holds_of[topic, heavy] - load.holds_of[topic, light],
            (partition.replicas[0] == heavy) == should_lead,
        )

    return max(filter(fits, movable.values()), key=gain, default=None)


def leaders(state: ClusterState, load: Load) -> Iterator[Move]:
    """Yield moves that even out leaders, by only reordering replicas.

    Each leader later transfers its leadership to the first replica, when it is ready to.
    """
    movable = _movable(state, load)
    while chain := _transfer_chain(load, movable):
        for partition, successor in chain:
            order = (successor, *(node for node in partition.replicas if node != successor))
            yield load.move(movable.pop(partition.id), order)


def _transfer_chain(load: Load, movable: _Movable) -> list[tuple[Partition, NodeId]]:
    """Find leadership transfers that together take one leadership from a busy node to an idle one.

    The two may share no partition, so the chain may pass through other nodes.
    """
    led: dict[NodeId, list[Partition]] = {node: [] for node in load.racks}
    for partition in movable.values():
        led[partition.replicas[0]].append(partition)
    for busy in sorted(load.racks, key=load.leads.__getitem__, reverse=True):
        if load.leads[busy] - min(load.leads[node] for node in load.racks) <= 1:
            break
        chains: dict[NodeId, list[tuple[Partition, NodeId]]] = {busy: []}
        reached = [busy]
        for node in reached:
            for partition, successor in _possible_transfers(load, node, led[node]):
                if successor not in chains:
                    chains[successor] = [(partition, successor), *chains[node]]
                    reached.append(successor)
        idle = min(reached, key=load.leads.__getitem__)
        if load.leads[busy] - load.leads[idle] > 1:
            return chains[idle]
    return []


def _possible_transfers(
    load: Load, node: NodeId, led: list[Partition]
) -> list[tuple[Partition, NodeId]]:
    """List each partition that `node` leads with each successor, most uneven topics first."""
    leads = load.leads_of
    transfers = [
        (partition, successor) for partition in led for successor in partition.replicas[1:]
    ]
    return sorted(transfers, key=lambda o: leads[o[0].topic, o[1]] - leads[o[0].topic, node])
