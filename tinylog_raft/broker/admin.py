"""Administering topics and members, from any node."""

import asyncio
import contextlib
import itertools
import logging
import uuid
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from tinylog_raft.broker.broker import Broker
from tinylog_raft.core.api import recovery_plan
from tinylog_raft.core.api.partitions import check_not_internal
from tinylog_raft.core.api.recovery_plan import Step
from tinylog_raft.core.core import TICK_S
from tinylog_raft.core.messages import Inspect, Inspection
from tinylog_raft.errors import (
    ConflictError,
    InvalidAssignmentError,
    TinylogError,
    UnavailableError,
    UnknownOutcomeError,
)
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.liveness import SILENCE_S
from tinylog_raft.metadata.setting_text import (
    Change,
    Given,
    parse_cluster_settings,
    parse_settings,
    show_settings,
)
from tinylog_raft.metadata.settings import (
    Settings,
    availability_warning,
    check_topic_name,
    is_internal,
)
from tinylog_raft.metadata.state import NodeId, Nodes, Partition, Topic
from tinylog_raft.replication.messages import GiveUp, ReplicaReport

logger = logging.getLogger(__name__)

_CONTROLLER_WAIT_S = 3.0
_COMMIT_WAIT_S = 10.0
_ANSWER_WAIT_S = 1.0
_TEXTS_SINCE = commands.PROTOCOLS[commands.Configure]
_COMMANDS_AT_ONCE = 250
_ROLL_CALL_S = 0.04
_RECOVERY_WAIT_S = 5.0
_PROGRESS_WAIT_S = 0.3
_FAILOVER_WAIT_S = 0.5
_FAILOVER_POLL_S = 0.005

_Reports = dict[int, dict[NodeId, ReplicaReport]]


class NewTopic(NamedTuple):
    topic: Topic  # It has no partition ids.
    replicas: int
    min_isr: int


