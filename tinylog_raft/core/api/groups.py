"""The requests of consumer groups."""

import random
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from tinylog_raft.coordinators.groups.coordinator import Coordinator
from tinylog_raft.coordinators.groups.stored import (
    ConsumerGroupKey,
    ConsumerMemberKey,
    GroupMetadataKey,
    Offset,
    OffsetKey,
    PendingOffsetKey,
    ProbeKey,
)
from tinylog_raft.coordinators.groups.views import (
    CommitResult,
    ConsumerGroupDescription,
    GroupDescription,
    GroupListing,
    GroupProgress,
)
from tinylog_raft.coordinators.runtime import CoordinatorRuntime, Reply
from tinylog_raft.coordinators.version_gate import Kinds
from tinylog_raft.core.api.access import Access
from tinylog_raft.core.api.group_cluster import GroupCluster
from tinylog_raft.core.api.internal_topic import InternalTopic
from tinylog_raft.core.api.partitions import Partitions
from tinylog_raft.core.isolation import Isolation
from tinylog_raft.core.versions import Versions
from tinylog_raft.metadata.settings import BATCH_BYTES_MAX, Settings
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import (
    TOPIC,
    Assigned,
    Caller,
    Commit,
    ConsumerHeartbeat,
    Join,
    Joined,
    NewId,
    RefusedError,
    Ticket,
    TopicPartition,
)
from tinylog_raft.records.markers import Serial
from tinylog_raft.replication.context import Context

T = TypeVar("T")

SETTINGS = Settings(
    partitions=6,
    cleanup="compact",
    fsync="always",
    segment_bytes=1 << 20,  # A new coordinator has to read all that compaction has yet to reach.
    max_batch_bytes=BATCH_BYTES_MAX,
)


