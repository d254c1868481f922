"""Raft members joined by a network that the test drives by hand."""

import random

import msgspec

from tinylog_raft.consensus.journal import Journal
from tinylog_raft.consensus.messages import PreVoteGranted, RaftMessage, VoteGranted
from tinylog_raft.consensus.raft import Raft, Snapshot, bootstrap_rows
from tinylog_raft.consensus.rows import COMMAND, Entry

TICK_S = 0.05
_decoder = msgspec.msgpack.Decoder(RaftMessage)


def over_the_wire(message):
    return _decoder.decode(msgspec.msgpack.encode(message))


def encode_state(commands):
    return msgspec.msgpack.encode(commands)


def write(rows, writes):
    for key, value in writes.items():
        if value is None:
            rows.pop(key, None)
        else:
            rows[key] = value


def initial_rows(voters):
    return bootstrap_rows(voters, encode_state([]))


class Member:
    """A Raft with its disk, and a state machine that lists the commands applied."""

    def __init__(self, me, rows, rng, now, **options):
        self.rows = rows
        self.raft = Raft(me, rows, rng, now, **options)
        self.commands = []
        self.applied_index = 0

    def finish(self, ready):
        """Do what a Ready asks, and return its messages."""
        write(self.rows, ready.writes)
        for item in ready.apply:
            assert item.index > self.applied_index
            self.applied_index = item.index
            if isinstance(item, Snapshot):
                self.commands = msgspec.msgpack.decode(item.state)
            else:
                self.commands.append(item.command)
        if self.raft.wants_snapshot:
            self.compact()
        return [(to, over_the_wire(message)) for to, message in ready.messages]

    def drain(self):
        messages = []
        while ready := self.raft.ready():
            messages += self.finish(ready)
        return messages

    def compact(self):
        self.raft.compact(self.applied_index, encode_state(self.commands))


class Cluster:
    """Messages arrive at once and in order, unless `drops` says otherwise."""

    def __init__(self, size=3, seed=0, **options):
        self.rng = random.Random(seed)
        self.options = options
        self.now = 0.0
        self.members = {}
        self.disks = {}
        self.isolated = set()
        self.drops = lambda sender, to, message: False
        self.sent = []
        initial_voters = range(1, size + 1)
        for node in initial_voters:
            self.start(node, initial_rows(initial_voters))

    def __getitem__(self, node):
        return self.members[node].raft

    def start(self, node, rows=None):
        rows = self.disks.setdefault(node, rows or {})
        self.members[node] = Member(node, rows, self.rng, self.now, **self.options)

    def kill(self, node):
        del self.members[node]

    def deliver(self):
        while batch := [
            (sender, to, message)
            for sender, member in self.members.items()
            for to, message in member.drain()
        ]:
            self.sent += batch
            for sender, to, message in batch:
                reachable = to in self.members and not {sender, to} & self.isolated
                if reachable and not self.drops(sender, to, message):
                    self[to].receive(sender, message, self.now)

    def tick(self):
        self.now += TICK_S
        for member in self.members.values():
            member.raft.tick(self.now)
        self.deliver()

    def run(self, seconds):
        for _ in range(round(seconds / TICK_S)):
            self.tick()

    def run_until(self, condition, seconds=10):
        deadline = self.now + seconds
        self.deliver()
        while not condition():
            assert self.now < deadline, "the condition never held"
            self.tick()

    def settled_leaders(self):
        return [n for n in self.members if n not in self.isolated and self[n].is_settled]

    def elect(self):
        """Wait for a leader. Returns it, then the other running members."""
        self.run_until(lambda: len(self.settled_leaders()) == 1)
        [leader] = self.settled_leaders()
        return leader, *(node for node in self.members if node != leader)

    def commit(self, leader, *commands):
        for command in commands:
            assert self[leader].propose(command, self.now)
            self.run_until(lambda command=command: command in self.commands(leader))

    def commands(self, node):
        return self.members[node].commands

    def sent_to(self, node, kind):
        return [message for _, to, message in self.sent if to == node and type(message) is kind]


def entries(first_index, *terms):
    """One command for each term given, named after its index and term."""
    return tuple(
        Entry(COMMAND + b"%d@%d" % (index, term), index, term)
        for index, term in enumerate(terms, first_index)
    )


class Scripted(Member):
    """Member 1, alone: the test plays every other member."""

    def __init__(self, size=3, rows=None):
        self.now = 0.0
        rows = initial_rows(range(1, size + 1)) if rows is None else rows
        super().__init__(1, rows, random.Random(0), self.now)
        self.drain()

    def hear(self, sender, message):
        self.raft.receive(sender, over_the_wire(message), self.now)
        return self.drain()

    def stand(self):
        self.now += 1.5
        self.raft.tick(self.now)
        term = self.raft.term
        for voter in self.raft.voters:
            self.hear(voter, PreVoteGranted(term))
        assert self.raft.term == term + 1

    def win(self):
        self.stand()
        for voter in self.raft.voters:
            self.hear(voter, VoteGranted(self.raft.term))
        assert self.raft.is_leader

    def stored_log(self):
        return tuple(Journal(self.rows)[1:])
