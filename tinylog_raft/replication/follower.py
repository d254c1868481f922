"""One epoch of following one partition: copying the leader's log, after cutting what differs."""

from tinylog_raft.errors import StorageError
from tinylog_raft.replication.messages import FetchPartition, PartitionData
from tinylog_raft.storage import retention
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.log_start_snapshot import LogStartSnapshot
from tinylog_raft.storage.position import START, Position
from tinylog_raft.storage.segment import sound_run


class Follower:
    def __init__(self, partition_id: int, log: Log, leader: int, epoch: int) -> None:
        self.partition_id = partition_id
        self.log = log
        self.leader = leader
        self.epoch = epoch
        self.is_asking = False  # A wish of ours stands at the leader.
        self.disk_is_full = False  # Cleared at each review, to try again.
        self.lacks_room = False  # Until a write succeeds.
        self._reported = START, 0
        self._echo = 0

    @property
    def has_news(self) -> bool:
        return not self.is_asking or self._reported != (self.held, self.log.compacted_to)

    @property
    def held(self) -> Position:
        return START if self.log.damaged else self.log.durability.held

    def cursor(self) -> FetchPartition:
        asks = not (self.is_asking or self.disk_is_full or self.log.durability.cut_pending)
        self.is_asking |= asks
        self._reported = held, compacted_to = self.held, self.log.compacted_to
        wanted = self.log.end if asks else None
        return FetchPartition(self.partition_id, self.epoch, held, wanted, compacted_to, self._echo)

    def on_chunk(self, chunk: PartitionData) -> None:
        log = self.log
        if chunk.after is not None:
            self.is_asking = False
            self._echo = chunk.echo
        if chunk.after == log.end:
            try:
                self._take(chunk)
                self.lacks_room = False
            except StorageError:
                self.disk_is_full = self.lacks_room = True
        if log.end.epoch == self.epoch:
            log.tombstones_before = chunk.tombstones_before
            if chunk.high_watermark > log.high_watermark:
                log.high_watermark = min(chunk.high_watermark, log.end)

    def _take(self, chunk: PartitionData) -> None:
        log, limit = self.log, chunk.diverged
        if chunk.base is not None:
            retention.reset(log, chunk.base)
        elif limit is None:
            run = sound_run(chunk.batches, log.end)  # Bytes can be damaged on the way, too.
            if run.headers:
                log.extend(*run)
        elif limit.epoch < log.start.epoch or limit.offset < log.start.offset:
            retention.reset(log, LogStartSnapshot())  # Only a forced election goes back this far.
        else:
            # One answer may not be enough: the epoch it names may be one that we never saw.
            log.truncate(limit)
