"""The groups' state machine alone, with a fake clock and log."""

import random
import struct
from types import SimpleNamespace

import pytest

from tinylog_raft.coordinators.groups.cluster import Topics
from tinylog_raft.coordinators.groups.coordinator import Coordinator
from tinylog_raft.coordinators.groups.stored import Offset, encode
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Caller, Join, RefusedError, TopicPartition

SESSION_S = 10
REBALANCE_S = 60
PLACE = TopicPartition("orders", 0)


def subscription(*topics):
    names = b"".join(struct.pack(">h", len(topic)) + topic.encode() for topic in topics)
    return struct.pack(">hi", 0, len(topics)) + names


def refusal(action, *args, **options):
    with pytest.raises(RefusedError) as caught:
        action(*args, **options)
    return caught.value.code


class Ticket:
    answer = None

    def caller(self, instance_id=None):
        return Caller(self.answer.member_id, instance_id, self.answer.generation)


class Stage:
    def __init__(self):
        self.now = 0.0
        self.log = {}
        self.rng = random.Random(0)
        self.cluster = SimpleNamespace(initial_rebalance_delay_s=0.0)
        self.set_topics(orders=4)
        self.rules = Coordinator(self.rng, self.cluster)

    def set_topics(self, id_suffix=b"", **sizes):
        """A topic's id is its name, and the suffix."""
        self.cluster.topics = Topics({name: name.encode() + id_suffix for name in sizes}, sizes)

    @property
    def group(self):
        return self.rules.find("g")

    def settle(self):
        changes, answers, _ = self.rules.take_effects()
        for key, value in changes.items():
            self.log[encode(key)] = value and encode(value)
        for ticket, answer in answers:
            assert ticket.answer is None, "a request was answered twice"
            ticket.answer = answer

    def fail_over(self):
        self.rules = Coordinator(self.rng, self.cluster)
        for key, value in self.log.items():
            if value is not None:
                self.rules.replay(key, value, self.now)

    def wait(self, seconds, beating=()):
        for _ in range(seconds):
            self.now += 1
            for caller in beating:
                self.heartbeat(caller)
            self.rules.tick(self.now)
            self.settle()

    def join(self, caller=None, *, instance_id=None, **changes):
        join = Join(
            caller or Caller("", instance_id),
            "client",
            "127.0.0.1",
            SESSION_S * 1000,
            REBALANCE_S * 1000,
            "consumer",
            {"range": subscription("orders")},
            can_ask_twice=False,
        )
        self.rules.join("g", join._replace(**changes), ticket := Ticket(), self.now)
        self.settle()
        return ticket

    def sync(self, caller, assignments=None):
        self.rules.sync("g", caller, assignments or {}, ticket := Ticket(), self.now)
        self.settle()
        return ticket

    def heartbeat(self, caller):
        try:
            self.rules.heartbeat("g", caller, self.now)
        except RefusedError as error:
            return error.code
        return Code.NONE

    def leave(self, caller):
        [code] = self.rules.leave("g", [caller], self.now)
        self.settle()
        return code

    def commit(self, caller, offset, place=PLACE, metadata="", partition_id=1):
        offsets = {place: Offset(partition_id, offset, -1, metadata)}
        refused = self.rules.commit("g", caller, offsets, self.now)
        self.settle()
        return refused

    def offsets(self):
        return {place: at.offset for place, at in self.rules.offsets("g").items()}

    def form(self, *instance_ids):
        """A stable group, led by the first. Each member's assignment is its position, as a byte."""
        callers = []
        for count, instance_id in enumerate(instance_ids, 1):
            newcomer = self.join(instance_id=instance_id)
            tickets = [*map(self.join, callers), newcomer]
            callers = list(map(Ticket.caller, tickets, instance_ids[:count]))
        assignments = {caller.member_id: bytes([n]) for n, caller in enumerate(callers)}
        for caller in callers:
            assert self.sync(caller, assignments).answer == assignments[caller.member_id]
        return callers
