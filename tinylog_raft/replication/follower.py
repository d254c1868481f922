"""One epoch of following one partition: copying the leader's log, after cutting what differs."""

from tinylog_raft.errors import StorageError
from tinylog_raft.replication.messages import Chunk, Cursor
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.position import START, Position
from tinylog_raft.storage.segment import sound_run


class Follower:
    def __init__(self, partition_id: int, log: Log, leader: int, epoch: int) -> None:
        self.partition_id = partition_id
        self.log = log
        self.leader = leader
        self.epoch = epoch
        self.is_asking = False  # A wish of ours stands at the leader.
        self.disk_is_full = False
        self.reported = START

    @property
    def has_news(self) -> bool:
        return not self.is_asking or self.held != self.reported

    @property
    def held(self) -> Position:
        return START if self.log.damaged else self.log.durability.held

    def cursor(self) -> Cursor:
        asks = not (self.is_asking or self.disk_is_full or self.log.durability.cut_pending)
        self.is_asking |= asks
        self.reported = self.held
        return Cursor(self.partition_id, self.epoch, self.reported, self.log.end if asks else None)

    def on_chunk(self, chunk: Chunk) -> None:
        log = self.log
        if chunk.after is not None:
            self.is_asking = False
        if chunk.after == log.end:
            if chunk.diverged is not None:
                # One answer may not be enough: the epoch it names may be one that we never saw.
                log.truncate(chunk.diverged)
            else:
                self._store(chunk.batches)
        if log.end.epoch == self.epoch and chunk.high_watermark > log.high_watermark:
            log.high_watermark = min(chunk.high_watermark, log.end)

    def _store(self, batches: memoryview) -> None:
        run = sound_run(batches, self.log.end)  # Bytes can be damaged on the way, too.
        if run.headers:
            try:
                self.log.extend(*run)
            except StorageError:
                self.disk_is_full = True
