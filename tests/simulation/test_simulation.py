"""The quick seeded set, and the simulator's own promises."""

import random
import subprocess
import sys
from dataclasses import replace
from unittest.mock import patch

import pytest

from tests.simulation.checker import ViolationError
from tests.simulation.disk import SimulatedDisk
from tests.simulation.faults import FAULTS
from tests.simulation.scenario import Fault, Scenario, failure_of, run, shrink
from tinylog_raft.coordinators.groups.pending_offsets import PendingOffsets
from tinylog_raft.storage import store
from tinylog_raft.storage.aborted import AbortedIndex
from tinylog_raft.storage.transactions import TransactionState

QUICK = (0, 20, 40, 220)  # Each is the first of twenty seeds. The others up to 300 are long.


@pytest.mark.parametrize(
    "first",
    [n if n in QUICK else pytest.param(n, marks=pytest.mark.long) for n in range(0, 300, 20)],
)
def test_no_invariant_breaks_under_random_faults(first):
    for seed in range(first, first + 20):
        sim = run(scenario := Scenario.from_seed(seed))
        assert sim.counts["acknowledged writes"] > 0, seed
        assert bool(sim.counts["transactions: committed"]) == scenario.has_transactions, seed


def test_the_quick_set_has_every_fault_and_every_shape():
    scenarios = [Scenario.from_seed(seed) for first in QUICK for seed in range(first, first + 20)]
    passing = [scenario for scenario in scenarios if not scenario.has_lasting_fault]
    assert {fault.kind for scenario in passing for fault in scenario.faults} == set(FAULTS)
    assert len(passing) < len(scenarios)
    shapes = {(scenario.topic["commit"], scenario.topic["replicas"]) for scenario in scenarios}
    assert shapes == {(mode, count) for mode in ("isr", "majority") for count in (1, 2, 3, 5, None)}


def test_the_quick_set_has_transactions_in_both_modes():
    scenarios = [Scenario.from_seed(seed) for first in QUICK for seed in range(first, first + 20)]
    modes = {scenario.topic["commit"] for scenario in scenarios if scenario.has_transactions}
    assert modes == {"isr", "majority"}


@pytest.mark.parametrize(
    ("owner", "method", "careless", "symptom"),
    [
        (TransactionState, "last_stable", lambda _, end: end, "no open transaction is stable"),
        (AbortedIndex, "overlapping", lambda *_: (), "nothing aborted is read"),
        (PendingOffsets, "unstable", lambda *_: [], "a pending offset is reported as unstable"),
    ],
)
def test_random_runs_notice_a_missing_rule_of_transactions(owner, method, careless, symptom):
    scenarios = (each for each in map(Scenario.from_seed, range(60)) if each.has_transactions)
    with patch.object(owner, method, careless):
        assert any(symptom in str(failure_of(scenario)) for scenario in scenarios)


def test_a_seed_replays_exactly_in_another_process(request):
    program = (
        "import logging; logging.disable()\n"
        "from tests.simulation.scenario import Scenario, run\n"
        "print([run(Scenario.from_seed(seed)).network.digest for seed in range(6)])"
    )
    here = [run(Scenario.from_seed(seed)).network.digest for seed in range(6)]
    there = subprocess.check_output([sys.executable, "-c", program], cwd=request.config.rootpath)
    assert there.decode().strip() == str(here)
    assert len(set(here)) > 3


def test_a_failure_shrinks_to_the_fault_that_causes_it():
    harmless = [Fault(at / 4, "clock_drift", at, 0.2) for at in range(1, 7)]
    culprit = Fault(2.0, "power_loss_of_all", 0, 0.1)
    topic = {"commit": "isr", "replicas": 1, "fsync": "never"}
    recover = store.recover

    def trust_every_log(*args):
        return recover(*args)._replace(suspicion=None)

    with patch.object(store, "recover", trust_every_log):
        scenarios = (Scenario(seed, 1, topic, 1 << 20, (culprit,)) for seed in range(50))
        both = ((alone, replace(alone, faults=(*harmless, culprit))) for alone in scenarios)
        alone, padded = next(pair for pair in both if all(map(failure_of, pair)))
        assert isinstance(failure_of(padded), ViolationError)
        assert shrink(padded) == alone


def test_power_loss_keeps_what_was_synced_and_may_tear_the_rest():
    outcomes = set()
    for seed in range(60):
        disk = SimulatedDisk(random.Random(seed))
        disk.make_directory("/data")
        disk.write("/data/file", 0, b"s" * 512)
        disk.sync("/data/file")
        disk.sync("/data")
        disk.write("/data/file", 512, b"u" * 1024)
        disk.lose_power(survival=0.5)
        outcomes.add(disk.read("/data/file", 0, 2048)[::512])
    assert outcomes == {b"s", b"su", b"suu", b"s\0u"}
