"""An internal topic: creating it, finding a key's coordinator, and running this node's ones."""

import random
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from tinylog_raft.coordinators.runtime import (
    PATIENCE_S,
    UPGRADE_FIRST,
    CoordinatorRuntime,
    M,
    Reply,
)
from tinylog_raft.core.api.internal_log import InternalLog, RuntimeHost
from tinylog_raft.core.api.partitions import Partitions
from tinylog_raft.core.isolation import Isolation
from tinylog_raft.core.versions import Versions
from tinylog_raft.errors import ConflictError, TinylogError
from tinylog_raft.metadata.commands import CreateTopic
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import RefusedError
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.replication.context import Context

T = TypeVar("T")


class InternalTopic(Generic[M]):
    """Keeps a `CoordinatorRuntime` for each partition of one internal topic that this node leads.

    A key, such as a group's name, hashes to a partition, whose leader is the key's coordinator.
    The topic is created when a client first looks for a coordinator.
    """

    def __init__(
        self,
        name: str,
        settings: Settings,
        new_machine: Callable[[], M],
        catch_up: Callable[[M], None],
        context: Context,
        partitions: Partitions,
        versions: Versions,
        isolation: Isolation,
        rng: random.Random,
        since: int = 1,
    ) -> None:
        """`since` is the peer protocol that every member must speak before it is created."""
        self._since = since
        self._versions = versions
        self._name = name
        self._settings = settings
        self._new_machine = new_machine
        self._catch_up = catch_up
        self._context = context
        self._partitions = partitions
        self._isolation = isolation
        self._rng = rng
        self._host = RuntimeHost(context, versions)
        self._runtimes: dict[int, CoordinatorRuntime[M]] = {}  # By partition id. None is closed.
        self._waits: dict[Callable[[], bool], Callable[[bool], None]] = {}  # By their conditions.
        self._listers: deque[Callable[[], None]] = deque()  # The first has just run.
        self._is_creating = False
        self._creation_refusal: TinylogError | None = None

    # What the core tells it.

    def reconcile(self) -> None:
        """Start and close runtimes to match the leaderships, and end the waits that are over."""
        for partition_id in self.partition_ids():
            self._runtime(partition_id)
        for is_over in [is_over for is_over in self._waits if is_over()]:
            self._waits.pop(is_over)(True)

    def tick(self) -> None:
        self.reconcile()
        for runtime in self._runtimes.values():
            runtime.tick()

    # This node's runtimes.

    def runtime_for(self, key: str) -> CoordinatorRuntime[M] | None:
        """None unless this node is the key's coordinator."""
        return self._runtime(self.partition_of(key)) if self.partition_ids() else None

    def runtime_at(self, partition_id: int) -> CoordinatorRuntime[M] | None:
        return self._runtime(partition_id) if partition_id in self.partition_ids() else None

    def runtimes(self) -> list[CoordinatorRuntime[M]]:
        return [runtime for runtime in map(self._runtime, self.partition_ids()) if runtime]

    def running(self) -> list[CoordinatorRuntime[M]]:
        """Like `runtimes`, but it starts and closes none, so it can be called outside a step."""
        return list(self._runtimes.values())

    def awaits_a_runtime(self) -> bool:
        """Whether the metadata has this node lead a partition that it does not serve yet."""
        context = self._context
        return any(
            context.machine.state.partitions[key].leader == context.me and not self._runtime(key)
            for key in self.partition_ids()
        )

    def _runtime(self, partition_id: int) -> CoordinatorRuntime[M] | None:
        is_cut_off = self._context.is_cut_off  # It would keep the members from a new coordinator.
        if runtime := self._runtimes.get(partition_id):
            if runtime.log.is_current and not is_cut_off:
                return runtime
            self._runtimes.pop(partition_id).close()
        replicas = None if is_cut_off else self._partitions.replicas
        if leader := replicas.leaders.get(partition_id) if replicas else None:
            log = InternalLog(self._partitions, leader)
            runtime = CoordinatorRuntime(log, self._host, self._new_machine, self._catch_up)
            self._runtimes[partition_id] = runtime
        return self._runtimes.get(partition_id)

    # Finding coordinators.

    def find_coordinator(self, key: str, done: Reply[NodeInfo]) -> None:
        def find() -> NodeInfo | None:
            return self._live_leader(self.partition_of(key)) if self.partition_ids() else None

        def answer(_: bool) -> None:
            reason = str(self._creation_refusal or "")
            done(find() or RefusedError(Code.COORDINATOR_NOT_AVAILABLE, reason))

        if self._partitions.replicas and not self.partition_ids():
            self._create()
        self._wait(lambda: find() is not None, answer)

    def list_here(self, rule: Callable[[M, float], list[T]], done: Reply[list[T]]) -> None:
        """Join the lists that `rule` gives for each partition that this node leads.

        It is refused while any partition has no leader, since the answers of all nodes together
        would pass for complete.
        """
        # Clients retry after this code, and take NOT_COORDINATOR as final.
        refusal = RefusedError(Code.COORDINATOR_LOAD_IN_PROGRESS)
        answers: dict[int, list[T] | RefusedError] = {}

        def collect(count: int, number: int, answer: list[T] | RefusedError) -> None:
            answers[number] = answer
            if len(answers) == count:
                parts = [part for _, part in sorted(answers.items()) if isinstance(part, list)]
                done([each for part in parts for each in part] if len(parts) == count else refusal)

        def ask(all_are_led: bool) -> None:
            runtimes = self.runtimes()
            is_complete = all_are_led and not self.awaits_a_runtime()
            if not (is_complete and runtimes):
                done([] if is_complete else refusal)
                return
            for number, runtime in enumerate(runtimes):
                reply = partial(collect, len(runtimes), number)
                runtime.run_and_commit(rule, [], reply)

        self.wait_for_all_coordinators(ask)

    def wait_for_all_coordinators(self, done: Callable[[bool], None]) -> None:
        """Tell `done` whether every partition has a live leader, after a short wait for that."""

        def all_are_led() -> bool:
            leaders = map(self._live_leader, self.partition_ids())
            return self._partitions.replicas is not None and all(leaders)

        def in_turn(are_led: bool) -> None:
            self._listers.append(partial(done, are_led))
            if len(self._listers) == 1:
                self._next_lister()

        self._wait(all_are_led, in_turn)

    def _next_lister(self) -> None:
        """Each lists every key, so only one runs in a step, however many waited together."""

        def go_on() -> None:
            self._listers.popleft()
            if self._listers:
                self._next_lister()

        self._listers[0]()
        self._host.soon(go_on)

    def _wait(self, is_over: Callable[[], bool], done: Callable[[bool], None]) -> None:
        def expire(_: float) -> None:
            if waiting := self._waits.pop(is_over, None):
                waiting(is_over())

        if is_over():
            done(True)
        else:
            self._waits[is_over] = done
            self._context.effects.after(PATIENCE_S, expire)

    def partition_ids(self) -> tuple[int, ...]:
        topic = self._context.machine.state.topics.get(self._name)
        return topic.partition_ids if topic else ()

    def partition_of(self, key: str) -> int:
        partition_ids = self.partition_ids()
        return partition_ids[partition_for_key(key.encode(), len(partition_ids))]

    def _live_leader(self, partition_id: int) -> NodeInfo | None:
        context, state = self._context, self._context.machine.state
        node, _ = self._isolation.leader_of(state.partitions[partition_id])
        member = state.members.get(node or 0)
        if not (member and self._partitions.replicas) or (
            node == context.me and context.is_cut_off
        ):
            return None
        return None if context.liveness.is_gone(member, context.now) else member

    def _create(self) -> None:
        def done(refusal: TinylogError | None) -> None:
            self._is_creating, self._creation_refusal = False, refusal

        if not self._versions.allows(self._since):
            done(ConflictError(UPGRADE_FIRST))
        elif not self._is_creating:
            self._is_creating = True
            command = CreateTopic(self._name, self._rng.randbytes(16), self._settings)
            self._context.requests.add(command, done)
