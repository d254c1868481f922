"""What transactional producers ask of their coordinator, and what it answers."""

from typing import NamedTuple

from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import RefusedError
from tinylog_raft.records.markers import Serial

TOPIC = "__transactions"  # The leader of an id's partition in this topic is its coordinator.
TRANSACTIONS_SINCE = 3  # The peer protocol of the first release that can read what they store.
TIMEOUT_MS_MAX = 15 * 60_000


class OldConnectionError(RefusedError):
    """The producer has since spoken on a newer connection, so this request was delayed."""

    def __init__(self) -> None:
        super().__init__(Code.NOT_COORDINATOR)


class Producer(NamedTuple):
    id: int
    epoch: int


class Sender(NamedTuple):
    """Who a request claims to be from."""

    transactional_id: str
    producer: Producer
    # With transactions v2 (KIP-890), a write adds its partition, and each end raises the epoch.
    is_v2: bool = False
    connection: int = 0  # A connection that this node accepted later has a higher number.


class Decision(NamedTuple):
    """How one transaction ends. It never changes, so anyone may repeat it at any time."""

    serial: Serial
    is_commit: bool
    raises_epoch: bool

    @property
    def following(self) -> Serial:
        return self.serial.following(self.raises_epoch)


class TransactionDescription(NamedTuple):
    transactional_id: str
    state: str  # One of Kafka's names, such as "Ongoing".
    producer: Producer
    timeout_ms: int
    started_ms: int  # The date when its last transaction began, or -1.
    open_for_ms: int  # It is -1 unless a transaction is open or being ended.
    partition_ids: tuple[int, ...]


STATES = ("Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort")
