"""Real clusters for tests. The names exported here, and the pytest fixtures, are public."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tinylog_raft.testing.local import LocalCluster, LocalNode

__all__ = ["LocalCluster", "LocalNode"]


def __getattr__(name: str) -> object:
    # pytest imports this package at every start, whether or not a test uses tinylog.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tinylog_raft.testing import local

    return getattr(local, name)
