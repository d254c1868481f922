"""Mutants of the rules by which records age."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_clock as scenarios
from tinylog_raft.replication.cleaner import Cleaner
from tinylog_raft.replication.fetch_server import FetchServer
from tinylog_raft.replication.follower import Follower
from tinylog_raft.storage import ages, checkpoint, clock
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.store import LogStore

EARLY = "nothing expires before it is due"
LATE = "records expire when they are due"
YOUNG_COPY = "a copy is as old as its original"
_BY_THE_DATE = Edit(Cleaner._reconcile_some, {"clock.now_ms()": "self._context.wall_ms"})

MUTANTS = [
    Mutant(
        "a date from an earlier release is not passed on",
        [Edit(ages.describe, {"0 if segment.is_dated else ": ""})],
        scenarios.test_a_date_that_an_earlier_release_stored_is_not_passed_on,
        "nothing expires before it is due",
    ),
    Mutant(
        "the time for which a segment was open survives a restart",
        [Edit(checkpoint.save, {"opened_at=segment.opened_at": "opened_at=None"})],
        scenarios.test_records_expire_on_a_node_that_never_runs_for_a_whole_segment_age,
        "records expire when they are due",
    ),
    Mutant(
        "a step forward of the date ages no record",
        [_BY_THE_DATE],
        scenarios.test_a_step_of_the_date_changes_no_records_age,
        EARLY,
        ("forward",),
    ),
    Mutant(
        "a step back of the date does not stop compaction",
        [_BY_THE_DATE],
        scenarios.test_a_step_of_the_date_neither_hastens_nor_stops_compaction,
        "compaction keeps to its times",
        ("back",),
    ),
    Mutant(
        "the date does not say how long a reboot took",
        [Edit(clock._downtime_ms, {"return 0 ": "return now.date_ms - then.date_ms "})],
        scenarios.test_a_node_that_boots_with_a_wrong_date_goes_on_from_the_ages_that_it_knew,
        EARLY,
        ("forward",),
    ),
    Mutant(
        "a clean stop saves the clock",
        [Edit(LogStore.close, {"self.clock.save()": "pass"})],
        scenarios.test_a_node_that_boots_with_a_wrong_date_goes_on_from_the_ages_that_it_knew,
        LATE,
        ("back",),
    ),
    Mutant(
        "uptimes are compared only within one boot",
        [Edit(clock._downtime_ms, {"now.boot != then.boot": "False"})],
        scenarios.test_an_uptime_from_another_boot_says_nothing,
        EARLY,
    ),
    Mutant(
        "downtime within one boot counts",
        [Edit(clock._downtime_ms, {"now.boot != then.boot": "True"})],
        scenarios.test_a_whole_cluster_counts_its_downtime_if_the_machines_kept_running,
        LATE,
    ),
    Mutant(
        "a follower asks for its leader's ages",
        [Edit(Follower.__init__, {"self._wants_ages = True": "self._wants_ages = False"})],
        scenarios.test_a_rebooted_follower_learns_from_its_leader_how_long_it_was_down,
        YOUNG_COPY,
        ("isr",),
    ),
    Mutant(
        "a leader learns from its followers' ages",
        [Edit(FetchServer._answer_from_log, {"ages.learn(log, fetch.ages)": "pass"})],
        scenarios.test_a_rebooted_leader_learns_from_a_follower_how_long_it_was_down,
        LATE,
    ),
    Mutant(
        "a copy ends a segment where an old one of its original ends",
        [Edit(Follower._apply, {"log.roll()": "pass"})],
        scenarios.test_a_moved_replica_keeps_the_age_of_each_segment,
        LATE,
        ("majority",),
    ),
    Mutant(
        "a learned age is saved",
        [Edit(ages.save_learned, {"checkpoint.refresh(segment)": "pass"})],
        scenarios.test_a_learned_age_survives_a_crash,
        LATE,
    ),
    Mutant(
        "records that are copied late come with their age",
        [Edit(FetchServer._answer_from_log, {"log.age_ms(log.segments[-1])": "False"})],
        scenarios.test_a_follower_that_was_cut_off_gets_the_age_of_what_it_missed,
        YOUNG_COPY,
        ("majority",),
    ),
    Mutant(
        "a copy learns how long the last segment has been open",
        [Edit(ages.learn, {"log.backdate_opening(ages.open_for_ms)": "pass"})],
        scenarios.test_a_copy_of_the_open_segment_is_sealed_when_the_original_would_be,
        "a segment is sealed when it is due",
    ),
    Mutant(
        "an append cancels the age that its segment has learned",
        [Edit(Log.extend, {"None, 0": "None, segment.learned_age_ms"})],
        scenarios.test_a_new_record_does_not_take_the_age_that_its_segment_has_just_learned,
        EARLY,
    ),
    Mutant(
        "ages count only from a log that matches",
        [
            Edit(
                FetchServer._answer_from_log,
                {"fetch.ages and log.contains(position)": "fetch.ages"},
            )
        ],
        scenarios.test_a_leader_takes_no_ages_from_a_log_that_differs_from_its_own,
        EARLY,
    ),
]
