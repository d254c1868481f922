"""What a leader knows of its partition and its followers."""

from collections.abc import Callable

from tinylog_raft.metadata.settings import Settings
from tinylog_raft.metadata.state import NodeId, Partition
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.fetch_session import FetchSession
from tinylog_raft.replication.progress import Learner, Progress
from tinylog_raft.replication.timers import FETCH_TIMEOUT_S, RECENT_FETCH_S
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.position import START


class LeaderState:
    """Holds the facts that the parts of a leader share.

    `Leader` keeps them current. `IsrTracker`, `Reassignment` and `LeadershipTransfer` read them.
    """

    def __init__(
        self,
        context: Context,
        log: Log,
        partition: Partition,
        settings: Settings,
        session_of: Callable[[NodeId], FetchSession],
    ) -> None:
        self.log = log
        self.rule = context.machine.rule(partition)
        self._context = context
        self._session_of = session_of
        self.update(partition, settings)
        self.enter_epoch()

    def update(self, partition: Partition, settings: Settings) -> None:
        self.partition = partition
        self.lag_s = settings.replica_lag / 1000

    def enter_epoch(self) -> None:
        """Forget all progress, so that no acknowledgement from an earlier epoch counts."""
        partition, context = self.partition, self._context
        nodes = (*partition.replicas, *partition.learners)
        self.learners = {node: Learner(context.now) for node in partition.learners}
        # `followers` and `sessions` cover every other replica, and the learners.
        self.followers = {
            node: self.learners.get(node) or Progress(context.now)
            for node in nodes
            if node != context.me
        }
        self.sessions = [self._session_of(node) for node in self.followers]
        # `matches` covers the leader too. Each is START, or a position in the current epoch that
        # the leader's log has reached.
        self.matches = dict.fromkeys(nodes, START)
        self._epoch_began_at = context.now

    def silent_for(self, session: FetchSession) -> float:
        """Return the time since the last fetch, or since the epoch began if that is shorter."""
        return self._context.now - max(session.heard_at, self._epoch_began_at)

    def is_steady(self, node: NodeId) -> bool:
        """Return whether the follower is well within the limits that would drop it."""
        is_late = self.followers[node].is_late(self._context.now, self.lag_s / 4)
        return not is_late and self.silent_for(self._session_of(node)) <= RECENT_FETCH_S

    def responsive(self) -> set[NodeId]:
        """Return the leader, and each follower or learner that is not late, silent or gone."""
        context, lag_s = self._context, self.lag_s
        members = context.machine.state.members
        nodes = {context.me}
        for session in self.sessions:
            if not (
                self.followers[session.node].is_late(context.now, lag_s)
                or self.silent_for(session) > max(lag_s, FETCH_TIMEOUT_S)
                or context.liveness.is_gone(members[session.node], context.now)
            ):
                nodes.add(session.node)
        return nodes
