"""What replicas say to each other. Any message may be lost, repeated, delayed or overtaken."""

import msgspec

from tinylog_raft.metadata.controller import LogEndReport
from tinylog_raft.storage.log_start_snapshot import LogStartSnapshot
from tinylog_raft.storage.position import Position
from tinylog_raft.storage.segment import Hole


class Message(msgspec.Struct, array_like=True, gc=False):
    pass


class FetchPartition(msgspec.Struct, array_like=True, gc=False):
    partition_id: int
    epoch: int
    held: Position  # What may count toward a commit.
    wanted: Position | None  # Send what follows this; None leaves the last wish standing.
    compacted_to: int = 0
    echo: int = 0


class ReplicaFetchRequest(Message, tag="Fetch"):
    """One of a numbered stream, for all that a node follows of another; it names only changes."""

    leader_incarnation: int
    session: tuple[int, int]  # The follower's incarnation, and a count of its fresh starts.
    number: int
    cursors: list[FetchPartition]


class PartitionData(msgspec.Struct, array_like=True, gc=False):
    partition_id: int
    epoch: int
    high_watermark: Position
    after: Position | None = None  # The `wanted` that this answers.
    batches: memoryview = memoryview(b"")
    diverged: Position | None = None  # The most that the two logs can have in common.
    base: LogStartSnapshot | None = None  # What was wanted is gone; start again from here.
    tombstones_before: int = 0
    echo: int = 0  # For the follower to repeat.


class ReplicaFetchResponse(Message, tag="Fetched"):
    session: tuple[int, int]
    number: int
    chunks: list[PartitionData]


class SessionLost(Message, tag="SessionLost"):
    session: tuple[int, int]


class LogEndReports(Message, tag="Standings"):
    reports: list[LogEndReport]


class WantCopy(Message, tag="WantCopy"):
    partition_id: int
    start: Position
    end_offset: int


class Copy(Message, tag="Copy"):
    partition_id: int
    start: Position
    batches: memoryview


class GiveUp(Message, tag="GiveUp"):
    """An operator has accepted the loss of a hole."""

    partition_id: int
    start: Position
    end_offset: int


class ReplicaReport(msgspec.Struct, array_like=True):
    partition_id: int
    epoch: int
    incarnation: int
    log_start: int
    end: Position
    high_watermark: Position
    holes: list[Hole]
