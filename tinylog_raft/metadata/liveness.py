"""Who seems alive. Every node keeps its own view, so a new controller starts with one.

Nothing here bears on safety: a wrong suspicion costs a failover, never a record.
"""

from tinylog_raft.metadata.state import NodeId, NodeInfo

HEARTBEAT_S = 0.25
SILENCE_S = 1.5
# A node whose port refuses while its heartbeats arrive stays down rather than flap.
_REFUSAL_HOLDS_S = 0.6


class Liveness:
    def __init__(self, me: NodeId) -> None:
        self._me = me
        self._heard_at: dict[NodeId, tuple[int, float]] = {}
        self._refused_at: dict[NodeId, tuple[int, float]] = {}

    def heard(self, node: NodeId, incarnation: int, now: float) -> None:
        if incarnation >= self._heard_at.get(node, (0, 0.0))[0]:
            self._heard_at[node] = incarnation, now

    def refused(self, member: NodeInfo, now: float) -> None:
        self._refused_at[member.id] = member.incarnation, now

    def _last_heard(self, member: NodeInfo, now: float) -> float:
        if self._heard_at.get(member.id, (-1, 0.0))[0] < member.incarnation:
            self._heard_at[member.id] = member.incarnation, now  # Give a new start its time.
        return self._heard_at[member.id][1]

    def silent_for(self, member: NodeInfo, now: float) -> float:
        return 0.0 if member.id == self._me else now - self._last_heard(member, now)

    def is_gone(self, member: NodeInfo, now: float) -> bool:
        """Its port refuses connections, which is quicker evidence than silence."""
        incarnation, refused_at = self._refused_at.get(member.id, (None, 0.0))
        if incarnation != member.incarnation:
            return False
        return self._last_heard(member, now) < refused_at + _REFUSAL_HOLDS_S

    def is_alive(self, member: NodeInfo, now: float) -> bool:
        if member.id == self._me:
            return True
        return now - self._last_heard(member, now) < SILENCE_S and not self.is_gone(member, now)
