"""The offsets that open transactions have sent to the groups of one coordinator."""

from collections.abc import Callable, Iterable

from tinylog_raft.coordinators.connections import NewestConnections
from tinylog_raft.coordinators.groups.stored import Offset, PendingOffset, PendingOffsetKey
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import RefusedError, TopicPartition
from tinylog_raft.protocol.transactions import Decision, Sender
from tinylog_raft.records.markers import Serial

PENDING_MAX = 100_000
_ENDED_MAX = 4096

Store = Callable[[PendingOffsetKey, PendingOffset | None], None]
Commit = Callable[[str, TopicPartition, Offset], None]


class PendingOffsets:
    """Holds each offset until its transaction's marker. Of two commits, the later one sent wins."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # No inner dict is empty. The producers of a partition are by id.
        self._by_group: dict[str, dict[TopicPartition, dict[int, PendingOffset]]] = {}
        self._by_producer: dict[int, dict[PendingOffsetKey, PendingOffset]] = {}
        self._count = 0
        # The lowest serial that each producer may still use, by the markers since the load.
        self._next_serials: dict[int, Serial] = {}
        self._connections = NewestConnections()

    def restore(self, key: PendingOffsetKey, pending: PendingOffset) -> None:
        place = TopicPartition(key.topic, key.partition)
        self._by_group.setdefault(key.group, {}).setdefault(place, {})[key.producer_id] = pending
        own = self._by_producer.setdefault(key.producer_id, {})
        self._count += key not in own
        own[key] = pending

    def unstable(self, group: str) -> list[TopicPartition]:
        return list(self._by_group.get(group, ()))

    def serials(self) -> list[Serial]:
        """The transactions that have offsets here."""
        return [next(iter(own.values())).serial for own in self._by_producer.values()]

    def check_connection(self, sender: Sender, serial: Serial) -> None:
        """A delayed request would put an earlier transaction's offsets into this one."""
        self._connections.check(sender, needs_proof=serial.number > 0)

    def add(self, group: str, offsets: dict[TopicPartition, Offset], serial: Serial) -> None:
        """The transaction coordinator has confirmed `serial`. A marker since then voids that."""
        if serial < self._next_serials.get(serial.producer_id, serial):
            raise RefusedError(Code.COORDINATOR_NOT_AVAILABLE, "the transaction has just ended")
        own = self._by_producer.get(serial.producer_id, {})
        if any(pending.serial != serial for pending in own.values()):
            raise RefusedError(Code.COORDINATOR_NOT_AVAILABLE, "another transaction has not ended")
        if self._count + len(offsets) > PENDING_MAX:
            raise RefusedError(Code.POLICY_VIOLATION)
        for place, offset in offsets.items():
            rivals = self._by_group.get(group, {}).get(place, {}).values()
            order = 1 + max((rival.order for rival in rivals), default=0)
            key = PendingOffsetKey(group, *place, serial.producer_id)
            pending = PendingOffset(offset, serial, order)
            self.restore(key, pending)
            self._store(key, pending)

    def end(self, decision: Decision, commit: Commit) -> None:
        """Apply a marker. It may be a repeat, and so leaves a later transaction's offsets alone."""
        producer_id = decision.serial.producer_id
        following = self._next_serials.pop(producer_id, decision.following)
        self._next_serials[producer_id] = max(following, decision.following)
        if len(self._next_serials) > _ENDED_MAX:
            del self._next_serials[next(iter(self._next_serials))]
        for key, pending in list(self._by_producer.get(producer_id, {}).items()):
            place = TopicPartition(key.topic, key.partition)
            if pending.serial == decision.serial and decision.is_commit:
                commit(key.group, place, pending.offset)
                rivals = self._by_group[key.group][place]
                earlier = [other for other, at in rivals.items() if at.order < pending.order]
                self._drop(key.group, place, earlier)
            if pending.serial <= decision.serial:
                self._drop(key.group, place, [producer_id])

    def supersede(self, group: str, places: Iterable[TopicPartition]) -> None:
        """A plain commit or a deletion has come after the pending offsets of these partitions."""
        for place in places:
            self._drop(group, place, list(self._by_group.get(group, {}).get(place, ())))

    def forget_partitions(self, was_deleted: Callable[[int], bool]) -> None:
        for own in list(self._by_producer.values()):
            for key, pending in list(own.items()):
                if was_deleted(pending.offset.partition_id):
                    place = TopicPartition(key.topic, key.partition)
                    self._drop(key.group, place, [key.producer_id])

    def _drop(self, group: str, place: TopicPartition, producer_ids: list[int]) -> None:
        for producer_id in producer_ids:
            key, places = PendingOffsetKey(group, *place, producer_id), self._by_group[group]
            del places[place][producer_id], self._by_producer[producer_id][key]
            self._count -= 1
            self._store(key, None)
            if not self._by_producer[producer_id]:
                del self._by_producer[producer_id]
            if not places[place]:
                del places[place]
            if not places:
                del self._by_group[group]
