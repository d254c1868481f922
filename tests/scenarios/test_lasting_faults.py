"""Each fault that lasts, on the leader. The random runs also aim them at the other roles."""

import pytest

from tests.simulation.lasting import LASTING
from tests.simulation.scenario import Scenario, run


@pytest.mark.parametrize("kind", LASTING)
def test_clients_are_served_while_one_fault_lasts(seed, kind):
    run(Scenario.with_lasting_fault(seed, kind, "leader", ("isr", "majority")[seed % 2], "always"))
