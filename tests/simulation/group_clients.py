"""Clients of a consumer group, which know only what real ones do."""

from functools import partial

from tests.simulation.connection import REQUEST_TIMEOUT_S, Connection
from tests.simulation.group_history import GROUP
from tests.simulation.group_requests import (
    SESSION_S,
    CommitRequest,
    FetchRequest,
    GroupRequest,
    JoinRequest,
    SyncRequest,
)
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Caller, NewId

_DEFAULT_SESSION_S = 45.0
_LOOK_AGAIN = (Code.NOT_COORDINATOR, Code.COORDINATOR_NOT_AVAILABLE)
_FENCED = (Code.UNKNOWN_MEMBER_ID, Code.FENCED_INSTANCE_ID)
_REJOIN = (Code.REBALANCE_IN_PROGRESS, Code.ILLEGAL_GENERATION, *_FENCED)


class CoordinatorConnection(Connection):
    """It looks for the coordinator again only after `_LOOK_AGAIN`, a reset or a timeout."""

    def __init__(self, sim, request=GroupRequest, key=GROUP):
        super().__init__(sim, partition_id=None)
        self._new_lookup = partial(request, "find_coordinator", key)
        self._lookup_ends_at = 0.0
        self._unanswered_by = None  # After a lookup times out, the next goes to another node.

    def _refresh(self):
        sim = self._sim
        asked = sim.rng.choice([n for n in sim.nodes if n is not self._unanswered_by] or sim.nodes)
        if sim.clock.now >= self._lookup_ends_at and asked.core:
            self._unanswered_by = asked
            self._lookup_ends_at = ends_at = sim.clock.now + REQUEST_TIMEOUT_S
            self._new_lookup().send(sim, asked, partial(self._on_found, ends_at))

    def _on_found(self, ends_at, refusal, member):
        if ends_at == self._lookup_ends_at:
            self._lookup_ends_at, self._unanswered_by = 0.0, None
            if member:
                self.node = self._sim.nodes[member.id - 1]
                self._process, self._refresh_at = self.node.core, float("inf")

    def _makes_refresh(self, error):
        return error.code in _LOOK_AGAIN

    def ask(self, request, on_answer):
        self.send(partial(request.send, self._sim), on_answer)


class GroupClient:
    pace_s = 0.25

    def __init__(self, sim):
        self.sim, self.rng = sim, sim.rng
        self.connection = CoordinatorConnection(sim)
        self.is_running = True
        self.successes = 0
        self._repeat()

    def _repeat(self):
        if self.is_running:
            if self.connection.poll():
                self.act()
            self.sim.clock.after(self.pace_s * self.rng.uniform(0.1, 1.9), self._repeat)


class Member(GroupClient):
    """Joins, syncs, and then sends heartbeats and commits until it is told to join again.

    While `is_erratic`, it may also stall for longer than its session, leave, or restart. One that
    `is_steady` never does, commits in three turns of four, and has Kafka's default session.
    """

    def __init__(self, sim, instance_id=None, is_steady=False):
        self.is_erratic, self._is_steady = not is_steady, is_steady
        self.caller = Caller("", instance_id)
        self.partition = None  # None unless it has an assignment.
        self._stalled_until = 0.0
        self._turns = 0
        super().__init__(sim)

    def act(self):
        connection, now = self.connection, self.sim.clock.now
        chance = self.rng.random() if self.is_erratic else 1.0
        if now < self._stalled_until:
            return
        if chance < 0.02:
            connection.close()
        elif chance < 0.04:
            self._stalled_until = now + SESSION_S * self.rng.uniform(0.5, 2)
        elif chance < 0.06:
            self._restart()
        elif self.partition is not None:
            self._turns += 1
            if self._turns % 4 if self._is_steady else self.rng.random() < 0.6:
                connection.ask(CommitRequest(self.caller, self.partition), self._on_committed)
            else:
                connection.ask(GroupRequest("heartbeat", GROUP, self.caller), self._on_answer)
        elif connection.is_idle:
            self._join()

    def _restart(self):
        """A static member does not leave, since it expects to be back within its session."""
        old = self.caller
        if not old.instance_id:
            self.connection.ask(GroupRequest("leave", GROUP, [old]), lambda *_: None)
        self.connection.close()
        self._give_up_partition()
        self.caller = Caller("", old.instance_id)

    def _give_up_partition(self):
        """A commit for it may still arrive later, as from another thread or a closed connection."""
        if self.partition is not None and self.is_erratic and self.rng.random() < 0.7:
            commit, node = CommitRequest(self.caller, self.partition), self.connection.node
            self.sim.clock.after(self.rng.expovariate(2), commit.send, self.sim, node)
        self.partition = None

    def _join(self):
        session_s = _DEFAULT_SESSION_S if self._is_steady else SESSION_S
        join = JoinRequest(self.caller, session_s, can_ask_twice=True)
        self.connection.ask(join, self._on_joined)

    def _on_joined(self, refusal, joined):
        if refusal:
            self._on_answer(refusal)
        elif isinstance(joined, NewId):
            self.caller = Caller(joined.member_id)
            self._join()
        else:
            self.caller = Caller(joined.member_id, self.caller.instance_id, joined.generation)
            self.connection.ask(SyncRequest(self.sim, self.caller, joined.members), self._on_synced)

    def _on_synced(self, refusal, assignment):
        if refusal:
            self._on_answer(refusal)
        else:
            self.partition = int(assignment.partition(b":")[0])

    def _on_committed(self, refusal, _):
        self.successes += not refusal
        self._on_answer(refusal)

    def _on_answer(self, refusal, _=None):
        if refusal and refusal.code in _REJOIN:
            self._give_up_partition()
            if refusal.code in _FENCED:
                self.caller = Caller("", self.caller.instance_id)


class OffsetReader(GroupClient):
    """It is often started anew, so it also asks nodes whose metadata is old."""

    pace_s = 0.4

    def act(self):
        if self.connection.is_idle:
            self.connection.ask(FetchRequest(), self._on_fetched)

    def _on_fetched(self, refusal, _):
        self.successes += not refusal
        if self.rng.random() < 0.1:
            self.connection.close()


def is_stable(sim, members):
    """Whether the committed group is stable, and has just these members, with their partitions."""
    stored = sim.checker.group and sim.checker.group.stored
    if not (stored and stored.is_stable) or any(member.partition is None for member in members):
        return False
    believed = {(member.caller.member_id, member.caller.generation) for member in members}
    return believed == {(member.member_id, stored.generation) for member in stored.members}
