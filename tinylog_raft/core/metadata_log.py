"""A node's part in the metadata log."""

import logging
import random
from collections.abc import Mapping

from tinylog_raft.consensus.raft import Committed, Raft, Ready, Writes
from tinylog_raft.core.host import Host
from tinylog_raft.core.messages import Heartbeat, Propose
from tinylog_raft.core.versions import Versions
from tinylog_raft.errors import invariant
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.commands import Command, Entry, Register, Request, protocol_of
from tinylog_raft.metadata.state import NodeId, NodeInfo
from tinylog_raft.replication.context import Context
from tinylog_raft.storage.store import LogStore

logger = logging.getLogger(__name__)

SNAPSHOT_EVERY = 500
_RESEND_S = 0.3
_SAVE_EXCUSED_S = 8.0  # A save that takes longer may never end, however slow the other disks are.


class MetadataLog:
    """Runs this node's Raft member, and applies what it commits to the metadata.

    It saves Raft's writes before it sends Raft's messages. It also gets this node's registration
    and commands into the log, by sending each to the controller until it has been applied.
    """

    def __init__(
        self,
        context: Context,
        host: Host,
        store: LogStore,
        versions: Versions,
        address: str,
        rows: Mapping[bytes, bytes],
        rng: random.Random,
    ) -> None:
        self.raft = Raft(context.me, rows, rng, context.now, snapshot_every=SNAPSHOT_EVERY)
        self.applied_index = 0
        self._context = context
        self._host = host
        self._store = store
        self._versions = versions
        self._address = address
        self._unsaved: list[Ready] = []
        self._saving: list[Ready] = []
        self._save_began_at = 0.0
        self._was_released = False
        self._last_sent: tuple[Entry, NodeId, float] | None = None
        self._take_ready()

    @property
    def member(self) -> NodeInfo:
        return self._context.machine.state.members[self._context.me]

    @property
    def is_removed(self) -> bool:
        return self._context.machine.state.was_removed(self._context.me)

    @property
    def is_busy(self) -> bool:
        return self._was_released or not self._context.requests.is_idle

    @property
    def is_saving(self) -> bool:
        """Whether Raft's messages wait for a save that can still be expected to end."""
        return bool(self._saving) and self._context.now - self._save_began_at < _SAVE_EXCUSED_S

    def on_heartbeat(self, sender: NodeId, heartbeat: Heartbeat, others_are_quick: bool) -> None:
        """Keep a slow save at either end from causing an election, unless that would help."""
        is_held_up = heartbeat.is_saving or self.is_saving
        is_stuck_alone = heartbeat.has_stuck_disk and others_are_quick
        is_to_be_replaced = heartbeat.disk.is_slow or is_stuck_alone
        if is_held_up and heartbeat.controller == self.raft.leader and not is_to_be_replaced:
            self.raft.excuse_silence(sender, self._context.now)

    def on_propose(self, sender: NodeId, entry: Register | Request) -> None:
        if entry.node == sender:
            self.raft.propose(commands.encode(entry), self._context.now)

    def decide(self, decided: list[Command]) -> None:
        """Propose the controller's commands. It decides again on any that has to wait."""
        if decided:
            decided = [each for each in decided if self._versions.allows(protocol_of(each))]
        while decided:
            batch = commands.first_entry_of(decided)
            self.raft.propose(commands.encode(commands.Decision(batch)), self._context.now)
            del decided[: len(batch)]

    def rows_for_joiner(self) -> Writes | None:
        """A Raft store for a new node, with the state as applied here. None means to ask again."""
        return self.raft.rows_for_joiner(self.applied_index, self._context.machine.snapshot())

    def flush(self) -> None:
        self._was_released = False
        if self.applied_index and not self.is_removed:
            self._send_own_entry()
        self._take_ready()

    def _take_ready(self) -> None:
        if ready := self.raft.ready():
            self._unsaved.append(ready)
        if self._unsaved and not self._saving:
            self._saving, self._unsaved = self._unsaved, []
            writes: Writes = {}
            for ready in self._saving:
                writes.update(ready.writes)
            if writes:
                self._save_began_at = self._context.now
                self._context.syncs.begin(self, self._context.now)
                self._host.save_raft(writes, self._release)
            else:
                self._release()

    def _release(self) -> None:
        """Act on what was just saved. Nobody may hear of a vote that a crash could still undo."""
        saved, self._saving = self._saving, []
        self._context.syncs.end(self, self._context.now)
        self._was_released = True
        machine = self._context.machine
        for ready in saved:
            for to, message in ready.messages:
                self._host.send(to, message)
            for item in ready.apply:
                if isinstance(item, Committed):
                    self._apply(commands.decode_entry(item.command))
                else:
                    machine.restore(item.state)
                self.applied_index = item.index
            if ready.apply:
                self.raft.set_learners(machine.state.members)
        if self.applied_index and not self.is_removed:
            self._notice_registration()
        if self.raft.wants_snapshot:
            self.raft.compact(self.applied_index, machine.snapshot())

    def _apply(self, entry: Entry) -> None:
        context = self._context
        outcomes = context.machine.apply(entry)
        is_ours = isinstance(entry, Request) and entry.incarnation == context.incarnation
        if is_ours and outcomes is not None:
            context.requests.on_applied(outcomes)

    def _notice_registration(self) -> None:
        context, member = self._context, self.member
        if context.incarnation:
            invariant(
                member.start == self._store.start, "a copy of this data directory was started"
            )
        elif member.start == self._store.start:
            context.incarnation = member.incarnation

    def _own_entry(self) -> Register | Request | None:
        member, store = self.member, self._store
        if self._context.incarnation:
            return self._context.requests.current(member)
        if store.trusted and member.incarnation and member.start not in store.earlier_starts:
            logger.warning("this data directory is an old copy; its replicas may lack records")
            store.distrust_all()
        return Register(member.id, member.incarnation, store.start, self._address, store.trusted)

    def _send_own_entry(self) -> None:
        entry, leader, now = self._own_entry(), self.raft.leader, self._context.now
        if entry is None or leader is None:
            return
        last = self._last_sent
        if last and last[0] == entry and last[1] == leader and now - last[2] < _RESEND_S:
            return
        self._last_sent = entry, leader, now
        if leader == self._context.me:
            self.on_propose(leader, entry)
        else:
            self._host.send(leader, Propose(entry))
