import re

import pytest

from tests.compatibility.conftest import kafka_jars  # noqa: F401
from tinylog_bench.transactions import compare
from tinylog_bench.transactions.client import JavaClient, Run


@pytest.mark.long
@pytest.mark.timeout(400)
def test_both_systems_get_figures(kafka_jars, tinylog):  # noqa: F811
    output = tinylog("bench", "transactions", "--quick", timeout=380).stdout
    rows = [re.split(r"\s{2,}", line) for line in output.splitlines()[1:7]]
    assert [row[1:3] for row in rows] == [["tinylog", "yes"], ["kafka", "no"]] * 3
    assert all(float(row[3].replace(",", "")) > 0 for row in rows)
    assert "target" not in output


@pytest.mark.long
def test_a_missing_record_leaves_no_figure(kafka_jars, monkeypatch):  # noqa: F811
    stored = JavaClient.stored
    monkeypatch.setattr(JavaClient, "stored", lambda client: stored(client) - 1)
    results = compare.compare(["tinylog"], compare.Effort(0, 0, 1), print)
    assert results.table().rows == []
    assert "were acknowledged, but" in results.failures[0]


def test_a_rate_is_the_median_and_latencies_cover_every_repeat():
    def samples(*counts):
        each = compare.Samples()
        for count in counts:
            each.add(Run(2 * 10**9, [(count * 1000, 2_000_000)] * count), 3.0, 1.0)
        return dict.fromkeys(compare.LOADS, each)

    results = compare.Results({"tinylog": samples(200, 1000, 400), "kafka": samples(800)})
    assert results.table().rows[0] == [
        *("1 producer", "tinylog", "yes", "200", "100 to 500"),
        *("1.00", "1.00", "2.00", "2.00", "1.50", "0.500"),
    ]
    assert results.targets()[0] == "1 producer: 0.50x Kafka's rate; the target of 1x is missed."
