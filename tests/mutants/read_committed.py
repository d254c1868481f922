"""Mutants of the rules for `read_committed` readers, and for storing transactions."""

from tests.mutants.guards import WRONG_OPEN
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_read_committed as scenarios
from tests.scenarios.test_read_committed import STABLE
from tests.scenarios.transaction_stage import COMMITTED_ONLY
from tinylog_raft.core.api import transactional_writes
from tinylog_raft.core.api.led_partition import LedPartition
from tinylog_raft.core.api.partitions import Partitions
from tinylog_raft.core.api.transactional_writes import TransactionalWrites
from tinylog_raft.storage import checkpoint, compaction, isolation, retention
from tinylog_raft.storage.aborted import AbortedIndex
from tinylog_raft.storage.durability import Durability
from tinylog_raft.storage.producers import ProducerState
from tinylog_raft.storage.transactions import TransactionState

MUTANTS = [
    Mutant(
        "a read ends where an abort marker was given up",
        [Edit(isolation.up_to_lost_marker, {"if not lost:": "if True:"})],
        scenarios.test_an_abort_marker_that_was_given_up_hides_no_later_transaction,
        COMMITTED_ONLY,
    ),
    *(
        Mutant(
            rule,
            [Edit(function, edit)],
            scenarios.test_a_reader_stops_at_the_oldest_open_transaction_and_is_told_of_the_aborted,
            symptom,
        )
        for rule, function, edit, symptom in [
            (
                "the last stable offset is at the oldest open transaction",
                TransactionState.last_stable,
                {"oldest.first_offset": "oldest.first_offset + 1"},
                STABLE,
            ),
            (
                "a read ends before the last stable offset",
                LedPartition.read_committed,
                {"base_offset < stable": "base_offset <= stable"},
                STABLE,
            ),
            (
                "a read lists the aborted transactions that end after it",
                AbortedIndex.overlapping,
                {"end + self.longest": "end"},
                COMMITTED_ONLY,
            ),
        ]
    ),
    Mutant(
        "an uncommitted marker leaves its transaction unstable",
        [Edit(TransactionState.last_stable, {"last.offset < high_watermark": "True"})],
        scenarios.test_a_transaction_is_not_stable_until_its_marker_is_committed,
        STABLE,
        ("majority",),
    ),
    Mutant(
        "a waiting reader waits for the last stable offset",
        [Edit(LedPartition.wait_for_commit, {"until_stable and ": "False and "})],
        scenarios.test_a_waiting_reader_is_woken_by_the_marker_and_not_before,
        STABLE,
    ),
    Mutant(
        "a checkpoint has the open transactions",
        [Edit(TransactionState.save, {"dict(self.open)": "{}"})],
        scenarios.test_transactions_survive_a_restart_of_every_replica,
        WRONG_OPEN,
        ("stop",),
    ),
    Mutant(
        "a checkpoint has the aborted transactions",
        [Edit(checkpoint.save, {"aborted=aborted,": ""})],
        scenarios.test_transactions_survive_a_restart_of_every_replica,
        "a replica knows what is aborted",
        ("crash",),
    ),
    Mutant(
        "a truncation opens a transaction again",
        [Edit(TransactionState.cut, {"if ended:": "if False:"})],
        scenarios.test_a_truncated_marker_leaves_its_transaction_open,
        WRONG_OPEN,
    ),
    Mutant(
        "a log start snapshot has the open transactions",
        [Edit(retention.snapshot_before, {", transactions)": ")"})],
        scenarios.test_a_transaction_stays_open_when_its_first_records_are_deleted,
        STABLE,
        (True,),
    ),
    Mutant(
        "the last stable offset is not before the log start",
        [Edit(isolation.stable_end, {"max(stable, log_start)": "stable"})],
        scenarios.test_a_transaction_stays_open_when_its_first_records_are_deleted,
        STABLE,
        (False,),
    ),
    Mutant(
        "a producer with an open transaction keeps its batches",
        [Edit(ProducerState._move_to_end, {" if key not in self.transactions.open": ""})],
        scenarios.test_a_producer_with_an_open_transaction_is_never_forgotten,
        "the write is acknowledged",
    ),
    Mutant(
        "a producer with an open transaction keeps its last marker",
        [Edit(TransactionState.add_marker, {" if key not in self.open": ""})],
        scenarios.test_a_producer_with_an_open_transaction_is_never_forgotten,
        "an open transaction keeps its producer's last marker",
    ),
    Mutant(
        "a log keeps to MARKERS_MAX",
        [Edit(TransactionState.add_marker, {"> MARKERS_MAX": "< 0"})],
        scenarios.test_a_producer_with_an_open_transaction_is_never_forgotten,
        "a limit holds",
    ),
    Mutant(
        "saved aborts leave memory",
        [Edit(Durability._save, {"segment.aborted.unload()": "pass"})],
        scenarios.test_aborted_transactions_are_read_from_a_cold_disk,
        "memory does not grow with past aborts",
    ),
    Mutant(
        "aborts are not read from the disk on the event loop",
        [Edit(LedPartition.read_committed, {"with log.reader:": "if True:"})],
        scenarios.test_aborted_transactions_are_read_from_a_cold_disk,
        "the event loop reads only what is in memory",
    ),
    Mutant(
        "a repaired marker leaves the next transaction open",
        [Edit(ProducerState._add_marker, {"if history and": "if False and"})],
        scenarios.test_a_repaired_marker_ends_its_transaction_and_not_the_next,
        WRONG_OPEN,
    ),
    Mutant(
        "no outcome is given before a hole",
        [Edit(isolation.aborted_among, {"if log.damaged and": "if False and"})],
        scenarios.test_a_damaged_leader_neither_guesses_an_outcome_nor_writes_a_marker,
        "a hole may hide an abort",
    ),
    Mutant(
        "a damaged leader writes no marker",
        [Edit(transactional_writes._hole_matters, {"return log.damaged": "return False"})],
        scenarios.test_a_damaged_leader_neither_guesses_an_outcome_nor_writes_a_marker,
        "a hole may hide a first batch",
    ),
    Mutant(
        "a damaged leader ends no transaction by itself",
        [Edit(TransactionalWrites._end_as_told, {" or _hole_matters(leader, producer_id)": ""})],
        scenarios.test_a_damaged_only_copy_aborts_no_transaction_whose_marker_may_be_hidden,
        "a hole may hide a marker",
    ),
    Mutant(
        "old damage to an only copy holds up no transaction",
        [Edit(transactional_writes._hole_matters, {"replicas) > 1": "replicas) > 0"})],
        scenarios.test_an_only_copy_with_old_damage_still_ends_transactions,
        "every transaction to end",
    ),
    Mutant(
        "compaction stops at the last stable offset",
        [Edit(compaction._sealed, {"segment.end.offset > stable": "False"})],
        scenarios.test_compaction_stops_at_an_open_transaction,
        COMMITTED_ONLY,
    ),
    Mutant(
        "compaction knows which records are aborted",
        [Edit(compaction.Pass._batches, {"header.base_offset in aborted": "False"})],
        scenarios.test_an_aborted_record_or_tombstone_replaces_nothing_and_is_removed,
        COMMITTED_ONLY,
    ),
    Mutant(
        "a marker waits for every replica's compaction",
        [Edit(compaction.Pass._needs_marker, {"offset >= self._log.tombstones_before or ": ""})],
        scenarios.test_a_marker_stays_until_every_replica_has_compacted_its_records,
        COMMITTED_ONLY,
    ),
    Mutant(
        "a conditional append skips what its writer cannot see",
        [Edit(Partitions._append_at, {"partition.skip_hidden(expected)": "expected"})],
        scenarios.test_a_conditional_append_skips_markers_and_aborted_records,
        "a writer that has seen every record can append",
    ),
    Mutant(
        "a conflict with an open transaction is not final",
        [Edit(Partitions._append_at, {"<= expected < end:": "< 0:"})],
        scenarios.test_a_conflict_with_an_open_transaction_does_not_say_that_the_offset_is_taken,
        "an offset that is called taken stays taken",
    ),
    Mutant(
        "a conditional append skips no committed record",
        [Edit(LedPartition.skip_hidden, {"if header.record_count and": "if False and"})],
        scenarios.test_a_conditional_append_skips_no_record_that_is_or_may_be_committed,
        "a conditional append is at its offset",
        (True,),
    ),
]
