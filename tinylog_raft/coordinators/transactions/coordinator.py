"""The state machine for the transactional ids of one partition of the internal topic."""

from collections.abc import Callable, Collection, Iterator
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from tinylog_raft.coordinators.connections import NewestConnections
from tinylog_raft.coordinators.interfaces import CoordinatorResult
from tinylog_raft.coordinators.transactions.stored import (
    ProbeKey,
    TransactionKey,
    TransactionMetadata,
    decode_key,
    decode_metadata,
    encode,
)
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import NAME_LENGTH_MAX, RefusedError
from tinylog_raft.protocol.transactions import (
    TIMEOUT_MS_MAX,
    Decision,
    Producer,
    Sender,
    TransactionDescription,
)
from tinylog_raft.records.markers import Serial

IDS_MAX = 20_000
OPEN_MAX = 2000
PARTITIONS_MAX = 4000  # In one transaction.
EPOCH_MAX = 2**15 - 2  # A marker needs the one after it.
NUMBER_MAX = 2**31 - 2  # Likewise.
IDLE_S_MAX = 7 * 86_400.0
_IDLE_GRACE_S = (
    3600.0  # After a load, so that a wrong date does not expire the ids that are in use.
)
_EXPIRY_CHECK_S = 60.0


class Ending(NamedTuple):
    """A decided transaction, and the partitions that may lack its marker."""

    transactional_id: str
    decision: Decision
    partition_ids: tuple[int, ...]


class LeaderEpochs(NamedTuple):
    """Two epochs of one partition, as far as this node has heard."""

    current: int = 0
    # This is of its last election that had no safe candidate, and so may have lost records.
    forced: int = 0


class Fate(Enum):
    """What a partition is told of an open transaction, other than a `Decision`."""

    UNDER_WAY = auto()  # Its marker will come.
    UNKNOWN = auto()


