import subprocess
import sys
from pathlib import Path

import pytest

from tests.endurance.gauges import elections, grows

ROOT = Path(__file__).parents[2]


def test_a_leak_is_growth_and_a_sawtooth_after_warming_up_is_not():
    sawtooth = [min(n, 50) + n % 10 for n in range(240)]
    assert not grows(sawtooth, 2)
    assert grows([value + n / 40 for n, value in enumerate(sawtooth)], 2)


def test_elections_of_both_kinds_are_counted(cluster):
    term, epochs = elections(cluster.nodes)
    for node in {cluster.controller(), cluster.leader()}:
        node.restart()
        cluster.wait_healthy()
    later_term, later_epochs = elections(cluster.nodes)
    assert later_term > term
    assert later_epochs > epochs


@pytest.mark.long
@pytest.mark.timeout(300)
def test_a_minute_of_it():
    command = [sys.executable, "-m", "tests.endurance", "--minutes", "1"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
