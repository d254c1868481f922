import signal

import pytest

from tinylog_cli.verify import _print_verdict
from tinylog_raft.testing.checker import check
from tinylog_raft.testing.history import (
    FINAL_READER,
    Acknowledged,
    Fault,
    Gap,
    History,
    OutputRead,
    Read,
)
from tinylog_raft.testing.verdict import Violation


@pytest.mark.parametrize(
    ("commit", "seed"),
    [
        ("isr", 142),  # It opens with a lost tail and a replacement.
        pytest.param("majority", 540, marks=pytest.mark.long),  # A flipped bit and a wipe.
        pytest.param("isr", 9149, marks=pytest.mark.long),  # The node to drain is killed.
    ],
)
def test_a_short_run_passes_and_would_not_with_a_record_missing(tinylog, tmp_path, commit, seed):
    out = tmp_path / "run"
    options = ["--commit", commit, "--duration", "12s", "--seed", seed, "--out", out]
    result = tinylog("verify", *options, check=False, timeout=170)
    assert result.returncode == 0, result.stderr + result.stdout
    assert "PASSED" in result.stdout

    events = list(History(out / "history.jsonl"))
    assert check(events).faults
    victim = next(event for event in events if isinstance(event, Acknowledged)).record
    for event in events:
        if isinstance(event, Read) and event.reader == FINAL_READER and victim in event.records:
            event.records.remove(victim)
    assert check(events).examples[Violation.LOST][0].startswith(f"record {victim} ")


@pytest.mark.long
@pytest.mark.timeout(400)
@pytest.mark.parametrize("commit", ["isr", "majority"])
def test_a_run_of_transactions_passes_and_would_not_with_an_output_missing(
    tinylog, tmp_path, commit
):
    options = ["--commit", commit, "--duration", "30s", "--seed", 1, "--out", tmp_path / "run"]
    result = tinylog("verify", "--workload", "transactions", *options, check=False, timeout=380)
    assert result.returncode == 0, result.stderr + result.stdout
    assert "exactly once" in result.stdout

    events = list(History(tmp_path / "run" / "history.jsonl"))
    verdict = check(events)
    assert min(verdict.committed, verdict.aborted, verdict.faults["kill"]) > 0
    final = next(e for e in events if isinstance(e, OutputRead) and e.reader == FINAL_READER)
    _, lost = final.outputs.popitem()
    assert check(events).examples[Violation.INPUT_LOST] == [f"input {lost.partition}:{lost.offset}"]


def test_the_report_gives_the_longest_gaps_of_each_kind(capsys):
    events = [
        *(Fault("pause", "node1"), Gap("pause", 5.51, 6.0, ["a note"])),
        *(Fault("pause", "node2"), Gap("pause", 2.0, 7.24, ["a note"])),
        Fault("pause", "node3"),
        Fault("kill", "node1"),
    ]
    _print_verdict(check(events))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    table = lines.index("FAULT COUNT MEASURED WRITE GAP READ GAP NOTES")
    assert lines[table + 1 : table + 3] == ["kill 1 0 - -", "pause 3 2 5.5s 7.2s a note"]


def test_out_must_be_empty(tinylog, tmp_path):
    (tmp_path / "precious").touch()
    assert "not empty" in tinylog.fails("verify", "--out", tmp_path)


def test_ctrl_c_cleans_up(tinylog, tmp_path):
    process = tinylog.start("verify", "--nodes", 1, env={"TMPDIR": str(tmp_path)}, text=True)
    assert any("acknowledged" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert list(tmp_path.iterdir()) == []
