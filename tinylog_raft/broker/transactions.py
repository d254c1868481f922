"""The core's requests for transactions, as coroutines."""

from collections.abc import Mapping
from functools import partial

from tinylog_raft.broker.broker import Broker
from tinylog_raft.broker.coordinator_requests import CoordinatorRequests
from tinylog_raft.coordinators.groups.patterns import matcher as matcher
from tinylog_raft.coordinators.groups.views import CommitResult
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Caller, Commit, RefusedError, TopicPartition
from tinylog_raft.protocol.transactions import (
    TRANSACTIONS_SINCE,
    Producer,
    Sender,
    TransactionDescription,
)


class Transactions:
    """Each method takes one step of the core, and returns its result or raises RefusedError.

    The methods of `core.transactions` with the same names say what they do.
    """

    def __init__(self, broker: Broker, requests: CoordinatorRequests) -> None:
        self._api = broker.core.transactions
        self._versions = broker.core.versions
        self._ask = requests.ask

    async def find_coordinator(self, name: str) -> NodeInfo:
        ask = partial(self._api.find_coordinator, name)
        return await self._ask(ask, Code.COORDINATOR_NOT_AVAILABLE)

    @property
    def are_available(self) -> bool:
        """They are not while a member may run a release that lacks them."""
        return self.is_in_use or self._versions.allows(TRANSACTIONS_SINCE)

    @property
    def is_in_use(self) -> bool:
        return bool(self._api.topic.partition_ids())

    async def init(self, name: str, timeout_ms: int, expected: Producer | None) -> Producer:
        return await self._ask(partial(self._api.init, name, timeout_ms, expected))

    async def add_partitions(
        self, sender: Sender, places: list[TopicPartition]
    ) -> dict[TopicPartition, Code]:
        return await self._ask(partial(self._api.add_partitions, sender, places))

    async def add_offsets(self, sender: Sender, group: str) -> None:
        await self._ask(partial(self._api.add_offsets, sender, group))

    async def commit_offsets(
        self, sender: Sender, group: str, caller: Caller, commits: Mapping[TopicPartition, Commit]
    ) -> CommitResult:
        """It raises nothing, since a refusal is part of the result."""
        try:
            return await self._ask(
                partial(self._api.commit_offsets, sender, group, caller, commits)
            )
        except RefusedError as refusal:
            return CommitResult(dict.fromkeys(commits, refusal.code), refusal)

    async def end(self, sender: Sender, is_commit: bool) -> Producer:
        return await self._ask(partial(self._api.end, sender, is_commit))

    async def describe(self, name: str) -> TransactionDescription:
        return await self._ask(partial(self._api.describe, name))

    async def list_here(self) -> list[TransactionDescription]:
        return await self._ask(self._api.list_here, Code.COORDINATOR_LOAD_IN_PROGRESS)
