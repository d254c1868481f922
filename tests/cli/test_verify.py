import signal

import pytest

from tinylog_raft.testing.checker import Violation, check
from tinylog_raft.testing.history import FINAL_READER, Acknowledged, History, Read


@pytest.mark.parametrize(
    ("commit", "seed"),
    [
        ("isr", 481),  # It opens with a lost tail and a replacement.
        pytest.param("majority", 390, marks=pytest.mark.long),  # A flipped bit and a wipe.
        pytest.param("isr", 4079653425, marks=pytest.mark.long),  # The node to drain is killed.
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
