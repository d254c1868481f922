"""Records latencies in HDR histograms of microseconds, and summarises them.

It does not use HdrHistogram's Python library, which needs a C compiler on some platforms.
"""

import struct
import zlib
from base64 import b64decode, b64encode
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Self

import msgspec

from tinylog_raft.protocol.layout import varint

_HIGHEST_US = 3600 * 10**6
_DIGITS = 3
_BUCKETS = 1024  # Each doubling of the value has this many, which gives three significant digits.

# These describe version 2 of HdrHistogram's encoding.
_COMPRESSED, _COMPRESSED_COOKIE = struct.Struct(">ii"), 0x1C849314
_HEADER, _COOKIE = struct.Struct(">iiiiqqd"), 0x1C849313


class Percentiles(msgspec.Struct, frozen=True):
    p50_ms: float
    p99_ms: float
    p999_ms: float
    max_ms: float


class Latencies:
    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()  # By bucket.

    @classmethod
    def decode(cls, encoded: Iterable[str]) -> Self:
        """Decode these histograms, and return their sum."""
        merged = cls()
        for text in encoded:
            bucket, data = 0, zlib.decompress(b64decode(text)[_COMPRESSED.size :])
            for count in _zigzag_numbers(data[_HEADER.size :]):
                if count > 0:
                    merged._counts[bucket] += count
                bucket += max(-count, 1)  # A negative number is a run of empty buckets.
        return merged

    def encode(self) -> str:
        """Return HdrHistogram's compressed base64 form, which its libraries can read."""
        counts, following = b"", 0
        for bucket, count in sorted(self._counts.items()):
            if bucket > following:
                counts += varint(2 * (bucket - following) - 1)
            counts, following = counts + varint(2 * count), bucket + 1
        header = _HEADER.pack(_COOKIE, len(counts), 0, _DIGITS, 1, _HIGHEST_US, 1.0)
        data = zlib.compress(header + counts)
        return b64encode(_COMPRESSED.pack(_COMPRESSED_COOKIE, len(data)) + data).decode()

    def __len__(self) -> int:
        return self._counts.total()

    def record(self, seconds: float) -> None:
        if (value := min(round(seconds * 1e6), _HIGHEST_US)) >= 0:
            shift = max(value.bit_length() - _BUCKETS.bit_length(), 0)
            self._counts[shift * _BUCKETS + (value >> shift)] += 1

    def at(self, percentiles: list[float]) -> list[float]:
        """Return the latency in milliseconds at each of these percentiles."""
        if not (buckets := sorted(self._counts)):
            return [0.0] * len(percentiles)
        totals = list(accumulate(self._counts[bucket] for bucket in buckets))
        ranks = (int(percentile * totals[-1] / 100 + 0.5) for percentile in percentiles)
        return [_highest_in(buckets[bisect_left(totals, rank)]) / 1000 for rank in ranks]

    def summary(self) -> Percentiles:
        return Percentiles(*self.at([50, 99, 99.9, 100]))


def _highest_in(bucket: int) -> int:
    shift = max(bucket // _BUCKETS - 1, 0)
    return ((bucket - shift * _BUCKETS + 1) << shift) - 1


def _zigzag_numbers(data: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield (number >> 1) ^ -(number & 1)
            number = shift = 0
