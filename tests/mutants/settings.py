"""Mutants of the rules that topic settings ask for."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_settings as scenarios
from tinylog_raft.core.api import record_rules
from tinylog_raft.core.api.refusals import Refusals
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.storage import compaction

MUTANTS = [
    Mutant(
        "the timestamp bounds do not apply to a retry",
        [Edit(record_rules.apply_rules, {"log.producers.find_duplicate(header)": "False"})],
        scenarios.test_a_retry_that_has_become_too_old_gets_its_offset,
        "a stored batch is not refused",
    ),
    Mutant(
        "only a confirmed leader refuses an idempotent batch for its timestamps",
        [Edit(Refusals.refuse, {"isinstance(error, InvalidTimestampError)": "False"})],
        scenarios.test_a_deposed_leader_does_not_refuse_an_old_batch_that_its_successor_has,
        "a stored batch is not refused",
        ("isr",),
    ),
    Mutant(
        "flush_messages=1 syncs every write",
        [Edit(Settings.syncs, {"self.flush_messages == 1": "False"})],
        scenarios.test_one_flush_message_makes_a_write_survive_a_power_loss_on_every_replica,
        "every replica syncs",
    ),
    Mutant(
        "a tombstone's retention counts from its first compaction",
        [Edit(compaction._tombstone_limit, {"_compacted_at(segment)": "segment.written_at"})],
        scenarios.test_a_tombstone_is_kept_from_its_first_compaction_on,
        "the tombstone outlasts its key",
    ),
    Mutant(
        "compaction leaves young segments alone",
        [Edit(compaction._sealed, {"log.age_ms(segment) < min_lag_ms": "False"})],
        scenarios.test_no_record_is_compacted_before_the_minimum_lag,
        "a young record stays",
    ),
]
