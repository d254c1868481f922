import os

import pytest

_REPEATS = range(1, int(os.environ.get("SCENARIO_SEEDS", "2")))
_MARKS = () if "SCENARIO_SEEDS" in os.environ else pytest.mark.long


@pytest.fixture(params=[0, *(pytest.param(seed, marks=_MARKS) for seed in _REPEATS)])
def seed(request):
    """A seed only varies the timing, so every scenario must hold on any."""
    return request.param
