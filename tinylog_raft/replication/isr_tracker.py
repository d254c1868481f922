"""How a leader shrinks and expands its partition's ISR."""

from typing import NamedTuple

from tinylog_raft.metadata.commands import ChangeIsr
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.leader_state import LeaderState
from tinylog_raft.storage.position import START


class _PendingChange(NamedTuple):
    """A proposed ISR. It may still apply for as long as the partition is at `version`."""

    version: int
    joiners: frozenset[NodeId]


class IsrTracker:
    """Decides which replicas belong in the ISR, and proposes each change to the metadata log.

    The ISR itself changes only when a proposal is applied. One proposal is pending at a time.
    """

    def __init__(self, context: Context, state: LeaderState) -> None:
        # These are the ISR's members, less those that should leave it. They decide whether writes
        # are accepted, and never what is committed.
        self.in_sync: set[NodeId] = set()
        # These replicas are not in the ISR yet, but the commit rule may wait for them. They include
        # every joiner of the pending change, which may apply before the leader hears of it.
        self.joining: set[NodeId] = set()
        self._context = context
        self._state = state
        self._pending: _PendingChange | None = None
        # Each of these is outside the ISR, and has kept up without a break since this time.
        self._steady_since: dict[NodeId, float] = {}

    def enter_epoch(self) -> None:
        self.joining = set()

    def reconcile(self) -> None:
        partition, responsive = self._state.partition, self._state.responsive()
        if self._pending and partition.version > self._pending.version:
            self._pending = None  # It was applied or refused, and no copy of it can apply now.
        self.in_sync = in_sync = self._without_slow(responsive.intersection(partition.isr))
        candidates = self._past_probation(responsive.difference(in_sync, self._state.learners))
        joiners, awaited = self._find_joiners(candidates)
        if self._pending is None and (joiners or len(in_sync) < len(partition.isr)):
            self._propose(joiners)
        self.joining = awaited | self._pending.joiners if self._pending else awaited

    def _without_slow(self, in_sync: set[NodeId]) -> set[NodeId]:
        """Leave out the slow followers, as far as writes can do without them."""
        context, partition = self._context, self._state.partition
        if context.liveness.slow and not partition.former:
            for node in sorted(in_sync & context.liveness.slow - {context.me}):
                if len(in_sync) > partition.min_isr:
                    in_sync.remove(node)
        return in_sync

    def _past_probation(self, candidates: set[NodeId]) -> set[NodeId]:
        """Return the candidates that have kept up for as long as their past drops demand.

        A slow one stays out, even if it keeps up.
        """
        context, state = self._context, self._state
        partition, now, members = state.partition, context.now, context.machine.state.members
        self._steady_since = {
            node: self._steady_since.get(node, now) for node in candidates if state.is_steady(node)
        }
        # Writes, a move or an election may need the replica, and then any delay costs more.
        if len(self.in_sync) < partition.min_isr or partition.former:
            return candidates
        return {
            node
            for node in candidates
            if node in partition.suspects
            or (
                node not in context.liveness.slow
                and now - self._steady_since.get(node, now)
                >= context.probation.duration_s(members[node])
            )
        }

    def _find_joiners(self, candidates: set[NodeId]) -> tuple[set[NodeId], set[NodeId]]:
        """Return the candidates that may join now, and those that commits should wait for."""
        state = self._state
        joiners, awaited = set(), set()
        for node in candidates:
            progress, match = state.followers[node], state.matches[node]
            if match == START:
                continue
            if not self._context.machine.state.is_current(node, progress.incarnation):
                continue
            if match >= state.rule.must_hold_to_join(
                state.partition, node, state.log.high_watermark, progress.first_seen
            ):
                joiners.add(node)
            elif progress.keeps_up:
                # Under steady writes a distant follower is always a little behind, so it can join
                # only if commits wait for it.
                awaited.add(node)
        return joiners, awaited

    def _propose(self, joiners: set[NodeId]) -> None:
        partition, followers = self._state.partition, self._state.followers
        self._pending = _PendingChange(partition.version, frozenset(joiners))
        isr = partition.among_replicas(self.in_sync | joiners)
        self._note_changes(set(partition.isr) - self.in_sync, joiners)
        incarnations = tuple((node, followers[node].incarnation) for node in sorted(joiners))
        self._context.requests.add(ChangeIsr(partition.id, partition.version, isr, incarnations))

    def _note_changes(self, dropped: set[NodeId], joiners: set[NodeId]) -> None:
        context, members = self._context, self._context.machine.state.members
        if not context.is_cut_off:  # Otherwise the fault is this node's.
            for node in dropped:
                context.probation.on_dropped(members[node], context.now)
        for node in joiners:
            context.probation.on_rejoined(members[node], context.now)
