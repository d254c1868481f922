"""Counts the replicas and leaders on each node, as if every move had finished."""

from collections import Counter
from collections.abc import Collection

from tinylog_raft.metadata.commands import Move
from tinylog_raft.metadata.state import ClusterState, NodeId, Nodes, Partition


class Load:
    """The counts by which the planner chooses nodes. Each move that it plans updates them."""

    def __init__(self, state: ClusterState, excluded: Collection[NodeId]) -> None:
        # The nodes that may be given replicas, each with its rack.
        self.racks = {node: rack for node, rack in state.usable if node not in excluded}
        self.holds: Counter[NodeId] = Counter()  # Replicas on each node.
        self.leads: Counter[NodeId] = Counter()  # Partitions that prefer each node as leader.
        # The same two counts, for each topic.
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
        """Return how many of the other `nodes` are in the same rack as `node`."""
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
