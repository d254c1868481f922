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


def _majority_match(nodes: Nodes, matches: Mapping[NodeId, Position]) -> Position:
    return sorted(map(matches.__getitem__, nodes))[-_majority(len(nodes))]


class MajorityRule:
    """Implements `CommitRule` as Raft does, with joint consensus during a move."""

    def high_watermark(
        self, partition: Partition, matches: Mapping[NodeId, Position], joining: Collection[NodeId]
    ) -> Position:
        # A joint move may end with either set, before this leader hears which.
        return min([_majority_match(nodes, matches) for nodes in partition.replica_sets])

    def target_holds_all(self, partition: Partition, matches: Mapping[NodeId, Position]) -> bool:
        # A replica with this epoch's marker has all that the former replicas committed alone.
        return _majority_match(partition.target, matches) != START

    def must_hold_to_join(
        self, partition: Partition, node: NodeId, high_watermark: Position, first_seen: Position
    ) -> Position:
        # Joining clears suspicion, and the high watermark is too low for that. What the replica
        # acknowledged before it crashed may be above the high watermark now, and be counted later.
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
        """Return the trusted replicas that end at least as high as half of the replicas do.

        Any half includes a replica that acknowledged a given committed record. If that replica is
        not suspect, it still has the record, and so does any log that ends at least as high.
        """
        trusted = {node: end for node, end in ends.items() if node not in partition.suspects}
        nodes = partition.former or partition.replicas  # Every joint commit needed the former too.
        heard = sorted(trusted[node] for node in nodes if node in trusted)
        half = (len(nodes) + 1) // 2
        if len(heard) < half:
            return ()
        needed = heard[half - 1]
        return tuple(node for node, end in trusted.items() if end >= needed)
