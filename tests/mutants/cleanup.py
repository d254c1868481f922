"""Mutants of the rules of retention and compaction."""

from tests.mutants.guards import STALL
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_cleanup as scenarios
from tinylog_raft.metadata.machine import MetadataStateMachine
from tinylog_raft.replication.cleaner import Cleaner
from tinylog_raft.replication.fetch_server import FetchServer
from tinylog_raft.replication.repair import Repair
from tinylog_raft.storage import compaction, retention

MUTANTS = [
    Mutant(
        "producer state outlives retention",
        [Edit(retention.snapshot_before, {"log.producers.before(first.start.offset)": "{}"})],
        scenarios.test_a_producer_is_remembered_after_retention_has_taken_its_records,
        "each sequence is stored once",
        ("isr",),
    ),
    Mutant(
        "a follower behind the log start resets to the leader's log start snapshot",
        [Edit(FetchServer._answer_from_log, {"position < log.start": "False"})],
        scenarios.test_a_follower_behind_the_leaders_retention_starts_again_from_its_snapshot,
        STALL,
        ("majority",),
    ),
    Mutant(
        "a tombstone waits for every replica",
        [Edit(compaction._tombstone_limit, {"log.tombstones_before": "log.compacted_to"})],
        scenarios.test_a_tombstone_waits_for_a_replica_that_still_has_its_key,
        "the tombstone alone is left",
        ("isr",),
    ),
    Mutant(
        "compaction looks only at committed records",
        [
            Edit(
                compaction._sealed,
                {
                    "segment.end > log.high_watermark or ": "",
                    "segment.end.offset > stable": "False",
                },
            )
        ],
        scenarios.test_an_uncommitted_record_does_not_compact_a_committed_one_away,
        "no record is dropped unreplaced",
    ),
    Mutant(
        "expiry is decided by the settings in force",
        [
            Edit(
                MetadataStateMachine._trim,
                {" and command.version in (None, partition.version)": ""},
            )
        ],
        scenarios.test_a_deposed_leader_cannot_expire_records_by_settings_since_changed,
        "nothing expires before it is due",
    ),
    Mutant(
        "compaction stops when it is turned off",
        [Edit(Cleaner._is_wanted, {"self._settings(partition) == settings": "True"})],
        scenarios.test_a_pass_ends_when_compaction_is_turned_off,
        "no record is dropped unreplaced",
    ),
    Mutant(
        "a hole in expired records is filled locally",
        [
            Edit(Repair.ask_for_copies, {"hole.start.offset < partition.log_start": "False"}),
            Edit(
                Repair._send_copy, {"start.offset < log.start_offset": "False and log.start_offset"}
            ),
        ],
        scenarios.test_damage_in_expired_records_needs_no_other_copy,
        STALL,
    ),
]
