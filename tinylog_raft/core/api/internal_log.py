"""The log and the host that the core gives a coordinator runtime."""

from collections.abc import Callable

from tinylog_raft.core.api.led_partition import NotInMemoryError
from tinylog_raft.core.api.partitions import COMMIT_WAIT_S, Partitions
from tinylog_raft.core.versions import Versions
from tinylog_raft.records.batch import Buffer
from tinylog_raft.records.validate import check_batch
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.pending import Acknowledge


class InternalLog:
    """One leadership of a partition of an internal topic, as a `CoordinatorLog`."""

    def __init__(self, partitions: Partitions, leader: Leader) -> None:
        self._partitions = partitions
        self._leader = leader
        self._led = partitions.leading(leader.partition.topic, leader.partition.index)
        self.name = self._led.name

    @property
    def is_current(self) -> bool:
        return self._partitions.replicas is not None and self._led.is_current

    def committed_range(self) -> range | None:
        leader, end = self._leader, self._led.log_end
        is_settled = leader.knows_its_end and leader.log.high_watermark.offset == end
        return range(leader.log_start, end) if is_settled else None

    def read(self, offset: int, max_bytes: int, on_loaded: Callable[[], None]) -> Buffer | None:
        try:
            return self._led.read(offset, max_bytes).batches
        except NotInMemoryError as miss:
            self._led.wait_for_load(miss, lambda _: on_loaded())
            return None

    def append(self, batch: memoryview, done: Acknowledge) -> None:
        self._led.check_current()
        self._partitions.write(self._leader, batch, check_batch(batch), True, COMMIT_WAIT_S, done)

    def watch(self, wake: Callable[[], None]) -> None:
        self._led.watch(wake)


class RuntimeHost:
    """The node's clocks and versions, as a `CoordinatorHost`."""

    def __init__(self, context: Context, versions: Versions) -> None:
        self._context = context
        self._versions = versions

    @property
    def now(self) -> float:
        return self._context.now

    @property
    def wall_ms(self) -> int:
        return self._context.wall_ms

    def soon(self, action: Callable[[], None]) -> None:
        self._context.effects.after(0, lambda _: action())

    def allows(self, protocol: int) -> bool:
        return self._versions.allows(protocol)