class Groups:
    """The entry point for every request that names a consumer group.

    Each method chooses whether its answer waits for a commit, and states the kinds of record that
    it may write. It calls `done` once, with the result or a RefusedError. That may happen in the
    middle of a commit, so `done` must not call the core.
    """

    def __init__(
        self,
        context: Context,
        partitions: Partitions,
        versions: Versions,
        isolation: Isolation,
        access: Access,
        rng: random.Random,
    ) -> None:
        self._context = context
        new_machine = partial(Coordinator, rng, GroupCluster(context, access))
        self.topic = InternalTopic(
            TOPIC,
            SETTINGS,
            new_machine,
            self._forget_deleted,
            context,
            partitions,
            versions,
            isolation,
            rng,
        )
        self._deleted_partitions = 0  # How many the runtimes have been told of.

    # What the core tells it.

    def tick(self) -> None:
        self.topic.tick()

    def on_metadata(self) -> None:
        self.topic.reconcile()
        state = self._context.machine.state
        deleted = state.last_partition_id - len(state.partitions)
        if deleted != self._deleted_partitions:
            self._deleted_partitions = deleted
            for runtime in self.topic.runtimes():
                runtime.catch_up()

    def _forget_deleted(self, coordinator: Coordinator) -> None:
        if self._deleted_partitions:
            coordinator.forget_partitions(self._context.machine.state.was_deleted)

    # Finding coordinators.

    def find_coordinator(self, group: str, done: Reply[NodeInfo]) -> None:
        self.topic.find_coordinator(group, done)

    # Membership.

    def join(self, group: str, join: Join, done: Reply[Joined | NewId]) -> None:
        self._run_deferred(group, lambda c, ticket, now: c.join(group, join, ticket, now), done)

    def sync(
        self, group: str, caller: Caller, assignments: dict[str, bytes], done: Reply[bytes]
    ) -> None:
        self._run_deferred(
            group,
            lambda c, ticket, now: c.sync(group, caller, assignments, ticket, now),
            _without_loading(done),
        )

    def heartbeat(self, group: str, caller: Caller, done: Reply[None]) -> None:
        if runtime := self._runtime(group, done):
            runtime.run_now(lambda c, now: c.heartbeat(group, caller, now), _without_loading(done))

    def consumer_heartbeat(
        self, group: str, beat: ConsumerHeartbeat, done: Reply[Assigned]
    ) -> None:
        """Other requests write its kinds of record too, but only for a group that it has made."""
        kinds: Kinds = [ProbeKey, GroupMetadataKey, ConsumerGroupKey, ConsumerMemberKey]
        self._run(group, lambda c, now: c.consumer_heartbeat(group, beat, now), kinds, done)

    def leave(self, group: str, callers: list[Caller], done: Reply[list[Code]]) -> None:
        self._run(group, lambda c, now: c.leave(group, callers, now), [GroupMetadataKey], done)

    # Offsets.

    def commit_offsets(
        self,
        group: str,
        caller: Caller,
        commits: Mapping[TopicPartition, Commit],
        done: Callable[[CommitResult], None],
        verified: tuple[Coordinator, Serial] | None = None,
    ) -> None:
        """A refusal is part of the result, since each partition has a code of its own.

        `verified` is the offsets' transaction, and the state that has seen every marker since the
        transaction coordinator confirmed it.
        """
        unknown: dict[TopicPartition, Code] = {}
        places = list(commits)  # The answer may wait, and must not keep the commits in memory.

        def commit(coordinator: Coordinator, now: float) -> dict[TopicPartition, Code]:
            offsets = {}
            for place, each in commits.items():
                if (partition_id := self.partition_id(place)) is None:
                    unknown[place] = Code.UNKNOWN_TOPIC_OR_PARTITION
                else:
                    offsets[place] = Offset(partition_id, *each)
            if verified and verified[0] is not coordinator:
                raise RefusedError(Code.COORDINATOR_LOAD_IN_PROGRESS)
            serial = verified[1] if verified else None
            return coordinator.commit(group, caller, offsets, now, serial)

        def finish(outcome: dict[TopicPartition, Code] | RefusedError) -> None:
            if isinstance(outcome, RefusedError):
                done(CommitResult(dict.fromkeys(places, outcome.code) | unknown, outcome))
            else:
                done(CommitResult(dict.fromkeys(places, Code.NONE) | outcome | unknown, None))

        self._run(group, commit, [PendingOffsetKey if verified else OffsetKey], finish)

    def fetch_offsets(
        self, group: str, done: Reply[dict[TopicPartition, Offset]], caller: Caller | None = None
    ) -> None:
        """The offsets are no older than any commit that was acknowledged before this call."""
        self._run(group, lambda c, now: c.offsets(group, caller), [ProbeKey], done)

    def fetch_stable_offsets(
        self,
        group: str,
        done: Reply[dict[TopicPartition, Offset | None]],
        caller: Caller | None = None,
    ) -> None:
        """Like `fetch_offsets`, with None wherever an open transaction may change the offset."""
        self._run(group, lambda c, now: c.stable_offsets(group, caller), [ProbeKey], done)

    def delete_offsets(
        self, group: str, places: list[TopicPartition], done: Reply[dict[TopicPartition, Code]]
    ) -> None:
        def delete(coordinator: Coordinator, now: float) -> dict[TopicPartition, Code]:
            codes = dict.fromkeys(places, Code.NONE) | coordinator.delete_offsets(group, places)
            unknown = (place for place in places if self.partition_id(place) is None)
            return codes | dict.fromkeys(unknown, Code.UNKNOWN_TOPIC_OR_PARTITION)

        self._run(group, delete, [OffsetKey], done)

    # Administration.

    def describe(self, group: str, done: Reply[GroupDescription]) -> None:
        self._run(group, lambda c, now: c.describe(group), [], done)

    def describe_consumer_group(self, group: str, done: Reply[ConsumerGroupDescription]) -> None:
        self._run(group, lambda c, now: c.describe_consumer_group(group), [], done)

    def fetch_progress(self, group: str, done: Reply[GroupProgress | None]) -> None:
        """Its offsets are as new as those of `fetch_offsets`."""
        self._run(group, lambda c, now: c.progress(group), [ProbeKey], done)

    def progress_for_display(self, groups: Iterable[str]) -> list[GroupProgress]:
        """It writes nothing, so the offsets may be old. No consumer may resume from them.

        It leaves out the groups that are not loaded here.
        """
        runtimes = ((group, self.topic.runtime_for(group)) for group in groups)
        loaded = ((group, runtime and runtime.loaded) for group, runtime in runtimes)
        found = (machine.progress_for_display(group) for group, machine in loaded if machine)
        return [progress for progress in found if progress]

    def delete(self, group: str, done: Reply[None]) -> None:
        self._run(group, lambda c, now: c.delete(group), [GroupMetadataKey, OffsetKey], done)

    def list_here(self, done: Reply[list[GroupListing]]) -> None:
        """The groups that this node coordinates."""
        self.topic.list_here(lambda c, now: c.listings(), done)

    # Running requests.

    def _run(
        self, group: str, rule: Callable[[Coordinator, float], T], kinds: Kinds, done: Reply[T]
    ) -> None:
        if runtime := self._runtime(group, done):
            runtime.run_and_commit(rule, kinds, done)

    def _run_deferred(
        self, group: str, rule: Callable[[Coordinator, Ticket, float], None], done: Reply[Any]
    ) -> None:
        def finish(answer: object) -> None:
            done(RefusedError(answer) if isinstance(answer, Code) else answer)

        if runtime := self._runtime(group, done):
            runtime.run_deferred(rule, [ProbeKey, GroupMetadataKey], finish)

    def _runtime(self, group: str, done: Reply[Any]) -> CoordinatorRuntime[Coordinator] | None:
        """If this node is not the group's coordinator, this refuses the request."""
        runtime = self.topic.runtime_for(group)
        if runtime is None:
            done(RefusedError(Code.NOT_COORDINATOR))
        return runtime

    def partition_id(self, place: TopicPartition) -> int | None:
        topic = self._context.machine.state.topics.get(place.topic)
        if topic and 0 <= place.partition < len(topic.partition_ids):
            return topic.partition_ids[place.partition]
        return None


def _without_loading(done: Reply[T]) -> Reply[T]:
    """Kafka never answers a sync or a heartbeat with "loading", and clients do not expect it."""

    def finish(outcome: T | RefusedError) -> None:
        if isinstance(outcome, RefusedError) and outcome.code is Code.COORDINATOR_LOAD_IN_PROGRESS:
            outcome = RefusedError(Code.COORDINATOR_NOT_AVAILABLE)
        done(outcome)

    return finish
