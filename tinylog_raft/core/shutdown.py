"""Stopping a node without making clients wait for a failover."""

from tinylog_raft.core.metadata_log import MetadataLog
from tinylog_raft.metadata.commands import Stop
from tinylog_raft.metadata.state import NodeState
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.replicas import Replicas
from tinylog_raft.replication.timers import DRAIN_S

_LIMIT_S = 4.0


class ControlledShutdown:
    """Finishes the writes in progress, then transfers the partitions, then the controller's role.

    It skips any step that cannot be done soon.
    """

    def __init__(
        self, context: Context, metadata_log: MetadataLog, replicas: Replicas | None
    ) -> None:
        self.is_over = False
        self._context = context
        self._metadata_log = metadata_log
        self._replicas = replicas
        self._began_at = context.now
        self._has_asked = False
        context.stopping = True
        if replicas:
            replicas.reconcile()

    def advance(self) -> None:
        context, raft = self._context, self._metadata_log.raft
        waited = context.now - self._began_at
        if self._replicas is None or waited > _LIMIT_S:
            self.is_over = True
        elif waited < DRAIN_S and not all(x.is_drained for x in self._replicas.leaders.values()):
            return
        elif not self._has_quorum():
            self.is_over = True
        elif self._metadata_log.member.state not in (NodeState.STOPPING, NodeState.STOPPED):
            if not self._has_asked:
                self._has_asked = True
                context.requests.add(Stop(context.me))
        else:
            state = context.machine.state
            staying = [node for node in raft.voters if state.is_up(node)]
            if raft.is_leader and 2 * len(staying) > len(raft.voters):
                raft.transfer_leadership(context.now, staying)
            else:
                self.is_over = True

    def _has_quorum(self) -> bool:
        context, voters = self._context, self._metadata_log.raft.voters
        members = context.machine.state.members
        known = (members[node] for node in voters if node in members)
        alive = sum(context.liveness.is_alive(member, context.now) for member in known)
        return 2 * alive > len(voters)
