"""What a node's rules need from the world. asyncio is one host; the simulator is the other."""

from collections.abc import Callable
from typing import Protocol

from tinylog_raft.consensus.messages import RaftMessage
from tinylog_raft.consensus.raft import Writes
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import ReplicationHost
from tinylog_raft.replication.messages import Message


class Host(ReplicationHost, Protocol):
    def send(self, to: NodeId, message: Message | RaftMessage) -> None:
        """Never blocks and never fails; the message may be dropped."""

    def save_raft(self, writes: Writes, done: Callable[[], None]) -> None:
        """Commit and sync, then call `done` as a new input. A failure stops the node."""
