"""Consumers that choose between the two group protocols each time that they start."""

import struct

from tests.simulation.cluster import TOPIC
from tests.simulation.group_clients import GroupClient
from tests.simulation.group_history import GROUP
from tests.simulation.group_requests import REBALANCE_S, SESSION_S, CommitRequest, GroupRequest
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.fields import array, blob, string
from tinylog_raft.protocol.groups import (
    LEAVE_EPOCH,
    STATIC_LEAVE_EPOCH,
    Caller,
    ConsumerHeartbeat,
    Join,
    NewId,
    TopicPartition,
)
from tinylog_raft.protocol.subscriptions import (
    CONSUMER,
    encode_assignment,
    read_assignment,
    read_subscription,
)

_FENCED = (
    Code.UNKNOWN_MEMBER_ID,
    Code.FENCED_INSTANCE_ID,
    Code.FENCED_MEMBER_EPOCH,
    Code.ILLEGAL_GENERATION,
)


def places_of(sim):
    count = len(sim.checker.state.topics[TOPIC].partition_ids)
    return [TopicPartition(TOPIC, index) for index in range(count)]


class HeartbeatRequest(GroupRequest):
    """It gives every field, as a client does after an error, unless `owned` is None."""

    def __init__(self, sim, caller, owned=(), **fields):
        if owned is not None:
            topic_id = sim.checker.state.topics[TOPIC].uuid
            by_id = {topic_id: sorted(place.partition for place in owned)} if owned else {}
            usual = {"rebalance_ms": int(REBALANCE_S * 1000), "topics": (TOPIC,), "owned": by_id}
            fields = usual | fields
        super().__init__("consumer_heartbeat", GROUP, ConsumerHeartbeat(caller, **fields))

    @property
    def places(self):
        return _places_in(self.result)

    def _check(self, group):
        if not self.refusal:
            self._sim.counts["groups: consumer heartbeats"] += 1
            group.consumers.on_answered(self.result)


def _places_in(assigned):
    if assigned.partitions is None:
        return None
    return {TopicPartition(TOPIC, n) for indexes in assigned.partitions.values() for n in indexes}


class ConsumerJoinRequest(GroupRequest):
    """A classic join with a real subscription."""

    def __init__(self, caller, owned=(), session_s=SESSION_S, can_ask_twice=False, user=None):
        as_assigned = encode_assignment(owned)[2:-4]  # Without its version and its user data.
        offer = struct.pack(">h", 1) + array([string(TOPIC)]) + blob(b"") + as_assigned
        timeouts_ms = int(session_s * 1000), int(REBALANCE_S * 1000)
        join = Join(caller, "client", "host", *timeouts_ms, CONSUMER, {"p": offer}, can_ask_twice)
        super().__init__("join", GROUP, join._replace(user=user))


def assign(sim, subscribers):
    """As a cooperative leader does, it withholds a partition that another member still owns."""
    owners = {p: s.member_id for s in subscribers for p in read_subscription(s.subscription).owned}
    shares = {}
    for number, member_id in enumerate(ids := sorted(s.member_id for s in subscribers)):
        share = places_of(sim)[number :: len(ids)]
        shares[member_id] = encode_assignment(
            p for p in share if owners.get(p) in (None, member_id)
        )
    return shares