class ClusterAdmin:
    """Turns an operator's request into a metadata command, and waits until it is applied.

    It also asks the other nodes about their replicas, for the requests that describe them.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._core = core = broker.core
        self._numbers = itertools.count(1)
        self._asked: dict[tuple[NodeId, int], asyncio.Future[Inspection]] = {}
        core.on_inspection = self._on_inspection

    @property
    def applied_index(self) -> int:
        """It rises whenever this node's metadata changes."""
        return self._core.metadata_log.applied_index

    def list_topics(self) -> list[dict[str, object]]:
        state = self._core.state
        return [
            {
                "name": name,
                "partitions": len(topic.partition_ids),
                "replicas": len(state.partitions[topic.partition_ids[0]].replicas),
                "commit": topic.settings.commit,
            }
            for name, topic in sorted(state.topics.items())
            if not is_internal(name)
        ]

    async def create_topic(
        self, name: str, given: Given, *, chosen: tuple[Nodes, ...] = (), dry_run: bool = False
    ) -> NewTopic:
        """`chosen` has the replicas of each partition, unless the cluster is to choose them."""
        check_topic_name(name)
        change = await self._parse(name, given, (), exists=False)
        settings = self._core.state.settings_for(name, change.fields)
        topic = Topic(name, uuid.uuid4().bytes, settings, (), change.kept_texts)
        command = commands.creation(name, topic.uuid, settings, topic.texts)
        if chosen:
            command = commands.CreateAssigned(name, topic.uuid, settings, topic.texts, chosen)
            _check_size(command)
        if dry_run:
            machine = self._core.context.machine
            return NewTopic(topic, *machine.check_new_topic(name, settings, chosen))
        await self.change(command)
        state = self._core.state
        if name not in state.topics:
            raise ConflictError(f"the topic {name!r} was created, and has been deleted since")
        if warning := self._warning(name):
            logger.warning(warning)
        first = state.partitions[state.topics[name].partition_ids[0]]
        return NewTopic(topic, len(first.replicas), first.min_isr)

    async def add_partitions(
        self, name: str, count: int, chosen: tuple[Nodes, ...], *, dry_run: bool = False
    ) -> None:
        """Grow a topic to `count` partitions. `chosen` has the replicas of each new one."""
        check_not_internal(name)
        fields = (await self._parse(name, {"partitions": count}, (), exists=True)).fields
        topic = self._core.state.topic(name)
        command = commands.AddAssigned(name, topic.uuid, fields, chosen)
        _check_size(command)
        if dry_run:
            self._core.context.machine.check_altered_topic(topic, fields, chosen)
        else:
            await self.change(command)

    async def alter_topic(
        self, name: str, given: Given, *, reset: Iterable[str] = (), dry_run: bool = False
    ) -> None:
        """The settings named in `reset`, and not given, return to the cluster's defaults."""
        check_not_internal(name)
        fields, texts, _ = await self._parse(name, given, list(reset), exists=True)
        topic = self._core.state.topic(name)
        if dry_run:
            self._core.context.machine.check_altered_topic(topic, fields)
        elif self._core.versions.allows(_TEXTS_SINCE):
            await self.change(commands.Configure(name, topic.uuid, fields, texts))
        else:
            await self.change(commands.alteration(topic, fields, texts))

    async def _parse(self, name: str, given: Given, reset: Sequence[str], exists: bool) -> Change:
        """Parse a topic's settings, with the defaults that the cluster has for such a topic."""
        parse_settings(given, Settings(), reset)  # Bad input is refused even with no controller.
        await self._wait_for_controller()
        await self._wait_for_versions(_TEXTS_SINCE)
        state = self._core.state
        change = parse_settings(given, state.settings.applying_to(name).topic, reset)
        if "min_isr" in change.resets:
            # Its default depends on the topic's replicas and its commit mode.
            others = (asdict(state.topic(name).settings) if exists else {}) | change.fields
            del others["min_isr"]
            change.fields["min_isr"] = state.settings_for(name, others).min_isr
        # An older node cannot keep how a value was written, which is no reason to refuse the value.
        return change if self._core.versions.allows(_TEXTS_SINCE) else change.with_hints_only()

    def _warning(self, name: str) -> str | None:
        state = self._core.state
        partition = state.partitions[state.topic(name).partition_ids[0]]
        replicas = len(partition.target or partition.replicas)
        return availability_warning(name, replicas, partition.min_isr)

    def describe_defaults(self) -> dict[str, object]:
        settings = self._core.state.settings
        return show_settings(settings.fields, settings.texts)

    async def alter_defaults(
        self, given: Given, *, reset: Iterable[str] = (), dry_run: bool = False
    ) -> None:
        change = parse_cluster_settings(given, reset)
        command = commands.ConfigureCluster(change.fields, change.texts)
        if dry_run:
            self._core.context.machine.check_cluster_settings(command)
        else:
            await self.change(command)

    async def delete_topic(self, name: str, topic_id: bytes | None = None) -> None:
        check_not_internal(name)
        await self._wait_for_controller()
        keeps_epoch = self._core.versions.allows(commands.PROTOCOLS[commands.DeleteKeepingEpoch])
        kind = commands.DeleteKeepingEpoch if keeps_epoch else commands.DeleteTopic
        await self.change(kind(name, topic_id or self._core.state.topic(name).uuid))

    async def remove_node(self, node: NodeId, accept_loss: bool) -> None:
        """Returns once the node is leaving."""
        await self._wait_for_controller()
        await self.roll_call()
        core, context = self._core, self._core.context
        # A node that has only just died still counts as up, or is in the middle of a failover.
        for _ in range(round(_CONTROLLER_WAIT_S / TICK_S)):
            dead = {
                key
                for key, member in core.state.members.items()
                if not context.liveness.is_alive(member, context.now)
            }
            is_led = all(partition.leader for partition in core.state.partitions.values())
            if not any(map(core.state.is_up, dead)) and (is_led or accept_loss):
                break
            await asyncio.sleep(TICK_S)
        await self.change(commands.Leave(node, accept_loss))

    async def moves(self) -> list[dict[str, object]]:
        moving = [p for p in self._core.state.partitions.values() if p.target]
        answers = await self.inspect((p.id for p in moving), _PROGRESS_WAIT_S) if moving else {}
        reports = _by_partition(answers)
        return [_progress(partition, reports.get(partition.id, {})) for partition in moving]

    async def delete_records(self, name: str, index: int, before: int | None) -> int:
        """Delete up to `before`, or all committed records, on the leader. Returns the log start."""
        trim = self._broker.query(self._broker.partitions.plan_trim, name, index, before)
        if isinstance(trim, int):
            return trim
        await self._agree(trim)
        return trim.offset

    async def describe_topic(self, name: str) -> dict[str, object]:
        reports = await self._reports(name)
        topic = self._core.state.topic(name)
        partitions = self._core.state.partitions_of(topic)
        fields = asdict(topic.settings) | {"min_isr": partitions[0].min_isr}
        return {
            "name": name,
            "config": show_settings(fields, topic.texts),
            "warning": self._warning(name),
            "partitions": [_describe(p, reports.get(p.id, {})) for p in partitions],
        }

    async def plan_recovery(self, name: str) -> dict[Step, commands.Appoint | GiveUp]:
        reports = await self._reports(name)
        partitions = self._core.state.partitions_of(self._core.state.topic(name))
        plans = (recovery_plan.plan(p, reports.get(p.id, {})) for p in partitions)
        return dict(itertools.chain.from_iterable(plans))

    async def recover(self, name: str, steps: list[Step]) -> None:
        possible = await self.plan_recovery(name)
        if not all(step in possible for step in steps):
            raise ConflictError(f"{name!r} has changed since that plan was made; look again")
        for step in steps:
            action = possible[step]
            if isinstance(action, commands.Appoint):
                await self.change(action)
            elif self._broker.has_ended:
                break
            elif step.node == self._core.context.me:
                self._broker.step(self._core.receive, step.node, action)
            else:
                self._broker.send(step.node, action)
        # A replica gives offsets up in the background, since that takes several syncs.
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _RECOVERY_WAIT_S
        while set(steps) & set(await self.plan_recovery(name)):
            if loop.time() > deadline or self._broker.has_ended:
                doubt = f"the leader has not confirmed it; look at {name!r} again"
                raise UnknownOutcomeError(doubt)
            await asyncio.sleep(TICK_S)

    async def wait_out_failover(self) -> None:
        """Delay a metadata request briefly while a new leader is about to be elected."""
        await self.roll_call()  # The client may have noticed a dead node before this node has.
        cluster = self._core.cluster
        is_failing_over = cluster.watch_failover()
        for _ in range(round(_FAILOVER_WAIT_S / _FAILOVER_POLL_S)):
            if not is_failing_over():
                return
            await asyncio.sleep(_FAILOVER_POLL_S)
        cluster.give_up_on_failover()

    async def _wait_for_controller(self) -> None:
        core = self._core
        for _ in range(round(_CONTROLLER_WAIT_S / TICK_S)):
            if core.replicas and core.metadata_log.raft.leader is not None:
                return
            await asyncio.sleep(TICK_S)
        raise UnavailableError(
            "the cluster has no controller, since too few nodes are up; see `tinylog status`"
        )

    async def _wait_for_versions(self, protocol: int) -> None:
        for _ in range(round(SILENCE_S / TICK_S)):
            if not self._core.versions.unheard(protocol):
                break
            await asyncio.sleep(TICK_S)  # This node has only just started.

    async def change(self, command: commands.Command) -> None:
        """Returns once the command is applied here, and on the other nodes that answer soon."""
        await self._agree(command)
        await self.spread(self._core.metadata_log.applied_index)

    async def change_all(self, changes: Sequence[commands.Command]) -> list[TinylogError | None]:
        """Like `change`, for commands that may share entries. Returns each one's refusal."""

        async def attempt(command: commands.Command) -> TinylogError | None:
            try:
                await self._agree(command)
            except TinylogError as refusal:
                return refusal
            return None

        outcomes: list[TinylogError | None] = []
        while some := changes[len(outcomes) : len(outcomes) + _COMMANDS_AT_ONCE]:
            outcomes += await asyncio.gather(*map(attempt, some))
            if isinstance(outcomes[-1], UnavailableError | UnknownOutcomeError):
                untried = UnavailableError("the cluster takes no changes now; see `tinylog status`")
                outcomes += [untried] * (len(changes) - len(outcomes))
        if None in outcomes:
            await self.spread(self.applied_index)
        return outcomes

    async def _agree(self, command: commands.Command) -> None:
        await self._wait_for_controller()
        await self._wait_for_versions(commands.protocol_of(command))
        try:
            async with asyncio.timeout(_COMMIT_WAIT_S):
                await self._broker.wait(lambda done: self._core.cluster.submit(command, done))
        except TimeoutError:
            raise UnknownOutcomeError(
                "the cluster did not agree in time, and may still do so; see `tinylog status`"
            ) from None

    async def spread(self, index: int) -> None:
        """Give the other nodes a moment to apply it, since the caller may go to one next."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_WAIT_S):
                while any(a.applied_index < index for a in (await self.inspect([])).values()):
                    await asyncio.sleep(0.002)

    async def _reports(self, name: str) -> _Reports:
        return await self.reports(self._core.cluster.topic(name).partition_ids)

    async def reports(self, partition_ids: Iterable[int]) -> _Reports:
        return _by_partition(await self.inspect(partition_ids))

    async def roll_call(self) -> None:
        """Returns once the other nodes have answered, or a dead one has had time to be noticed."""
        await self.inspect([], _ROLL_CALL_S)

    async def inspect(
        self,
        partition_ids: Iterable[int],
        wait_s: float = _ANSWER_WAIT_S,
        with_matches: bool = False,
    ) -> dict[NodeId, Inspection]:
        """What each node that answers in time says of its replicas."""
        core, context = self._core, self._core.context
        request = Inspect(next(self._numbers), list(partition_ids), with_matches)
        asked: dict[NodeId, asyncio.Future[Inspection]] = {}
        for node, member in core.state.members.items():
            if node != context.me and context.liveness.is_alive(member, context.now):
                asked[node] = self._asked[node, request.number] = asyncio.Future()
                self._broker.send(node, request)
        try:
            if asked:
                await asyncio.wait(asked.values(), timeout=wait_s)
        finally:
            for node in asked:
                self._asked.pop((node, request.number), None)
        answers = {node: future.result() for node, future in asked.items() if future.done()}
        return answers | {context.me: core.inspect(request)}

    def _on_inspection(self, node: NodeId, answer: Inspection) -> None:
        if future := self._asked.pop((node, answer.number), None):
            future.set_result(answer)


def _check_size(command: commands.CreateAssigned | commands.AddAssigned) -> None:
    if not commands.first_entry_of([command]):
        raise InvalidAssignmentError("that is too many replicas at once; add partitions in steps")


def _by_partition(answers: dict[NodeId, Inspection]) -> _Reports:
    reports: _Reports = {}
    for node, answer in sorted(answers.items()):
        for report in answer.replicas:
            reports.setdefault(report.partition_id, {})[node] = report
    return reports


def _progress(partition: Partition, reports: dict[NodeId, ReplicaReport]) -> dict[str, object]:
    start = partition.log_start
    ends = {node: max(report.end.offset - start, 0) for node, report in reports.items()}
    total = max(ends.values(), default=0)
    return {
        "topic": partition.topic,
        "partition": partition.index,
        "source": partition.former or partition.replicas,
        "target": partition.target,
        "copied": min((ends.get(node, 0) for node in partition.learners), default=total),
        "total": total,
    }


def _describe(partition: Partition, reports: dict[NodeId, ReplicaReport]) -> dict[str, object]:
    report = reports.get(partition.leader or 0)
    return {
        "partition": partition.index,
        "leader": partition.leader,
        "epoch": partition.epoch,
        "replicas": partition.replicas,
        "isr": partition.isr,
        "elr": partition.elr,
        "suspects": partition.suspects,
        "pinned": bool(partition.pinned),
        "requested": partition.requested,
        "log_start": report.log_start if report else None,
        "high_watermark": report.high_watermark.offset if report else None,
        "last_stable": report.stable_end if report else None,
        "possible_loss": partition.forced._asdict() if partition.forced else None,
    }
