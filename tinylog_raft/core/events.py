"""Records the elections and other changes that a node has seen since it started, for display."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tinylog_raft.metadata.state import NodeId, Partition
from tinylog_raft.replication.context import Context

_KEPT = 100
_NAMED_MAX = 3

Kind = Literal["elected", "forced", "leaderless", "left", "joined", "controller", "member"]


class Event(NamedTuple):
    at_ms: int
    kind: Kind
    node: NodeId | None
    names: list[str]  # The first few partitions, or a member's new state.
    more: int


class Events:
    def __init__(self, context: Context) -> None:
        self.recent: deque[Event] = deque(maxlen=_KEPT)
        # This counts only partitions that this node leads, so that all nodes' counts add up.
        self.own: Counter[Kind] = Counter()
        self._context = context
        self._seen: dict[int, Partition] = {}

    def add(self, kind: Kind, node: NodeId | None, names: list[str]) -> None:
        more = max(len(names) - _NAMED_MAX, 0)
        self.recent.append(Event(self._context.wall_ms, kind, node, names[:_NAMED_MAX], more))

    def on_changed(self, partition_ids: list[int], *, is_replay: bool) -> None:
        """Record one event per kind and node, since a failover may move thousands of partitions."""
        partitions = self._context.machine.state.partitions
        grouped: defaultdict[tuple[Kind, NodeId | None], list[str]] = defaultdict(list)
        for key in partition_ids:
            before, after = self._seen.pop(key, None), partitions.get(key)
            if after is None:
                continue
            self._seen[key] = after
            if before and before.epoch and not is_replay:
                for kind, node in _differences(before, after):
                    grouped[kind, node].append(after.name)
                    self.own[kind] += after.leader == self._context.me
        for (kind, node), names in grouped.items():
            self.add(kind, node, names)


def _differences(before: Partition, after: Partition) -> Iterator[tuple[Kind, NodeId | None]]:
    for node in before.isr:
        if node not in after.isr:
            yield "left", node
    for node in after.isr:
        if node not in before.isr:
            yield "joined", node
    if after.epoch != before.epoch and not 0 < after.led_since <= before.epoch:
        if after.leader is None:
            yield "leaderless", None
        else:
            yield "elected" if after.forced == before.forced else "forced", after.leader
