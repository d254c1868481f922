"""Tracks which nodes seem alive. Every node does so, so that a new controller already knows.

Safety does not depend on this. Taking a live node for dead costs a failover, but never a record.
"""

import math
from typing import Annotated

import msgspec

from tinylog_raft.metadata.state import NodeId, NodeInfo

HEARTBEAT_S = 0.25
SILENCE_S = 1.5
# For this long after a refused connection, heartbeats are ignored. A node whose port refuses while
# its heartbeats still arrive then stays down, and does not flap.
_REFUSAL_HOLDS_S = 0.6
_DISK_REPORT_HOLDS_S = 10.0  # It is long because slow writes delay a node's heartbeats.

Seconds = Annotated[float, msgspec.Meta(ge=0)]  # Decoding also refuses NaN, which has no order.


class DiskReport(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What a node says of its own disk."""

    has_doubt: bool = False  # It asks every node to probe its disk.
    is_slow: bool = False
    cost_s: Seconds | None = None  # This is the worst of its latest probes, if it has made enough.
    is_full: bool = False


NO_REPORT = DiskReport()


class Liveness:
    """One node's view of the others, from their heartbeats and from refused connections."""

    def __init__(self, me: NodeId) -> None:
        # Each of these last said that its disk is slow or full, or that it is unsteady. It is not
        # to lead or to be waited for, as far as the other nodes can do without it.
        self.slow: set[NodeId] = set()
        self._me = me
        self._disks: dict[NodeId, DiskReport] = {}
        self._unsteady: dict[NodeId, bool] = {}
        self._cut_off: dict[NodeId, bool] = {}
        self._stuck: dict[NodeId, bool] = {}
        self._heard_at: dict[NodeId, tuple[int, float]] = {}  # An incarnation, and a time.
        self._refused_at: dict[NodeId, tuple[int, float]] = {}  # An incarnation, and a time.

    def heard(self, node: NodeId, incarnation: int, now: float) -> None:
        if incarnation >= self._heard_at.get(node, (0, 0.0))[0]:
            self._heard_at[node] = incarnation, now

    def reported(self, node: NodeId, is_cut_off: bool, has_stuck_disk: bool) -> None:
        """Note what a node, which may be this one, says of itself."""
        self._cut_off[node], self._stuck[node] = is_cut_off, has_stuck_disk

    def reported_disk(self, node: NodeId, report: DiskReport) -> None:
        self._disks[node] = report
        self._update_slow(node)

    def reported_unsteady(self, node: NodeId, is_unsteady: bool) -> None:
        self._unsteady[node] = is_unsteady
        self._update_slow(node)

    def _update_slow(self, node: NodeId) -> None:
        disk = self._disks.get(node, NO_REPORT)
        if disk.is_slow or disk.is_full or self._unsteady.get(node):
            self.slow.add(node)
        else:
            self.slow.discard(node)

    def refused(self, member: NodeInfo, now: float) -> None:
        self._refused_at[member.id] = member.incarnation, now

    def _last_heard(self, member: NodeInfo, now: float) -> float:
        if self._heard_at.get(member.id, (-1, 0.0))[0] < member.incarnation:
            # A new incarnation gets a full SILENCE_S to be heard.
            self._heard_at[member.id] = member.incarnation, now
        return self._heard_at[member.id][1]

    def silent_for(self, member: NodeInfo, now: float) -> float:
        return 0.0 if member.id == self._me else now - self._last_heard(member, now)

    def is_gone(self, member: NodeInfo, now: float) -> bool:
        """Return whether its port refuses connections, which shows a crash sooner than silence."""
        incarnation, refused_at = self._refused_at.get(member.id, (None, 0.0))
        if incarnation != member.incarnation:
            return False
        return self._last_heard(member, now) < refused_at + _REFUSAL_HOLDS_S

    def is_unreachable(self, member: NodeInfo, now: float) -> bool:
        """Return whether it is silent and its port has not refused lately, so it may be running."""
        _, refused_at = self._refused_at.get(member.id, (None, -math.inf))
        return min(self.silent_for(member, now), now - refused_at) >= SILENCE_S

    def is_cut_off(self, member: NodeInfo, now: float) -> bool:
        """Return whether it is alive, and says that its metadata has stopped advancing."""
        return self._cut_off.get(member.id, False) and self.is_alive(member, now)

    def has_stuck_disk(self, member: NodeInfo, now: float) -> bool:
        return self._stuck.get(member.id, False) and self.is_alive(member, now)

    def is_unsteady(self, member: NodeInfo, now: float) -> bool:
        return self._unsteady.get(member.id, False) and self.is_alive(member, now)

    def disk(self, member: NodeInfo, now: float) -> DiskReport:
        """Return its last report, unless that is old or the node is gone."""
        if self.silent_for(member, now) > _DISK_REPORT_HOLDS_S or self.is_gone(member, now):
            return NO_REPORT
        return self._disks.get(member.id, NO_REPORT)

    def is_alive(self, member: NodeInfo, now: float) -> bool:
        if member.id == self._me:
            return True
        return now - self._last_heard(member, now) < SILENCE_S and not self.is_gone(member, now)
