import logging

import pytest
from click.testing import CliRunner

from tests.mutants import __main__ as command
from tests.mutants.catalog import MUTANTS
from tests.mutants.mutant import Edit, Mutant, StaleEditError
from tests.scenarios.test_isr import test_nothing_commits_below_min_isr as scenario
from tinylog_raft.replication.isr import IsrRule

_FREEZE = "len(partition.isr) < partition.min_isr"


def with_freeze_replaced(new, symptom="a commit has enough copies"):
    return Mutant("a rule", [Edit(IsrRule.high_watermark, {_FREEZE: new})], scenario, symptom)


def run_command(monkeypatch, mutant, seeds=0):
    monkeypatch.setattr(command, "MUTANTS", [mutant])
    monkeypatch.setattr(logging, "disable", lambda: None)  # It would outlast this test.
    return CliRunner().invoke(command.main, ["--seeds", str(seeds)], catch_exceptions=False)


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.rule)
def test_its_scenario_fails_without_the_rule(mutant):
    assert mutant.symptom in (mutant.scenario_failure(seed=0) or "the mutant survived")


def test_an_edit_of_code_that_has_gone_is_an_error():
    mutant = Mutant("a rule", [Edit(IsrRule.high_watermark, {"no such code": ""})], scenario, "")
    with pytest.raises(StaleEditError, match="high_watermark has 'no such code' 0 times"):
        mutant.scenario_failure(seed=0)


def test_an_edit_that_crashes_is_not_taken_for_a_catch():
    with pytest.raises(AttributeError):
        with_freeze_replaced("partition.no_such_field").scenario_failure(seed=0)


def test_the_rule_is_back_after_its_mutant():
    original = IsrRule.high_watermark.__code__
    assert with_freeze_replaced("False").scenario_failure(seed=0)
    assert IsrRule.high_watermark.__code__ is original


@pytest.mark.parametrize(
    ("mutant", "exit_code", "said"),
    [
        (with_freeze_replaced("False"), 0, "caught   a commit has enough copies"),
        (with_freeze_replaced(_FREEZE), 1, "SURVIVED"),
        (with_freeze_replaced("False", "another symptom"), 1, "WRONG"),
        (with_freeze_replaced("True", "progress"), 1, "before the scenario began"),
    ],
)
def test_the_command_passes_only_a_catch_for_the_right_reason(monkeypatch, mutant, exit_code, said):
    result = run_command(monkeypatch, mutant)
    assert said in result.output
    assert result.exit_code == exit_code


def test_the_command_says_whether_random_runs_catch_a_mutant(monkeypatch):
    never_commits, unchanged = with_freeze_replaced("True"), with_freeze_replaced(_FREEZE)
    assert "seed 0: progress" in run_command(monkeypatch, never_commits, seeds=1).output
    assert "missed in 1 seeds" in run_command(monkeypatch, unchanged, seeds=1).output
