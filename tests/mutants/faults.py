"""Mutants of the rules that keep clients served while one node is cut off, stuck or unsteady."""

from tests.mutants.guards import LEADER_LACKS, STALL
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_cut_off as cuts
from tests.scenarios import test_majority as majority
from tests.scenarios import test_probation as probation
from tests.scenarios import test_stuck_disks as disks
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.core.api.internal_topic import InternalTopic
from tinylog_raft.core.api.led_partition import LedPartition
from tinylog_raft.core.api.partitions import Partitions
from tinylog_raft.core.disk_check import DiskCheck
from tinylog_raft.core.isolation import Isolation
from tinylog_raft.core.metadata_log import MetadataLog
from tinylog_raft.metadata import elections
from tinylog_raft.metadata.controller import Controller
from tinylog_raft.metadata.liveness import Liveness
from tinylog_raft.replication.isr_tracker import IsrTracker
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.probation import Probation
from tinylog_raft.replication.replicas import Replicas
from tinylog_raft.replication.sync_timer import SyncTimer
from tinylog_raft.replication.syncer import Syncer

UNSERVED = "clients are served during one fault"
TOPIC_IS_GONE = "a topic that may be gone takes no writes"

_CUT_OFF = [
    Mutant(
        "a node that hears no quorum is cut off",
        [Edit(Isolation._a_quorum_is_silent, {"return 2 * silent": "return 0 * silent"})],
        cuts.test_clients_leave_a_leader_that_is_cut_off,
        UNSERVED,
        ("isr", cuts.both_ways, False),
    ),
    Mutant(
        "a node whose peer has a controller is cut off",
        [Edit(Isolation.reconcile, {"has_waited and any(": "False and any("})],
        cuts.test_clients_leave_a_leader_that_is_cut_off,
        UNSERVED,
        ("majority", cuts.from_the_controller, False),
    ),
    Mutant(
        "the controller replaces a node that says that it is cut off",
        [Edit(Liveness.is_cut_off, {"return self": "return False and self"})],
        cuts.test_clients_leave_a_leader_that_is_cut_off,
        UNSERVED,
        ("isr", cuts.inward, False),
    ),
    Mutant(
        "a node that is cut off does not say where the log ends",
        [Edit(LedPartition.latest_offset, {"self._context.is_cut_off": "False"})],
        cuts.test_a_node_that_is_cut_off_serves_its_records_but_not_its_end,
        "a reader at the end is sent elsewhere",
    ),
    Mutant(
        "a node that is cut off coordinates no group",
        [Edit(InternalTopic._runtime, {"= self._context.is_cut_off": "= False"})],
        cuts.test_a_node_that_is_cut_off_is_no_coordinator,
        "a member looks for the new coordinator",
    ),
    Mutant(
        "a node that is cut off does not name itself as a coordinator",
        [Edit(InternalTopic._live_leader, {"context.is_cut_off": "False"})],
        cuts.test_a_node_that_is_cut_off_is_no_coordinator,
        "a client is not sent back to the old coordinator",
    ),
    Mutant(
        "a node that is cut off abandons its pending writes",
        [Edit(Leader.reconcile, {"Cause.CUT_OFF, ": "None, "})],
        cuts.test_the_writes_that_wait_are_answered_when_a_node_is_cut_off,
        "a write does not wait on a node that is cut off",
    ),
    Mutant(
        "a node that is cut off refuses even a retry",
        [Edit(Partitions._writable, {"if self._context.is_cut_off:": "if False:"})],
        cuts.test_the_writes_that_wait_are_answered_when_a_node_is_cut_off,
        "a retry makes its client refresh",
    ),
    Mutant(
        "a node that is cut off wakes its readers",
        [Edit(Leader.reconcile, {" or self._context.is_cut_off": ""})],
        cuts.test_a_node_that_is_cut_off_serves_its_records_but_not_its_end,
        "a reader that waits is sent elsewhere",
    ),
    Mutant(
        "a node that is cut off denies no topic",
        [Edit(ClusterView.knows_every_topic, {" and not self.is_cut_off": ""})],
        cuts.test_a_node_that_is_cut_off_serves_its_records_but_not_its_end,
        "a topic that may exist is not denied",
    ),
    Mutant(
        "a node that is cut off is told of newer leaders",
        [Edit(Isolation.fill_in, {"if peer and": "if False and"})],
        cuts.test_a_node_that_is_cut_from_the_controller_names_the_new_leader,
        "a newer leader is passed on",
    ),
    Mutant(
        "a node whose peers are dead is not cut off",
        [Edit(Liveness.is_unreachable, {"now - refused_at": "math.inf"})],
        cuts.test_a_lone_survivor_is_not_cut_off,
        "the write is acknowledged",
    ),
    Mutant(
        "only a recent refusal shows that a peer is dead",
        [Edit(Liveness.is_unreachable, {"now - refused_at": "-refused_at"})],
        cuts.test_a_refusal_long_ago_does_not_show_that_a_node_is_still_dead,
        TOPIC_IS_GONE,
    ),
    Mutant(
        "a node that is cut off takes no write that it could commit",
        [
            Edit(Partitions._writable, {"if self._context.is_cut_off:": "if False:"}),
            Edit(Leader._find_refusal, {"if self._context.is_cut_off:": "if False:"}),
        ],
        cuts.test_the_smaller_side_stops_acknowledging_for_a_topic_that_may_be_gone,
        TOPIC_IS_GONE,
        (3,),
    ),
]

