"""Tracks which of a log's bytes would survive a power loss, and plans the syncs for the rest.

A sync is planned on the event loop, run on another thread, and finished on the event loop.
"""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from tinylog_raft.storage import checkpoint
from tinylog_raft.storage.changes import Change, Changes, run_now
from tinylog_raft.storage.checkpoint import Checkpoint
from tinylog_raft.storage.disk import Disk
from tinylog_raft.storage.position import START, Position
from tinylog_raft.storage.segment import Segment

# The synced flag. While this file exists, all that the replica acknowledged was synced first.
SYNCED_FLAG = "synced"
UNSAVED_BYTES_MAX = 1 << 30  # This bounds what a start after a crash has to read.


class _Unsaved(NamedTuple):
    """A checkpoint that may be saved once its segment is synced."""

    segment: Segment
    checkpoint: Checkpoint


class Sync(NamedTuple):
    """The paths that one sync must cover, and the state of the log when it was planned."""

    paths: list[str]
    end: Position
    cuts: int
    removals: int
    marks: int
    checkpoints: list[_Unsaved]


class Durability:
    """Decides what one log has to sync, and saves its checkpoints once their bytes are synced.

    The caller runs a sync in three steps: `plan`, then `Disk.sync` on each path, then `finish`.
    Appends may go on meanwhile. If the log is truncated meanwhile, `finish` ignores the result.
    This class also creates and removes the synced flag, by which recovery trusts a log after a
    power loss.
    """

    def __init__(
        self,
        disk: Disk,
        directory: str,
        segments: list[Segment],
        changes: Changes,
        describe_last: Callable[[], Checkpoint],
    ) -> None:
        self._disk = disk
        self._directory = directory
        self._segments = segments  # The log's own list, which only the log changes.
        self._changes = changes
        self._describe_last = describe_last
        self.synced = START  # The log is on disk up to here. It is never past the log's end.
        self.syncing = False  # Whether only synced bytes count toward a commit.
        self._should_sync = False  # Otherwise it syncs only until the synced flag is gone.
        self.has_synced_flag = False  # Whether the `synced` file may exist.
        self._may_create_flag = True
        self.cut_pending = False  # A truncation is not yet synced. No append may come before it is.
        self.checkpointed = START  # The end of the newest checkpoint, saved or not.
        # The replica may have acknowledged up to here before it began to sync.
        self._acknowledged_unsynced = START
        # By these counts, a sync can tell that its plan is outdated.
        self._cuts = self._removals = 0
        self._unsaved: list[_Unsaved] = []
        self._is_sync_requested = False
        # The paths to sync besides the last segment, each with the value of `_marks` when it was
        # marked.
        self._dirty: dict[str, int] = {}
        self._marks = 0

    @property
    def acknowledgeable_end(self) -> Position:
        """The position up to which this replica may count toward a commit."""
        return self.synced if self.syncing else self._segments[-1].end

    @property
    def is_due(self) -> bool:
        """Whether the log needs a sync now."""
        if self.cut_pending:
            return not self._changes.queue  # The files may not be cut yet.
        if self._unsaved and (self._is_sync_requested or self.syncing):
            return True
        return self.syncing and (self.synced != self._segments[-1].end or bool(self._dirty))

    @property
    def is_behind(self) -> bool:
        """Whether a start would have to read some of the log."""
        return bool(self._unsaved) or self.checkpointed != self._segments[-1].end

    def mark_dirty(self, *paths: str) -> None:
        self._marks += 1
        self._dirty.update(dict.fromkeys(paths, self._marks))

    def set_syncing(self, syncing: bool, may_create_flag: bool = True) -> None:
        """Set whether only synced bytes count toward a commit.

        Pass `may_create_flag=False` if that is temporary, as for a learner. The synced flag is then
        not created, since removing it takes another sync.
        """
        self._may_create_flag = may_create_flag
        if syncing and not self.syncing:
            self._acknowledged_unsynced = self._segments[-1].end
        self._should_sync = syncing
        # While the flag may be on disk, recovery would trust the log to have synced all along.
        self.syncing = syncing or self.has_synced_flag
        if self.syncing and not syncing:
            self._changes.add(self._stop_syncing())
        self._create_synced_flag_if_due()

    def _stop_syncing(self) -> Change[None]:
        if not self._should_sync:
            yield from self.removing_synced_flag()
            self._create_synced_flag_if_due()

    def removing_synced_flag(self) -> Change[None]:
        if self.has_synced_flag:
            self._disk.remove(f"{self._directory}/{SYNCED_FLAG}")
            yield [self._directory]
            self.has_synced_flag, self.syncing = False, self._should_sync

    def remove_synced_flag(self) -> None:
        """Remove the flag, waiting for the disk. This is for a node that is not serving yet."""
        run_now(self._disk, self.removing_synced_flag())

    def _create_synced_flag_if_due(self) -> None:
        is_settled = self._should_sync and not self.cut_pending
        all_synced = is_settled and self.synced >= self._acknowledged_unsynced
        if all_synced and self._may_create_flag and not self.has_synced_flag:
            self.has_synced_flag = True
            # A failure is safe: without the flag, recovery only trusts the replica less.
            with contextlib.suppress(OSError):
                self._disk.truncate(f"{self._directory}/{SYNCED_FLAG}", 0)
            self.mark_dirty(self._directory)

    def seal(self, segment: Segment) -> None:
        """Record that the last segment will take no more appends.

        Its sync is put off, because during a burst of writes the sync would compete with them.
        """
        self._describe()
        self.mark_dirty(segment.path)
        self._is_sync_requested |= sum(state.size for _, state in self._unsaved) > UNSAVED_BYTES_MAX

    def request_sync(self) -> None:
        """Ask for the sealed segments to be synced, and their checkpoints saved, soon."""
        self._is_sync_requested = bool(self._unsaved)

    def checkpoint(self) -> None:
        """Make a checkpoint of the last segment as it is now, and ask for it to be saved soon."""
        self._describe()
        self.request_sync()

    def _describe(self) -> None:
        segment = self._segments[-1]
        self._unsaved.append(_Unsaved(segment, self._describe_last()))
        self.checkpointed = segment.end

    def is_saved(self, segment: Segment) -> bool:
        """Return whether the segment is sealed, and has no checkpoint waiting for a sync."""
        waiting = any(unsaved.segment is segment for unsaved in self._unsaved)
        return not (waiting or segment.is_being_replaced) and segment is not self._segments[-1]

    def prepare_cut(self, segment: Segment, dropped: list[Segment], end: Position) -> None:
        """Record that the log is about to be truncated."""
        self.forget(dropped)
        self._unsaved = [unsaved for unsaved in self._unsaved if unsaved.checkpoint.end <= end]
        self.mark_dirty(segment.path, self._directory)
        self.synced = min(self.synced, end)
        self.checkpointed = min(self.checkpointed, end)
        self._acknowledged_unsynced = min(self._acknowledged_unsynced, end)
        self._cuts += 1
        # Until the truncation is synced, a power loss could undo it, and mix the old bytes with
        # those appended next.
        self.cut_pending = True

    def forget(self, dropped: list[Segment]) -> None:
        """Stop tracking segments whose files are about to be removed."""
        for old in dropped:
            self._dirty.pop(old.path, None)
        self._unsaved = [unsaved for unsaved in self._unsaved if unsaved.segment not in dropped]
        self._removals += 1

    def start_at(self, start: Position) -> None:
        self.synced = self.checkpointed = self._acknowledged_unsynced = start
        self.cut_pending = False
        self._cuts += 1

    def plan(self) -> Sync:
        last = self._segments[-1]
        paths = list(self._dirty)
        if last.size and last.path not in self._dirty:
            paths.insert(0, last.path)
        return Sync(paths, last.end, self._cuts, self._removals, self._marks, list(self._unsaved))

    def may_miss_files(self, sync: Sync) -> bool:
        """Return whether a path in the plan may have been removed since it was planned."""
        return sync.removals != self._removals

    def finish(self, sync: Sync) -> None:
        """Record that every path in the plan was synced."""
        if sync.cuts != self._cuts:
            return
        self.cut_pending = False
        self.synced = max(self.synced, sync.end)
        if self._dirty:
            self._dirty = {path: mark for path, mark in self._dirty.items() if mark > sync.marks}
        for unsaved in sync.checkpoints:
            if unsaved in self._unsaved:
                self._unsaved.remove(unsaved)
                self._save(unsaved)
        self._is_sync_requested &= bool(self._unsaved)
        self._create_synced_flag_if_due()

    def _save(self, unsaved: _Unsaved) -> None:
        segment, state = unsaved
        if segment.index:  # An index that is not in memory is already up to date on disk.
            checkpoint.save_index(segment, state.end, segment.index)
        checkpoint.save(segment, state)
        if self.is_saved(segment):
            segment.index = None
            segment.aborted.unload()

    def syncing_all(self) -> Change[None]:
        """Sync the log as a step of a change, which no unfinished truncation may follow yet."""
        sync = self.plan()
        yield sync.paths
        self.finish(sync)

    def sync_now(self) -> None:
        """Finish the changes and sync the log, waiting for the disk."""
        self._changes.finish_now()
        run_now(self._disk, self.syncing_all())
