"""`commit=majority`: a record is committed once a majority of the replicas hold it.

A slow minority delays nothing, but no replica is known to hold everything. So an election first
fences the old leader, then compares logs. Here the ISR only says who is keeping up.
"""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.metadata.state import NodeId, Nodes, Partition
from tinylog_raft.storage.position import START, Position


def _majority(replicas: int) -> int:
    return replicas // 2 + 1


def _held_by_most(nodes: Nodes, held: Mapping[NodeId, Position]) -> Position:
    return sorted(map(held.__getitem__, nodes))[-_majority(len(nodes))]


class MajorityRule:
    def high_watermark(
        self, partition: Partition, held: Mapping[NodeId, Position], joining: Collection[NodeId]
    ) -> Position:
        # A joint move may end with either set, before this leader hears which.
        return min([_held_by_most(nodes, held) for nodes in partition.replica_sets])

    def target_holds_all(self, partition: Partition, held: Mapping[NodeId, Position]) -> bool:
        # Whoever has this epoch's marker has all that the former replicas committed alone.
        return _held_by_most(partition.target, held) != START

    def must_hold_to_join(
        self, partition: Partition, node: NodeId, high_watermark: Position, first_seen: Position
    ) -> Position:
        # Joining clears suspicion. The high watermark would be too low for that: what the replica
        # acknowledged before it crashed may be above it now, and be counted later.
        return first_seen if node in partition.suspects else START

    def check_min_isr(self, settings: Settings, replicas: int) -> None:
        if settings.min_isr not in (None, _majority(replicas)):
            raise InvalidSettingError(
                f"with commit=majority, {_majority(replicas)} of {replicas} replicas commit; "
                "leave min_isr out"
            )

    def min_isr(self, settings: Settings, replicas: int) -> int:
        return _majority(replicas)

    def with_isr(self, partition: Partition, isr: set[NodeId]) -> Partition:
        return replace(
            partition,
            isr=partition.among_replicas(isr),
            suspects=partition.among_replicas(set(partition.suspects) - isr),
        )

    def with_suspect(self, partition: Partition, node: NodeId) -> Partition:
        return replace(
            partition,
            isr=partition.among_replicas(set(partition.isr) - {node}),
            suspects=partition.among_replicas({*partition.suspects, node}),
        )

    def way_out(self, partition: Partition) -> Nodes | None:
        # After a forced election, only a new node may have the log.
        former, target = (len(set(partition.isr) & set(each)) for each in partition.replica_sets)
        return partition.former if partition.leader is not None and former >= target else None

    def eligible_leaders(self, partition: Partition) -> Nodes:
        return ()

    def proven(self, partition: Partition, ends: Mapping[NodeId, Position]) -> Nodes:
        """Any half of the replicas has one that acknowledged a given committed record. If that
        one cannot have forgotten it, a log that ends at least as high holds the record too.
        """
        witnesses = {node: end for node, end in ends.items() if node not in partition.suspects}
        nodes = partition.former or partition.replicas  # Every joint commit needed them too.
        heard = sorted(witnesses[node] for node in nodes if node in witnesses)
        half = (len(nodes) + 1) // 2
        if len(heard) < half:
            return ()
        needed = heard[half - 1]
        return tuple(node for node, end in witnesses.items() if end >= needed)
