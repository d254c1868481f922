"""python -m tests.mutants: takes out one rule at a time, and shows what catches that."""

import logging
import sys
import textwrap

import click

from tests.mutants.catalog import MUTANTS


def _show(label, text):
    print(f"    {label:7}", textwrap.shorten(text, 130, placeholder=" ..."), flush=True)


def _story_catches(mutant, story_seeds):
    _show("story", mutant.story_name)
    for seed in range(story_seeds):
        message = mutant.story_failure(seed)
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
@click.option("--story-seeds", default=1, type=click.IntRange(1), help="Runs of each story.")
def main(words, seeds, story_seeds):
    """Try every mutant, or those whose rule has WORDS in it. Exits 1 if one survives its story."""
    logging.disable()
    chosen = [mutant for mutant in MUTANTS if words in mutant.rule]
    if not chosen:
        raise click.UsageError(f"no rule has {words!r} in it")
    by_story = by_chance = 0
    for mutant in chosen:
        print(f"Without: {mutant.rule}")
        by_story += _story_catches(mutant, story_seeds)
        if seeds:
            by_chance += _random_runs_catch(mutant, seeds)
    print(f"{by_story} of {len(chosen)} caught by their stories, {by_chance} by random runs")
    sys.exit(0 if by_story == len(chosen) else 1)


if __name__ == "__main__":
    main()
