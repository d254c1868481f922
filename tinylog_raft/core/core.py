"""The rules of one node, joined into one object that does no I/O of its own."""

import logging
import random
from collections.abc import Callable, Mapping

from tinylog_raft.core import reports
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.core.api.groups import Groups
from tinylog_raft.core.api.partitions import Partitions
from tinylog_raft.core.api.transactions import Transactions
from tinylog_raft.core.deferred import Deferred
from tinylog_raft.core.disk_check import DiskCheck
from tinylog_raft.core.events import Events
from tinylog_raft.core.host import Host
from tinylog_raft.core.isolation import Isolation
from tinylog_raft.core.messages import (
    Call,
    CallAnswer,
    Heartbeat,
    Inspect,
    Inspection,
    PeerMessage,
    Propose,
)
from tinylog_raft.core.metadata_log import MetadataLog
from tinylog_raft.core.reconciler import Reconciler
from tinylog_raft.core.shutdown import ControlledShutdown
from tinylog_raft.core.versions import Versions
from tinylog_raft.metadata.commands import Describe, protocol_of
from tinylog_raft.metadata.controller import Controller
from tinylog_raft.metadata.elections import LogEndReport
from tinylog_raft.metadata.liveness import HEARTBEAT_S, Liveness
from tinylog_raft.metadata.machine import MetadataStateMachine
from tinylog_raft.metadata.requests import Requests
from tinylog_raft.metadata.state import ClusterState, NodeId, NodeState
from tinylog_raft.replication.cleaner import Cleaner
from tinylog_raft.replication.context import Context, NodeSettings
from tinylog_raft.replication.messages import (
    Copy,
    GiveUp,
    LogEndReports,
    Message,
    ReplicaFetchRequest,
    ReplicaFetchResponse,
    SessionLost,
    WantCopy,
)
from tinylog_raft.replication.repair import Repair
from tinylog_raft.replication.replicas import Replicas
from tinylog_raft.replication.rules import RULES
from tinylog_raft.storage.store import LogStore

logger = logging.getLogger(__name__)

TICK_S = 0.05
# A node that was itself stalled must not conclude that everyone else was silent.
_TICK_MAX_S = 0.2


