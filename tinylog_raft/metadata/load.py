"""How replicas and leaders are spread, counting each move as done."""

from collections import Counter
from collections.abc import Collection

from tinylog_raft.metadata.commands import Move
from tinylog_raft.metadata.state import ClusterState, NodeId, Nodes, Partition


class Load:
    def __init__(self, state: ClusterState, excluded: Collection[NodeId]) -> None:
        self.racks = {node: rack for node, rack in state.usable if node not in excluded}
        self.holds: Counter[NodeId] = Counter()
        self.leads: Counter[NodeId] = Counter()
        self.holds_of: Counter[tuple[str, NodeId]] = Counter()
        self.leads_of: Counter[tuple[str, NodeId]] = Counter()
        self._state = state
        self._hosts: dict[str, list[NodeId]] = {}
        for partition in state.partitions.values():
            self._count(partition.topic, partition.target or partition.replicas, 1)

    def _count(self, topic: str, nodes: Nodes, step: int) -> None:
        self.leads[nodes[0]] += step
        self.leads_of[topic, nodes[0]] += step
        for node in nodes:
            self.holds[node] += step
            self.holds_of[topic, node] += step

    def assign(self, partition: Partition, target: Nodes) -> None:
        self._count(partition.topic, partition.target or partition.replicas, -1)
        self._count(partition.topic, target, 1)

    def move(self, partition: Partition, target: Nodes) -> Move:
        self.assign(partition, target)
        return Move(partition.id, partition.version, target)

    def hosts(self, topic: str) -> list[NodeId]:
        if topic not in self._hosts:
            self._hosts[topic] = [m.id for m in self._state.hosts_of(topic) if m.id in self.racks]
        return self._hosts[topic]

    def crowding(self, node: NodeId, nodes: Collection[NodeId]) -> int:
        """How many of the others are in its rack."""
        members = self._state.members
        rack = members[node].rack
        return sum(members[other].rack == rack for other in nodes if other != node) if rack else 0

    def best_host(self, partition: Partition, beside: Collection[NodeId]) -> NodeId | None:
        topic = partition.topic
        return min(
            (node for node in self.hosts(topic) if node not in beside),
            key=lambda n: (self.crowding(n, beside), self.holds[n], self.holds_of[topic, n]),
            default=None,
        )

    def most_dispensable(self, partition: Partition, nodes: Collection[NodeId]) -> NodeId:
        return max(
            nodes,
            key=lambda node: (
                node not in partition.isr,
                self.crowding(node, nodes),
                self.holds[node],
                node != partition.leader,
            ),
        )
