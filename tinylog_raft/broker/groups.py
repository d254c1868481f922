"""The core's requests for consumer groups, as coroutines."""

import asyncio
from collections.abc import Mapping
from functools import partial
from itertools import islice

from tinylog_raft.broker.broker import Broker
from tinylog_raft.broker.coordinator_requests import CoordinatorRequests
from tinylog_raft.coordinators.groups.stored import Offset
from tinylog_raft.coordinators.groups.views import (
    CommitResult,
    ConsumerGroupDescription,
    GroupDescription,
    GroupListing,
    GroupProgress,
)
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import (
    Assigned,
    Caller,
    Commit,
    ConsumerHeartbeat,
    Join,
    Joined,
    NewId,
    RefusedError,
    TopicPartition,
)

GROUPS_AT_ONCE = 500  # Work on more groups than this lets the event loop run in between.


class Groups:
    """Each method takes one step of the core, and returns its result or raises RefusedError.

    The methods of `core.groups` with the same names say what they do.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._api = broker.core.groups
        self.requests = CoordinatorRequests(broker)
        self._ask, self.close = self.requests.ask, self.requests.close

    async def find_coordinator(self, group: str) -> NodeInfo:
        ask = partial(self._api.find_coordinator, group)
        return await self._ask(ask, Code.COORDINATOR_NOT_AVAILABLE)

    async def join(self, group: str, join: Join) -> Joined | NewId:
        return await self._ask(partial(self._api.join, group, join))

    async def sync(self, group: str, caller: Caller, assignments: dict[str, bytes]) -> bytes:
        return await self._ask(partial(self._api.sync, group, caller, assignments))

    async def heartbeat(self, group: str, caller: Caller) -> None:
        await self._ask(partial(self._api.heartbeat, group, caller))

    async def consumer_heartbeat(self, group: str, beat: ConsumerHeartbeat) -> Assigned:
        return await self._ask(partial(self._api.consumer_heartbeat, group, beat))

    async def leave(self, group: str, callers: list[Caller]) -> list[Code]:
        return await self._ask(partial(self._api.leave, group, callers))

    async def commit_offsets(
        self, group: str, caller: Caller, commits: Mapping[TopicPartition, Commit]
    ) -> CommitResult:
        """It raises nothing, since a refusal is part of the result."""
        try:
            return await self._ask(partial(self._api.commit_offsets, group, caller, commits))
        except RefusedError as refusal:
            return CommitResult(dict.fromkeys(commits, refusal.code), refusal)

    async def fetch_offsets(
        self, group: str, caller: Caller, require_stable: bool
    ) -> Mapping[TopicPartition, Offset | None]:
        if require_stable:
            return await self._ask(partial(self._api.fetch_stable_offsets, group, caller=caller))
        return await self._ask(partial(self._api.fetch_offsets, group, caller=caller))

    async def delete_offsets(
        self, group: str, places: list[TopicPartition]
    ) -> dict[TopicPartition, Code]:
        return await self._ask(partial(self._api.delete_offsets, group, places))

    async def describe(self, group: str) -> GroupDescription:
        return await self._ask(partial(self._api.describe, group))

    async def describe_consumer_group(self, group: str) -> ConsumerGroupDescription:
        return await self._ask(partial(self._api.describe_consumer_group, group))

    async def fetch_progress(self, group: str) -> GroupProgress | None:
        return await self._ask(partial(self._api.fetch_progress, group))

    async def delete(self, group: str) -> None:
        await self._ask(partial(self._api.delete, group))

    async def list_here(self) -> list[GroupListing]:
        return await self._ask(self._api.list_here, Code.COORDINATOR_LOAD_IN_PROGRESS)

    async def progress_here(self) -> list[GroupProgress]:
        """The `progress_for_display` of each group that this node coordinates."""
        listed = [listing.name for listing in await self.list_here()]
        names = iter(listed)
        found: list[GroupProgress] = []
        while (some := list(islice(names, GROUPS_AT_ONCE))) and not self._broker.has_ended:
            found += self._broker.query(self._api.progress_for_display, some)
            await asyncio.sleep(0)
        # A group is missing if it has been deleted meanwhile, or if its partition was unloaded.
        if missing := set(listed).difference(group.name for group in found):
            missing.intersection_update(listing.name for listing in await self.list_here())
        if missing:
            raise RefusedError(Code.COORDINATOR_LOAD_IN_PROGRESS, "a coordinator has just changed")
        return found
