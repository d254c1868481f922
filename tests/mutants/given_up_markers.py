"""Mutants of the rules for the markers in a hole that is given up."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_given_up_markers as scenarios
from tests.scenarios.transaction_stage import COMMITTED_ONLY
from tinylog_raft.storage import aborted, filler, scans
from tinylog_raft.storage.filler import Filler
from tinylog_raft.storage.recovery import _Recovery

_STAY_HIDDEN = scenarios.test_aborted_records_stay_hidden_when_their_marker_is_given_up

MUTANTS = [
    Mutant(rule, [Edit(function, edit)], scenario, COMMITTED_ONLY, arguments)
    for rule, function, edit, scenario, arguments in [
        (
            "a known abort marker is written again",
            Filler.plan,
            {"if each.marker_offset in self._offsets:": "if False:"},
            _STAY_HIDDEN,
            (True, False),
        ),
        (
            "a transaction whose outcome is lost in a hole is aborted",
            _Recovery._bridge,
            {"segment.aborted.add_unseen(end.offset)": "pass"},
            _STAY_HIDDEN,
            (True, True),
        ),
        (
            "an index that is rebuilt over a hole proves no commit",
            scans.rebuild_aborted,
            {"index.add_unseen(hole.end.offset)": "pass"},
            scenarios.test_an_abort_that_only_a_lost_checkpoint_knew_stays_hidden,
            (),
        ),
        (
            "the commit of a later transaction is no outcome for one before a hole",
            filler._commits,
            {"return is_own and": "return"},
            _STAY_HIDDEN,
            (False, True),
        ),
        (
            "a known commit marker is written again",
            Filler.plan,
            {"committed.append(serial)": "pass"},
            scenarios.test_a_known_commit_outlives_its_marker,
            (),
        ),
        (
            "a transaction that commits after a hole is not aborted",
            Filler.plan,
            {"if key in later and": "if False and"},
            scenarios.test_a_transaction_that_ends_after_a_hole_keeps_its_outcome,
            (True,),
        ),
        (
            "a transaction that is still open gets no marker in a hole",
            Filler.plan,
            {" and not self._is_still_open(key)": ""},
            scenarios.test_a_transaction_that_is_open_across_a_hole_is_left_to_its_coordinator,
            (),
        ),
        (
            "one marker aborts them all if a hole has too few offsets",
            aborted.match,
            {"by_producer.get(EVERY_PRODUCER, ())": "()"},
            scenarios.test_a_hole_may_have_too_few_offsets_for_its_markers,
            (),
        ),
    ]
]