class Coordinator:
    """Opens and decides transactions. It writes no marker, and learns of them through `complete`.

    Its state runs ahead of the log. So its owner must act on a result only once the runtime has
    committed the changes that came with it.
    """

    def __init__(
        self, wall_ms: Callable[[], int], epochs_of: Callable[[int], LeaderEpochs]
    ) -> None:
        self._wall_ms = wall_ms
        self._epochs_of = epochs_of
        self._ids: dict[str, TransactionMetadata] = {}
        self._by_producer: dict[int, str] = {}
        self._started_at: dict[str, float] = {}  # For each id that has partitions.
        self._used_at: dict[str, float] = {}
        self._connections = NewestConnections()
        self._changes: dict[ProbeKey | TransactionKey, TransactionMetadata | None] = {}
        self._completed: set[str] = set()  # These changes can wait for the next tick.
        self._expire_at = 0.0

    # What the runtime asks of it.

    def replay(self, key: bytes, value: bytes, now: float) -> TransactionKey:
        """The date carries a timeout across a failover. A wrong one can at most restart it."""
        decoded, metadata = decode_key(key), decode_metadata(value)
        name = decoded.transactional_id
        self._put(name, metadata, now - self._seconds_since(metadata.started_ms))
        idle_s = min(self._seconds_since(metadata.updated_ms), IDLE_S_MAX - _IDLE_GRACE_S)
        self._used_at[name] = now - idle_s
        return decoded

    def _seconds_since(self, date_ms: int) -> float:
        return max(self._wall_ms() - date_ms, 0) / 1000

    def tick(self, now: float) -> None:
        for name, started_at in list(self._started_at.items()):
            metadata = self._ids[name]
            if metadata.is_open and now - started_at > metadata.timeout_ms / 1000:
                self._fence(name, now)
        for name in sorted(self._completed):
            self._changes[TransactionKey(name)] = self._ids.get(name)
        self._completed.clear()
        if now >= self._expire_at:
            self._expire_at = now + _EXPIRY_CHECK_S
            self._expire_idle(now)

    def _expire_idle(self, now: float) -> None:
        for name, used_at in list(self._used_at.items()):
            if now - used_at > IDLE_S_MAX and name not in self._started_at:
                self._unindex(self._ids.pop(name))
                del self._used_at[name]
                self._changes[TransactionKey(name)] = None

    @property
    def has_effects(self) -> bool:
        return bool(self._changes)

    def take_effects(self) -> CoordinatorResult:
        changes, self._changes = self._changes, {}
        return CoordinatorResult(changes, [])

    def encode(self, key_or_value: object) -> bytes:
        return encode(key_or_value)

    def probe(self) -> None:
        """Without a write, a coordinator that was replaced unawares would give an old answer."""
        if not self._changes:
            self._changes[ProbeKey()] = None

    # Producers' requests.

    def init(
        self,
        name: str,
        timeout_ms: int,
        expected: Producer | None,
        new_id: Callable[[], int],
        now: float,
    ) -> Producer:
        """Give the id to a new epoch, and abort its open transaction.

        A producer that names itself in `expected` takes over only from itself (KIP-360).
        """
        if not 0 < len(name) <= NAME_LENGTH_MAX:
            raise RefusedError(Code.INVALID_REQUEST)
        if not 0 < timeout_ms <= TIMEOUT_MS_MAX:
            raise RefusedError(Code.INVALID_TRANSACTION_TIMEOUT)
        metadata = self._ids.get(name)
        if metadata is None:
            if len(self._ids) >= IDS_MAX:
                raise RefusedError(Code.POLICY_VIOLATION)
            metadata = TransactionMetadata(Serial(new_id(), 0), timeout_ms, previous=expected)
        elif expected and expected == metadata.previous:
            return self._successor(name, new_id, now)
        elif expected and expected != metadata.producer:
            raise RefusedError(Code.PRODUCER_FENCED)
        else:
            serial = metadata.serial.following(raises_epoch=True)
            if metadata.is_open:
                metadata = _decided(metadata, is_commit=False, raises_epoch=True)
            serial = _usable(serial, new_id)
            metadata = replace(metadata, serial=serial, timeout_ms=timeout_ms, previous=expected)
        self._store(name, metadata, now)
        return metadata.producer

    def add(self, sender: Sender, partition_ids: Collection[int], now: float) -> Serial:
        """Add partitions to the open transaction, or open one with them."""
        name, metadata = sender.transactional_id, self._identify(sender)
        self._connections.check(sender)
        if metadata.is_ending:
            raise RefusedError(Code.CONCURRENT_TRANSACTIONS)
        joined = tuple(dict.fromkeys((*metadata.partition_ids, *partition_ids)))
        if len(joined) > PARTITIONS_MAX:
            why = f"a transaction has at most {PARTITIONS_MAX} partitions"
            raise RefusedError(Code.POLICY_VIOLATION, why)
        if joined and not metadata.is_open:
            if len(self._started_at) >= OPEN_MAX:
                why = f"a coordinator has at most {OPEN_MAX} open transactions"
                raise RefusedError(Code.POLICY_VIOLATION, why)
            metadata = replace(metadata, is_open=True, started_ms=self._wall_ms())
        if joined != metadata.partition_ids:
            added_in = {key: self._epochs_of(key).current for key in partition_ids}
            added_in |= metadata.added_in
            self._store(name, replace(metadata, partition_ids=joined, added_in=added_in), now)
        return metadata.serial

    def verify(self, sender: Sender, partition_id: int, now: float) -> Serial:
        """Return the transaction that a write to this partition belongs to."""
        if sender.is_v2:
            return self.add(sender, [partition_id], now)
        metadata = self._identify(sender)
        if not (metadata.is_open and partition_id in metadata.partition_ids):
            raise RefusedError(Code.INVALID_TXN_STATE, "the partition is in no open transaction")
        return metadata.serial

    def end(
        self, sender: Sender, is_commit: bool, new_id: Callable[[], int], now: float
    ) -> Producer:
        """Decide the open transaction. Return the producer that may begin the next."""
        name = sender.transactional_id
        if is_commit and self._may_lack_records(name):
            self._fence(name, now)
        metadata = self._ids.get(name)
        if metadata and (decision := _repeated(metadata, sender)):
            self._connections.check(sender)
            if decision.is_commit != is_commit:
                raise RefusedError(Code.INVALID_TXN_STATE)
            return self._successor(name, new_id, now)
        metadata = self._identify(sender)
        self._connections.check(sender, needs_proof=metadata.is_open and metadata.serial.number > 0)
        if metadata.is_ending:
            raise RefusedError(Code.CONCURRENT_TRANSACTIONS)
        # With v2, a producer cannot know whether a failed write has opened a transaction.
        if not (metadata.is_open or (sender.is_v2 and not is_commit)):
            raise RefusedError(Code.INVALID_TXN_STATE)
        raises_epoch = sender.is_v2 or metadata.serial.number >= NUMBER_MAX
        metadata = _decided(metadata, is_commit, raises_epoch)
        previous = sender.producer if raises_epoch else metadata.previous
        metadata = replace(metadata, serial=_usable(metadata.serial, new_id), previous=previous)
        self._store(name, metadata, now)
        return metadata.producer

    def _may_lack_records(self, name: str) -> bool:
        """Whether the id's open transaction has a partition that may have lost records since.

        Its leader may not have asked about it yet, and never does if it lost every batch.
        """
        metadata = self._ids.get(name)
        if metadata is None or not metadata.is_open:
            return False
        return any(epoch < self._epochs_of(key).forced for key, epoch in metadata.added_in.items())

    def _successor(self, name: str, new_id: Callable[[], int], now: float) -> Producer:
        """Return the producer that may begin the next transaction, after one that has ended.

        A timeout in the last epoch leaves no usable one, so it gets its new producer id here.
        """
        metadata = self._ids[name]
        if (serial := _usable(metadata.serial, new_id)) != metadata.serial:
            self._store(name, replace(metadata, serial=serial), now)
        self.probe()
        return self._ids[name].producer

    def _identify(self, sender: Sender) -> TransactionMetadata:
        if not sender.transactional_id:
            raise RefusedError(Code.INVALID_REQUEST)
        metadata = self._ids.get(sender.transactional_id)
        if metadata is None or sender.producer.id not in _producer_ids(metadata):
            raise RefusedError(Code.INVALID_PRODUCER_ID_MAPPING)
        if sender.producer != metadata.producer or sender.producer.epoch > EPOCH_MAX:
            raise RefusedError(Code.PRODUCER_FENCED)
        return metadata

    def _fence(self, name: str, now: float) -> None:
        """Nobody has taken over the id, so the producer may abort and go on in the new epoch."""
        producer = self._ids[name].producer
        metadata = _decided(self._ids[name], is_commit=False, raises_epoch=True)
        self._store(name, replace(metadata, previous=producer), now)

    # Markers.

    def ending(self, name: str) -> Ending | None:
        metadata = self._ids.get(name)
        if metadata and metadata.decision and metadata.is_ending:
            return Ending(name, metadata.decision, metadata.partition_ids)
        return None

    def endings(self) -> list[Ending]:
        return [ending for name in self._started_at if (ending := self.ending(name))]

    def complete(self, ending: Ending) -> None:
        """Every marker is committed. If this is not stored, they are only sent once more."""
        name = ending.transactional_id
        if self.ending(name) == ending:
            self._put(name, replace(self._ids[name], partition_ids=(), added_in={}), 0.0)
            self._completed.add(name)

    def resolve(
        self, producer: Producer, partition_id: int, is_in_doubt: bool, now: float
    ) -> Decision | Fate:
        """Answer a partition that has long held a transaction of this producer open.

        It is in doubt if the partition may have lost some of its records, so it must not commit.
        """
        name = self._by_producer.get(producer.id, "")
        metadata = self._ids.get(name)
        decision = metadata.decision if metadata else None
        if metadata and partition_id in metadata.partition_ids:
            serial = decision.serial if decision and metadata.is_ending else metadata.serial
            if serial.producer_id == producer.id:
                if metadata.is_open and is_in_doubt and producer == metadata.producer:
                    self._fence(name, now)
                if serial.epoch == producer.epoch:
                    return Fate.UNDER_WAY
        self.probe()
        return decision if decision and decision.serial[:2] == producer else Fate.UNKNOWN

    def end_earlier(self, partition_id: int, epoch: int, now: float) -> list[Ending]:
        """Abort the open transactions that had the partition before `epoch`.

        Return the transactions from before then that may still lack a marker.
        """
        earlier = [
            name
            for name in self._started_at
            if self._ids[name].added_in.get(partition_id, epoch) < epoch
        ]
        for name in earlier:
            if self._ids[name].is_open:
                self._fence(name, now)
        self.probe()
        return [ending for name in earlier if (ending := self.ending(name))]

    # Administration.

    @property
    def id_count(self) -> int:
        return len(self._ids)

    @property
    def unfinished_count(self) -> int:
        return len(self._started_at)

    def names(self) -> list[str]:
        return sorted(self._ids)

    def describe(self, names: list[str], now: float) -> Iterator[TransactionDescription]:
        for name in names:
            if metadata := self._ids.get(name):
                started_at = self._started_at.get(name)
                yield TransactionDescription(
                    name,
                    metadata.state,
                    metadata.producer,
                    metadata.timeout_ms,
                    metadata.started_ms,
                    -1 if started_at is None else int(1000 * (now - started_at)),
                    metadata.partition_ids,
                )

    # Storing.

    def _store(self, name: str, metadata: TransactionMetadata, now: float) -> None:
        metadata = replace(metadata, updated_ms=self._wall_ms())
        self._put(name, metadata, now)
        self._used_at[name] = now
        self._completed.discard(name)
        self._changes[TransactionKey(name)] = metadata

    def _put(self, name: str, metadata: TransactionMetadata, started_at: float) -> None:
        if old := self._ids.get(name):
            self._unindex(old)
        self._ids[name] = metadata
        self._by_producer.update(dict.fromkeys(_producer_ids(metadata), name))
        if metadata.partition_ids:
            self._started_at.setdefault(name, started_at)
        else:
            self._started_at.pop(name, None)

    def _unindex(self, metadata: TransactionMetadata) -> None:
        for producer_id in _producer_ids(metadata):
            self._by_producer.pop(producer_id, None)