class GroupConsumer(GroupClient):
    """Reads and commits its partitions, and is slow to give them up.

    While `is_erratic`, it may also stall for longer than its session, reconnect or restart.
    """

    pace_s = 0.12

    def __init__(self, sim, instance_id=None):
        self.is_erratic = True
        self.reading = set()
        self._stalled_until = 0.0
        self._start(sim.rng, instance_id)
        super().__init__(sim)

    def _start(self, rng, instance_id):
        self.protocol = rng.choice(
            ["consumer", "consumer", "eager" if instance_id else "cooperative"]
        )
        own_id = f"{rng.getrandbits(32):x}" if self.protocol == "consumer" else ""
        self.caller = Caller(own_id, instance_id, 0)
        self._wishes = rng.choice(
            [{}, {"assignor": "range"}, {"topics": (), "pattern": f"{TOPIC}+"}]
        )
        self._assigned = set()
        self._must_report = True  # With a heartbeat that has every field, or else with a join.

    def act(self):
        chance, now = self.rng.random() if self.is_erratic else 1.0, self.sim.clock.now
        if now < self._stalled_until:
            return
        if chance < 0.03:
            self.connection.close()
        elif chance < 0.04:
            self._stalled_until = now + SESSION_S * self.rng.uniform(0.5, 2)
        elif chance < 0.08:
            self._restart()
        elif self.connection.is_idle:
            self._go_on()

    def _go_on(self):
        if self.reading - self._assigned and self.rng.random() < 0.5:
            self._read(self.reading & self._assigned)
            self._must_report = True
        is_joining = self._must_report and self.protocol != "consumer"
        if self.reading and not is_joining and self.rng.random() < 0.3:
            commit = CommitRequest(self.caller, self.rng.choice(sorted(self.reading)).partition)
            self.connection.ask(commit, lambda *_: None)
        elif self.protocol == "consumer":
            owned, wishes = (self.reading, self._wishes) if self._must_report else (None, {})
            self._must_report = True  # Unless it gets an answer.
            self.connection.ask(
                HeartbeatRequest(self.sim, self.caller, owned, **wishes), self._on_beat
            )
        elif is_joining:
            if self.protocol == "eager":
                self._read(set())
            join = ConsumerJoinRequest(self.caller, self.reading, can_ask_twice=True)
            self.connection.ask(join, self._on_joined)
        else:
            self.connection.ask(GroupRequest("heartbeat", GROUP, self.caller), self._on_answer)

    def _read(self, places):
        """A commit for a partition that it gives up may still arrive later."""
        for place in sorted(self.reading - places):
            if self.is_erratic and self.connection.node:
                commit, node = CommitRequest(self.caller, place.partition), self.connection.node
                self.sim.clock.after(self.rng.expovariate(2), commit.send, self.sim, node)
        self.reading = places
        if group := self.sim.checker.group:
            group.consumers.on_reading(self.caller, places)

    def _restart(self):
        old = self.caller
        self._read(set())
        if self.protocol == "consumer":
            last = old._replace(generation=STATIC_LEAVE_EPOCH if old.instance_id else LEAVE_EPOCH)
            self.connection.ask(HeartbeatRequest(self.sim, last, None), lambda *_: None)
        elif not old.instance_id:
            self.connection.ask(GroupRequest("leave", GROUP, [old]), lambda *_: None)
        self.connection.close()
        self._start(self.rng, old.instance_id)

    def _on_beat(self, refusal, assigned):
        if not refusal:
            self.caller = self.caller._replace(generation=assigned.epoch)
            self._take(self._assigned if assigned.partitions is None else _places_in(assigned))
        self._on_answer(refusal)

    def _on_joined(self, refusal, joined):
        if refusal:
            self._on_answer(refusal)
        elif isinstance(joined, NewId):
            self.caller = Caller(joined.member_id)
        else:
            self.caller = Caller(joined.member_id, self.caller.instance_id, joined.generation)
            self._read(self.reading)
            sync = GroupRequest("sync", GROUP, self.caller, assign(self.sim, joined.members))
            self.connection.ask(sync, self._on_synced)

    def _on_synced(self, refusal, assignment):
        if not refusal:
            self._take(set(read_assignment(assignment).partitions))
        self._on_answer(refusal)

    def _take(self, assigned):
        self._assigned, self._must_report = assigned, False
        self._read(self.reading | assigned)

    def _on_answer(self, refusal, _=None):
        self.successes += not refusal
        if refusal and refusal.code in (Code.REBALANCE_IN_PROGRESS, *_FENCED):
            self._must_report = True
        if refusal and refusal.code in _FENCED:
            self._read(set())
            self._assigned = set()
            member_id = self.caller.member_id if self.protocol == "consumer" else ""
            self.caller = Caller(member_id, self.caller.instance_id, 0)


def share_all(sim, consumers):
    """Whether each partition is read by exactly one of them."""
    return sorted(place for each in consumers for place in each.reading) == places_of(sim)
