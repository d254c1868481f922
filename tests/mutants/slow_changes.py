"""Mutants of the rules for changes to a log's files that wait for a sync part-way."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_slow_changes as scenarios
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.syncer import Syncer
from tinylog_raft.storage import retention
from tinylog_raft.storage.durability import Durability
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.rewrite import Draft

_CUT = scenarios.test_a_file_is_cut_only_once_its_checkpoint_is_gone_for_good
_ABANDONED = scenarios.test_segments_get_their_checkpoints_back_if_their_draft_is_abandoned


def _new_leader_whose_sync_hangs(seed):
    scenarios.test_a_new_leader_syncs_its_cut_before_its_epoch_marker(seed, sync_ends=False)


MUTANTS = [
    Mutant(
        "the log start is synced before segments are removed",
        [Edit(retention._drop, {"count)\n        yield _snapshot_paths(log)": "count)"})],
        scenarios.test_writes_go_on_while_retention_waits_for_its_sync,
        "a segment stays until the log start is synced",
    ),
    Mutant(
        "the removal of a checkpoint is synced before its segment is cut",
        [Edit(Log._cut_files, {"yield [self.directory]": "yield from ()"})],
        _CUT,
        "a checkpoint never outlives its bytes",
    ),
    Mutant(
        "a cut is synced only after the file is cut",
        [Edit(Durability.is_due, {"not self._changes.queue": "True"})],
        _CUT,
        "no sync vouches for a file that is not cut yet",
    ),
    Mutant(
        "a new leader waits for the sync of its cut",
        [Edit(Leader.reconcile, {" and not self.log.durability.cut_pending": ""})],
        _new_leader_whose_sync_hangs,
        "the event loop never syncs",
    ),
    Mutant(
        "a leader whose cut is never synced resigns",
        [Edit(Leader.reconcile, {"= self._cut_pending_since\n": "= None\n"})],
        _new_leader_whose_sync_hangs,
        "a leader that cannot write resigns",
    ),
    Mutant(
        "a log syncs until its synced flag is durably gone",
        [
            Edit(
                Durability.set_syncing,
                {
                    "syncing or self.has_synced_flag": "syncing",
                    "self.syncing and not syncing": "not syncing",
                },
            )
        ],
        scenarios.test_a_log_syncs_until_its_synced_flag_is_gone_for_good,
        "a log with the synced flag acknowledges only synced records",
    ),
    Mutant(
        "only a few changes sync at once",
        [
            Edit(
                Syncer._run_change_syncs, {" and self._change_syncs_running < CHANGE_SYNCS_MAX": ""}
            )
        ],
        scenarios.test_changes_to_many_logs_leave_threads_for_the_syncs,
        "changes leave threads for the syncs",
    ),
    Mutant(
        "a log is reported as compacted only after the rename is synced",
        [Edit(Draft.replace, {"min(compacted_to, *(old.compacted_to for old in olds))": "99"})],
        scenarios.test_a_log_counts_as_compacted_only_once_that_is_durable,
        "compaction counts only once it is durable",
    ),
    Mutant(
        "a draft is abandoned if the log changes during the sync",
        [Edit(Draft.replace, {"is_current() and self._rename()": "self._rename()"})],
        _ABANDONED,
        "an outdated draft is not used",
    ),
    Mutant(
        "an abandoned draft's segments get their checkpoints back",
        [Edit(Draft.replace, {"_save(old, state)": "pass"})],
        _ABANDONED,
        "an abandoned draft costs no checkpoint",
    ),
]
