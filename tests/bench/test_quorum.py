import csv
import json
from xml.etree import ElementTree

import pytest
from confluent_kafka import Producer

from tinylog_bench import load
from tinylog_bench.latency import Latencies
from tinylog_bench.quorum import trial
from tinylog_bench.quorum.compare import compare
from tinylog_bench.quorum.plan import Case, Plan, cases, min_isr
from tinylog_bench.topics import BenchError
from tinylog_cli.bench.comparisons import SCENARIOS

PLOTS = ["delay-sweep.svg", "leader-killed.svg", "paused-follower.svg", "percentiles.svg"]


def plan(**changes):
    fields = {"scenarios": SCENARIOS, "replicas": None, "fsync": None, "min_isr": None}
    fields |= {"replica_lag_s": 2, "rate": 100, "duration_s": 0.3, "repeats": 1, "seed": 0}
    return Plan(**fields | {"delays_ms": [0, 20]} | changes)


@pytest.mark.long
def test_every_scenario_runs_in_both_modes_and_is_reported(tinylog, tmp_path):
    out, scratch = tmp_path / "out", tmp_path / "scratch"
    scratch.mkdir()
    short = ["--replicas", 3, "--fsync", "never", "--duration", "300ms", "--replica-lag", "500ms"]
    options = ["--quick", *short, "--rate", 200, "--out", out]
    result = tinylog("bench", "quorum", *options, env={"TMPDIR": str(scratch)}, timeout=170)

    trials = json.loads((out / "quorum.json").read_text())["trials"]
    found = {(t["case"]["scenario"], t["case"]["delay_ms"], t["commit"]): t for t in trials}
    assert {(name, commit) for name, _, commit in found} == {
        (name, commit) for name in SCENARIOS for commit in ("isr", "majority")
    }
    assert all(len(Latencies.decode([t["histogram"]])) == t["records"] >= 60 for t in trials)
    assert found["paused-follower", 0, "majority"]["follower_lag_bytes"] > 0
    assert found["leader-killed", 0, "isr"]["fault_start_s"] > 0
    two, three = (found["equal-tolerance", 0, commit] for commit in ("isr", "majority"))
    assert (two["replicas"], three["replicas"]) == (2, 3)
    assert 2 < two["stored_per_byte"] < 3
    assert two["sent_per_byte"] > 1

    with (out / "quorum.csv").open() as rows:
        assert [row["commit"] for row in csv.DictReader(rows)] == [t["commit"] for t in trials]
    assert result.stdout.count("slow-follower, +20 ms") == 2
    assert list(scratch.iterdir()) == []

    drawn = {name: (out / name).read_bytes() for name in [*PLOTS, "report.html"]}
    assert all(ElementTree.fromstring(drawn[name]).tag.endswith("svg") for name in PLOTS)
    for name in drawn:
        (out / name).unlink()
    assert tinylog("bench", "report", out).stdout.strip() == str(out / "report.html")
    assert {name: (out / name).read_bytes() for name in drawn} == drawn


@pytest.mark.long
def test_a_missing_record_fails_the_comparison(monkeypatch):
    class Losing(Producer):
        def produce(self, topic, value, *args, **options):
            if value[:8] != (7).to_bytes(8):
                super().produce(topic, value, *args, **options)

    monkeypatch.setattr(load, "Producer", Losing)
    monkeypatch.setattr(trial, "_WRITE_TIMEOUT_S", 5)
    with pytest.raises(BenchError, match=r"healthy, .* 1 of 35 records .* number 7"):
        compare(plan(scenarios=["healthy"], replicas=3), print)


def test_healthy_covers_both_sizes_and_both_fsync_settings_unless_they_are_given():
    assert {(c.nodes, c.fsync) for c in cases(plan(scenarios=["healthy"]))} == {
        (nodes, fsync) for nodes in (3, 5) for fsync in ("never", "always")
    }
    assert {(c.nodes, c.fsync) for c in cases(plan(replicas=5, fsync="always"))} == {(5, "always")}


@pytest.mark.parametrize(
    ("scenario", "nodes", "given", "expected"),
    [
        ("healthy", 3, None, 2),
        ("healthy", 5, None, 3),
        ("equal-tolerance", 5, None, 1),
        ("equal-tolerance", 3, 3, 2),
    ],
)
def test_min_isr(scenario, nodes, given, expected):
    assert min_isr(plan(min_isr=given), Case(scenario, nodes, "never")) == expected


def test_bad_input_is_one_line(tinylog, tmp_path):
    assert "--min-isr" in tinylog.fails("bench", "quorum", "--min-isr", 4, returncode=2)
    assert "has no quorum.json" in tinylog.fails("bench", "report", tmp_path)
    (tmp_path / "quorum.json").write_text("{")
    assert "does not hold results" in tinylog.fails("bench", "report", tmp_path)
