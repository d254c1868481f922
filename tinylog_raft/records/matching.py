"""Finds the records of a slice that a search asks for, and decodes only those."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tinylog_raft.records import _loops
from tinylog_raft.records.batch import Header
from tinylog_raft.records.codec import read_records
from tinylog_raft.records.record import Record
from tinylog_raft.records.slices import Slice


class Filter(NamedTuple):
    """A record matches if it meets every condition that is not None."""

    key: bytes | None = None  # The whole key.
    text: bytes | None = None  # Some part of the value.
    since: int | None = None
    until: int | None = None  # A record of exactly this time does not match.

    def rows(self, part: Slice, start: int, end: int) -> Sequence[int]:
        """Return the numbers of the matching records with offsets from `start` to before `end`."""
        within = range(bisect_left(part.offsets, start), bisect_left(part.offsets, end))
        rows: Sequence[int] = within
        if self.key is not None:
            (starts, ends), has_keys = part.key_edges, part.has_keys
            found = _containing(self.key, part.body, starts, ends, within)
            rows = [r for r in found if has_keys[r] and ends[r] - starts[r] == len(self.key)]
        if self.text is not None and rows:
            has_values, kept = part.has_values, within if rows is within else set(rows)
            found = _containing(self.text, part.body, *part.value_edges, within)
            rows = [row for row in found if has_values[row] and row in kept]
        times = part.timestamps
        if self.since is not None:
            rows = [row for row in rows if times[row] >= self.since]
        if self.until is not None:
            rows = [row for row in rows if times[row] < self.until]
        return rows


def _containing(
    wanted: bytes, body: memoryview, starts: memoryview, ends: memoryview, rows: range
) -> Iterator[int]:
    """One search covers all the records up to the next occurrence, and copies none of them."""
    search, row = re.compile(re.escape(wanted)).search, rows.start
    while row < rows.stop and (found := search(body, starts[row])):
        row = bisect_left(ends, found.end(), row)
        if row < rows.stop and search(body, starts[row], ends[row]):
            yield row
        row += 1


def size_of(part: Slice, row: int) -> int:
    """Return a record's size with its headers, to within a few bytes."""
    starts, _ = part.key_edges
    return (starts[row + 1] if row + 1 < part.count else len(part.body)) - starts[row]


def record_at(header: Header, part: Slice, row: int, headers_max: int) -> tuple[Record, int]:
    """Return a record, and its number of headers. It has none of them if they are too many."""
    offset = part.offsets[row]
    start, end, _ = _loops.find_records(part.body, part.count, offset - header.base_offset, 1)
    one = Slice(part.body[start:end], 1, header.base_offset, header.base_timestamp)
    if one.header_count <= headers_max:
        return read_records(header, bytes(one.body), 1)[0], one.header_count
    starts, ends = one.value_edges
    value = bytes(one.body[starts[0] : ends[0]]) if one.has_values[0] else None
    return Record(offset, part.timestamps[row], one.keys()[0], value, []), one.header_count
