"""Keeping a follower that drops out again and again from rejoining at once.

Each time that it rejoins an ISR and then stalls, commits wait for `replica_lag`. So each drop
doubles the time for which it must keep up before it may rejoin.
"""

from dataclasses import dataclass

from tinylog_raft.metadata.state import NodeId, NodeInfo

FIRST_S = 4.0  # After the second drop. One drop alone costs nothing.
LONGEST_S = 32.0
FORGOTTEN_AFTER_S = 120.0  # This long in the ISRs without a drop clears the record.


@dataclass(slots=True)
class _Record:
    incarnation: int
    duration_s: float = 0.0
    rejoined_at: float | None = None  # It is None from a drop until the next rejoin.


class Probation:
    """Remembers the followers that this node's leaders have dropped, across all its partitions.

    A restart clears a node's record, since it may have mended the cause.
    """

    def __init__(self) -> None:
        self._records: dict[NodeId, _Record] = {}

    def duration_s(self, node: NodeInfo) -> float:
        """How long the node must keep up before it may rejoin."""
        record = self._record(node)
        return record.duration_s if record else 0.0

    def on_dropped(self, node: NodeInfo, now: float) -> None:
        """One stall drops the node from many partitions, and counts once."""
        record = self._record(node)
        duration_s = 0.0
        if record:
            if record.rejoined_at is None:
                return
            if now - record.rejoined_at < FORGOTTEN_AFTER_S:
                duration_s = min(max(2 * record.duration_s, FIRST_S), LONGEST_S)
        self._records[node.id] = _Record(node.incarnation, duration_s)

    def on_rejoined(self, node: NodeInfo, now: float) -> None:
        if (record := self._record(node)) and record.rejoined_at is None:
            record.rejoined_at = now

    def _record(self, node: NodeInfo) -> _Record | None:
        record = self._records.get(node.id)
        return record if record and record.incarnation == node.incarnation else None
