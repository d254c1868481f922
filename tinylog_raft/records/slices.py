"""Reads a batch a few thousand records at a time, with no object for a value or a header.

A few compressed kilobytes can hold millions of either, so a node looks at stored records this way.
"""

from array import array
from collections.abc import Iterator, Sequence
from itertools import groupby

from tinylog_raft.records import _loops
from tinylog_raft.records.batch import COMPRESSION_MASK, HEADER_BYTES, Header
from tinylog_raft.records.compression import decompress

SLICE_RECORDS = 4096


def integers(count: int) -> memoryview:
    return memoryview(bytearray(8 * count)).cast("q")


def apply_append_time(header: Header, timestamps: memoryview) -> None:
    if header.append_time is not None:
        timestamps[:] = memoryview(array("q", [header.append_time]) * len(timestamps))


class Slice:
    """Some consecutive records of a batch, with an index of their offsets, times and keys."""

    __slots__ = ("_columns", "_edges", "body", "count", "header_count")

    def __init__(self, body: memoryview, count: int, base_offset: int, base_timestamp: int) -> None:
        self.body = body
        self.count = count
        self._columns, self._edges = integers(4 * count), integers(4 * count + 1)
        self.header_count: int = _loops.index_records(
            body, count, base_offset, base_timestamp, 0, 0, self._columns, self._edges
        )

    @property
    def offsets(self) -> memoryview:
        return self._column(0)

    @property
    def timestamps(self) -> memoryview:
        return self._column(1)

    @property
    def has_values(self) -> memoryview:
        """One number for each record, which is zero where the value is null."""
        return self._column(3)

    @property
    def has_keys(self) -> memoryview:
        return self._column(2)

    @property
    def key_edges(self) -> tuple[memoryview, memoryview]:
        """Where in `body` each key starts, and where each ends."""
        return self._edges[1::4], self._edges[2::4]

    @property
    def value_edges(self) -> tuple[memoryview, memoryview]:
        return self._edges[3::4], self._edges[4::4]

    def keys(self) -> list[bytes | None]:
        body = bytes(self.body)
        places = zip(self.has_keys, *self.key_edges, strict=True)
        return [body[start:end] if span else None for span, start, end in places]

    def only(self, keeps: Sequence[bool]) -> Iterator[memoryview]:
        """Yield the bytes of each run of records for which `keeps` is true."""
        rest = self.body
        for is_kept, run in groupby(keeps):
            end = _size_of(rest, len(list(run)))
            if is_kept:
                yield rest[:end]
            rest = rest[end:]

    def _column(self, number: int) -> memoryview:
        return self._columns[number * self.count : (number + 1) * self.count]


def slices_of(header: Header, batch: memoryview) -> Iterator[Slice]:
    """Yield the slices of a batch. The caller must have checked its checksum."""
    if header.record_count > 0:
        body = decompress(header.attributes & COMPRESSION_MASK, batch[HEADER_BYTES:])
        for part in slices_in(body, header.record_count, header.base_offset, header.base_timestamp):
            apply_append_time(header, part.timestamps)
            yield part


def slices_in(body: memoryview, count: int, base_offset: int, timestamp: int) -> Iterator[Slice]:
    while count > SLICE_RECORDS:
        end = _size_of(body, SLICE_RECORDS)
        yield Slice(body[:end], SLICE_RECORDS, base_offset, timestamp)
        body, count = body[end:], count - SLICE_RECORDS
    yield Slice(body, count, base_offset, timestamp)


def first_record_since(
    header: Header, batch: memoryview, timestamp: int, from_offset: int
) -> tuple[int, int] | None:
    """Find the first record from `from_offset` on that is no older than `timestamp`.

    Return its offset and its timestamp.
    """
    for part in slices_of(header, batch):
        if part.offsets[-1] >= from_offset and max(part.timestamps) >= timestamp:
            for found in zip(part.offsets, part.timestamps, strict=True):
                if found[0] >= from_offset and found[1] >= timestamp:
                    return found
    return None


def _size_of(body: memoryview, count: int) -> int:
    end: int = _loops.find_records(body, count, 0, count)[1]
    return end
