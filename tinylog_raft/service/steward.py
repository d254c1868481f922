"""The controller's slower duties: keeping the right voters, and planning moves."""

import logging

from tinylog_raft.metadata.planner import Plan
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.metadata.voters import next_voters
from tinylog_raft.replication.context import Context
from tinylog_raft.service.agreement import Agreement

logger = logging.getLogger(__name__)

JOINT_PATIENCE_S = 5.0
_REPEAT_S = 2.0  # A proposal is lost if the controller hands over and comes back.


class Steward:
    def __init__(self, context: Context, agreement: Agreement) -> None:
        self._context = context
        self._agreement = agreement
        self._planned_for: object = None
        self._repeat_at: float | None = None
        self._joint_since: dict[tuple[int, int], float] = {}

    def review(self) -> None:
        context, agreement = self._context, self._agreement
        state, now = context.machine.state, context.now
        long_dead = [
            node
            for node, member in state.members.items()
            if context.liveness.silent_for(member, now) > context.profile.rebuild_after_s
            and not state.is_up(node)
        ]
        self._review_voters(long_dead)
        # A plan reads every partition, so it is made only when it could come out differently.
        inputs = agreement.applied_index, agreement.raft.voters, long_dead
        if inputs == self._planned_for and (self._repeat_at is None or now < self._repeat_at):
            return
        self._planned_for = inputs
        joint = [(p.id, p.move_epoch) for p in state.partitions.values() if p.former]
        self._joint_since = {move: self._joint_since.get(move, now) for move in joint}
        slow = [key for (key, _), at in self._joint_since.items() if now - at > JOINT_PATIENCE_S]
        commands = Plan(context.machine, long_dead).commands(agreement.raft.voters, slow)
        self._repeat_at = now + _REPEAT_S if commands or joint else None
        agreement.decide(commands)

    def _review_voters(self, long_dead: list[NodeId]) -> None:
        context, raft = self._context, self._agreement.raft
        state = context.machine.state
        voters = next_voters(state, raft.voters, context.me, long_dead, raft.caught_up)
        if context.me not in voters:
            raft.hand_over(context.now, voters)
        elif voters != raft.voters and raft.change_voters(voters, context.now):
            logger.info("the voters are now %s", sorted(voters))
