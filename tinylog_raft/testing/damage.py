"""Damages segment files on purpose."""

import os
from dataclasses import dataclass
from pathlib import Path

_WINDOW_BYTES = 32


def cut_tail(segment: Path, count: int) -> int:
    """Cut up to `count` bytes off the end of a segment, and return how many were cut."""
    size = segment.stat().st_size
    os.truncate(segment, max(size - count, 0))
    return min(count, size)


@dataclass(frozen=True, slots=True)
class FlippedBit:
    segment: Path
    window_start: int
    window: bytes

    def is_mended(self) -> bool:
        try:
            with self.segment.open("rb") as file:
                return os.pread(file.fileno(), len(self.window), self.window_start) != self.window
        except FileNotFoundError:
            return True


def flip_bit(segment: Path, position: int, bit: int) -> FlippedBit | None:
    """Flip one bit of a segment. Return None if the file no longer reaches that far."""
    start = max(position + 1 - _WINDOW_BYTES, 0)
    try:
        with segment.open("r+b") as file:
            window = bytearray(os.pread(file.fileno(), position + 1 - start, start))
            if start + len(window) <= position:
                return None
            window[-1] ^= 1 << bit
            os.pwrite(file.fileno(), window[-1:], position)
    except FileNotFoundError:
        return None
    return FlippedBit(segment, start, bytes(window))
