"""Mutants of the rules that keep writes going."""

from tests.mutants.guards import STALL
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_availability as stories
from tinylog_raft.consensus.raft import Raft
from tinylog_raft.core.shutdown import ControlledShutdown
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.majority import MajorityRule

_UNKNOWN_OUTCOME = "a hand-over leaves no outcome unknown"

MUTANTS = [
    Mutant(
        "a majority does not wait for the rest",
        [
            Edit(
                MajorityRule.high_watermark,
                {"return min([": "return min([*map(held.get, partition.isr)] + ["},
            )
        ],
        stories.test_a_majority_commits_at_once_with_one_follower_paused,
        "a slow minority delays nothing",
    ),
    Mutant(
        "a follower that stops answering leaves the ISR",
        [Edit(Leader._in_step, {"if not (": "if True or ("})],
        stories.test_an_isr_waits_replica_lag_for_a_paused_follower_and_goes_on,
        "the write is acknowledged",
    ),
    Mutant(
        "a leader that no follower reaches resigns",
        [Edit(Leader._is_useless, {"return 1 + heard <": "return False and 1 + heard <"})],
        stories.test_a_leader_cut_off_from_its_followers_resigns,
        STALL,
        ("majority",),
    ),
    Mutant(
        "a leader with a full disk resigns",
        [Edit(Leader._is_useless, {"if full_since is not None and": "if False and"})],
        stories.test_a_leader_with_a_full_disk_resigns,
        STALL,
        ("isr",),
    ),
    Mutant(
        "a stopping leader finishes the writes in hand",
        [Edit(ControlledShutdown.advance, {"waited < DRAIN_S": "False"})],
        stories.test_a_stopping_leader_finishes_its_writes_and_hands_over,
        _UNKNOWN_OUTCOME,
        ("isr",),
    ),
    Mutant(
        "a leader finishes the writes in hand before it yields to the preferred one",
        [Edit(Leader._review_leadership, {"self._draining_since = now\n": "self._resign()\n"})],
        stories.test_the_preferred_leader_gets_its_partition_back,
        _UNKNOWN_OUTCOME,
        ("isr",),
    ),
    Mutant(
        "a Raft member asks for pre-votes before it raises the term",
        [Edit(Raft.tick, {"self._ask_for_pre_votes()": "self._stand_for_election()"})],
        stories.test_a_node_that_hears_nobody_does_not_unseat_the_controller,
        "a deaf node raises no term",
    ),
    Mutant(
        "a controller that no majority answers steps down",
        [Edit(Raft.__init__, {"ELECTION_MAX_S)": "1e9)"})],
        stories.test_a_controller_that_hears_nobody_steps_down,
        STALL,
    ),
]
