"""The controller's slower duties: keeping the right voters, and planning moves."""

import logging

from tinylog_raft.core.metadata_log import MetadataLog
from tinylog_raft.core.versions import VOTER_CHANGES_SINCE, Versions
from tinylog_raft.metadata.commands import FINALIZE_PROTOCOL, protocol_of
from tinylog_raft.metadata.planner import Plan
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.metadata.voters import next_voters
from tinylog_raft.replication.context import Context

logger = logging.getLogger(__name__)

JOINT_PATIENCE_S = 5.0
_SHUN_S = (4.0, 600.0)  # First and longest. Each try may copy until the disk is full again.
_REPEAT_S = 2.0  # A proposal is lost if the controller loses its role and regains it.


class Reconciler:
    """Runs on the controller at each heartbeat, and steers the cluster toward its wanted shape.

    It changes the voters one at a time, and proposes the planner's moves. It keeps nothing that a
    new controller would need.
    """

    def __init__(self, context: Context, metadata_log: MetadataLog, versions: Versions) -> None:
        self._versions = versions
        self._context = context
        self._metadata_log = metadata_log
        self._planned_for: object = None
        self._repeat_at: float | None = None
        self._joint_since: dict[tuple[int, int], float] = {}
        self._shunned: dict[NodeId, tuple[float, float]] = {}  # Since when, and for how long.

    def reconcile(self, troubled: list[NodeId]) -> None:
        """The `troubled` nodes report a full, failed or damaged disk."""
        context, metadata_log = self._context, self._metadata_log
        state, now = context.machine.state, context.now
        long_dead = [
            node
            for node, member in state.members.items()
            if context.liveness.silent_for(member, now) > context.profile.rebuild_after_s
            and not state.is_up(node)
        ]
        if self._versions.allows(VOTER_CHANGES_SINCE):
            self._reconcile_voters(long_dead)
        if state.protocol < protocol_of(FINALIZE_PROTOCOL):
            # A node that starts while another is dead could not learn that all were upgraded.
            metadata_log.decide([FINALIZE_PROTOCOL])
        shunned = self._shun(troubled)
        # A plan reads every partition, so it is made only when it could come out differently.
        inputs = metadata_log.applied_index, metadata_log.raft.voters, long_dead, shunned
        if inputs == self._planned_for and (self._repeat_at is None or now < self._repeat_at):
            return
        self._planned_for = inputs
        joint = [(p.id, p.move_epoch) for p in state.partitions.values() if p.former]
        self._joint_since = {move: self._joint_since.get(move, now) for move in joint}
        slow = [key for (key, _), at in self._joint_since.items() if now - at > JOINT_PATIENCE_S]
        commands = Plan(context.machine, long_dead, shunned).commands(
            metadata_log.raft.voters, slow
        )
        self._repeat_at = now + _REPEAT_S if commands or joint else None
        metadata_log.decide(commands)

    def _shun(self, troubled: list[NodeId]) -> list[NodeId]:
        """The nodes to give no replicas for now. A learner with disk trouble stalls its move."""
        now, partitions = self._context.now, self._context.machine.state.partitions.values()
        shunned = [node for node, (since, span) in self._shunned.items() if now < since + span]
        for node in troubled:
            if node not in shunned and any(node in p.learners for p in partitions if p.target):
                since, span = self._shunned.get(node, (now, 0.0))
                span = 2 * span if now - since < 2 * _SHUN_S[1] else 0.0
                self._shunned[node] = now, min(max(span, _SHUN_S[0]), _SHUN_S[1])
                shunned.append(node)
        return sorted(shunned)

    def _reconcile_voters(self, long_dead: list[NodeId]) -> None:
        context, raft = self._context, self._metadata_log.raft
        state = context.machine.state
        voters = next_voters(state, raft.voters, context.me, long_dead, raft.caught_up)
        if context.me not in voters:
            raft.transfer_leadership(context.now, voters)
        elif voters != raft.voters and raft.change_voters(voters, context.now):
            logger.info("the voters are now %s", sorted(voters))