_PROBATION = [
    Mutant(
        "a follower on probation must keep up without a break",
        [
            Edit(
                IsrTracker._past_probation,
                {
                    " if state.is_steady(node)": "",
                    "in candidates\n        }": "in state.followers\n        }",
                },
            )
        ],
        probation.test_a_flapping_follower_soon_stops_holding_up_writes,
        "a flapping follower stays out of the ISR",
    ),
    Mutant(
        "each drop lengthens the probation",
        [Edit(Probation.on_dropped, {"2 * record.duration_s": "0"})],
        probation.test_each_drop_doubles_the_wait_until_it_is_forgotten,
        "the wait grows",
    ),
    Mutant(
        "old drops are forgotten",
        [Edit(Probation.on_dropped, {"now - record.rejoined_at < FORGOTTEN_AFTER_S": "True"})],
        probation.test_each_drop_doubles_the_wait_until_it_is_forgotten,
        "old drops are forgotten",
    ),
    Mutant(
        "probation is waived below min_isr",
        [Edit(IsrTracker._past_probation, {"len(self.in_sync) < partition.min_isr or ": ""})],
        probation.test_a_follower_on_probation_rejoins_at_once_if_writes_need_it,
        "probation does not stop writes",
    ),
    Mutant(
        "a restart ends the probation",
        [Edit(Probation._record, {" and record.incarnation == node.incarnation": ""})],
        probation.test_a_restart_ends_the_probation,
        "a restarted node rejoins at once",
    ),
]

_LAST_LEADER = [
    Mutant(
        "the last leader may lead again",
        [Edit(elections._last_leader, {"if report.was_leader": "if False"})],
        majority.test_the_last_leader_leads_again_if_it_never_stopped,
        STALL,
    ),
    Mutant(
        "only the incarnation that led is known to hold everything",
        [
            Edit(
                elections._last_leader,
                {"report.was_leader": "report.end.epoch + 1 == report.epoch"},
            )
        ],
        majority.test_the_last_leader_is_no_safe_choice_after_a_restart,
        "no unsafe replica is elected",
    ),
    Mutant(
        "only the leader of the epoch before the fence is known to hold everything",
        [Edit(Replicas._take_role, {".get(partition.id) == role.epoch + 1": ".get(partition.id)"})],
        majority.test_an_earlier_leader_that_missed_its_successor_is_no_safe_choice,
        LEADER_LACKS,
    ),
    Mutant(
        "the other replicas get time to report before the last leader is chosen",
        [Edit(elections.Elections._elect, {"= is_complete or": "= True or"})],
        majority.test_a_leader_that_resigned_is_not_elected_while_others_may_report,
        STALL,
    ),
    Mutant(
        "a leader that resigned does not win by its longer log while others may report",
        [Edit(elections.Elections._elect, {"chosen in avoided and": "False and"})],
        majority.test_a_leader_that_resigned_with_the_longest_log_waits_for_the_last_report,
        STALL,
    ),
    Mutant(
        "a leader that resigned is elected if the last report does not come",
        [Edit(elections.Elections._elect, {"avoided and not has_waited": "avoided"})],
        majority.test_a_leader_that_resigned_leads_again_if_no_other_is_proven,
        STALL,
    ),
    Mutant(
        "a damaged last leader is not chosen",
        [Edit(elections._last_leader, {"report.damaged or node in partition.suspects": "False"})],
        majority.test_a_last_leader_with_a_damaged_log_is_no_safe_choice,
        "no unsafe replica is elected",
    ),
]

