"""`tinylog serve`."""

from tinylog_raft.node.command import serve

__all__ = ["serve"]
