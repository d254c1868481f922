"""Joins the empty batches in a client's read, which compaction and lost records leave.

Some clients, such as kafka-go, fail at two empty batches in a row, and never get past a response
that has no record.
"""

from tinylog_raft.records.batch import Header, gap
from tinylog_raft.storage.segment import Run

_SPAN_MAX = 2**31 - 1  # One batch covers at most this many offsets.


class JoinedRead:
    """The batches before `limit`, with no epoch marker, and one gap for each run of empty ones."""

    def __init__(self, limit: int) -> None:
        self.has_records = False
        self._limit = limit
        self._data = bytearray()
        self._gap: tuple[Header, Header] | None = None  # Its first and its last batch.

    def add(self, run: Run) -> bool:
        """Add the batches, and return whether all of them could be added."""
        for header, batch in run.batches():
            if header.base_offset >= self._limit:
                return False
            if header.record_count:
                self.finish().extend(batch)
                self.has_records = True
            elif not header.is_epoch_marker:
                first = self._gap[0] if self._gap else header
                if header.end_offset - first.base_offset > _SPAN_MAX:
                    return False
                self._gap = first, header
        return run.end.offset < self._limit

    def finish(self) -> bytearray:
        if self._gap:
            first, last = self._gap
            self._data += gap(first.base_offset, last.end_offset, last.epoch)
            self._gap = None
        return self._data
