"""A segment's sparse index, by offset and by time. It can always be rebuilt from the segment."""

import sys
from array import array
from bisect import bisect_left, bisect_right

INTERVAL_BYTES = 16 * 1024


class Index:
    """Finds a byte position in a segment from an offset or a timestamp.

    Each entry is for one batch other than an epoch marker. It has the batch's base offset, its byte
    position, and the newest timestamp before it. `due_at` is the byte position from which the next
    entry is due.
    """

    __slots__ = ("due_at", "offsets", "places", "timestamps")

    def __init__(self, encoded: bytes = b"") -> None:
        columns = _little_endian(array("q", encoded))
        count = len(columns) // 3
        self.offsets = columns[:count]
        self.places = columns[count : 2 * count]
        self.timestamps = columns[2 * count :]
        self.due_at = self.places[-1] + INTERVAL_BYTES if count else INTERVAL_BYTES

    def encode(self, end_offset: int) -> bytes:
        count = bisect_left(self.offsets, end_offset)
        columns = self.offsets[:count] + self.places[:count] + self.timestamps[:count]
        return _little_endian(columns).tobytes()

    def add(self, offset: int, at: int, newest_before: int) -> None:
        self.offsets.append(offset)
        self.places.append(at)
        self.timestamps.append(newest_before)
        self.due_at = at + INTERVAL_BYTES

    def before_offset(self, offset: int) -> tuple[int, int] | None:
        """Return the offset and byte position of the last entry at or before `offset`."""
        return self._entry(bisect_right(self.offsets, offset) - 1)

    def before_time(self, timestamp: int) -> tuple[int, int] | None:
        """Return the last entry before which every record is older than `timestamp`."""
        return self._entry(bisect_left(self.timestamps, timestamp) - 1)

    def _entry(self, number: int) -> tuple[int, int] | None:
        return None if number < 0 else (self.offsets[number], self.places[number])

    def cut(self, at: int) -> None:
        keep = bisect_left(self.places, at)
        del self.offsets[keep:], self.places[keep:], self.timestamps[keep:]
        self.due_at = at

    def forget_inside(self, at: int, end_at: int) -> None:
        inside = slice(bisect_right(self.places, at), bisect_left(self.places, end_at))
        del self.offsets[inside], self.places[inside], self.timestamps[inside]

    def raise_times_after(self, at: int, timestamp: int) -> None:
        for number in range(bisect_right(self.places, at), len(self.places)):
            self.timestamps[number] = max(self.timestamps[number], timestamp)


def _little_endian(values: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        values.byteswap()
    return values
