"""When a leader gives up its partition.

A planned transfer goes through these states:

    IDLE -> DRAINING         A successor has been in sync for long enough.
    DRAINING -> RESIGNING    The pending writes are finished, and the successor has the whole log.
    RESIGNING -> DRAINING    A move began a new epoch, so the resignation no longer applies.
    either -> IDLE           `DRAIN_S` passed, the successor fell out of sync, or leadership ended.

A slow leader does not wait for its successor to settle, and resigns even if the drain times out.
A leader that is stuck resigns in any state, and does not drain.
"""

from enum import Enum, auto

from tinylog_raft.metadata.commands import Resign
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.isr_tracker import IsrTracker
from tinylog_raft.replication.leader_state import LeaderState
from tinylog_raft.replication.pending import PendingWrites
from tinylog_raft.replication.timers import (
    DRAIN_S,
    MOVE_STEPS_WAIT_S,
    SETTLED_S,
    STUCK_S,
    SUCCESSOR_WAIT_S,
)


class TransferState(Enum):
    IDLE = auto()  # The leader accepts writes.
    DRAINING = auto()  # The leader refuses new writes, and finishes the pending ones.
    RESIGNING = auto()  # The leader refuses new writes, and waits for its resignation to apply.


class LeadershipTransfer:
    """Resigns in favour of the preferred leader, or of a replica in a move's target.

    A leader in `Liveness.slow` resigns in favour of any replica that is in sync and not slow.
    It drains first, so that no write ends with an unknown outcome. It also resigns when this leader
    cannot commit and another replica could lead.
    """

    def __init__(
        self, context: Context, leader: LeaderState, isr: IsrTracker, pending: PendingWrites
    ) -> None:
        self.state = TransferState.IDLE
        self._context = context
        self._leader = leader
        self._isr = isr
        self._pending = pending
        self._waiting_since = context.now  # The successor has been in sync since then, if any.
        self._drain_began_at = context.now  # This has no meaning while the state is IDLE.
        self._resigned_epoch: int | None = None  # A leader resigns at most once in each epoch.

    @property
    def is_under_way(self) -> bool:
        return self.state is not TransferState.IDLE

    def enter_epoch(self) -> None:
        if self.state is TransferState.RESIGNING:
            self.state = TransferState.DRAINING

    def close(self) -> None:
        self.state = TransferState.IDLE

    def reconcile(self, disk_full_since: float | None) -> None:
        self._advance()
        if self._is_stuck(disk_full_since) and self._another_could_lead():
            self._resign()

    def _advance(self) -> None:
        context, successor = self._context, self._successor
        is_ready = successor in self._isr.in_sync and context.machine.state.is_up(successor)
        if successor == context.me or not is_ready:
            self._start_over()
        elif self.is_under_way:
            self.resign_if_drained()
            is_late = context.now - self._drain_began_at > DRAIN_S
            if is_late and self._is_slow:
                self.state = TransferState.RESIGNING
                self._resign()
            elif is_late:
                self._start_over()
        elif self._has_waited_for(successor):
            self.state, self._drain_began_at = TransferState.DRAINING, context.now
            self.resign_if_drained()

    def _start_over(self) -> None:
        self.state, self._waiting_since = TransferState.IDLE, self._context.now

    def _has_waited_for(self, successor: NodeId) -> bool:
        wait_s = SETTLED_S
        if self._is_outgoing:
            is_preferred = successor == self._leader.partition.replicas[0]
            wait_s = MOVE_STEPS_WAIT_S if is_preferred else SUCCESSOR_WAIT_S
        return self._is_slow or self._context.now - self._waiting_since > wait_s

    def resign_if_drained(self) -> None:
        """Resign if the drain is over. Each fetch may end it, and writes are refused until then."""
        if self.state is not TransferState.DRAINING:
            return
        log = self._leader.log
        # Commits may have stopped because a former replica is missing. Only finishing the move
        # cures that, so an outgoing leader waits for its writes to be answered, not committed.
        is_drained = log.end == log.high_watermark or (
            self._is_outgoing and self._pending.are_answered
        )
        if is_drained and self._leader.matches[self._successor] == log.end:
            self.state = TransferState.RESIGNING
            self._resign()

    @property
    def _is_slow(self) -> bool:
        return self._context.me in self._context.liveness.slow

    @property
    def _is_outgoing(self) -> bool:
        """Whether a joint move is about to remove this replica."""
        partition = self._leader.partition
        return bool(partition.former) and self._context.me not in partition.target

    @property
    def _successor(self) -> NodeId:
        """The replica that should lead, which may be this one."""
        context, partition, in_sync = self._context, self._leader.partition, self._isr.in_sync
        slow, preferred = context.liveness.slow, partition.replicas[0]
        if self._is_outgoing:
            return next((node for node in partition.target if node in in_sync), preferred)
        if self._is_slow:
            if self._next_eligible() in slow:  # It would be elected, and resign in its turn.
                return context.me
            quick = (node for node in partition.replicas if node in in_sync and node not in slow)
            return next(filter(context.machine.state.is_up, quick), context.me)
        return context.me if preferred in slow else preferred

    def _next_eligible(self) -> NodeId | None:
        """The replica that a resignation would elect, unless logs have to be compared."""
        context, leader = self._context, self._leader
        others = (n for n in leader.rule.eligible_leaders(leader.partition) if n != context.me)
        return next(filter(context.machine.state.is_up, others), None)

    def _is_stuck(self, disk_full_since: float | None) -> bool:
        """Whether the disk has been full, or too few followers have fetched, for `STUCK_S`."""
        leader, partition = self._leader, self._leader.partition
        if disk_full_since is not None and self._context.now - disk_full_since > STUCK_S:
            return True
        if len(self._isr.in_sync) >= partition.min_isr:
            return False
        sessions = (session for session in leader.sessions if session.node not in leader.learners)
        heard = sum(leader.silent_for(session) <= STUCK_S for session in sessions)
        return 1 + heard < min(partition.min_isr, len(partition.replicas))

    def _another_could_lead(self) -> bool:
        context, partition = self._context, self._leader.partition
        cluster = context.machine.state
        others = {node for node in partition.replicas if node != context.me and cluster.is_up(node)}
        return not others.isdisjoint(self._leader.rule.eligible_leaders(partition) or others)

    def _resign(self) -> None:
        partition = self._leader.partition
        if self._resigned_epoch != partition.epoch:
            self._resigned_epoch = partition.epoch
            self._context.requests.add(Resign(partition.id, partition.epoch))
