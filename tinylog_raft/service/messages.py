"""Everything that members send each other, once a link is open."""

import msgspec

from tinylog_raft.consensus.messages import RaftMessage
from tinylog_raft.metadata.commands import Register, Request
from tinylog_raft.replication.messages import (
    Copy,
    Fetch,
    Fetched,
    GiveUp,
    Message,
    ReplicaReport,
    SessionLost,
    Standings,
    WantCopy,
)


class Heartbeat(Message, tag="Heartbeat"):
    incarnation: int  # 0 until it has registered.
    troubles: list[str]
    protocol: int = 1


class Propose(Message, tag="Propose"):
    entry: Register | Request


class Inspect(Message, tag="Inspect"):
    number: int
    partition_ids: list[int]
    with_held: bool = False


class Inspection(Message, tag="Inspection"):
    number: int
    applied_index: int
    replicas: list[ReplicaReport]
    held: dict[int, dict[int, int]] = msgspec.field(default_factory=dict)  # See `reports.held`.


PeerMessage = (
    RaftMessage
    | Heartbeat
    | Propose
    | Standings
    | Inspect
    | Inspection
    | Fetch
    | Fetched
    | SessionLost
    | WantCopy
    | Copy
    | GiveUp
)