def _decided(
    metadata: TransactionMetadata, is_commit: bool, raises_epoch: bool
) -> TransactionMetadata:
    decision = Decision(metadata.serial, is_commit, raises_epoch)
    return replace(metadata, serial=decision.following, is_open=False, decision=decision)


def _usable(serial: Serial, new_id: Callable[[], int]) -> Serial:
    """When the epochs have run out, the transactional id gets a new producer id."""
    return serial if serial.epoch <= EPOCH_MAX else Serial(new_id(), 0)


def _repeated(metadata: TransactionMetadata, sender: Sender) -> Decision | None:
    """Return the decision that this producer has already asked for, if it has begun no other."""
    decision = metadata.decision
    if metadata.is_open or not decision or decision.serial[:2] != sender.producer:
        return None
    if decision.raises_epoch and not (sender.is_v2 or decision.is_commit):
        return None  # In the older protocol, only InitProducerId can tell it the new epoch.
    asker = metadata.previous if decision.raises_epoch else metadata.producer
    return decision if asker == sender.producer else None


def _producer_ids(metadata: TransactionMetadata) -> tuple[int, ...]:
    serials = (
        (metadata.serial, metadata.decision.serial) if metadata.decision else (metadata.serial,)
    )
    return tuple(serial.producer_id for serial in serials)
