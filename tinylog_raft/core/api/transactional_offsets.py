"""A group coordinator's part in transactions: it takes their offsets, and ends them as told."""

from collections.abc import Callable, Mapping
from functools import partial

from tinylog_raft.coordinators.groups.coordinator import Coordinator
from tinylog_raft.coordinators.groups.stored import OffsetKey, PendingOffsetKey, ProbeKey
from tinylog_raft.coordinators.groups.views import CommitResult
from tinylog_raft.coordinators.runtime import CoordinatorRuntime
from tinylog_raft.core.api.coordinator_calls import ASK_EVERY_S, CoordinatorCalls
from tinylog_raft.core.api.groups import Groups
from tinylog_raft.core.calls import UNAVAILABLE, Done
from tinylog_raft.core.deferred import Deferred
from tinylog_raft.core.messages import CallResult, Verify
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Caller, Commit, RefusedError, TopicPartition
from tinylog_raft.protocol.transactions import Decision, Producer, Sender
from tinylog_raft.records.markers import Serial
from tinylog_raft.replication.context import Context

# Clients know these two as answers to TxnOffsetCommit, and not the codes that they stand for.
_CODES = {
    Code.PRODUCER_FENCED: Code.INVALID_PRODUCER_EPOCH,
    Code.CONCURRENT_TRANSACTIONS: Code.COORDINATOR_LOAD_IN_PROGRESS,
}


class TransactionalOffsets:
    """A transaction includes the group's partition of `__groups`, but writes no marker batch there.

    The marker is a request to the state machine, which turns pending offsets into committed ones.
    """

    def __init__(
        self, context: Context, groups: Groups, deferred: Deferred, coordinator: CoordinatorCalls
    ) -> None:
        self._context = context
        self._groups = groups
        self._deferred = deferred
        self._coordinator = coordinator
        self._asked_at: dict[tuple[int, Serial], float] = {}

    def commit(
        self,
        sender: Sender,
        group: str,
        caller: Caller,
        commits: Mapping[TopicPartition, Commit],
        done: Callable[[CommitResult], None],
    ) -> None:
        def refuse(refusal: RefusedError) -> None:
            done(CommitResult(dict.fromkeys(commits, refusal.code), refusal))

        def verify(machine: Coordinator | RefusedError) -> None:
            if isinstance(machine, RefusedError):
                refuse(machine)
            else:
                # The markers from before this state was loaded are not known here, so the answer
                # must not come from a replaced coordinator.
                request = Verify(sender, self._groups.topic.partition_of(group), must_confirm=True)
                self._coordinator.verify(request, partial(add, machine))

        def add(machine: Coordinator, result: CallResult) -> None:
            if not result.serial:
                code = Code(result.code)
                refuse(RefusedError(_CODES.get(code, code), result.reason))
                return
            try:
                machine.pending.check_connection(sender, result.serial)
            except RefusedError as refusal:
                refuse(refusal.with_traceback(None))
            else:
                self._groups.commit_offsets(group, caller, commits, done, (machine, result.serial))

        if runtime := self._groups.topic.runtime_for(group):
            runtime.run_now(lambda machine, now: machine, partial(self._deferred.add, verify))
        else:
            refuse(RefusedError(Code.NOT_COORDINATOR))

    def write_marker(self, partition_id: int, decision: Decision, done: Done) -> None:
        def finish(outcome: RefusedError | None) -> None:
            done(UNAVAILABLE if outcome else CallResult())

        if runtime := self._groups.topic.runtime_at(partition_id):
            _run(runtime, lambda machine: machine.end_transaction(decision), finish)
        else:
            done(UNAVAILABLE)

    def ask_about_pending(self) -> None:
        """Ask about each transaction whose offsets stay pending, in case its marker is lost."""
        topic, now, asked_at = self._groups.topic, self._context.now, self._asked_at
        self._asked_at = {}
        for partition_id in topic.partition_ids():
            runtime = topic.runtime_at(partition_id)
            if not (runtime and runtime.loaded):
                continue
            for serial in runtime.loaded.pending.serials():
                last = asked_at.get((partition_id, serial), now)
                if now - last >= ASK_EVERY_S:
                    last, end = now, partial(self._end_as_told, runtime, serial)
                    self._coordinator.resolve(Producer(*serial[:2]), partition_id, False, end)
                self._asked_at[partition_id, serial] = last

    def _end_as_told(
        self, runtime: CoordinatorRuntime[Coordinator], serial: Serial, decision: Decision | None
    ) -> None:
        def end(machine: Coordinator) -> None:
            if serial not in machine.pending.serials():
                return
            if decision and decision.serial == serial:
                machine.end_transaction(decision)
            else:
                machine.end_transaction(Decision(serial, is_commit=False, raises_epoch=False))
                self._coordinator.report_loss(runtime.log.name, serial.producer_id)

        if runtime.loaded:
            _run(runtime, end, lambda _: None)


def _run(
    runtime: CoordinatorRuntime[Coordinator],
    rule: Callable[[Coordinator], None],
    done: Callable[[RefusedError | None], None],
) -> None:
    kinds = ProbeKey, OffsetKey, PendingOffsetKey
    runtime.run_and_commit(lambda machine, now: rule(machine), kinds, done)
