import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.consensus.chaos import Chaos
from tinylog_raft.consensus.raft import Raft

SEEDS = range(int(os.environ.get("TINYLOG_RAFT_SEEDS", "60")))

PRINT_TRACE_DIGEST = """
import hashlib, msgspec
from tests.consensus.chaos import Chaos
print(hashlib.sha256(msgspec.msgpack.encode(Chaos(1).run().trace)).hexdigest())
"""


@pytest.mark.parametrize("seed", SEEDS)
def test_safety_under_faults_and_progress_after_them(seed):
    assert b"last" in Chaos(seed).run().history


def test_the_runs_reach_the_hard_cases():
    seen = sum((Chaos(seed).run().seen for seed in range(5)), Counter())
    assert seen.keys() == {"snapshot", "voter change", "leadership transfer", "lost Ready"}


def test_the_checks_notice_a_missing_guard(monkeypatch):
    monkeypatch.setattr(Raft, "_voter_change_is_pending", lambda self: False)
    with pytest.raises(AssertionError, match=r"commit|two leaders"):
        # Seed 94 shows it, unless a change to Raft has made the seeds drift.
        all(Chaos(seed).run() for seed in (94, *range(200)))


def test_a_seed_gives_the_same_run_whatever_the_hash_seed(pytestconfig):
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", PRINT_TRACE_DIGEST],
            cwd=pytestconfig.rootpath,
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
        )
        for hash_seed in ("1", "2")
    }
    assert len(digests) == 1
