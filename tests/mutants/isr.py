"""Mutants of the rules of `commit=isr`."""

from tests.mutants.guards import (
    ACT_BEFORE_REGISTERING,
    ELECTABLE_LACKS,
    LEADER_LACKS,
    STALL,
    TOO_FEW_COPIES,
)
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_isr as scenarios
from tinylog_raft.metadata.machine import MetadataStateMachine
from tinylog_raft.metadata.state import ClusterState
from tinylog_raft.replication.isr import IsrRule
from tinylog_raft.replication.isr_tracker import IsrTracker
from tinylog_raft.replication.leader import Leader

MUTANTS = [
    Mutant(
        "joining the ISR needs the leader's epoch marker",
        [
            Edit(
                Leader._set_match,
                {"== self.epoch": "== self.epoch or node not in self.partition.isr"},
            )
        ],
        scenarios.test_a_follower_cannot_join_at_a_new_leaders_stale_high_watermark,
        ELECTABLE_LACKS,
    ),
    Mutant(
        "a proposed member counts toward the high watermark",
        [Edit(IsrTracker.reconcile, {"awaited | self._pending.joiners": "awaited"})],
        scenarios.test_a_proposed_member_holds_commits_back,
        ELECTABLE_LACKS,
    ),
    Mutant(
        "an ISR change applies once, and only to the version that it names",
        [
            Edit(
                MetadataStateMachine.apply,
                {
                    "return None\n            member.last": (
                        "[self._outcome(c) for c in entry.commands if type(c) is "
                        "commands.ChangeIsr]; return None\n            member.last"
                    )
                },
            ),
            Edit(
                MetadataStateMachine._change_isr, {"partition.version != command.version": "False"}
            ),
        ],
        scenarios.test_an_old_copy_of_a_proposal_admits_nobody,
        ELECTABLE_LACKS,
    ),
    Mutant(
        "a stopping node cannot join the ISR",
        [Edit(ClusterState.is_current, {"self.is_up(node) and ": ""})],
        scenarios.test_a_stopping_node_is_not_added_back,
        "the write is acknowledged",
    ),
    Mutant(
        "only the incarnation that caught up can join the ISR",
        [Edit(ClusterState.is_current, {" and self.members[node].incarnation == incarnation": ""})],
        scenarios.test_catching_up_does_not_count_after_a_restart,
        ELECTABLE_LACKS,
    ),
    Mutant(
        "a node takes no role before it has registered",
        ACT_BEFORE_REGISTERING,
        scenarios.test_a_node_appointed_before_it_registers_does_not_lead,
        LEADER_LACKS,
    ),
    Mutant(
        "a suspect replica leaves the ISR and the ELR",
        [Edit(IsrRule.with_suspect, {"return replace(": "return partition or replace("})],
        scenarios.test_the_last_member_of_the_isr_does_not_lead_without_its_tail,
        LEADER_LACKS,
    ),
    Mutant(
        "those who leave a frozen ISR stay electable",
        [Edit(IsrRule.eligible_leaders, {" + partition.elr": ""})],
        scenarios.test_the_last_member_of_the_isr_does_not_lead_without_its_tail,
        STALL,
    ),
    Mutant(
        "the high watermark freezes below min_isr",
        [Edit(IsrRule.high_watermark, {"len(partition.isr) < partition.min_isr": "False"})],
        scenarios.test_nothing_commits_below_min_isr,
        TOO_FEW_COPIES,
    ),
    Mutant(
        "the ISR shrinks only through Raft",
        [
            Edit(
                Leader._commit,
                {"(self.partition,": "(state.rule.with_isr(self.partition, self._isr.in_sync),"},
            )
        ],
        scenarios.test_an_isolated_leader_cannot_shrink_the_isr_to_itself,
        ELECTABLE_LACKS,
    ),
    Mutant(
        "a member without the epoch marker holds the high watermark back",
        [
            Edit(
                IsrRule.high_watermark,
                {
                    "min(map(matches.__getitem__, partition.isr))": (
                        "min(map(matches.__getitem__, partition.isr)) if partition.epoch == 1 else "
                        "min({matches[node] for node in partition.isr} - {START}, default=START)"
                    )
                },
            )
        ],
        scenarios.test_members_without_the_epoch_marker_hold_commits_back,
        TOO_FEW_COPIES,
    ),
    Mutant(
        "lowering min_isr empties the ELR",
        [
            Edit(
                MetadataStateMachine._alter_topic,
                {"rule.with_isr(": "(lambda altered, _: altered)("},
            )
        ],
        scenarios.test_lowering_min_isr_ends_the_claim_of_those_who_left,
        ELECTABLE_LACKS,
    ),
    Mutant(
        "a leader waits for a follower that keeps up, so that it can join",
        [Edit(IsrTracker._find_joiners, {"awaited.add(node)": "pass"})],
        scenarios.test_a_distant_follower_rejoins_under_steady_writes,
        STALL,
    ),
]
