"""The transactions that are open in one log, and the marker that each producer last had there."""

from typing import NamedTuple, TypeVar

import msgspec

from tinylog_raft.records.batch import Header
from tinylog_raft.records.markers import Serial

MARKERS_MAX = 4096
OPEN_MAX = 2048  # A leader opens no more, so that there is always an idle producer to forget.


class OpenTransaction(NamedTuple):
    first_offset: int
    producer_epoch: int
    leader_epoch: int  # The epoch of its first batch.
    timestamp: int


class LastMarker(NamedTuple):
    offset: int
    first_offset: int  # Of the transaction that it ended.
    # The producer's transactions before this epoch and number are over in this log.
    epoch: int
    number: int


_Entry = TypeVar("_Entry", OpenTransaction, LastMarker)


class SavedTransactions(msgspec.Struct, frozen=True):
    """Its fields are stored, and are on the wire."""

    open: dict[int, OpenTransaction] = {}
    markers: dict[int, LastMarker] = {}
    forgotten_before: int = 0


class TransactionState:
    """It is derived from the log's batches. A repair may add a batch late, or again."""

    __slots__ = ("_forgotten_before", "_undo", "is_used", "markers", "open")

    def __init__(self, saved: SavedTransactions | None = None) -> None:
        # Both are by producer id, in offset order.
        self.open = dict(saved.open) if saved else {}
        self.markers = dict(saved.markers) if saved else {}
        self.is_used = saved is not None  # A log that never had a transaction skips their rules.
        self._forgotten_before = saved.forgotten_before if saved else 0
        # What each last marker replaced. A producer has only one marker that is not committed, so
        # this is enough for a truncation, unless the node has restarted since.
        self._undo: dict[int, tuple[LastMarker | None, OpenTransaction | None]] = {}

    def save(self) -> SavedTransactions | None:
        saved = SavedTransactions(dict(self.open), dict(self.markers), self._forgotten_before)
        return saved if self.is_used else None

    def copy(self) -> "TransactionState":
        copy = TransactionState(self.save())
        copy._undo = dict(self._undo)
        return copy

    def next_serial(self, producer_id: int) -> Serial:
        """Return the lowest serial that a transaction of this producer can still have here."""
        last = self.markers.get(producer_id)
        return Serial(producer_id, last.epoch, last.number) if last else Serial(producer_id, 0)

    def last_stable(self, high_watermark: int) -> int:
        """Return the first offset of the oldest transaction that has no committed marker."""
        stable = high_watermark
        for oldest in self.open.values():
            stable = min(stable, oldest.first_offset)
            break
        for last in reversed(self.markers.values()):
            if last.offset < high_watermark:
                break
            stable = min(stable, last.first_offset)
        return stable

    def add_records(self, header: Header) -> None:
        self.is_used = True
        producer_id, offset = header.producer_id, header.base_offset
        known, last = self.open.get(producer_id), self.markers.get(producer_id)
        # A higher epoch is another transaction. A hole must have taken the marker between them.
        if known and (header.producer_epoch, -offset) <= (
            known.producer_epoch,
            -known.first_offset,
        ):
            return
        # A repaired batch from before a forgotten marker must not open its transaction again.
        if offset >= (last.offset if last else self._forgotten_before):
            opened = OpenTransaction(
                offset, header.producer_epoch, header.epoch, header.max_timestamp
            )
            self._set_open(producer_id, opened)

    def add_marker(self, header: Header) -> None:
        self.is_used = True
        producer_id, offset = header.producer_id, header.base_offset
        last, ended = self.markers.get(producer_id), self.open.get(producer_id)
        if last and last.offset >= offset:
            return
        ended = self.open.pop(producer_id) if ended and ended.first_offset < offset else None
        self._undo[producer_id] = last, ended
        first = ended.first_offset if ended else offset
        self._set_marker(
            producer_id, LastMarker(offset, first, header.producer_epoch, header.base_sequence)
        )
        if len(self.markers) > MARKERS_MAX:
            idle = next(key for key in self.markers if key not in self.open)
            self._forgotten_before = max(self._forgotten_before, self.markers.pop(idle).offset + 1)
            self._undo.pop(idle, None)

    def reopen_after(self, marker: Header, producer_epoch: int) -> None:
        """A repaired marker has split what seemed one transaction. The later part stays open."""
        if self.markers.get(marker.producer_id, (None,))[0] == marker.base_offset:
            later = OpenTransaction(marker.end_offset, producer_epoch, marker.epoch, -1)
            self._set_open(marker.producer_id, self.open.get(marker.producer_id, later))

    def _set_open(self, producer_id: int, opened: OpenTransaction) -> None:
        self.open = _with_last(self.open, producer_id, opened)

    def _set_marker(self, producer_id: int, last: LastMarker) -> None:
        self.markers = _with_last(self.markers, producer_id, last)

    def before(self, offset: int) -> SavedTransactions | None:
        """Return what a log that starts at `offset` could not derive from its own batches."""
        if not self.is_used:
            return None
        return SavedTransactions(
            {key: each for key, each in self.open.items() if each.first_offset < offset},
            {key: last for key, last in self.markers.items() if last.offset < offset},
            min(self._forgotten_before, offset),
        )

    def cut(self, offset: int) -> bool:
        """Forget the batches from `offset` on.

        Return False if too little is known. The caller must then rebuild the state from the log.
        """
        if self._forgotten_before > offset:
            return False
        for producer_id, last in list(self.markers.items()):
            if last.offset < offset:
                continue
            if producer_id not in self._undo:
                return False
            earlier, ended = self._undo.pop(producer_id)
            if earlier and earlier.offset >= offset:
                return False
            del self.markers[producer_id]
            if earlier:
                self._set_marker(producer_id, earlier)
            if ended:
                self._set_open(producer_id, ended)
        self.open = {key: each for key, each in self.open.items() if each.first_offset < offset}
        return True


def _with_last(entries: dict[int, _Entry], key: int, entry: _Entry) -> dict[int, _Entry]:
    """Set an entry, and keep the dict in offset order. Nearly always that is at its end."""
    entries.pop(key, None)
    is_last = not entries or next(reversed(entries.values()))[0] <= entry[0]
    entries[key] = entry
    return entries if is_last else dict(sorted(entries.items(), key=lambda item: item[1][0]))
