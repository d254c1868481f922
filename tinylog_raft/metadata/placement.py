"""Which nodes hold a new topic's partitions."""

from collections import Counter

from tinylog_raft.metadata.state import ClusterState, MemberState, NodeId, Nodes


def place(state: ClusterState, topic: str, partitions: int, replicas: int) -> list[Nodes]:
    """Evens out preferred leaders, replicas, and who takes over from whom."""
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
        member.id: member.state not in (MemberState.UP, MemberState.NEW)
        for member in state.hosts_of(topic)
    }
    # An absent node that must get a replica anyway also gets its share of leaders, for later.
    candidates = [node for node in away if not away[node]]
    if len(candidates) < replicas:
        candidates = list(away)
    placed = []
    for _ in range(partitions):
        leader = min(candidates, key=lambda node: (leads_here[node], leads[node], holds[node]))
        others = [node for node in candidates if node != leader]
        others.sort(key=lambda node: (away[node], pairs[leader, node], holds[node]))
        heir, rest = others[:1], sorted(others[1:], key=lambda node: (away[node], holds[node]))
        placed.append((leader, *heir, *rest)[:replicas])
        leads_here[leader] += 1
        count(placed[-1])
    return placed
