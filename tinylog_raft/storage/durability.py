"""Which of a log's bytes would survive a power loss, and the syncs that make more of them do.

A sync is planned on the event loop, run on another thread, and finished on the event loop.
"""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from tinylog_raft.storage import checkpoint
from tinylog_raft.storage.checkpoint import Checkpoint
from tinylog_raft.storage.disk import Disk
from tinylog_raft.storage.position import START, Position
from tinylog_raft.storage.segment import Segment

# While this file exists, everything that the replica acknowledged was synced first.
SYNCED_FLAG = "synced"
UNSAVED_BYTES_MAX = 1 << 30  # Bounds what a start after a crash has to read.


class _Unsaved(NamedTuple):
    segment: Segment
    checkpoint: Checkpoint


class Sync(NamedTuple):
    paths: list[str]
    end: Position
    cuts: int
    removals: int
    marks: int
    checkpoints: list[_Unsaved]


class Durability:
    def __init__(
        self,
        disk: Disk,
        directory: str,
        segments: list[Segment],
        describe_last: Callable[[], Checkpoint],
    ) -> None:
        self._disk = disk
        self._directory = directory
        self._segments = segments  # The log's own list, which only the log changes.
        self._describe_last = describe_last
        self.synced = START
        self.syncing = False
        self.has_synced_flag = False
        self._may_create_flag = True
        self.cut_pending = False
        self.checkpointed = START
        self._acknowledged_unsynced = START  # How far acknowledgements went before syncing began.
        self._cuts = self._removals = 0
        self._unsaved: list[_Unsaved] = []
        self._is_sync_requested = False
        self._dirty: dict[str, int] = {}  # Paths besides the last segment, and when marked.
        self._marks = 0

    @property
    def held(self) -> Position:
        """How much of the log may count toward a commit."""
        return self.synced if self.syncing else self._segments[-1].end

    @property
    def is_due(self) -> bool:
        if self.cut_pending or (self._unsaved and (self._is_sync_requested or self.syncing)):
            return True
        return self.syncing and (self.synced != self._segments[-1].end or bool(self._dirty))

    @property
    def is_behind(self) -> bool:
        """Whether a start would have to read some of the log."""
        return bool(self._unsaved) or self.checkpointed != self._segments[-1].end

    def mark_dirty(self, *paths: str) -> None:
        self._marks += 1
        self._dirty.update(dict.fromkeys(paths, self._marks))

    def set_syncing(self, syncing: bool, may_promise: bool = True) -> None:
        """Syncing for a while needs no promise: withdrawing one holds up the event loop."""
        self._may_create_flag = may_promise
        if syncing and not self.syncing:
            self._acknowledged_unsynced = self._segments[-1].end
        if not syncing:
            self.remove_synced_flag()
        self.syncing = syncing
        self._create_synced_flag_if_due()

    def remove_synced_flag(self) -> None:
        if self.has_synced_flag:
            self._disk.remove(f"{self._directory}/{SYNCED_FLAG}")
            self._disk.sync(self._directory)
            self.has_synced_flag = False

    def _create_synced_flag_if_due(self) -> None:
        all_synced = self.syncing and self.synced >= self._acknowledged_unsynced
        if all_synced and self._may_create_flag and not self.has_synced_flag:
            self.has_synced_flag = True
            # Without the file, the replica is only trusted less.
            with contextlib.suppress(OSError):
                self._disk.truncate(f"{self._directory}/{SYNCED_FLAG}", 0)
            self.mark_dirty(self._directory)

    def seal(self, segment: Segment) -> None:
        """Its sync can wait: during a burst of writes, it would compete with them."""
        self._describe()
        self.mark_dirty(segment.path)
        self._is_sync_requested |= sum(state.size for _, state in self._unsaved) > UNSAVED_BYTES_MAX

    def hurry(self) -> None:
        """Have the sealed segments synced, and their checkpoints saved, soon."""
        self._is_sync_requested = bool(self._unsaved)

    def checkpoint(self) -> None:
        """Describe the last segment as it is now, and have that saved soon."""
        self._describe()
        self.hurry()

    def _describe(self) -> None:
        segment = self._segments[-1]
        self._unsaved.append(_Unsaved(segment, self._describe_last()))
        self.checkpointed = segment.end

    def is_saved(self, segment: Segment) -> bool:
        waiting = any(unsaved.segment is segment for unsaved in self._unsaved)
        return not waiting and segment is not self._segments[-1]

    def prepare_cut(self, segment: Segment, at: int, dropped: list[Segment], end: Position) -> None:
        saved = checkpoint.load(segment)
        outdated = dropped if saved and saved.size <= at else [segment, *dropped]
        if any(self._disk.size(old.stem + checkpoint.STATE) for old in outdated):
            for old in outdated:
                checkpoint.remove(old)
            # A checkpoint that came back after a power loss would vouch for other bytes.
            self._disk.sync(self._directory)
        self.forget(dropped)
        self._unsaved = [unsaved for unsaved in self._unsaved if unsaved.checkpoint.end <= end]
        self.mark_dirty(segment.path, self._directory)
        self.synced = min(self.synced, end)
        self.checkpointed = min(self.checkpointed, end)
        self._acknowledged_unsynced = min(self._acknowledged_unsynced, end)
        self._cuts += 1
        # A power loss could undo the cut, and mix the old bytes with those appended next.
        self.cut_pending = True

    def forget(self, dropped: list[Segment]) -> None:
        """Their files are about to go."""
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
        return sync.removals != self._removals

    def finish(self, sync: Sync) -> None:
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
        if segment.index:  # Otherwise its file is already up to date.
            checkpoint.save_index(segment, state.end, segment.index)
        checkpoint.save(segment, state)
        if self.is_saved(segment):
            segment.index = None

    def sync_now(self) -> None:
        sync = self.plan()
        for path in sync.paths:
            self._disk.sync(path)
        self.finish(sync)
