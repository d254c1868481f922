"""python -m tests.simulation: many seeds, or one replayed with the nodes' logs."""

import itertools
import logging
import multiprocessing
import os
import sys
from collections import Counter

import click

from tests.simulation.scenario import Scenario, failure_of, run, shrink


def _run_seed(seed):
    logging.disable()
    scenario = Scenario.from_seed(seed)
    try:
        counts = run(scenario).counts
    except Exception as error:
        return seed, Counter(), repr(error)
    counts[f"runs: {scenario.topic['commit']}, {scenario.topic['replicas']} replicas"] = 1
    return seed, counts, None


def _show_logs(sim):
    class Stamp(logging.Formatter):
        def format(self, record):
            return f"{sim.clock.now:7.3f} {sim.stepping}: {record.getMessage()}"

    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(Stamp())
    logging.disable(logging.NOTSET)
    logging.basicConfig(level=logging.INFO, handlers=[handler])


def _replay(seed, wants_shrinking):
    logging.disable()
    scenario = Scenario.from_seed(seed)
    if wants_shrinking and failure_of(scenario):
        scenario = shrink(scenario)
    print(f"{scenario.nodes} nodes, {scenario.topic}", *scenario.faults, sep="\n")
    run(scenario, _show_logs)
    print("no violation")


@click.command()
@click.option("--seeds", default=1000, show_default=True, help="How many seeds to run.")
@click.option("--first", default=0, help="The first seed. Even seeds are ISR, odd ones majority.")
@click.option("--jobs", default=os.cpu_count(), help="Processes.")
@click.option("--replay", type=int, metavar="SEED", help="Run one seed, and show the nodes' logs.")
@click.option("--shrink", "wants_shrinking", is_flag=True, help="First drop the needless faults.")
@click.option("--transactions", is_flag=True, help="Run only seeds that have transactions.")
def main(seeds, first, jobs, replay, wants_shrinking, transactions):
    if replay is not None:
        _replay(replay, wants_shrinking)
        return
    totals, failed = Counter(), 0
    wanted = (
        seed
        for seed in itertools.count(first)
        if not transactions or Scenario.from_seed(seed).has_transactions
    )
    with multiprocessing.Pool(jobs) as pool:
        results = pool.imap(_run_seed, itertools.islice(wanted, seeds), 10)
        for number, (seed, counts, error) in enumerate(results, 1):
            totals += counts
            if error:
                failed += 1
                print(f"seed {seed}: {error}", flush=True)
            if number % 500 == 0:
                print(f"{number} seeds run", file=sys.stderr)
    for name, count in sorted(totals.items()):
        print(f"{count:12,}  {name}")
    print(f"{seeds - failed} passed, {failed} failed")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
