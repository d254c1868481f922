"""Our histograms against HdrHistogram's library, which wrote the results of earlier releases."""

import random

import pytest
from hdrh.histogram import HdrHistogram

from tinylog_bench.latency import Latencies

PERCENTILES = [1, 50, 99, 99.9, 100]


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_percentiles_and_the_encoding_are_hdrhistograms(count):
    ours, theirs, rng = Latencies(), HdrHistogram(1, 3600 * 10**6, 3), random.Random(count)
    for _ in range(count):
        microseconds = int(2 ** rng.uniform(0, 31))
        ours.record(microseconds / 1e6)
        theirs.record_value(microseconds)
    expected = [theirs.get_value_at_percentile(each) / 1000 for each in PERCENTILES]
    assert ours.at(PERCENTILES) == expected
    assert Latencies.decode([theirs.encode().decode()]).at(PERCENTILES) == expected
    assert HdrHistogram.decode(ours.encode()).encode() == theirs.encode()
    assert len(Latencies.decode([ours.encode()] * 2)) == 2 * count
