"""The messages between replicas. Any of them may be lost, repeated, delayed or overtaken.

The order of the fields and the tags are on the wire, and must not change. The field names are not.
"""

import msgspec

from tinylog_raft.metadata.elections import LogEndReport
from tinylog_raft.storage.ages import Ages
from tinylog_raft.storage.log_start_snapshot import LogStartSnapshot
from tinylog_raft.storage.position import Position
from tinylog_raft.storage.segment import Hole


class Message(msgspec.Struct, array_like=True, gc=False):
    pass


class FetchPartition(msgspec.Struct, array_like=True, gc=False):
    """Tells a leader how much one follower holds, and where it wants to go on."""

    partition_id: int
    epoch: int
    match: Position  # This much may count toward a commit.
    fetch_position: Position | None  # The leader sends what follows. None keeps the last one.
    compacted_to: int = 0
    read_round: int = 0  # It repeats the last `PartitionData.read_round`.
    wants_ages: bool = False  # It asks for the leader's ages, with the answer that ends its log.
    ages: Ages | None = None  # They describe the follower's log, which ends at `fetch_position`.
    # It names `fetch_position` within the session. Unless it is 0, many answers may follow.
    number: int = 0


class ReplicaFetchRequest(Message, tag="Fetch"):
    """Fetches all that one node follows on another. It names only the partitions that changed."""

    leader_incarnation: int
    session: tuple[int, int]  # It is the follower's incarnation, and a count of its sessions.
    number: int  # It counts the requests of this session, from 0.
    partitions: list[FetchPartition]
    # It counts the responses that have arrived. Without it, each request allows only one response.
    received: int | None = None


class PartitionData(msgspec.Struct, array_like=True, gc=False):
    """Answers one fetch position, with at most one of `batches`, `diverged` and `snapshot`.

    Without `after`, it answers nothing, and is only a high watermark update.
    """

    partition_id: int
    epoch: int
    high_watermark: Position
    after: Position | None = None  # It is the fetch position that this answers.
    batches: memoryview = memoryview(b"")
    diverged: Position | None = None  # The two logs have at most this much in common.
    snapshot: LogStartSnapshot | None = None  # The position is gone, so the follower starts here.
    tombstones_before: int = 0
    read_round: int = 0  # The follower repeats it, to confirm the leader. See `ReadIndex`.
    ends_segment: bool = False  # The batches end an old segment, so the follower seals its own.
    ages: Ages | None = None  # They describe the leader's log, which ends with `batches`.
    fetch_number: int = 0  # It repeats `FetchPartition.number`.
    next: Position | None = None  # The leader goes on from here, and awaits no new fetch position.


class ReplicaFetchResponse(Message, tag="Fetched"):
    """Answers the fetch positions that have something to send. An empty one is a keepalive."""

    session: tuple[int, int]
    number: int  # It counts the responses of this session, from 0.
    partitions: list[PartitionData]


class SessionLost(Message, tag="SessionLost"):
    """Tells a follower that a request was lost, so that it opens a new session."""

    session: tuple[int, int]


class LogEndReports(Message, tag="Standings"):
    """Tells the controller where the sender's fenced logs end."""

    reports: list[LogEndReport]


class WantCopy(Message, tag="WantCopy"):
    """Asks another replica for the batches that a hole has lost."""

    partition_id: int
    start: Position
    end_offset: int


class Copy(Message, tag="Copy"):
    """Answers `WantCopy` with the first of those batches, or all of them."""

    partition_id: int
    start: Position
    batches: memoryview


class GiveUp(Message, tag="GiveUp"):
    """Tells a replica that an operator has accepted the loss of a hole."""

    partition_id: int
    start: Position
    end_offset: int


class ReplicaReport(msgspec.Struct, array_like=True):
    """Describes one replica, for status and recovery."""

    partition_id: int
    epoch: int
    incarnation: int
    log_start: int
    end: Position
    high_watermark: Position
    holes: list[Hole]
    last_stable: int | None = None  # It is None if the log has never had a transaction.
    size: int | None = None  # The bytes of its segments. An earlier release gives none.

    @property
    def stable_end(self) -> int:
        return self.high_watermark.offset if self.last_stable is None else self.last_stable
