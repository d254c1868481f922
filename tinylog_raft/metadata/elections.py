"""Electing a partition's leader by comparing where its replicas' logs end."""

from collections.abc import Collection, Iterator, Mapping

import msgspec

from tinylog_raft.metadata.commands import Appoint
from tinylog_raft.metadata.machine import MetadataStateMachine
from tinylog_raft.metadata.state import NodeId, Nodes, Partition
from tinylog_raft.storage.position import Position

# How long to wait for the report of a replica that is preferred to those that have answered.
_PREFERRED_WAIT_S = 0.2
_UNCLEAN_WAIT_S = 1.0
_RECHECK_S = 0.2


class LogEndReport(msgspec.Struct, frozen=True, array_like=True):
    """Where a replica's log ends, taken after it applied the fence at `epoch`."""

    partition_id: int
    epoch: int
    incarnation: int
    end: Position
    damaged: bool
    was_leader: bool = False  # This incarnation led the epoch just before the fence.


def longest(reports: Mapping[NodeId, LogEndReport]) -> NodeId:
    """Return the node whose log ends highest. Among equals, prefer one without damage."""
    return max(reports, key=lambda node: (reports[node].end, not reports[node].damaged))


def _last_leader(partition: Partition, reports: Mapping[NodeId, LogEndReport]) -> Nodes:
    """A leader holds every committed record, and keeps them for as long as its process runs."""
    return tuple(
        node
        for node, report in reports.items()
        if report.was_leader and not (report.damaged or node in partition.suspects)
    )


class _Election:
    """The log end reports for one partition, all taken in the same leaderless epoch."""

    def __init__(self, epoch: int, now: float) -> None:
        self.epoch = epoch
        self.opened_at = now
        self.reports: dict[NodeId, LogEndReport] = {}


class Elections:
    """The controller's open elections.

    The state machine elects a leader itself when one is known to be safe. Otherwise the replicas
    report their log ends to the controller, which compares them here.
    """

    def __init__(self, machine: MetadataStateMachine, slow: Collection[NodeId] = ()) -> None:
        self._machine = machine
        self._slow = slow  # The nodes whose disks are slow. The caller keeps it current.
        self._elections: dict[int, _Election] = {}
        self._reported: dict[int, None] = {}  # These have had a new report since `decide`.
        self._recheck_at = 0.0

    def on_log_end(self, node: NodeId, report: LogEndReport, now: float) -> None:
        election = self._elections.get(report.partition_id)
        if election is None or election.epoch < report.epoch:
            election = self._elections[report.partition_id] = _Election(report.epoch, now)
        if election.epoch == report.epoch and election.reports.get(node) != report:
            election.reports[node] = report
            self._reported[report.partition_id] = None

    def decide(self, now: float) -> Iterator[Appoint]:
        """Look at the elections that have news, and now and then at all: there may be thousands."""
        state, due, self._reported = self._machine.state, list(self._reported), {}
        if now >= self._recheck_at:
            due, self._recheck_at = list(self._elections), now + _RECHECK_S
        for partition_id in due:
            election = self._elections[partition_id]
            partition = state.partitions.get(partition_id)
            if partition is None or partition.epoch > election.epoch:
                del self._elections[partition_id]
            elif partition.leader is None and partition.epoch == election.epoch:
                appointment = self._elect(partition, election, now - election.opened_at)
                if appointment:
                    yield appointment

    def _elect(self, partition: Partition, election: _Election, waited: float) -> Appoint | None:
        state = self._machine.state
        reports = {
            node: election.reports[node]
            for node in partition.replicas
            if node in election.reports
            and state.is_current(node, election.reports[node].incarnation)
        }
        if not reports:
            return None

        def appoint(node: NodeId, forced_at: int | None = None) -> Appoint:
            incarnation = reports[node].incarnation
            return Appoint(partition.id, partition.version, node, incarnation, forced_at)

        ends = {node: report.end for node, report in reports.items()}
        proven = self._machine.rule(partition).proven(partition, ends)
        # The last leader may have resigned for a reason, so the others first get time to report.
        is_complete = all(node in reports for node in partition.replicas if state.is_up(node))
        has_waited = is_complete or waited >= _UNCLEAN_WAIT_S
        if not proven and has_waited:
            proven = _last_leader(partition, reports)
        if proven:
            avoided = {partition.shunned, *self._slow}
            chosen = min(proven, key=lambda node: (node == partition.shunned, node in avoided))
            if chosen in avoided and not has_waited:
                return None  # Any further report may prove that a shorter log is complete too.
            preferred = [n for n in partition.replicas if state.is_up(n) and n not in avoided]
            could_do_better = preferred and preferred[0] not in reports
            return None if could_do_better and waited < _PREFERRED_WAIT_S else appoint(chosen)
        # No candidate is known to be safe. Once every replica has reported, the longest log has all
        # the records that still exist.
        allows_unclean = state.topics[partition.topic].settings.unclean_election
        awaited = sum(not state.members[node].lost for node in partition.replicas)
        if len(reports) == awaited or (allows_unclean and waited >= _UNCLEAN_WAIT_S):
            chosen = longest(reports)
            return appoint(chosen, ends[chosen].offset)
        return None