_STUCK_DISKS = [
    Mutant(
        "a log's stuck sync is noticed",
        [Edit(Syncer.flush, {"self._is_awaited(partition_id, log)": "False"})],
        disks.test_a_node_stays_down_until_its_sync_ends,
        STALL,
    ),
    Mutant(
        "a stuck Raft store is noticed",
        [Edit(MetadataLog._take_ready, {"self._context.syncs.begin(self, self._context.now)": ""})],
        disks.test_a_new_topic_is_not_left_with_a_leader_whose_disk_is_stuck,
        STALL,
    ),
    Mutant(
        "a node whose disk is stuck learns from its peers that it was replaced",
        [Edit(Isolation.reconcile, {"p.is_recipient_down": "False"})],
        disks.test_clients_leave_a_leader_whose_disk_is_stuck,
        UNSERVED,
        ("majority", False),
    ),
    Mutant(
        "nobody is replaced unless the other disks are quick",
        [Edit(DiskCheck.others_are_quick, {"< max(": "<= math.inf + max("})],
        disks.test_nobody_is_replaced_if_every_disk_is_stuck,
        "slow disks depose nobody",
    ),
    Mutant(
        "the longer a disk is stuck, the slower the others may be",
        [Edit(DiskCheck.others_are_quick, {"stuck_s / RATIO": "0.0"})],
        disks.test_a_stuck_leader_is_replaced_in_time_even_if_another_disk_is_slow,
        "a slow disk is preferred to a stuck one",
    ),
    Mutant(
        "a controller that is only slow does not make a node cut off",
        [
            Edit(
                Isolation._is_out_of_reach,
                {" and not context.liveness.is_alive(member, context.now)": ""},
            )
        ],
        disks.test_a_node_that_hears_the_controller_is_not_cut_off_while_raft_is_late,
        "it is not cut off",
    ),
    Mutant(
        "a sync is timed only once it is the oldest",
        [Edit(SyncTimer.end, {"self._oldest_since = now": "pass"})],
        disks.test_a_queue_of_quick_syncs_is_no_stuck_disk,
        "a busy disk is not stuck",
    ),
    Mutant(
        "a learner's sync is not timed",
        [Edit(Syncer._is_awaited, {"self._context.me in partition.learners": "False"})],
        disks.test_a_learners_long_sync_is_no_stuck_disk,
        "a busy disk is not stuck",
    ),
    Mutant(
        "nobody is replaced unless most nodes are well",
        [Edit(DiskCheck._worst_s, {", self._context.syncs.longest_s(self._context.now)": ""})],
        disks.test_nobody_is_replaced_if_only_the_raft_stores_are_quick,
        "slow disks depose nobody",
        (3,),
    ),
    Mutant(
        "a node stays down while its disk is stuck",
        [Edit(Controller._mark_members, {"member.state is not NodeState.DOWN and ": ""})],
        disks.test_a_node_stays_down_until_its_sync_ends,
        "a node with a stuck disk stays down",
    ),
]

MUTANTS = _CUT_OFF + _STUCK_DISKS + _PROBATION + _LAST_LEADER
