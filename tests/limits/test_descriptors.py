import resource

import pytest

from tinylog_raft.net import descriptors


@pytest.mark.parametrize("limit", [1 << 20, resource.RLIM_INFINITY])
def test_a_high_limit_on_open_files_is_left_alone(monkeypatch, limit):
    """A test may not raise its own hard limit, so this stands in for the kernel."""
    changes = []
    monkeypatch.setattr(resource, "getrlimit", lambda _: (limit, limit))
    monkeypatch.setattr(resource, "setrlimit", lambda *change: changes.append(change))
    descriptors.raise_limit()
    assert (changes, descriptors.segments_max()) == ([], 1 << 18)
