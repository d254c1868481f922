"""Chooses the nodes for a topic's new partitions."""

from collections import Counter

from tinylog_raft.metadata.state import ClusterState, NodeId, Nodes, NodeState


def place(state: ClusterState, topic: str, partitions: int, replicas: int) -> list[Nodes]:
    """Return the replicas of each new partition, with the preferred leader first.

    It spreads replicas over racks. It also evens out the leaders, the replicas, and which node
    takes over when a leader fails.
    """
    leads: Counter[NodeId] = Counter()
    leads_here: Counter[NodeId] = Counter()
    holds: Counter[NodeId] = Counter()
    pairs: Counter[Nodes] = Counter()

    def count(nodes: Nodes) -> None:
        leads[nodes[0]] += 1
        holds.update(nodes)
        pairs[nodes[:2]] += 1

    for partition in state.partitions.values():
        count(partition.replicas)
        leads_here[partition.replicas[0]] += partition.topic == topic
    away = {
        member.id: member.state not in (NodeState.UP, NodeState.NEW)
        for member in state.hosts_of(topic)
    }
    # If absent nodes must get replicas anyway, they also get their share of preferred leaderships,
    # for when they return.
    candidates = [node for node in away if not away[node]]
    if len(candidates) < replicas:
        candidates = list(away)
    racks = {node: state.members[node].rack for node in away}

    def crowding(node: NodeId, chosen: list[NodeId]) -> int:
        return sum(racks[other] == racks[node] for other in chosen) if racks[node] else 0

    placed = []
    for _ in range(partitions):
        leader = min(candidates, key=lambda node: (leads_here[node], leads[node], holds[node]))
        others = [node for node in candidates if node != leader]
        others.sort(key=lambda node: (away[node], pairs[leader, node], holds[node]))
        chosen = [leader]
        while others and len(chosen) < replicas:
            chosen.append(min(others, key=lambda node: (away[node], crowding(node, chosen))))
            others.remove(chosen[-1])
            others.sort(key=lambda node: (away[node], holds[node]))
        placed.append(tuple(chosen))
        leads_here[leader] += 1
        count(placed[-1])
    return placed
