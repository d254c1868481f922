"""When a leader takes a move one step further. `metadata.moves` defines the steps."""

from tinylog_raft.metadata.commands import Admit, FinishMove
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.leader_state import LeaderState
from tinylog_raft.replication.timers import RECENT_FETCH_S
from tinylog_raft.storage.position import START

LEARNER_LAG_S = 2.0  # A learner is held to this limit if the topic's `replica_lag` is longer.


class Reassignment:
    """Proposes the two steps of a move that only the leader can judge.

    It admits the learners once they have caught up, and finishes the move once the target replicas
    can do without the former ones. A leader with a damaged log takes neither step.
    """

    def __init__(self, context: Context, state: LeaderState) -> None:
        self._context = context
        self._state = state
        self._proposed_at_version = 0  # At most one step is proposed for each partition version.

    @property
    def awaits_admission(self) -> bool:
        partition = self._state.partition
        return bool(partition.target) and not partition.former and self._may_propose

    @property
    def may_admit(self) -> bool:
        """Whether every learner is ready. One that is behind or has stopped would delay commits."""
        state, responsive = self._state, self._state.responsive()
        return all(
            session.node in responsive
            and state.silent_for(session) <= RECENT_FETCH_S
            and self._has_caught_up(session.node)
            for session in state.sessions
            if session.node in state.learners
        )

    def _has_caught_up(self, node: NodeId) -> bool:
        state = self._state
        learner, match = state.learners[node], state.matches[node]
        keeps_up = learner.keeps_up and not learner.is_late(self._context.now, LEARNER_LAG_S / 4)
        return match != START and (match == state.log.end or keeps_up)

    def admit(self) -> None:
        self._propose(Admit)

    def reconcile(self) -> None:
        """Finish a joint move if that is safe.

        No fetch triggers this, so that the steps of many moves share one request.
        """
        if self._state.partition.former and self._may_propose and self._may_finish():
            self._propose(FinishMove)

    def _may_finish(self) -> bool:
        state, cluster = self._state, self._context.machine.state
        partition, rule = state.partition, state.rule
        target, isr = set(partition.target), set(partition.isr)
        if partition.leader not in target or not rule.target_holds_all(partition, state.matches):
            return False
        # The other replicas are about to delete their copies. Those that remain must be enough to
        # have committed the records.
        min_isr = rule.min_isr(cluster.topics[partition.topic].settings, len(target))
        needed = max(len(isr.intersection(partition.former)), min_isr)
        # A new epoch restarts `replica_lag`, so even a dead node counts as responsive for a while.
        awaited = {node for node in state.responsive() if node in isr or cluster.is_up(node)}
        return len(isr & target) >= min(needed, len(target)) and isr & target == awaited & target

    @property
    def _may_propose(self) -> bool:
        state = self._state
        return self._proposed_at_version != state.partition.version and not state.log.damaged

    def _propose(self, step: type[Admit | FinishMove]) -> None:
        partition = self._state.partition
        self._proposed_at_version = partition.version
        self._context.requests.add(step(partition.id, partition.version))
