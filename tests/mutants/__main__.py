"""python -m tests.mutants: takes out one rule at a time, and shows what catches that."""

import logging
import sys
import textwrap

import click

from tests.mutants.catalog import MUTANTS


def _show(label, text):
    print(f"    {label:8}", textwrap.shorten(text, 130, placeholder=" ..."), flush=True)


def _scenario_catches(mutant, scenario_seeds):
    _show("scenario", mutant.scenario_name)
    for seed in range(scenario_seeds):
        message = mutant.scenario_failure(seed)
        if message is None:
            _show("SURVIVED", f"on seed {seed}")
            return False
        if mutant.symptom not in message:
            _show("WRONG", f"on seed {seed}, expected {mutant.symptom!r}: {message}")
            return False
    _show("caught", message)
    return True


def _random_runs_catch(mutant, seeds):
    found = mutant.first_random_failure(seeds)
    _show("random", "seed {}: {}".format(*found) if found else f"missed in {seeds} seeds")
    return found is not None


@click.command()
@click.argument("words", default="")
@click.option("--seeds", default=6, show_default=True, help="Random runs for each mutant.")
@click.option("--scenario-seeds", default=1, type=click.IntRange(1), help="Runs of each scenario.")
def main(words, seeds, scenario_seeds):
    """Try every mutant, or those whose rule has WORDS in it. Exits 1 if a scenario misses one."""
    logging.disable()
    chosen = [mutant for mutant in MUTANTS if words in mutant.rule]
    if not chosen:
        raise click.UsageError(f"no rule has {words!r} in it")
    by_scenario = by_chance = 0
    for mutant in chosen:
        print(f"Without: {mutant.rule}")
        by_scenario += _scenario_catches(mutant, scenario_seeds)
        if seeds:
            by_chance += _random_runs_catch(mutant, seeds)
    print(f"{by_scenario} of {len(chosen)} caught by their scenarios, {by_chance} by random runs")
    sys.exit(0 if by_scenario == len(chosen) else 1)


if __name__ == "__main__":
    main()
