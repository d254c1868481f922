"""A seeded run of Raft members under faults, checking safety at every step."""

import heapq
import itertools
import random
from collections import Counter, deque

from tests.consensus.cluster import TICK_S, Member, initial_rows
from tinylog_raft.consensus.journal import Journal
from tinylog_raft.consensus.raft import Snapshot

NODES = (1, 2, 3, 4, 5)


class Chaos:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.now = 0.0
        self.events = []
        self.order = itertools.count()
        self.loss = rng.choice([0, 0.05, 0.2])
        self.lateness = rng.choice([0, 0.05, 0.2])
        self.snapshot_every = rng.choice([2, 10, 1000])
        self.cut = set()
        self.members = {}
        self.unwritten = {}
        initial_voters = NODES[: rng.choice([1, 3, 3, 5])]
        self.disks = {
            node: initial_rows(initial_voters) if node in initial_voters else {} for node in NODES
        }

        self.leaders = {}  # By term.
        self.entries = {}  # By index and term: the data, and the term of the entry before.
        self.history = []  # Every command that any member has applied, in order.
        self.seen = Counter()
        self.trace = []
        for node in NODES:
            self.start(node)
            self.after(rng.uniform(0, TICK_S), self.tick, node)

    def run(self, seconds=8.0):
        """Inject faults, then heal and require that every member ends with every commit."""
        while self.now < seconds:
            self.advance(self.rng.uniform(0, 0.06))
            self.propose()
            if self.rng.random() < 0.25:
                self.disturb()
        self.loss = self.lateness = 0
        self.cut.clear()
        for node in NODES:
            if node not in self.members:
                self.start(node)
        while not all(b"last" in member.commands for member in self.members.values()):
            assert self.now < seconds + 10, "no progress after healing"
            self.propose(b"last")
            self.advance(0.3)
        self.advance(1)
        assert all(member.commands == self.history for member in self.members.values())
        return self

    def after(self, delay, action, *arguments):
        heapq.heappush(self.events, (self.now + delay, next(self.order), action, arguments))

    def advance(self, seconds):
        end = self.now + seconds
        while self.events[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(self.events)
            action(*arguments)
        self.now = end

    def start(self, node):
        options = {"snapshot_every": self.snapshot_every}
        member = self.members[node] = Member(node, self.disks[node], self.rng, self.now, **options)
        member.raft.set_learners(NODES)
        self.unwritten[node] = deque()
        self.collect(node)

    def crash(self, node):
        self.seen["lost Ready"] += len(self.unwritten[node])
        del self.members[node]
        self.check_log(Journal(self.disks[node]))
        self.after(self.rng.uniform(0, 1), self.restart, node)

    def restart(self, node):
        if node not in self.members:
            self.start(node)

    def tick(self, node):
        self.after(TICK_S, self.tick, node)
        if node in self.members:
            self.members[node].raft.tick(self.now)
            self.collect(node)

    def propose(self, command=None):
        for node, member in self.members.items():
            if member.raft.is_leader:
                padding = bytes(self.rng.choice([0] * 20 + [40_000]))
                member.raft.propose(command or b"%d" % next(self.order) + padding, self.now)
                self.collect(node)

    def disturb(self):
        rng = self.rng
        leaders = [node for node, member in self.members.items() if member.raft.is_leader]
        node = rng.choice(leaders if leaders and rng.random() < 0.6 else NODES)
        if node not in self.members:
            return
        raft = self.members[node].raft
        match rng.choices(range(8), weights=[2, 0.3, 1.5, 0.7, 2, 1, 5, 1])[0]:
            case 0:
                self.crash(node)
            case 1:
                for victim in list(self.members):
                    self.crash(victim)
            case 2:
                side = {node, rng.choice(NODES)}
                self.cut = {(a, b) for a in NODES for b in NODES if (a in side) != (b in side)}
            case 3:
                self.cut = {(a, b) for a in NODES for b in NODES if rng.random() < 0.3}
            case 4:
                self.cut.clear()
            case 5:
                self.seen["leadership transfer"] += raft.transfer_leadership(self.now)
            case 6:
                for toggled in rng.choices(NODES, k=2):
                    changed = raft.change_voters(raft.voters ^ {toggled}, self.now)
                    self.seen["voter change"] += changed
            case 7:  # A wrong suspicion.
                for member in self.members.values():
                    member.raft.peer_gone(node, self.now)
        if node in self.members:
            self.collect(node)

    def collect(self, node):
        member = self.members[node]
        if ready := member.raft.ready():
            leads = member.raft.term if member.raft.is_leader else None
            log = member.raft._journal[-30:] if ready.writes else []
            self.unwritten[node].append((ready, leads, log))
            delay = self.rng.expovariate(100) if ready.writes else 0
            self.after(delay, self.finish, node, member)

    def finish(self, node, member):
        if self.members.get(node) is not member:
            return
        ready, leads, log = self.unwritten[node].popleft()
        self.check_log(log)
        if leads is not None:
            assert self.leaders.setdefault(leads, node) == node, "two leaders in one term"
        for to, message in member.finish(ready):
            self.send(node, to, message)
        if ready.apply:
            self.seen["snapshot"] += isinstance(ready.apply[0], Snapshot)
            shared = min(len(member.commands), len(self.history))
            assert member.commands[:shared] == self.history[:shared], "a commit was lost"
            self.history += member.commands[shared:]
        self.collect(node)

    def check_log(self, log):
        """Log matching: an index and term name one entry, and so by induction one prefix."""
        for previous, entry in itertools.pairwise(log):
            content = entry.data, previous.term
            known = self.entries.setdefault((entry.log_index, entry.term), content)
            assert known == content, "logs differ before an entry that they share"

    def send(self, sender, to, message):
        rng = self.rng
        self.trace.append((self.now, sender, to, message))
        if (sender, to) in self.cut or rng.random() < self.loss:
            return
        for _ in range(2 if rng.random() < self.lateness else 1):
            delay = rng.expovariate(2 if rng.random() < self.lateness else 500)
            self.after(delay, self.arrive, sender, to, message)

    def arrive(self, sender, to, message):
        if to in self.members:
            self.members[to].raft.receive(sender, message, self.now)
            self.collect(to)
        elif sender in self.members:
            self.members[sender].raft.peer_gone(to, self.now)
