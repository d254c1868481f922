"""Noticing that the rest of the cluster may have gone on without this node."""

import logging

from msgspec.structs import replace

from tinylog_raft.consensus.raft import Raft
from tinylog_raft.core.messages import Heartbeat, LeaderEpoch
from tinylog_raft.metadata.liveness import HEARTBEAT_S
from tinylog_raft.metadata.state import NodeId, Partition
from tinylog_raft.replication.context import Context

logger = logging.getLogger(__name__)

NO_CONTROLLER_S = 1.0  # An ordinary election of a controller takes less.


class Isolation:
    """Decides whether this node is cut off, and keeps the newer leaders that its peers tell it of.

    A node is cut off if it has had no controller for a while, though one may exist. Its metadata
    then goes stale: its partitions may have new leaders, and its topics may have been deleted. So
    it sends clients elsewhere, and its heartbeats ask the controller to replace it.

    A node whose peers are known to be dead is not cut off, since nobody can replace it.
    """

    def __init__(self, context: Context, raft: Raft) -> None:
        self._context = context
        self._raft = raft
        self._had_controller_at = context.now
        self._peers: dict[NodeId, Heartbeat] = {}  # The last from each.
        # These two are from the most advanced peer. They are empty unless this node is cut off.
        self._leaders: dict[int, LeaderEpoch] = {}
        self._leaders_index = 0

    def leader_of(self, partition: Partition) -> tuple[NodeId | None, int]:
        """The newest leader that this node has heard of, and its epoch."""
        heard = self._leaders.get(partition.id)
        if heard and heard.epoch > partition.epoch:
            return heard.leader, heard.epoch
        return partition.leader, partition.epoch

    def reconcile(self) -> None:
        context = self._context
        if self._raft.leader is not None:
            self._had_controller_at = context.now
        has_waited = context.now - self._had_controller_at > NO_CONTROLLER_S
        is_cut_off = has_waited and (self._a_peer_has_a_controller() or self._a_quorum_is_silent())
        if is_cut_off and not context.is_cut_off:
            logger.warning("this node is cut off from the cluster, and sends clients elsewhere")
        elif context.is_cut_off and not is_cut_off:
            logger.info("this node is no longer cut off")
            self._leaders, self._leaders_index = {}, 0
        context.is_cut_off = is_cut_off

    def _a_peer_has_a_controller(self) -> bool:
        context = self._context
        return any(
            self._peers[node].has_controller
            and context.liveness.silent_for(member, context.now) < 3 * HEARTBEAT_S
            for node, member in context.machine.state.members.items()
            if node in self._peers
        )

    def _a_quorum_is_silent(self) -> bool:
        """Whether enough voters to elect a controller may be running out of this node's reach."""
        context, voters = self._context, self._raft.voters
        members = context.machine.state.members
        known = (members[node] for node in voters if node in members)
        silent = sum(context.liveness.is_unreachable(member, context.now) for member in known)
        return 2 * silent > len(voters)

    # Heartbeats.

    def on_heartbeat(self, sender: NodeId, heartbeat: Heartbeat) -> None:
        self._peers[sender] = heartbeat
        is_newer = heartbeat.metadata_index > self._leaders_index
        if self._context.is_cut_off and heartbeat.leaders and is_newer:
            self._leaders = {each.partition_id: each for each in heartbeat.leaders}
            self._leaders_index = heartbeat.metadata_index

    def fill_in(self, heartbeat: Heartbeat, to: NodeId, applied_index: int) -> Heartbeat:
        """Add this node's state to a heartbeat, and every leader if the recipient needs them."""
        heartbeat.has_controller = self._raft.leader is not None
        heartbeat.is_cut_off = self._context.is_cut_off
        heartbeat.metadata_index = max(applied_index, self._leaders_index)
        peer = self._peers.get(to)
        if peer and peer.is_cut_off and peer.metadata_index < applied_index:
            # The list can be long, so it is sent again only if the peer's next heartbeat asks.
            self._peers[to] = replace(peer, metadata_index=applied_index)
            partitions = self._context.machine.state.partitions.values()
            heartbeat.leaders = tuple(LeaderEpoch(p.id, *self.leader_of(p)) for p in partitions)
        return heartbeat
