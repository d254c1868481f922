"""Noticing that the rest of the cluster may have gone on without this node."""

import logging

from msgspec.structs import replace

from tinylog_raft.consensus.raft import Raft
from tinylog_raft.core.link_check import LinkCheck
from tinylog_raft.core.messages import Heartbeat, LeaderEpoch
from tinylog_raft.metadata.liveness import HEARTBEAT_S
from tinylog_raft.metadata.state import NodeId, Partition
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.sync_timer import STUCK_S

logger = logging.getLogger(__name__)

NO_CONTROLLER_S = 0.6  # An ordinary election of a controller takes less.


class Isolation:
    """Decides whether this node is cut off, and keeps the newer leaders that its peers tell it of.

    A node is cut off if it has had no controller for a while, though one may exist. Its metadata
    then goes stale: its partitions may have new leaders, and its topics may have been deleted. So
    it sends clients elsewhere, and its heartbeats ask the controller to replace it. A node is also
    cut off if it was marked down, and cannot apply that entry because its disk is stuck.

    A node whose peers are known to be dead is not cut off, since nobody can replace it.
    """

    def __init__(self, context: Context, raft: Raft) -> None:
        self._context = context
        self._raft = raft
        self._link_check = LinkCheck(context)
        self._had_controller_at = context.now
        self._is_stuck = False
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

    def reconcile(self, applied_index: int) -> None:
        context = self._context
        if self._raft.leader is not None:
            self._had_controller_at = context.now
        is_stuck, peers = context.syncs.is_stuck(context.now), self._recent_heartbeats()
        has_waited = context.now - self._had_controller_at > NO_CONTROLLER_S
        if is_stuck:  # It may lack a controller only because it cannot answer one.
            is_left_out = any(
                p.is_recipient_down and p.metadata_index > applied_index for p in peers
            )
        else:
            is_left_out = has_waited and any(self._is_out_of_reach(p.controller) for p in peers)
        is_cut_off = is_left_out or (has_waited and self._a_quorum_is_silent())
        self._log_changes(is_cut_off, is_stuck)
        if not is_cut_off:
            self._leaders, self._leaders_index = {}, 0
        context.is_cut_off, self._is_stuck = is_cut_off, is_stuck
        context.liveness.reported(context.me, is_cut_off, is_stuck)
        self._link_check.reconcile()

    def _log_changes(self, is_cut_off: bool, is_stuck: bool) -> None:
        if is_stuck and not self._is_stuck:
            logger.warning("the disk has not finished a sync in %g s", STUCK_S)
        elif self._is_stuck and not is_stuck:
            logger.info("the disk has finished that sync")
        if is_cut_off and not self._context.is_cut_off:
            logger.warning("this node is cut off from the cluster, and sends clients elsewhere")
        elif self._context.is_cut_off and not is_cut_off:
            logger.info("this node is no longer cut off")

    def _recent_heartbeats(self) -> list[Heartbeat]:
        context = self._context
        return [
            self._peers[node]
            for node, member in context.machine.state.members.items()
            if node in self._peers
            and context.liveness.silent_for(member, context.now) < 3 * HEARTBEAT_S
        ]

    def _is_out_of_reach(self, controller: NodeId | None) -> bool:
        """A controller whose heartbeats arrive is only slow, since those wait for no disk."""
        context = self._context
        member = context.machine.state.members.get(controller or 0)
        return member is not None and not context.liveness.is_alive(member, context.now)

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
        self._context.liveness.reported(sender, heartbeat.is_cut_off, heartbeat.has_stuck_disk)
        self._context.liveness.reported_disk(sender, heartbeat.disk)
        self._link_check.on_heartbeat(sender, heartbeat)
        is_newer = heartbeat.metadata_index > self._leaders_index
        if self._context.is_cut_off and heartbeat.leaders and is_newer:
            self._leaders = {each.partition_id: each for each in heartbeat.leaders}
            self._leaders_index = heartbeat.metadata_index

    def fill_in(self, heartbeat: Heartbeat, to: NodeId, applied_index: int) -> Heartbeat:
        """Add this node's state to a heartbeat, and every leader if the recipient needs them."""
        context, state = self._context, self._context.machine.state
        heartbeat.controller = self._raft.leader
        heartbeat.is_cut_off, heartbeat.has_stuck_disk = context.is_cut_off, self._is_stuck
        heartbeat.disk = context.liveness.disk(state.members[context.me], context.now)
        heartbeat.is_recipient_down = not state.is_up(to)
        heartbeat.metadata_index = max(applied_index, self._leaders_index)
        peer = self._peers.get(to)
        if peer and peer.is_cut_off and peer.metadata_index < applied_index:
            # The list can be long, so it is sent again only if the peer's next heartbeat asks.
            self._peers[to] = replace(peer, metadata_index=applied_index)
            partitions = state.partitions.values()
            heartbeat.leaders = tuple(LeaderEpoch(p.id, *self.leader_of(p)) for p in partitions)
        self._link_check.fill_in(heartbeat, to)
        return heartbeat
