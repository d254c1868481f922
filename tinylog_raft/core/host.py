"""The I/O that the core needs. The asyncio broker and the simulator each implement it."""

from collections.abc import Callable
from typing import Protocol

from tinylog_raft.consensus.messages import RaftMessage
from tinylog_raft.consensus.raft import Writes
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import ReplicationHost
from tinylog_raft.replication.messages import Message


class Host(ReplicationHost, Protocol):
    def send(self, to: NodeId, message: Message | RaftMessage) -> None:
        """Send a message to a peer. This never blocks or fails, but the message may be dropped."""

    def save_raft(self, writes: Writes, done: Callable[[], None]) -> None:
        """Commit and sync, then call `done` as a new input. A failure stops the node."""
