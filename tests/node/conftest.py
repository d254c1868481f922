from contextlib import ExitStack

import pytest

from tinylog_raft.supervisor.ports import HOST, reserve_ports


@pytest.fixture
def free_address():
    """Return a function that gives a different free address each time."""
    with ExitStack() as reserved:
        yield lambda: f"{HOST}:{reserved.enter_context(reserve_ports(1))[0]}"
