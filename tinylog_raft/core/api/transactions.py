"""The requests of transactional producers, and the calls between nodes that they cause."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

from tinylog_raft.coordinators.groups.views import CommitResult
from tinylog_raft.coordinators.runtime import CoordinatorRuntime, Reply
from tinylog_raft.coordinators.transactions.coordinator import (
    Coordinator,
    Ending,
    Fate,
    LeaderEpochs,
)
from tinylog_raft.coordinators.transactions.stored import TransactionKey
from tinylog_raft.core.api import groups as groups_api
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.core.api.coordinator_calls import CoordinatorCalls
from tinylog_raft.core.api.groups import Groups
from tinylog_raft.core.api.hidden_transactions import HiddenTransactions
from tinylog_raft.core.api.internal_topic import InternalTopic
from tinylog_raft.core.api.marker_sender import MarkerSender
from tinylog_raft.core.api.partitions import Partitions
from tinylog_raft.core.api.transactional_offsets import TransactionalOffsets
from tinylog_raft.core.api.transactional_writes import TransactionalWrites
from tinylog_raft.core.calls import UNAVAILABLE, Calls, Done
from tinylog_raft.core.deferred import Deferred
from tinylog_raft.core.isolation import Isolation
from tinylog_raft.core.messages import (
    CallRequest,
    CallResult,
    EndEarlier,
    Resolve,
    Verify,
    WriteMarker,
)
from tinylog_raft.core.versions import Versions
from tinylog_raft.metadata.settings import is_internal
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Caller, Commit, RefusedError, TopicPartition
from tinylog_raft.protocol.transactions import (
    TOPIC,
    TRANSACTIONS_SINCE,
    Decision,
    OldConnectionError,
    Producer,
    Sender,
    TransactionDescription,
)
from tinylog_raft.records.markers import Serial
from tinylog_raft.replication.context import Context

T = TypeVar("T")
Rule = Callable[[Coordinator, float], T]

SETTINGS = groups_api.SETTINGS
_REVIEW_S = 1.0


class Transactions:
    """The entry point for every request that names a transactional id.

    Each method calls `done` once, with the result or a RefusedError. That may happen in the middle
    of a commit, so `done` must not call the core.
    """

    def __init__(
        self,
        context: Context,
        deferred: Deferred,
        cluster: ClusterView,
        partitions: Partitions,
        groups: Groups,
        versions: Versions,
        isolation: Isolation,
        rng: random.Random,
    ) -> None:
        self.topic = InternalTopic(
            TOPIC,
            SETTINGS,
            partial(Coordinator, lambda: context.wall_ms, self._epochs_of),
            lambda _: None,
            context,
            partitions,
            versions,
            isolation,
            rng,
            TRANSACTIONS_SINCE,
        )
        self.calls = Calls(context, deferred, self._serve)
        self.coordinator_calls = CoordinatorCalls(context, self.calls)
        self.writes = TransactionalWrites(context, partitions, self.coordinator_calls)
        partitions.admits_transactional = self.writes.admits
        self._offsets = TransactionalOffsets(context, groups, deferred, self.coordinator_calls)
        self._markers = MarkerSender(context, self.calls, self._is_coordinator, self._complete)
        self._hidden = HiddenTransactions(self.calls)
        self._partitions = partitions
        self._context = context
        self._deferred = deferred
        self._cluster = cluster
        self._groups = groups
        self._review_at = 0.0
        self.ended: Counter[bool] = Counter()  # By whether they were committed.

    # What the core tells it.

    def on_metadata(self) -> None:
        self.topic.reconcile()

    def tick(self) -> None:
        self.topic.tick()
        if not self.topic.partition_ids():
            return
        self.calls.give_up_on_lost()
        self._markers.tick()
        for runtime in self.topic.runtimes():
            if runtime.loaded and not all(map(self._markers.is_sending, runtime.loaded.endings())):
                self._finish_decided(runtime)
        if self._context.now >= self._review_at:
            self._review_at = self._context.now + _REVIEW_S
            self.writes.ask_about_open()
            self._offsets.ask_about_pending()
            if replicas := self._partitions.replicas:
                self._hidden.ask(list(replicas.leaders.values()), self.topic.partition_ids())

    def _finish_decided(self, runtime: CoordinatorRuntime[Coordinator]) -> None:
        """These were decided by an earlier coordinator, or by a timeout."""

        def send(endings: list[Ending] | RefusedError) -> None:
            for ending in endings if isinstance(endings, list) else ():
                self._deferred.add(self._send_markers, ending)

        runtime.run_and_commit(lambda machine, now: machine.endings(), [], send)

    def _send_markers(self, ending: Ending, waiter: Callable[[bool], None] | None = None) -> None:
        own = self._cluster.state.partitions[self.topic.partition_of(ending.transactional_id)]
        self._markers.send(ending, own.epoch, waiter)

    def _epochs_of(self, partition_id: int) -> LeaderEpochs:
        partition = self._cluster.state.partitions.get(partition_id)
        if partition is None:
            return LeaderEpochs()
        return LeaderEpochs(partition.epoch, partition.forced.epoch if partition.forced else 0)

    def _is_coordinator(self, name: str) -> bool:
        return self.topic.runtime_for(name) is not None

    def _complete(self, ending: Ending) -> None:
        self.ended[ending.decision.is_commit] += 1
        if runtime := self.topic.runtime_for(ending.transactional_id):
            runtime.run_now(lambda machine, now: machine.complete(ending), lambda _: None)

    # Producers' requests.

    def find_coordinator(self, name: str, done: Reply[NodeInfo]) -> None:
        self.topic.find_coordinator(name, done)

    def init(
        self, name: str, timeout_ms: int, expected: Producer | None, done: Reply[Producer]
    ) -> None:
        """It succeeds only once the id's last transaction has all its markers."""
        new_id = partial(self._new_producer_id, name)

        def finish(producer: Producer, is_complete: bool) -> None:
            done(producer if is_complete else RefusedError(Code.CONCURRENT_TRANSACTIONS))

        self._decide(
            name, lambda c, now: c.init(name, timeout_ms, expected, new_id, now), finish, done
        )

    def _new_producer_id(self, name: str) -> int:
        """The id's remainder is the number of its coordinator's partition.

        A batch does not carry its transactional id, so a leader could not otherwise ask about it.
        """
        ids = self.topic.partition_ids()
        index = ids.index(self.topic.partition_of(name))
        while (producer_id := self._cluster.new_producer_id()) % len(ids) != index:
            pass
        return producer_id

    def add_partitions(
        self,
        sender: Sender,
        places: Iterable[TopicPartition],
        done: Reply[dict[TopicPartition, Code]],
    ) -> None:
        """If any partition is unknown or internal, none is added.

        A marker in an internal topic would be a record that its coordinator cannot load.
        """
        ids = {place: self._groups.partition_id(place) for place in places}
        known = [partition_id for partition_id in ids.values() if partition_id is not None]
        refused = {place: Code.UNKNOWN_TOPIC_OR_PARTITION for place in ids if ids[place] is None}
        refused |= {at: Code.TOPIC_AUTHORIZATION_FAILED for at in ids if is_internal(at.topic)}
        if refused:
            done(dict.fromkeys(ids, Code.OPERATION_NOT_ATTEMPTED) | refused)
            return

        def add(machine: Coordinator, now: float) -> dict[TopicPartition, Code]:
            machine.add(sender, known, now)
            return dict.fromkeys(ids, Code.NONE)

        self._run(self.topic.runtime_for(sender.transactional_id), add, done)

    def add_offsets(self, sender: Sender, group: str, done: Reply[Serial]) -> None:
        topic = self._groups.topic

        def add(_: object = None) -> None:
            if not topic.partition_ids():
                done(RefusedError(Code.COORDINATOR_NOT_AVAILABLE))
                return
            runtime = self.topic.runtime_for(sender.transactional_id)
            self._run(runtime, lambda c, now: c.add(sender, [topic.partition_of(group)], now), done)

        if topic.partition_ids():
            add()
        else:
            topic.find_coordinator(group, partial(self._deferred.add, add))  # It creates the topic.

    def commit_offsets(
        self,
        sender: Sender,
        group: str,
        caller: Caller,
        commits: Mapping[TopicPartition, Commit],
        done: Callable[[CommitResult], None],
    ) -> None:
        """This request goes to the group's coordinator."""
        self._offsets.commit(sender, group, caller, commits, done)

    def end(self, sender: Sender, is_commit: bool, done: Reply[Producer]) -> None:
        """The answer waits a moment for the markers, so the producer can read what it wrote."""
        name = sender.transactional_id
        new_id = partial(self._new_producer_id, name)

        def end(machine: Coordinator, now: float) -> Producer:
            return machine.end(sender, is_commit, new_id, now)

        self._decide(name, end, lambda producer, _: done(producer), done)

    def _decide(
        self,
        name: str,
        rule: Rule[Producer],
        finish: Callable[[Producer, bool], None],
        refuse: Callable[[RefusedError], None],
    ) -> None:
        """No marker is sent before its decision is committed."""

        def on_committed(outcome: tuple[Producer, Ending | None] | RefusedError) -> None:
            if isinstance(outcome, RefusedError):
                refuse(outcome)
            elif outcome[1]:
                self._deferred.add(self._send_markers, outcome[1], partial(finish, outcome[0]))
            else:
                finish(outcome[0], True)

        runtime = self.topic.runtime_for(name)
        self._run(runtime, lambda c, now: (rule(c, now), c.ending(name)), on_committed)

    # Administration.

    def describe(self, name: str, done: Reply[TransactionDescription]) -> None:
        def find(machine: Coordinator, now: float) -> TransactionDescription:
            for description in machine.describe([name], now):
                return description
            raise RefusedError(Code.TRANSACTIONAL_ID_NOT_FOUND if name else Code.INVALID_REQUEST)

        self._run(self.topic.runtime_for(name), find, done)

    def list_here(self, done: Reply[list[TransactionDescription]]) -> None:
        """The ids that this node coordinates."""
        self.topic.list_here(lambda c, now: list(c.describe(c.names(), now)), done)

    # Calls from other nodes.

    def _serve(self, partition_id: int, request: CallRequest, done: Done) -> None:
        if isinstance(request, WriteMarker):
            if partition_id in self._groups.topic.partition_ids():
                self._offsets.write_marker(partition_id, request.decision, done)
            else:
                self.writes.write_marker(partition_id, request, done)
            return

        def finish(outcome: CallResult | RefusedError) -> None:
            if isinstance(outcome, CallResult):
                done(outcome)
            elif outcome.code is Code.NOT_COORDINATOR:  # The client has no coordinator to change.
                done(UNAVAILABLE)
            else:
                done(CallResult(outcome.code, outcome.reason))

        self._run(
            self.topic.runtime_at(partition_id), partial(_answer, request, self._markers), finish
        )

    def _run(
        self, runtime: CoordinatorRuntime[Coordinator] | None, rule: Rule[T], done: Reply[T]
    ) -> None:
        """A refusal ends most producers for good, so it too waits for a commit."""

        def run(machine: Coordinator, now: float) -> T | RefusedError:
            try:
                return rule(machine, now)
            except OldConnectionError:
                raise
            except RefusedError as refusal:
                machine.probe()
                return refusal.with_traceback(None)

        if runtime:
            runtime.run_and_commit(run, [TransactionKey], done)
        else:
            done(RefusedError(Code.NOT_COORDINATOR))


def _answer(
    request: Verify | Resolve | EndEarlier, markers: MarkerSender, machine: Coordinator, now: float
) -> CallResult:
    if isinstance(request, Verify):
        serial = machine.verify(request.sender, request.partition_id, now)
        if request.must_confirm:
            machine.probe()
        return CallResult(serial=serial)
    if isinstance(request, EndEarlier):
        endings = machine.end_earlier(request.partition_id, request.epoch, now)
        have_ended = all(markers.has_reached(each, request.partition_id) for each in endings)
        return CallResult(Code.NONE if have_ended else Code.CONCURRENT_TRANSACTIONS)
    fate = machine.resolve(request.producer, request.partition_id, request.is_in_doubt, now)
    if isinstance(fate, Decision):
        return CallResult(decision=fate)
    return CallResult(is_unknown=fate is Fate.UNKNOWN)
