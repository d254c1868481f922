"""Everything that members send each other, once a link is open."""

import math

import msgspec

from tinylog_raft.consensus.messages import RaftMessage
from tinylog_raft.metadata.commands import Register, Request
from tinylog_raft.metadata.liveness import NO_REPORT, DiskReport, Seconds
from tinylog_raft.protocol.transactions import Decision, Producer, Sender
from tinylog_raft.records.markers import Serial
from tinylog_raft.replication.messages import (
    Copy,
    GiveUp,
    LogEndReports,
    Message,
    ReplicaFetchRequest,
    ReplicaFetchResponse,
    ReplicaReport,
    SessionLost,
    WantCopy,
)


class LeaderEpoch(msgspec.Struct, array_like=True, gc=False):
    partition_id: int
    leader: int | None
    epoch: int


class Heartbeat(Message, tag="Heartbeat"):
    incarnation: int  # This is 0 until the sender has registered.
    troubles: list[str]
    protocol: int = 1
    controller: int | None = None
    is_cut_off: bool = False
    has_stuck_disk: bool = False
    is_recipient_down: bool = False  # In the sender's metadata.
    metadata_index: int = 0  # The sender knows the leaders as of this entry of the metadata log.
    leaders: tuple[LeaderEpoch, ...] = ()  # Sent only to a node that is cut off.
    disk: DiskReport = NO_REPORT
    interval_s: Seconds = math.inf  # Since the sender's last heartbeat to the recipient.
    gaps: int = 0  # The recent gaps in the recipient's heartbeats that seem to be its own fault.
    is_unsteady: bool = False
    is_saving: bool = False  # Its Raft messages wait for a sync.
    # Partitions where a transaction has long held readers back: each one's id, and the seconds.
    held_back: tuple[tuple[int, int], ...] = ()


class Propose(Message, tag="Propose"):
    entry: Register | Request


class Inspect(Message, tag="Inspect"):
    number: int
    partition_ids: list[int]
    with_matches: bool = False


class Inspection(Message, tag="Inspection"):
    number: int
    applied_index: int
    replicas: list[ReplicaReport]
    # The followers' known log ends, for each partition that the sender leads.
    matches: dict[int, dict[int, int]] = msgspec.field(default_factory=dict)


class Verify(msgspec.Struct, array_like=True, tag="Verify"):
    """Asks a transaction coordinator which open transaction includes a partition."""

    sender: Sender
    partition_id: int
    must_confirm: bool = False  # The coordinator first proves that it has not been replaced.


class Resolve(msgspec.Struct, array_like=True, tag="Resolve"):
    """Asks a transaction coordinator what became of a transaction that a partition holds open."""

    producer: Producer
    partition_id: int
    is_in_doubt: bool


class EndEarlier(msgspec.Struct, array_like=True, tag="EndEarlier"):
    """Asks a transaction coordinator to end the transactions that had a partition before an epoch.

    It succeeds once their markers are committed in that partition.
    """

    partition_id: int
    epoch: int


class WriteMarker(msgspec.Struct, array_like=True, tag="WriteMarker"):
    decision: Decision
    coordinator_epoch: int


CallRequest = Verify | Resolve | EndEarlier | WriteMarker


class CallResult(msgspec.Struct, array_like=True, frozen=True):
    code: int = 0  # One of Kafka's.
    reason: str = ""
    serial: Serial | None = None  # It answers `Verify`.
    # One of these answers `Resolve`, unless the transaction's marker is still to come.
    decision: Decision | None = None
    is_unknown: bool = False


class Call(Message, tag="Call"):
    number: tuple[int, int]  # It is the caller's incarnation, and a count of its calls.
    partition_id: int  # The call is for this partition's leader.
    request: CallRequest
    is_to_relay: bool = False  # The receiver asks the leader, and passes the answer back.


class CallAnswer(Message, tag="CallAnswer"):
    number: tuple[int, int]
    result: CallResult


PeerMessage = (
    RaftMessage
    | Heartbeat
    | Propose
    | LogEndReports
    | Inspect
    | Inspection
    | Call
    | CallAnswer
    | ReplicaFetchRequest
    | ReplicaFetchResponse
    | SessionLost
    | WantCopy
    | Copy
    | GiveUp
)
