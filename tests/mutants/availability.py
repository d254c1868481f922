"""Mutants of the rules that keep writes going."""

from tests.mutants.guards import NEVER_REPORT_A_FULL_DISK, STALL
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_availability as scenarios
from tinylog_raft.consensus.raft import Raft
from tinylog_raft.core.shutdown import ControlledShutdown
from tinylog_raft.replication.leader_state import LeaderState
from tinylog_raft.replication.majority import MajorityRule
from tinylog_raft.replication.transfer import LeadershipTransfer

_UNKNOWN_OUTCOME = "a leadership transfer leaves no outcome unknown"
_BEGIN_DRAINING = "self.state, self._drain_began_at = TransferState.DRAINING, context.now"

MUTANTS = [
    Mutant(
        "a majority does not wait for the rest",
        [
            Edit(
                MajorityRule.high_watermark,
                {"return min([": "return min([*map(matches.get, partition.isr)] + ["},
            )
        ],
        scenarios.test_a_majority_commits_at_once_with_one_follower_paused,
        "a slow minority delays nothing",
    ),
    Mutant(
        "a follower that stops answering leaves the ISR",
        [Edit(LeaderState.responsive, {"if not (": "if True or ("})],
        scenarios.test_an_isr_waits_replica_lag_for_a_paused_follower_and_goes_on,
        "the write is acknowledged",
    ),
    Mutant(
        "a leader that no follower reaches resigns",
        [
            Edit(
                LeadershipTransfer._is_stuck, {"return 1 + heard <": "return False and 1 + heard <"}
            )
        ],
        scenarios.test_a_leader_cut_off_from_its_followers_resigns,
        STALL,
        ("majority",),
    ),
    Mutant(
        "a leader with a full disk resigns",
        [
            Edit(
                LeadershipTransfer._is_stuck, {"if disk_full_since is not None and": "if False and"}
            ),
            NEVER_REPORT_A_FULL_DISK,
        ],
        scenarios.test_a_leader_with_a_full_disk_resigns,
        STALL,
        ("isr",),
    ),
    Mutant(
        "a full disk that one partition finds moves the others too",
        [NEVER_REPORT_A_FULL_DISK],
        scenarios.test_only_the_first_partition_waits_for_a_full_disk,
        "no other partition waits for the full disk",
    ),
    Mutant(
        "a stopping leader finishes the pending writes",
        [Edit(ControlledShutdown.advance, {"waited < DRAIN_S": "False"})],
        scenarios.test_a_stopping_leader_finishes_its_writes_and_transfers_leadership,
        _UNKNOWN_OUTCOME,
        ("isr",),
    ),
    Mutant(
        "a leader finishes the pending writes before it yields to the preferred one",
        [Edit(LeadershipTransfer._advance, {_BEGIN_DRAINING: "self._resign()"})],
        scenarios.test_the_preferred_leader_gets_its_partition_back,
        _UNKNOWN_OUTCOME,
        ("isr",),
    ),
    Mutant(
        "a Raft member asks for pre-votes before it raises the term",
        [Edit(Raft.tick, {"self._ask_for_pre_votes()": "self._stand_for_election()"})],
        scenarios.test_a_node_that_hears_nobody_does_not_unseat_the_controller,
        "a deaf node raises no term",
    ),
    Mutant(
        "a controller that no majority answers steps down",
        [Edit(Raft.__init__, {"ELECTION_MAX_S)": "1e9)"})],
        scenarios.test_a_controller_that_hears_nobody_steps_down,
        STALL,
    ),
]
