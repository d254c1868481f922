"""Mutants of the rules for storing logs and recovering them."""

from tests.mutants.guards import ACT_BEFORE_REGISTERING, ELECTABLE_LACKS, TRUNCATED
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_disks as scenarios
from tinylog_raft.core.metadata_log import MetadataLog
from tinylog_raft.metadata.state import ClusterState
from tinylog_raft.replication.syncer import Syncer
from tinylog_raft.storage import checkpoint, search
from tinylog_raft.storage.durability import Durability
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.recovery import _Recovery

_CUT_AT_DAMAGE = Edit(_Recovery._scan, {"if not self._bridge(": "if True or self._bridge("})

MUTANTS = [
    Mutant(
        "a lone batch after damage must be at the offset that the damaged one gives",
        [Edit(search._denies, {"return is_dense and": "return False and"})],
        scenarios.test_a_last_batch_behind_damage_is_not_moved_by_a_flip_in_its_offset,
        "moves to another offset",
    ),
    Mutant(
        "a damaged replica is not trusted as a shorter one",
        [_CUT_AT_DAMAGE, Edit(_Recovery._cut, {"not is_torn(rest, self.log.end)": "False"})],
        scenarios.test_damage_in_the_middle_is_not_a_torn_tail,
        ELECTABLE_LACKS,
    ),
    Mutant(
        "a log keeps what follows damage",
        [_CUT_AT_DAMAGE],
        scenarios.test_an_only_copy_keeps_its_damaged_bytes_and_says_so,
        "an only copy keeps its bytes",
    ),
    Mutant(
        "a log that the metadata does not know is kept",
        [
            *ACT_BEFORE_REGISTERING,
            Edit(ClusterState.was_deleted, {"partition_id <= self.last_partition_id and ": ""}),
        ],
        scenarios.test_a_log_is_deleted_only_by_a_committed_delete,
        TRUNCATED,
    ),
    Mutant(
        "a failed fsync stops the replica",
        [Edit(Syncer._finish, {"self._on_failed(partition_id, error)": "pass"})],
        scenarios.test_a_failed_fsync_is_never_retried,
        "a failed sync stops its replica",
    ),
    Mutant(
        "an index is used only for the batches that it was made from",
        [Edit(checkpoint.load_index, {" and saved.end == segment.end": ""})],
        scenarios.test_what_a_power_loss_leaves_behind_costs_no_record,
        "sound records stay readable",
        (scenarios.a_stale_index,),
    ),
    Mutant(
        "a closed segment is synced before its records count",
        [Edit(Durability.seal, {"self.mark_dirty(segment.path)": "pass"})],
        scenarios.test_a_sync_covers_segments_that_are_already_closed,
        "a synced acknowledgement survives",
    ),
    Mutant(
        "a cut is synced before the next append",
        [Edit(Durability.prepare_cut, {"self.cut_pending = True": "pass"})],
        scenarios.test_a_cut_is_synced_before_anything_is_appended,
        "old and new bytes are never mixed",
    ),
    Mutant(
        "an append to a full disk is rolled back",
        [Edit(Log.extend, {"self.disk.truncate(segment.path, segment.size)": "pass"})],
        scenarios.test_a_full_disk_refuses_writes_and_keeps_the_log,
        "a refused write leaves no bytes",
    ),
    Mutant(
        "a full disk does not stop the replica",
        [Edit(Log.extend, {"error.errno not in DISK_FULL": "True"})],
        scenarios.test_a_full_disk_refuses_writes_and_keeps_the_log,
        "a full disk only refuses the write",
    ),
    Mutant(
        "a directory older than the cluster remembers is suspect",
        [Edit(MetadataLog._own_entry, {"member.start not in store.earlier_starts": "False"})],
        scenarios.test_a_directory_restored_from_an_old_copy_is_suspect,
        ELECTABLE_LACKS,
    ),
]
