"""Records latencies in HDR histograms of microseconds, and summarises them."""

from collections.abc import Iterable
from typing import Self

import msgspec
from hdrh.histogram import HdrHistogram

_HIGHEST_US = 3600 * 10**6


class Percentiles(msgspec.Struct, frozen=True):
    p50_ms: float
    p99_ms: float
    p999_ms: float
    max_ms: float


class Latencies:
    def __init__(self) -> None:
        self._histogram = HdrHistogram(1, _HIGHEST_US, 3)

    @classmethod
    def decode(cls, encoded: Iterable[str]) -> Self:
        """Decode these histograms, and return their sum."""
        merged = cls()
        for text in encoded:
            merged._histogram.decode_and_add(text)
        return merged

    def encode(self) -> str:
        """Return HdrHistogram's compressed base64 form, which its other libraries can read."""
        return bytes(self._histogram.encode()).decode()

    def __len__(self) -> int:
        return int(self._histogram.get_total_count())

    def record(self, seconds: float) -> None:
        self._histogram.record_value(min(round(seconds * 1e6), _HIGHEST_US))

    def at(self, percentiles: list[float]) -> list[float]:
        """Return the latency in milliseconds at each of these ascending percentiles."""
        found = self._histogram.get_percentile_to_value_dict(percentiles)
        highest = self._histogram.get_max_value()
        return [found.get(percentile, highest) / 1000 for percentile in percentiles]

    def summary(self) -> Percentiles:
        return Percentiles(*self.at([50, 99, 99.9, 100]))
