"""Requests to a node's coordinators. Each checks its own answer against the history."""

from tests.simulation.cluster import TOPIC
from tests.simulation.group_history import GROUP
from tests.simulation.history import require
from tinylog_raft.coordinators.groups.views import CommitResult
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import (
    AbandonedError,
    Commit,
    Join,
    Joined,
    RefusedError,
    TopicPartition,
)

SESSION_S = 1.5
REBALANCE_S = 2.0


class GroupRequest:
    """Calls the method of that name. As in a real node, the answer leaves when the step is over."""

    api = "groups"

    def __init__(self, method, *args):
        self.is_answered = False
        self.result = self.refusal = None
        self.method, self._args = method, args

    def __repr__(self):
        return f"{self.method}(result={self.result}, refusal={self.refusal!r})"

    @property
    def code(self):
        """None until it is answered."""
        if self.refusal:
            return self.refusal.code
        return Code.NONE if self.is_answered else None

    def send(self, sim, node, on_answer=None):
        self._sim, self._node, self._core, self._on_answer = sim, node, node.core, on_answer
        self._group = sim.checker.group
        if self._group:
            self._losses = self._group.losses
            self._prepare(self._group)
        if node.core:
            node.step(self._arrive)
        return self

    def _arrive(self):
        replicas = self._core.replicas
        self._leader = self._group and replicas and replicas.leaders.get(self._group.history.id)
        getattr(getattr(self._core, self.api), self.method)(*self._args, self._done)

    def _done(self, outcome):
        self._sim.clock.after(0, self._leave, outcome)

    def _leave(self, outcome):
        if self._node.core is not self._core:
            return
        require(not self.is_answered, "a request is answered once", self)
        self.is_answered = True
        self._take(outcome)
        group = self._group
        is_after_losses = self._leader and self._leader.epoch >= group.history.lost_before_epoch
        if is_after_losses and group.losses == self._losses:
            self._check(group)
        if self._on_answer:
            self._on_answer(self.refusal, self.result)

    def _prepare(self, group):
        pass

    def _take(self, outcome):
        if isinstance(outcome, RefusedError):
            self.refusal = outcome
        else:
            self.result = outcome

    def _check(self, group):
        pass


class TransactionRequest(GroupRequest):
    """Calls the method of that name of `core.transactions`."""

    api = "transactions"

    def _take(self, outcome):
        if isinstance(outcome, CommitResult):
            code = max(outcome.codes.values())
            outcome = outcome.refusal or (RefusedError(code) if code else outcome)
        super()._take(outcome)


class JoinRequest(GroupRequest):
    def __init__(self, caller, session_s=SESSION_S, can_ask_twice=False):
        timeouts_ms = int(session_s * 1000), int(REBALANCE_S * 1000)
        join = Join(caller, "client", "host", *timeouts_ms, "test", {"only": b""}, can_ask_twice)
        super().__init__("join", GROUP, join)

    def _check(self, group):
        if isinstance(self.result, Joined):
            self._sim.counts["groups: joins"] += 1
            group.on_joined(self.result, self._leader.epoch)


class SyncRequest(GroupRequest):
    """Given the `members`, it assigns each a partition, under a name that no other sync has."""

    def __init__(self, sim, caller, members=()):
        name, count = sim.rng.getrandbits(48), len(sim.checker.state.topics[TOPIC].partition_ids)
        assignments = {m.member_id: b"%d:%x" % (n % count, name) for n, m in enumerate(members)}
        super().__init__("sync", GROUP, caller, assignments)
        self._generation = caller.generation

    def _check(self, group):
        if not self.refusal:
            group.on_synced(self._generation, self.result)


class CommitRequest(GroupRequest):
    def __init__(self, caller, partition=0, topic=TOPIC):
        super().__init__("commit_offsets")
        self._caller, self._place = caller, TopicPartition(topic, partition)

    def _prepare(self, group):
        self.offset = group.next_offset(self._caller)
        self._args = GROUP, self._caller, {self._place: Commit(self.offset)}

    def _take(self, outcome):
        code = outcome.codes[self._place]
        self.refusal = outcome.refusal or (RefusedError(code) if code else None)

    def _check(self, group):
        if not self.refusal:
            self._sim.counts["groups: acknowledged commits"] += 1
            group.on_committed(self._place, self.offset)
        elif not isinstance(self.refusal, AbandonedError):
            self._sim.counts["groups: refused commits"] += 1
            group.on_refused(self.offset)


class FetchRequest(GroupRequest):
    def __init__(self):
        super().__init__("fetch_offsets", GROUP)

    def _prepare(self, group):
        self._acknowledged_before = dict(group.acknowledged)

    def _take(self, outcome):
        super()._take(outcome)
        if not self.refusal:
            self.result = {place: at.offset for place, at in outcome.items()}

    def _check(self, group):
        if not self.refusal:
            self._sim.counts["groups: offset fetches"] += 1
            group.on_fetched(self.result, self._acknowledged_before)
