"""The batches that a leader has just appended, which followers and consumers are about to read."""

from tinylog_raft.storage.log import Log
from tinylog_raft.storage.position import Position

BATCH_BYTES_MAX = 32 << 10  # A larger batch costs little more to read from its file than to copy.
KEPT_BYTES = 128 << 10  # The tail grows to twice this, and then drops its older half.


class Tail:
    """Keeps the end of one log in memory, so that a reader needs no system call and no checksum.

    The leader empties it at every heartbeat, so all tails together hold at most what the node
    took in since then. Any change to the log but an append makes it void.
    """

    __slots__ = ("_data", "_end", "_log", "_places", "_revision")

    def __init__(self, log: Log) -> None:
        self._log = log
        self._revision = log.revision
        self.clear()

    def clear(self) -> None:
        self._data = bytearray()
        self._end: Position | None = None
        self._places: dict[tuple[int, int], int] = {}  # It gives each position's byte in `_data`.

    def add(self, start: Position, batch: memoryview) -> None:
        """Keep the batch that the log has just appended at `start`."""
        log = self._log
        if len(batch) > BATCH_BYTES_MAX:
            return
        if start != self._end or log.revision != self._revision:
            self._data, self._places, self._revision = bytearray(), {start: 0}, log.revision
        self._data += batch
        self._end = log.end
        self._places[log.end] = size = len(self._data)
        if size > 2 * KEPT_BYTES:
            cut = size - KEPT_BYTES
            del self._data[:cut]
            self._places = {key: at - cut for key, at in self._places.items() if at >= cut}

    def read(self, start: tuple[int, int], end: Position, max_bytes: int) -> memoryview | None:
        """Return the batches between two positions, if there are any, and all are here and fit."""
        at, stop = self._places.get(start), self._places.get(end)
        if at is None or stop is None or not 0 < stop - at <= max_bytes:
            return None
        return memoryview(self._data[at:stop]) if self._log.revision == self._revision else None
