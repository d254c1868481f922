"""Appending a backup's batches to a partition at their own offsets, a few in each step."""

from collections.abc import Callable, Iterator

from tinylog_raft.core.api.led_partition import LedPartition
from tinylog_raft.errors import OffsetConflictError, TinylogError, UnknownOutcomeError
from tinylog_raft.records.batch import COMPRESSION_MASK, Buffer, read_header
from tinylog_raft.records.restoring import continuing
from tinylog_raft.replication.context import ReplicationHost

# Work is counted in bytes. A batch takes some besides its size, and a compressed one may grow.
WORK_PER_STEP = 2 << 20
_WORK_PER_BATCH = 4096
_COMPRESSED_GROWTH = 100


class Restore:
    """Checks every batch, then appends them, and gives `done` the log end once it is committed."""

    def __init__(
        self,
        host: ReplicationHost,
        partition: LedPartition,
        write: Callable[[memoryview], None],
        commit_wait_s: float,
        done: Callable[[int | TinylogError], None],
    ) -> None:
        self._host = host
        self._partition = partition
        self._write = write
        self._commit_wait_s = commit_wait_s
        self._done = done
        self._start = self._reached = partition.log_end

    def begin(self, batches: Buffer, end: int | None) -> None:
        self._advance(self._steps(batches, end))

    def _steps(self, run: Buffer, end: int | None) -> Iterator[int]:
        """Yield the work that each piece took."""
        partition, checked = self._partition, []
        for batch in continuing(self._start, run, end):
            checked.append(batch)
            growth = _COMPRESSED_GROWTH if read_header(batch).attributes & COMPRESSION_MASK else 1
            yield _WORK_PER_BATCH + growth * len(batch)
        for batch in checked:
            partition.check_current()
            if partition.log_end != self._reached:  # The batch would not get its own offset.
                raise OffsetConflictError(f"another client has written to {partition.name}")
            self._write(memoryview(batch))
            self._reached = read_header(batch).end_offset
            yield _WORK_PER_BATCH + len(batch)

    def _advance(self, steps: Iterator[int]) -> None:
        work = 0
        try:
            for amount in steps:
                if (work := work + amount) >= WORK_PER_STEP:
                    self._host.after(0.0, lambda _: self._advance(steps))
                    return
        except TinylogError as error:
            self._finish(error)
        else:
            self._partition.wait_for_commit(self._reached - 1, self._commit_wait_s, self._finish)

    def _finish(self, error: TinylogError | None) -> None:
        if error and self._reached != self._start:
            error = UnknownOutcomeError(f"some batches may be written; then, {error}")
        self._done(error or self._reached)
