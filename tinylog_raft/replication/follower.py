"""The follower of one partition in one epoch."""

from enum import Enum, auto

from tinylog_raft.errors import StorageError
from tinylog_raft.replication.messages import FetchPartition, PartitionData
from tinylog_raft.storage import ages, retention
from tinylog_raft.storage.changes import Change
from tinylog_raft.storage.file_reader import Load, NotInMemoryError
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.log_start_snapshot import LogStartSnapshot
from tinylog_raft.storage.position import START, Position
from tinylog_raft.storage.segment import valid_run


class _Disk(Enum):
    WRITABLE = auto()
    FULL = auto()  # The last write found no space, so the follower asks for no records.
    RETRYING = auto()  # The follower asks again, but no write has succeeded yet.


# Each fetch uses these, and an enum's members are slow to get.
_WRITABLE, _FULL = _Disk.WRITABLE, _Disk.FULL


class Follower:
    """Copies the leader's log, after truncating whatever differs from it."""

    def __init__(self, partition_id: int, log: Log, leader: int, epoch: int) -> None:
        self.partition_id = partition_id
        self.log = log  # Its high watermark never passes its end.
        self.leader = leader
        self.epoch = epoch
        self.is_fetching = False  # The leader has a fetch position of ours, and never two.
        # It names that position. Answers to an earlier one may be in flight.
        self._fetch_number = 0
        self._disk = _WRITABLE
        self._reported = START, 0  # The last fetch gave this match and this `compacted_to`.
        self._read_round = 0
        self._is_loading = False  # A truncation needs bytes that are not in memory yet.
        self._wants_ages = True
        self._offers_ages = True  # The leader may have been down while this node was running.

    @property
    def match(self) -> Position:
        """How much of this log may count toward a commit."""
        return START if self.log.damaged else self.log.durability.acknowledgeable_end

    @property
    def should_report(self) -> bool:
        """Whether the leader lacks a fetch position, or has an outdated report."""
        return not self.is_fetching or self._reported != (self.match, self.log.compacted_to)

    @property
    def lacks_disk_space(self) -> bool:
        """Whether a write has found the disk full, and none has succeeded since."""
        return self._disk is not _WRITABLE

    def retry_full_disk(self) -> None:
        if self._disk is _FULL:
            self._disk = _Disk.RETRYING

    def next_fetch(self, number: int) -> FetchPartition:
        """Report this replica's match, and ask for more records if it can store them."""
        log = self.log
        is_blocked = self._disk is _FULL or log.durability.cut_pending or self._is_loading
        asks = not (self.is_fetching or is_blocked)
        if asks:
            # With a full disk it asks for one answer, or each retry would bring the whole backlog.
            self.is_fetching, self._fetch_number = True, number if self._disk is _WRITABLE else 0
        self._reported = match, compacted_to = self.match, log.compacted_to
        position = log.end if asks else None
        return FetchPartition(
            self.partition_id,
            self.epoch,
            match,
            position,
            compacted_to,
            self._read_round,
            self._wants_ages,
            ages.describe(log) if self._offers_ages and asks else None,
            self._fetch_number,
        )

    def on_data(self, data: PartitionData) -> None:
        log = self.log
        if data.after is not None:
            if data.fetch_number not in (0, self._fetch_number):
                return  # To ask again for each such answer would multiply what is in flight.
            self.is_fetching = self._offers_ages = False
            self._read_round = data.read_round
        if data.after == log.end:
            try:
                self._apply(data)
                if data.snapshot is None:  # A reset has yet to write anything.
                    self._disk = _WRITABLE
            except StorageError:
                self._disk = _FULL
        if data.next == log.end:
            self.is_fetching = True
        # Only a log that ends in this epoch is known to be a prefix of the leader's.
        if log.end.epoch == self.epoch:
            log.tombstones_before = data.tombstones_before
            if data.high_watermark > log.high_watermark:
                log.high_watermark = min(data.high_watermark, log.end)

    def _apply(self, data: PartitionData) -> None:
        log, limit = self.log, data.diverged
        if data.snapshot is not None:
            retention.reset(log, data.snapshot, self._on_full_disk)
        elif limit is None:
            run = valid_run(data.batches, log.end)  # Bytes can be damaged on the way, too.
            if run.headers:
                log.extend(*run)
            if data.ends_segment:
                log.roll()  # Newer records in the same segment would keep these from expiring.
                self._wants_ages = True
            if data.ages and data.ages.end_with(log):
                ages.learn(log, data.ages)
                self._wants_ages = False
        elif limit.epoch < log.start.epoch or limit.offset < log.start.offset:
            retention.reset(log, LogStartSnapshot())  # Only a forced election goes back this far.
        else:
            # One answer may not be enough, because it may name an epoch that this log never saw.
            try:
                with log.reader:
                    log.truncate(limit)
            except NotInMemoryError as error:
                self._is_loading = True
                log.changes.add(self._fetch_again_after(error.load))

    def _fetch_again_after(self, load: Load) -> Change[None]:
        """The leader will repeat its answer, so a change of role meanwhile needs no care."""
        yield load
        self._is_loading = False

    def _on_full_disk(self) -> None:
        self._disk = _FULL
