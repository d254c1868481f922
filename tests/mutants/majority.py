"""Mutants of the rules of `commit=majority`."""

from tests.mutants.guards import (
    ACT_BEFORE_REGISTERING,
    ELECTABLE_LACKS,
    KEEP_LEADERSHIP_AT_REGISTRATION,
    LEADER_LACKS,
    TOO_FEW_COPIES,
    TRUNCATED,
)
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_majority as scenarios
from tinylog_raft.consensus.raft import Raft
from tinylog_raft.metadata.machine import MetadataStateMachine
from tinylog_raft.replication.fetch_server import FetchServer
from tinylog_raft.replication.fetch_session import FetchSession
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.majority import MajorityRule
from tinylog_raft.replication.replicas import Replicas
from tinylog_raft.storage.log import Log

_HEAR_OLD_SESSIONS = Edit(
    FetchSession._opens_session,
    {
        "if request.session < self._session:": "if False:",
        "request.session > self._session and": "request.session != self._session and",
    },
)

MUTANTS = [
    Mutant(
        "a replica stops following before it reports its position",
        [
            Edit(
                Replicas._take_role,
                {
                    "self._leave_role(partition.id)": (
                        "if partition.leader or not isinstance(role, Follower): "
                        "self._leave_role(partition.id)"
                    )
                },
            ),
            Edit(Replicas._begin_role, {"invariant(all(": "invariant(True or all("}),
        ],
        scenarios.test_a_replica_acknowledges_nothing_after_it_reports_its_position,
        LEADER_LACKS,
    ),
    Mutant(
        "a fence outlasts a restart",
        [
            *ACT_BEFORE_REGISTERING,
            # The stored commit index would replay the fence, and the leader would ignore a
            # fetch stream that is older than the last.
            Edit(
                Raft.__init__,
                {
                    "Journal(rows)": (
                        "Journal(rows); journal = self._journal; journal.commit_index = "
                        "max(journal.commit_index - 1, journal.snapshot_index)"
                    )
                },
            ),
            _HEAR_OLD_SESSIONS,
        ],
        scenarios.test_a_restart_does_not_undo_a_fence,
        LEADER_LACKS,
    ),
    Mutant(
        "an election compares epochs before offsets",
        [Edit(MajorityRule.proven, {"{node: end for": "{node: end._replace(epoch=0) for"})],
        scenarios.test_a_later_epoch_beats_a_longer_log,
        LEADER_LACKS,
    ),
    Mutant(
        "a log's epoch is that of its last epoch marker, not of the last leader that it followed",
        [
            Edit(
                Replicas._begin_role,
                {
                    "self.followers[partition.id] = follower": (
                        "self.followers[partition.id] = follower; log.followed = partition.epoch"
                    )
                },
            ),
            Edit(
                Replicas.log_end_reports,
                {
                    "logs[key].end,": (
                        "max(logs[key].end, logs[key].end._replace("
                        "epoch=getattr(logs[key], 'followed', 0))),"
                    )
                },
            ),
        ],
        scenarios.test_following_a_leader_does_not_give_a_log_its_epoch,
        LEADER_LACKS,
    ),
    Mutant(
        "copies of an earlier epoch's record do not commit it",
        [Edit(Leader._set_match, {"match.epoch == self.epoch": "self.log.contains(match)"})],
        scenarios.test_copies_of_an_earlier_epochs_record_do_not_commit_it,
        LEADER_LACKS,
    ),
    Mutant(
        "a follower at the start of the epoch counts only with the epoch marker",
        [
            Edit(
                Leader._set_match,
                {
                    "else START": (
                        "else Position(self.epoch, match.offset) if START != match == "
                        "self.log.epoch_end(self.epoch - 1) != self.log.end else START"
                    )
                },
            )
        ],
        scenarios.test_reaching_the_start_of_an_epoch_is_not_having_its_marker,
        TOO_FEW_COPIES,
    ),
    Mutant(
        "a cut keeps shared epoch markers",
        [
            Edit(
                Log.truncate,
                {
                    "Position(epoch, offset)": (
                        "Position(self.epochs.position_before(offset - 1).epoch, offset)"
                    )
                },
            )
        ],
        scenarios.test_a_cut_keeps_the_epoch_markers_that_the_leader_shares,
        TRUNCATED,
    ),
    Mutant(
        "a suspect replica does not count toward an election",
        [Edit(MajorityRule.proven, {" if node not in partition.suspects": ""})],
        scenarios.test_a_replica_that_lost_power_does_not_count_in_an_election,
        LEADER_LACKS,
    ),
    Mutant(
        "an acknowledgement from before a crash cannot count once suspicion is cleared",
        [
            Edit(MajorityRule.must_hold_to_join, {"return first_seen": "return high_watermark"}),
            Edit(
                FetchServer.on_request,
                {
                    ".accept(request):": (
                        ".accept(request) or request.session < self.sessions[node]._session:"
                    )
                },
            ),
        ],
        scenarios.test_suspicion_lasts_until_the_leaders_whole_log_is_copied,
        ELECTABLE_LACKS,
    ),
    Mutant(
        "an appointment ends with the incarnation that it names",
        [
            KEEP_LEADERSHIP_AT_REGISTRATION,
            Edit(
                MetadataStateMachine._suspected,
                {"fenced(partition)": "replace(partition, isr=(node,))"},
            ),
        ],
        scenarios.test_an_appointment_does_not_survive_a_restart,
        LEADER_LACKS,
    ),
]
