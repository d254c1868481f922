"""Which node coordinates a group, and this node's share of that work."""

import asyncio
import contextlib
import time
import uuid
from collections import defaultdict

from tinylog_raft.broker.broker import Broker
from tinylog_raft.coordinators.groups.coordinator import Coordinator
from tinylog_raft.coordinators.runtime import CoordinatorRuntime
from tinylog_raft.errors import TinylogError
from tinylog_raft.metadata.commands import CreateTopic
from tinylog_raft.metadata.settings import BATCH_BYTES_MAX, Settings
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import TOPIC, RefusedError, TopicPartition
from tinylog_raft.records.partitioning import partition_for_key

_SETTINGS = Settings(
    partitions=6,
    cleanup="compact",
    fsync="always",
    segment_bytes=1 << 20,  # What compaction has yet to reach, a new coordinator has to read.
    max_batch_bytes=BATCH_BYTES_MAX,
)

_TICK_S = 0.1
_POLL_S = 0.005
_PATIENCE_S = 1.0  # A short wait here spares the client a longer back-off.


class Groups:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._core = broker.core
        self._tenures: dict[int, CoordinatorRuntime] = {}
        self._queues: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._is_creating = False
        self.creation_refusal: TinylogError | None = None

    async def run(self) -> None:
        try:
            while not self._broker.has_ended:
                is_loading = False
                for partition_id in self._partition_ids():
                    if tenure := self._tenure(partition_id):
                        is_loading |= tenure.load_some()
                        if tenure.is_serving:
                            with contextlib.suppress(RefusedError):
                                tenure.apply(Coordinator.tick)
                await asyncio.sleep(0 if is_loading else _TICK_S)
        except Exception as error:
            self._broker.fail(error)
        finally:
            for tenure in self._tenures.values():
                tenure.end()

    async def find_coordinator(self, group: str) -> NodeInfo:
        deadline = time.monotonic() + _PATIENCE_S
        if self._core.replicas and not self._partition_ids():
            self._create_topic()
        while True:
            if self._partition_ids() and (member := self._leader(self._partition_of(group))):
                return member
            await _pause_before(deadline, Code.COORDINATOR_NOT_AVAILABLE)

    async def tenure_for(self, group: str) -> CoordinatorRuntime:
        """Use it before the next `await`."""
        if not self._partition_ids():
            raise RefusedError(Code.NOT_COORDINATOR)
        return await self._serving(self._partition_of(group))

    async def list_here(self) -> list[tuple[str, str, str]]:
        """The name, protocol type and phase of each group that this node coordinates."""
        deadline = time.monotonic() + _PATIENCE_S
        # Or the answers of all nodes together would pass for complete.
        while not (self._core.replicas and all(map(self._leader, self._partition_ids()))):
            await _pause_before(deadline, Code.COORDINATOR_NOT_AVAILABLE)
        listed = []
        for partition_id in self._partition_ids():
            if self._tenure(partition_id):
                listed += await (await self._serving(partition_id)).decide(_summaries)
        return listed

    def partition_id(self, place: TopicPartition) -> int | None:
        topic = self._core.state.topics.get(place.topic)
        if topic and 0 <= place.partition < len(topic.partition_ids):
            return topic.partition_ids[place.partition]
        return None

    def _partition_ids(self) -> tuple[int, ...]:
        topic = self._core.state.topics.get(TOPIC)
        return topic.partition_ids if topic else ()

    def _partition_of(self, group: str) -> int:
        partition_ids = self._partition_ids()
        return partition_ids[partition_for_key(group.encode(), len(partition_ids))]

    def _leader(self, partition_id: int) -> NodeInfo | None:
        state, context = self._core.state, self._core.context
        node = state.partitions[partition_id].leader
        if node is None or not self._core.replicas:
            return None
        member = state.members[node]
        return None if context.liveness.is_gone(member, context.now) else member

    def _create_topic(self) -> None:
        def done(refusal: TinylogError | None) -> None:
            self._is_creating, self.creation_refusal = False, refusal

        if not self._is_creating:
            self._is_creating = True
            self._broker.step(
                self._core.cluster.submit, CreateTopic(TOPIC, uuid.uuid4().bytes, _SETTINGS), done
            )

    def _tenure(self, partition_id: int) -> CoordinatorRuntime | None:
        """None unless this node leads the partition."""
        replicas = None if self._broker.has_ended else self._core.replicas
        leader = replicas.leaders.get(partition_id) if replicas else None
        if tenure := self._tenures.get(partition_id):
            is_due = tenure.retry_at is not None and tenure.retry_at <= self._core.context.now
            if tenure.leader is leader and not is_due:
                return tenure
            self._tenures.pop(partition_id).end()
        if leader:
            self._tenures[partition_id] = CoordinatorRuntime(self._broker, leader)
        return self._tenures.get(partition_id)

    async def _serving(self, partition_id: int) -> CoordinatorRuntime:
        deadline = time.monotonic() + _PATIENCE_S
        # First come, first served: a commit that waited must not overwrite a later one.
        async with self._queues[partition_id]:
            while tenure := self._tenure(partition_id):
                if not tenure.is_loaded and time.monotonic() < deadline:
                    tenure.load_some()
                if tenure.is_serving:
                    return tenure
                await _pause_before(deadline, Code.COORDINATOR_LOAD_IN_PROGRESS)
        raise RefusedError(Code.NOT_COORDINATOR)


async def _pause_before(deadline: float, otherwise: Code) -> None:
    if time.monotonic() > deadline:
        raise RefusedError(otherwise)
    await asyncio.sleep(_POLL_S)


def _summaries(coordinator: Coordinator, now: float) -> list[tuple[str, str, str]]:
    found = ((name, coordinator.find(name)) for name in coordinator.names())
    return [(name, group.protocol_type, group.phase.value) for name, group in found if group]