class Core:
    """One node as a deterministic state machine. It acts on the world only through its `Host`.

    Its inputs are peers' messages, ticks, finished disk work, and calls to the client API
    (`partitions`, `groups`, `transactions` and `cluster`). One step of the host gives it any number
    of inputs and then calls `flush`, so that what they caused leaves in few messages and syncs.
    """

    def __init__(
        self,
        me: NodeId,
        address: str,
        raft_rows: Mapping[bytes, bytes],
        store: LogStore,
        host: Host,
        rng: random.Random,
        settings: NodeSettings,
    ) -> None:
        self.context = Context(
            me, host, MetadataStateMachine(RULES), Liveness(me), Requests(), settings
        )
        self.versions = Versions(self.context)
        self.metadata_log = MetadataLog(
            self.context, host, store, self.versions, address, raft_rows, rng
        )
        self._isolation = Isolation(self.context, self.metadata_log.raft)
        self._deferred = Deferred()
        self.partitions = Partitions(self.context, self._deferred)
        self.cluster = ClusterView(
            self.context, self.metadata_log.raft, self.partitions, self.versions, self._isolation
        )
        self.groups = Groups(
            self.context, self.partitions, self.versions, self._isolation, self.cluster.access, rng
        )
        self.transactions = Transactions(
            self.context,
            self._deferred,
            self.cluster,
            self.partitions,
            self.groups,
            self.versions,
            self._isolation,
            rng,
        )
        self.replicas: Replicas | None = None  # None until this start is registered.
        self.troubles: dict[NodeId, list[str]] = {}
        self.held_back: dict[NodeId, tuple[tuple[int, int], ...]] = {}  # As in `Heartbeat`.
        self.on_inspection: Callable[[NodeId, Inspection], None] | None = None
        self.shutdown: ControlledShutdown | None = None
        self.is_removed = False
        self.events = Events(self.context)
        self._reconciler = Reconciler(self.context, self.metadata_log, self.versions)
        self._disk_check = DiskCheck(self.context, self.metadata_log)
        self._host = host
        self._store = store
        self._repair: Repair | None = None
        self._cleaner: Cleaner | None = None
        self._controller = Controller(self.context.machine, self.context.liveness)
        self._heartbeat_at = 0.0
        self._seen_index = 0
        self._seen_controller: NodeId | None = None
        self._seen_states: dict[NodeId, NodeState] = {}
        self._has_metadata_work = True  # While it is False, `flush` skips Raft and the controller.

    @property
    def state(self) -> ClusterState:
        return self.context.machine.state

    def receive(self, sender: NodeId, message: PeerMessage) -> None:
        replicas = self.replicas
        if not self._is_peer(sender):
            # Raft's messages pass: the controller may have joined without this node knowing yet.
            if not (isinstance(message, Message) or self.state.was_removed(sender)):
                self._receive_other(sender, message)
        elif type(message) is ReplicaFetchRequest:
            if replicas:
                replicas.on_fetch(sender, message)
        elif type(message) is ReplicaFetchResponse:
            if replicas:
                replicas.on_fetched(sender, message)
        elif isinstance(message, Call | CallAnswer):
            self.transactions.calls.receive(sender, message)
        else:
            self._receive_other(sender, message)

    def _is_peer(self, node: NodeId) -> bool:
        if self.metadata_log.applied_index != self._seen_index:
            self._on_applied()
        member = self.context.machine.state.members.get(node)
        return member is not None and not member.lost

    def _receive_other(self, sender: NodeId, message: PeerMessage) -> None:
        context = self.context
        self._has_metadata_work = True
        match message:
            case Heartbeat():
                context.liveness.heard(sender, message.incarnation, context.now)
                self._isolation.on_heartbeat(sender, message)
                self.metadata_log.on_heartbeat(sender, message, self._disk_check.others_are_quick)
                self.troubles[sender] = message.troubles
                self.held_back[sender] = message.held_back
                self.versions.heard(sender, message.protocol)
            case Propose():
                self.metadata_log.on_propose(sender, message.entry)
            case LogEndReports():
                self._on_log_ends(sender, message.reports)
            case Inspect():
                self._host.send(sender, self.inspect(message))
            case Inspection() if self.on_inspection:
                self.on_inspection(sender, message)
            case SessionLost() if self.replicas:
                self.replicas.on_session_lost(sender, message)
            case WantCopy() | Copy() | GiveUp() if self._repair:
                self._repair.on_message(sender, message)
            case _ if not isinstance(message, Message):
                self.metadata_log.raft.receive(sender, message, context.now)

    def inspect(self, request: Inspect) -> Inspection:
        found = reports.replicas(self.context, self.replicas, request.partition_ids)
        matches = (
            reports.matches(self.replicas, request.partition_ids) if request.with_matches else {}
        )
        return Inspection(request.number, self.metadata_log.applied_index, found, matches)

    def on_refused(self, node: NodeId) -> None:
        """The node's port refused a connection, so its process is most likely gone."""
        if not self._is_peer(node):
            return
        context, member = self.context, self.state.members[node]
        is_news = not context.liveness.is_gone(member, context.now)
        context.liveness.refused(member, context.now)
        self.metadata_log.raft.peer_gone(node, context.now)
        self._has_metadata_work = True
        if is_news and self.replicas:
            self.replicas.reconcile()

    def on_connected(self, node: NodeId) -> None:
        """A link for records is open again, and what was in flight on the last one is lost."""
        if self._is_peer(node) and self.replicas:
            self.replicas.on_connected(node)

    def on_receiving(self, node: NodeId) -> None:
        if self._is_peer(node) and self.replicas:
            self.replicas.on_receiving(node)

    def begin_stopping(self) -> ControlledShutdown:
        self.shutdown = self.shutdown or ControlledShutdown(
            self.context, self.metadata_log, self.replicas
        )
        self._has_metadata_work = True
        return self.shutdown

    def tick(self, elapsed_s: float, wall_ms: int) -> None:
        context = self.context
        if not self._is_peer(context.me):
            return
        context.wall_ms = wall_ms
        context.now += min(elapsed_s, _TICK_MAX_S)
        self.metadata_log.raft.tick(context.now)
        self._has_metadata_work = True
        if self.replicas and self._repair and self._cleaner:
            self.replicas.tick()
            self._repair.scrub_some()
            self._cleaner.tick(is_late=elapsed_s > 2 * TICK_S)
            self.groups.tick()
            self.transactions.tick()
        if context.now >= self._heartbeat_at:
            self._heartbeat_at = context.now + HEARTBEAT_S - TICK_S / 2
            self._beat()

    def _beat(self) -> None:
        context = self.context
        self._isolation.reconcile(self.metadata_log.applied_index)
        self._disk_check.reconcile(reports.DISK_FULL in self.troubles.get(context.me, ()))
        if self.replicas and self._repair:
            self.replicas.reconcile()
            self._repair.ask_for_copies()
            self.replicas.has_new_log_ends = True
            self.troubles[context.me] = reports.troubles(self.state, self.replicas)
            self._reconcile_membership()
        troubles, index = self.troubles.get(context.me, []), self.metadata_log.applied_index
        self.held_back[context.me] = self.transactions.writes.held_back()
        for node in self.state.members:
            if node != context.me:
                heartbeat = Heartbeat(context.incarnation, troubles, self.versions.own)
                heartbeat.is_saving = self.metadata_log.is_saving
                heartbeat.held_back = self.held_back[context.me]
                self._host.send(node, self._isolation.fill_in(heartbeat, node, index))

    def _reconcile_membership(self) -> None:
        context, member = self.context, self.metadata_log.member
        described = context.profile.rack, context.profile.external
        if (member.rack, member.external) != described and context.requests.is_idle:
            describe = Describe(context.me, *described)
            if self.versions.allows(protocol_of(describe)):
                context.requests.add(describe)
        if self.metadata_log.raft.is_settled and not self.shutdown:
            self._reconciler.reconcile([node for node, lines in self.troubles.items() if lines])

    def flush(self) -> None:
        """End a step: send, sync and propose whatever its inputs have caused."""
        while True:
            if self.metadata_log.applied_index != self._seen_index:
                self._on_applied()
            if self.replicas:
                self.replicas.flush()
            if self._has_metadata_work or self.metadata_log.is_busy:
                self._has_metadata_work = False
                self._flush_metadata()
            if not self._deferred.actions:
                return
            self._deferred.run()

    def _flush_metadata(self) -> None:
        metadata_log = self.metadata_log
        while True:
            if metadata_log.applied_index != self._seen_index:
                self._on_applied()
            if metadata_log.is_removed:
                return
            if metadata_log.raft.leader != self._seen_controller:
                self._on_new_controller()
            self._send_log_ends()
            if metadata_log.raft.is_settled:
                are_quick = self._disk_check.others_are_quick
                metadata_log.decide(self._controller.decide(self.context.now, are_quick))
            if self.shutdown:
                self.shutdown.advance()
            metadata_log.flush()
            if metadata_log.applied_index == self._seen_index:
                return

    def _on_applied(self) -> None:
        self._seen_index = self.metadata_log.applied_index
        self._has_metadata_work = True
        self.is_removed = self.metadata_log.is_removed
        if self.is_removed and self.context.me in self.state.members:
            # An operator gave this node up as lost. Its logs stay as they are.
            self.replicas = self.partitions.replicas = None
            self.groups.on_metadata()
            self.transactions.on_metadata()
            return
        changed = self.context.machine.take_changed()
        self.events.on_changed(changed, is_replay=self.replicas is None)
        if self.replicas:
            self.replicas.update(changed)
        elif self.context.incarnation and not self.shutdown:
            self.replicas = self.partitions.replicas = Replicas(self.context, self._store)
            self._repair = Repair(self.context, self.replicas)
            self._cleaner = Cleaner(self.context, self.replicas)
            self._heartbeat_at = 0.0
            logger.info("ready, as node %d of cluster %s", self.context.me, self.state.cluster_id)
        if self.replicas:
            self.replicas.flush()
            self.groups.on_metadata()
            self.transactions.on_metadata()
            for node, member in self.state.members.items():
                if self._seen_states.setdefault(node, member.state) is not member.state:
                    self._seen_states[node] = member.state
                    logger.info("node %d at %s is %s", node, member.address, member.state.value)
                    self.events.add("member", node, [member.state.value])
            for node in sorted(self._seen_states.keys() - self.state.members):
                del self._seen_states[node]
                logger.info("node %d is removed", node)
                self.events.add("member", node, ["removed"])

    def _on_new_controller(self) -> None:
        self._seen_controller = controller = self.metadata_log.raft.leader
        self.events.add("controller", controller, [])
        if controller is None:
            logger.warning("there is no controller")
        else:
            logger.info("node %d is the controller", controller)
        if self.replicas:
            self.replicas.has_new_log_ends = True

    def _send_log_ends(self) -> None:
        controller = self._seen_controller
        if controller is None or not self.replicas or not self.replicas.has_new_log_ends:
            return
        log_ends = self.replicas.log_end_reports()
        if controller == self.context.me:
            self._on_log_ends(controller, log_ends)
        elif log_ends:
            self._host.send(controller, LogEndReports(log_ends))

    def _on_log_ends(self, node: NodeId, log_ends: list[LogEndReport]) -> None:
        if self.metadata_log.raft.is_leader:
            for log_end in log_ends:
                self._controller.elections.on_log_end(node, log_end, self.context.now)
