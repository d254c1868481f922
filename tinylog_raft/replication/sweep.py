"""Periodic work on a bounded number of partitions, so that its cost does not grow with them."""

from collections.abc import Collection, Iterable, Mapping

from tinylog_raft.replication.leader import Leader
from tinylog_raft.storage.position import Position

PARTITIONS_PER_BEAT = 500


class Sweep:
    """Gives out partitions in turn."""

    def __init__(self) -> None:
        self._left: list[int] = []  # This round has yet to give out these.

    def take(self, partition_ids: Collection[int], most: int) -> list[int]:
        if len(partition_ids) <= most:
            return list(partition_ids)
        left = self._left or list(partition_ids)
        self._left = left[most:]
        return [key for key in left[:most] if key in partition_ids]


class LeaderSweep:
    """Gives out each leader that a client or a move may be waiting for, and the others in turn."""

    def __init__(self, leaders: Mapping[int, Leader]) -> None:
        self._leaders = leaders
        self._sweep = Sweep()
        self._awaited: dict[int, Position] = {}  # Each with its log end at the last `take`.

    def take(self, changed: Iterable[int]) -> list[Leader]:
        """`changed` has every partition that was written or updated since the last call."""
        leaders, ends = self._leaders, self._awaited
        self._awaited = {
            key: leader.log.end
            for key in sorted({*ends, *changed})
            if (leader := leaders.get(key)) and _is_awaited(leader, ends.get(key))
        }
        in_turn = dict.fromkeys(self._sweep.take(leaders, PARTITIONS_PER_BEAT))
        return [leaders[key] for key in in_turn | self._awaited]


def _is_awaited(leader: Leader, last_end: Position | None) -> bool:
    has_waiters = not leader.is_drained or leader.read_index.waiting
    return bool(has_waiters or leader.partition.target or leader.log.end != last_end)
