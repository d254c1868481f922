"""Noticing that this node's messages keep reaching its peers late, or not at all."""

import logging
from collections import deque
from dataclasses import dataclass, field

from tinylog_raft.core.messages import Heartbeat
from tinylog_raft.metadata.liveness import SILENCE_S
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import Context

logger = logging.getLogger(__name__)

LATE_S = 0.175  # TCP takes at least 0.2 s to resend a lost packet.
WINDOW_S = 10.0
GAPS_PER_PEER = 2  # On average. One outage, however long, is a single gap.
NOISE = 3  # A peer discounts this many gaps for each that it also has from another node.


@dataclass(slots=True)
class _Peer:
    heartbeat: Heartbeat  # Its last.
    heard_at: float
    gaps: deque[float] = field(default_factory=deque)  # When each ended, within the window.


class LinkCheck:
    """Decides whether this node is unsteady, as it is if its network flaps or loses packets.

    Such a node is seldom silent for long enough to be replaced or dropped, but keeps stalling
    commits. Every node counts the gaps in each peer's heartbeats, and reports the counts. A node is
    unsteady if a majority of the members have gaps from it, and far fewer from the others.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._peers: dict[NodeId, _Peer] = {}
        self._sent_at: dict[NodeId, float] = {}
        self._is_unsteady = False

    def on_heartbeat(self, sender: NodeId, heartbeat: Heartbeat) -> None:
        now, peer = self._context.now, self._peers.get(sender)
        self._context.liveness.reported_unsteady(sender, heartbeat.is_unsteady)
        if peer is None or peer.heartbeat.incarnation != heartbeat.incarnation:
            self._peers[sender] = _Peer(heartbeat, now)
            return
        # A heartbeat that left late shows only that its sender is busy, unless it seemed dead.
        allowed_s = min(heartbeat.interval_s + LATE_S, SILENCE_S)
        if now - peer.heard_at > allowed_s:
            peer.gaps.append(now)
        peer.heartbeat, peer.heard_at = heartbeat, now

    def fill_in(self, heartbeat: Heartbeat, to: NodeId) -> None:
        sent_at = self._context.effects.clock_s()
        heartbeat.interval_s = sent_at - self._sent_at.get(to, sent_at)
        self._sent_at[to] = sent_at
        heartbeat.is_unsteady = self._is_unsteady
        counts = {node: len(peer.gaps) for node, peer in self._peers.items()}
        if gaps := counts.pop(to, 0):
            # If this node stalls, or every link is bad, it has gaps from all its peers.
            heartbeat.gaps = max(gaps - NOISE * min(counts.values(), default=gaps), 0)

    def reconcile(self) -> None:
        context, members = self._context, self._context.machine.state.members
        oldest = context.now - WINDOW_S
        for node, peer in list(self._peers.items()):
            while peer.gaps and peer.gaps[0] < oldest:
                peer.gaps.popleft()
            if peer.heard_at < oldest:
                del self._peers[node]
        counts = [peer.heartbeat.gaps for peer in self._peers.values() if peer.heartbeat.gaps]
        if self._is_unsteady and not counts:
            self._is_unsteady = False
            logger.info("this node's heartbeats reach the other nodes steadily again")
        # Loss strikes either direction by chance, so gaps that this node has from all count too.
        inward = min((len(peer.gaps) for peer in self._peers.values()), default=0)
        is_often = sum(counts) + inward >= GAPS_PER_PEER * len(counts)
        is_agreed = 2 * len(counts) > len(members) and is_often
        if is_agreed and not self._is_unsteady:
            self._is_unsteady = True
            logger.warning("this node's heartbeats keep arriving late, so it gives up leading")
        context.liveness.reported_unsteady(context.me, self._is_unsteady)
