"""`commit=isr`: a record is committed once every in-sync replica holds it.

So each member of the ISR holds everything committed, and can lead with no comparison of logs.
A slow member delays every write until it is dropped.
"""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.metadata.state import NodeId, Nodes, Partition
from tinylog_raft.storage.position import START, Position


class IsrRule:
    """Implements `CommitRule` as Kafka does, with eligible leader replicas (the ELR)."""

    def high_watermark(
        self, partition: Partition, matches: Mapping[NodeId, Position], joining: Collection[NodeId]
    ) -> Position:
        # The high watermark freezes below the minimum, so that the replicas that left the ISR still
        # hold all that is committed.
        if len(partition.isr) < partition.min_isr:
            return START
        lowest = min(map(matches.__getitem__, partition.isr))
        # A joiner may be admitted, and elected, before this leader hears that it was.
        return min(lowest, *map(matches.__getitem__, joining)) if joining else lowest

    def target_holds_all(self, partition: Partition, matches: Mapping[NodeId, Position]) -> bool:
        # The epoch marker shows that a replica has heard of the move, and so syncs if it is to
        # commit alone.
        return all(matches[node] != START for node in partition.isr if node in partition.target)

    def must_hold_to_join(
        self, partition: Partition, node: NodeId, high_watermark: Position, first_seen: Position
    ) -> Position:
        return high_watermark

    def check_min_isr(self, settings: Settings, replicas: int) -> None:
        if settings.min_isr and settings.min_isr > replicas:
            raise InvalidSettingError(
                f"min_isr={settings.min_isr} could never be met by {replicas} replicas"
            )

    def min_isr(self, settings: Settings, replicas: int) -> int:
        return settings.min_isr or min(2, replicas)

    def with_isr(self, partition: Partition, isr: set[NodeId]) -> Partition:
        """Set the ISR. Replicas that leave it stay in the ELR while nothing can be committed."""
        frozen = len(isr) < partition.min_isr
        elr = {*partition.elr, *partition.isr} - isr if frozen else set()
        return replace(
            partition, isr=partition.among_replicas(isr), elr=partition.among_replicas(elr)
        )

    def with_suspect(self, partition: Partition, node: NodeId) -> Partition:
        """Remove the node from both sets. To get back in, it has to copy what is committed."""
        return replace(
            partition,
            isr=partition.among_replicas(set(partition.isr) - {node}),
            elr=partition.among_replicas(set(partition.elr) - {node}),
        )

    def way_out(self, partition: Partition) -> Nodes | None:
        # Either set alone may have too few copies of what the two have committed together.
        return partition.replicas

    def eligible_leaders(self, partition: Partition) -> Nodes:
        return partition.isr + partition.elr

    def proven(self, partition: Partition, ends: Mapping[NodeId, Position]) -> Nodes:
        return ()
