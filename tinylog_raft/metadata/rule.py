"""What a commit mode has to decide. Nothing else in the project asks which mode a topic has."""

from collections.abc import Collection, Mapping
from typing import Protocol

from tinylog_raft.metadata.settings import Settings
from tinylog_raft.metadata.state import NodeId, Nodes, Partition
from tinylog_raft.storage.position import Position


class CommitRule(Protocol):
    """Decides what is committed, who may join the ISR, and who may be elected."""

    # On the leader.

    def high_watermark(
        self, partition: Partition, matches: Mapping[NodeId, Position], joining: Collection[NodeId]
    ) -> Position:
        """Return what is committed. `matches` has every replica, at START if it holds nothing."""

    def target_holds_all(self, partition: Partition, matches: Mapping[NodeId, Position]) -> bool:
        """Whether elections among the target of a joint move would find all that is committed."""

    def must_hold_to_join(
        self, partition: Partition, node: NodeId, high_watermark: Position, first_seen: Position
    ) -> Position:
        """Return the match that a replica needs in order to join the ISR.

        `first_seen` is the leader's log end when it first heard from this start of the node.
        """

    # In the metadata.

    def check_min_isr(self, settings: Settings, replicas: int) -> None: ...
    def min_isr(self, settings: Settings, replicas: int) -> int: ...
    def with_isr(self, partition: Partition, isr: set[NodeId]) -> Partition: ...
    def with_suspect(self, partition: Partition, node: NodeId) -> Partition: ...

    def way_out(self, partition: Partition) -> Nodes | None:
        """Return the replicas with which a joint move that cannot finish may end instead."""

    # In an election.

    def eligible_leaders(self, partition: Partition) -> Nodes:
        """Return the replicas that are known to hold all that is committed, without asking."""

    def proven(self, partition: Partition, ends: Mapping[NodeId, Position]) -> Nodes:
        """Return the replicas whose log ends, taken after a fence, prove that they hold it all."""


Rules = Mapping[str, CommitRule]
