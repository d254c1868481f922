import json

import pytest

from tinylog_bench.peers import compare, distant_follower
from tinylog_bench.peers.results import Effort, PeersResults, Sample
from tinylog_bench.peers.system import check_stored
from tinylog_bench.peers.targets import TARGETS
from tinylog_cli.bench import comparisons


def outcomes(*samples):
    results = PeersResults({}, Effort(1), [Sample(*sample, "unit") for sample in samples], {}, [])
    return {(v.target.figure, v.target.against): v.outcome for v in results.verdicts()}


@pytest.mark.long
def test_measures_the_systems_that_are_there_and_reports_one_that_is_not(tinylog, tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "java").write_text("#!/bin/sh\necho 'openjdk version \"11.0.2\"' >&2\n")
    (programs / "java").chmod(0o755)
    measures = ["throughput-1kb-1p", "delivery-latency"]
    options = [part for measure in measures for part in ("--measure", measure)]
    path = {"PATH": f"{programs}:{tinylog.env['PATH']}"}
    result = tinylog("bench", "peers", "--quick", *options, "--out", tmp_path, env=path)

    assert "kafka did not run: the java on PATH is not Java 17 or later" in result.stdout
    samples = json.loads((tmp_path / "peers.json").read_text())["samples"]
    assert {sample["system"] for sample in samples} == {"tinylog", "jetstream"}
    assert {sample["figure"] for sample in samples} <= {
        name for target in TARGETS for name in (target.figure, target.against)
    }
    verdicts = [line for line in result.stdout.splitlines() if " <= " in line or " >= " in line]
    assert len(verdicts) == 5
    for line in verdicts:
        assert line.endswith("not measured" if " kafka " in line else ("met", "missed"))
    assert "not measured" in (tmp_path / "report.html").read_text()


def test_a_measure_that_loses_a_record_leaves_no_figure(monkeypatch):
    def lossy(turn):
        turn.note("write gap", 1.0, "s")
        check_stored(stored=9, acknowledged=10)

    monkeypatch.setitem(compare.MEASURES, "failover", lossy)
    results = compare.compare(["tinylog"], ["failover"], Effort.quick(1), print)
    assert results.samples == []
    assert results.failures == [
        "failover failed on tinylog: 10 records were acknowledged, but 9 are stored"
    ]


@pytest.mark.parametrize(
    ("figure", "peer", "ours", "outcome"),
    [
        ("produce, 1 KB, 1 partition", "jetstream", [150], "met"),
        ("produce, 1 KB, 1 partition", "jetstream", [149], "missed"),
        ("rate, keyed records", "kafka", [99], "missed"),
        ("CPU a record, keyed records", "kafka", [50], "met"),
        ("CPU a record, keyed records", "kafka", [51], "missed"),
        ("write gap", "kafka", [25], "met"),
        ("write gap", "kafka", [1, 26, 26], "missed"),
    ],
)
def test_a_target_is_a_ratio_of_medians(figure, peer, ours, outcome):
    samples = [("tinylog", figure, value) for value in ours]
    assert outcomes(*samples, (peer, figure, 100))[figure, peer] == outcome


def test_targets_that_need_no_peer():
    assert outcomes(
        ("tinylog", "idle CPU, 1,000 partitions", 5.1),
        ("tinylog", "restart, 1x data", 2),
        ("tinylog", "restart, 10x data", 3),
    ) == {
        ("idle CPU, 1,000 partitions", None): "missed",
        ("restart, 10x data", "restart, 1x data"): "met",
    }


def test_the_command_offers_every_measure_and_system():
    assert list(compare.MEASURES) == comparisons.MEASURES
    assert list(compare.JAVA_LOADS) == comparisons.JAVA_MEASURES
    assert [kind.name for kind in compare.SYSTEMS] == comparisons.SYSTEMS


@pytest.mark.long
def test_a_distant_follower_that_leaves_the_isr_leaves_no_figure(monkeypatch):
    monkeypatch.setattr(distant_follower, "_ROUND_TRIP_S", 120)
    results = compare.compare(["tinylog"], ["distant-follower"], Effort.quick(1), print)
    assert results.samples == []
    assert results.failures == ["distant-follower failed on tinylog: a follower left the ISR"]
