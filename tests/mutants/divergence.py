"""Mutants of the rules for reconciling logs and electing after an outage."""

from tests.mutants.guards import (
    ELECTABLE_LACKS,
    KEEP_LEADERSHIP_AT_REGISTRATION,
    LEADER_LACKS,
    STALL,
    TOO_FEW_COPIES,
    TRUNCATED,
)
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_divergence as divergence
from tests.scenarios import test_outages as outages
from tinylog_raft.core.api.partitions import Partitions
from tinylog_raft.metadata.elections import Elections
from tinylog_raft.replication.follower import Follower
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.replicas import Replicas
from tinylog_raft.storage.recovery import _Recovery

_CUT_TO_THE_HIGH_WATERMARK = {"self.log = log": "self.log = log; log.truncate(log.high_watermark)"}

MUTANTS = [
    Mutant(
        "a follower never truncates to its high watermark",
        [Edit(Follower.__init__, _CUT_TO_THE_HIGH_WATERMARK)],
        divergence.test_a_restarted_follower_keeps_records_above_its_high_watermark,
        TRUNCATED,
    ),
    Mutant(
        "a new leader keeps its whole log",
        [Edit(Leader.__init__, _CUT_TO_THE_HIGH_WATERMARK)],
        divergence.test_a_new_leader_keeps_records_above_its_high_watermark,
        LEADER_LACKS,
        ("isr",),
    ),
    Mutant(
        "a new leader gives no latest offset until its epoch marker commits",
        [
            Edit(
                Leader.knows_its_end, {"self.log.high_watermark.epoch >= self._first_epoch": "True"}
            )
        ],
        divergence.test_a_new_leader_gives_no_latest_offset_until_its_epoch_marker_commits,
        "DID NOT RAISE",
        ("isr",),
    ),
    Mutant(
        "a cut goes by epoch as well as offset",
        [
            Edit(
                Follower._apply,
                {"truncate(limit)": "truncate(limit._replace(epoch=log.end.epoch))"},
            )
        ],
        divergence.test_a_follower_cuts_an_epoch_that_its_leader_never_saw,
        STALL,
    ),
    Mutant(
        "a follower cuts as often as it is told to",
        [
            Edit(
                Follower._apply,
                {"log.truncate(": "self.cut = hasattr(self, 'cut') or log.truncate("},
            )
        ],
        divergence.test_a_follower_asks_again_until_the_logs_agree,
        STALL,
    ),
    Mutant(
        "a follower starts afresh in every epoch, even of the same leader",
        [
            Edit(
                Replicas._needs_new_role,
                {
                    "epoch != partition.epoch": (
                        "epoch != partition.epoch and not (isinstance(role, Follower) and "
                        "role.leader == partition.leader)"
                    )
                },
            )
        ],
        divergence.test_a_follower_that_missed_an_epoch_reconciles_with_the_same_leader,
        STALL,
    ),
    Mutant(
        "a diverged fetch earns no credit",
        [
            Edit(
                Leader._set_match,
                {
                    "else START": (
                        "else START if self.log.contains(match) else min(Position(self.epoch, "
                        "match.offset), self.log.end)"
                    )
                },
            )
        ],
        divergence.test_a_diverged_fetch_is_no_acknowledgement,
        TOO_FEW_COPIES,
    ),
    Mutant(
        "a restarted leader gets a new epoch",
        [KEEP_LEADERSHIP_AT_REGISTRATION],
        outages.test_a_restarted_leader_reuses_offsets_only_in_a_new_epoch,
        "one leader per epoch",
        ("isr",),
    ),
    Mutant(
        "a log that was not syncing is suspect after a power loss",
        [
            Edit(
                _Recovery._judge,
                {"elif self.noted is None:": "elif self.noted is None:\n            return"},
            )
        ],
        outages.test_all_nodes_die_and_the_leader_returns_first_without_its_tail,
        ELECTABLE_LACKS,
        ("isr",),
    ),
    Mutant(
        "with no safe candidate, an election waits for every replica",
        [
            Edit(
                Elections._elect,
                {"len(reports) == awaited": ("2 * len(reports) > len(partition.replicas)")},
            )
        ],
        outages.test_after_power_fails_everywhere_the_longest_log_is_awaited,
        "no unsafe replica is elected",
        ("majority",),
    ),
    Mutant(
        "only positions taken after the present fence are compared",
        [Edit(Elections.on_log_end, {"election.epoch == report.epoch": "True"})],
        outages.test_positions_from_before_the_fence_are_not_compared,
        "nothing is lost while a copy exists",
    ),
    Mutant(
        "an unclean election is the topic's choice",
        [Edit(Elections._elect, {"allows_unclean and waited": "waited"})],
        outages.test_a_stale_replica_is_not_elected_by_default,
        "nothing is lost while a copy exists",
        ("isr",),
    ),
    Mutant(
        "a fetch that names an old epoch is refused",
        [Edit(Partitions._leader, {"if epoch is not None and": "if False and"})],
        outages.test_a_consumer_can_tell_that_a_forced_election_cut_what_it_read,
        "DID NOT RAISE",
    ),
]
