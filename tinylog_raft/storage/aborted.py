"""The index of the transactions that one segment's markers abort."""

import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tinylog_raft.records.batch import Header
from tinylog_raft.records.markers import aborted_from, has_transactional_records

ABORTS_MAX = 8192  # A segment that has this many is sealed, so that its index stays small.
# These stand in for a producer id in an entry.
UNSEEN = -1  # The entry aborts nothing. A hole ended here, so the index may lack its markers.
EVERY_PRODUCER = 2**63 - 1  # The entry aborts every transactional batch of its offsets.
_ENTRY = struct.Struct(">qqq")


class Aborted(NamedTuple):
    marker_offset: int
    first_offset: int
    producer_id: int


class AbortedIndex:
    """Its entries are in the order of their markers, and are stored in the segment's checkpoint.

    Once that is saved they leave memory, so memory does not grow with past aborts.
    """

    __slots__ = ("entries", "is_pinned", "longest", "lowest")

    def __init__(self, entries: bytes = b"", lowest: int | None = None, longest: int = 0) -> None:
        self.entries: bytearray | None = bytearray(entries)  # None while they are not in memory.
        self.lowest = lowest  # No transaction begins before this offset. It is None if none does.
        self.longest = longest  # No transaction spans more offsets than this.
        self.is_pinned = False  # The checkpoint may lack some entries, so they stay in memory.

    @property
    def is_full(self) -> bool:
        return len(self.entries or b"") >= ABORTS_MAX * _ENTRY.size

    def unload(self) -> None:
        if self.entries and not self.is_pinned:
            self.entries = None

    def add(self, header: Header) -> None:
        """Note the batch if it is an abort marker. A repair may add one late, or again."""
        if (first := aborted_from(header)) is not None:
            self._insert(header.base_offset, first, header.producer_id)

    def add_unseen(self, end_offset: int) -> None:
        """Note that the batches of the hole that ends here were never added."""
        self._insert(end_offset - 1, end_offset - 1, UNSEEN)

    def _insert(self, offset: int, first: int, producer_id: int) -> None:
        assert self.entries is not None
        at, entry = self._find(offset), _ENTRY.pack(offset, first, producer_id)
        if self.entries[at : at + _ENTRY.size] != entry:
            self.entries[at:at] = entry
        self.lowest = first if self.lowest is None else min(self.lowest, first)
        self.longest = max(self.longest, offset - first)

    def before(self, offset: int) -> "AbortedIndex":
        """Return a copy that has only the markers before `offset`."""
        assert self.entries is not None
        kept = bytes(self.entries[: self._find(offset)])
        return AbortedIndex(kept, self.lowest, self.longest) if kept else AbortedIndex()

    def overlapping(self, start: int, end: int) -> Iterator[Aborted]:
        assert self.entries is not None
        for at in range(self._find(start), self._find(end + self.longest), _ENTRY.size):
            aborted = Aborted(*_ENTRY.unpack_from(self.entries, at))
            if aborted.first_offset < end:
                yield aborted

    def _find(self, offset: int) -> int:
        """Return the byte at which the entries of the markers from `offset` on begin."""
        entries = self.entries or b""
        places = range(0, len(entries), _ENTRY.size)
        number = bisect_left(places, offset, key=lambda at: _ENTRY.unpack_from(entries, at)[0])
        return number * _ENTRY.size


def match(headers: Iterable[Header], aborted: Iterable[Aborted]) -> dict[int, Aborted]:
    """Map the base offset of each aborted batch to its transaction. Both inputs are in order."""
    by_producer: dict[int, list[Aborted]] = {}
    for each in aborted:
        by_producer.setdefault(each.producer_id, []).append(each)
    found = {}
    for header in filter(has_transactional_records, headers):
        own = by_producer.get(header.producer_id, [])
        number = bisect_left(own, (header.base_offset,))
        if number < len(own) and own[number].first_offset <= header.base_offset:
            found[header.base_offset] = own[number]
            continue
        for each in by_producer.get(EVERY_PRODUCER, ()):
            if each.first_offset <= header.base_offset < each.marker_offset:
                offset = header.base_offset
                found[offset] = Aborted(each.marker_offset, offset, header.producer_id)
    return found
