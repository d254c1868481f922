import os

import pytest


@pytest.fixture(params=range(int(os.environ.get("SCENARIO_SEEDS", "2"))))
def seed(request):
    """A seed only varies the timing, so every scenario must hold on any."""
    return request.param
