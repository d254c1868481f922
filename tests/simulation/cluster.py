"""A whole cluster in one thread: production rules on a simulated clock, network and disk."""

import itertools
import random
from collections import Counter

from tests.simulation.checker import Batch, Checker, require
from tests.simulation.clock import Clock
from tests.simulation.isolation import check_aborted
from tests.simulation.membership import Membership
from tests.simulation.network import Network
from tests.simulation.node import Node
from tinylog_raft.consensus.raft import bootstrap_rows
from tinylog_raft.core import reports
from tinylog_raft.core.api import recovery_plan
from tinylog_raft.core.api.append_request import ACKS_ALL, AppendRequest
from tinylog_raft.errors import (
    OffsetConflictError,
    UnavailableError,
    UnknownOutcomeError,
)
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.machine import bootstrap_state
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.records.batch import HEADER_BYTES, TRANSACTIONAL, read_header, seal
from tinylog_raft.records.codec import Record, decode_batch, encode_batch
from tinylog_raft.replication.context import NodeSettings
from tinylog_raft.replication.rules import RULES
from tinylog_raft.storage.inspection import StoredBatch, contents

TOPIC = "t"


class Write(AppendRequest):
    """One append through the client API. It checks its own answer against the history."""

    def __init__(
        self, sim, index, batch, acks_all, on_answer, expect_offset, gap_is_fatal, sender=None
    ):
        super().__init__(TOPIC, index, ACKS_ALL if acks_all else 1, sim.write_timeout_s)
        self.batch, self.gap_is_fatal = batch, gap_is_fatal
        self.offset = None  # Once it is acknowledged.
        self.error = None
        self.epoch = None  # Of the leader that was asked. No client may act on it.
        self._sim, self._history = sim, sim.history(index)
        self._on_answer, self._expected, self._sender = on_answer, expect_offset, sender
        self._committed_when_sent = self._history.end

    def __repr__(self):
        return f"Write(offset={self.offset}, error={self.error!r})"

    @property
    def is_answered(self):
        return self.offset is not None or self.error is not None

    def sender(self, producer):
        return self._sender and self._sender._replace(producer=producer)

    def arrive_at(self, node):
        leadership = self._sim.leadership(node, self.index)
        self.epoch = leadership and leadership.epoch
        node.core.partitions.append(self, memoryview(bytearray(self.batch.data)), self._expected)

    def on_written(self, outcome):
        require(not self.is_answered, "a write is answered once")
        if isinstance(outcome, int):
            self.offset = outcome
            self._sim.counts["acknowledged writes"] += self.acks == ACKS_ALL
        else:
            self.error = outcome
        self._sim.checker.after_this_step.append(self._check)
        if self._on_answer:
            self._on_answer(self)

    on_refused = on_written

    def _check(self):
        history, expected = self._history, self._expected
        if not self.epoch or self.epoch < history.lost_before_epoch:
            return
        if self.offset is not None and self.acks == ACKS_ALL:
            history.check_acknowledged(self.batch, self.offset)
            is_in_place = expected is None or history.is_next(expected, self.offset)
            require(is_in_place, "a conditional append is at its offset", self)
        elif isinstance(self.error, OffsetConflictError):
            if self.error.high_watermark > expected:
                require(history.end.offset > expected, "a conflict is with a committed record")
            elif self.error.high_watermark == expected:
                is_due = history.end.offset > expected and "open transaction" in str(self.error)
                require(is_due, "a conflict is with the real end of the log", self)
            elif self._committed_when_sent.epoch >= history.lost_before_epoch:
                was_short = self._committed_when_sent.offset < expected
                require(was_short, "a conflict is with the real end of the log", self)


def make_batch(values, producer_id=-1, sequence=-1, epoch=0, is_transactional=False):
    """A value may also be a pair of key and value."""
    pairs = [value if isinstance(value, tuple) else (None, value) for value in values]
    records = [Record(0, 1, key, value, []) for key, value in pairs]
    epoch = epoch if producer_id >= 0 else -1
    data = encode_batch(
        records, producer_id=producer_id, producer_epoch=epoch, base_sequence=sequence
    )
    if is_transactional:
        data = seal(read_header(data)._replace(attributes=TRANSACTIONAL), data[HEADER_BYTES:])
    return Batch(producer_id, sequence, len(values), bytes(data))


class Simulation:
    """Starts healthy, with one topic. Any broken invariant raises out of `run`."""

    def __init__(self, seed=0, nodes=3, profile=None, **settings):
        self.profile = profile or NodeSettings()
        self.rng = random.Random(seed)
        self.counts = Counter()
        self.stepping = None  # The node whose code is running, for its log lines.
        self.write_timeout_s = 3.0
        self.heals = 0
        self.connection_numbers = itertools.count(1)
        self._producer_ids = set()
        self.clock = Clock()
        self.network = Network(self.clock, self.rng, self.counts)
        self.checker = Checker(self)
        self.membership = Membership(self)
        ids = range(1, nodes + 1)
        members = [NodeInfo(n, f"identity{n}", f"node{n}:9092") for n in ids]
        rows = bootstrap_rows(
            ids[: nodes - 1 + nodes % 2], bootstrap_state("simulated", members, bytes(16), RULES)
        )
        self.nodes = [Node(self, n, rows) for n in ids]
        for node in self.nodes:
            node.start()
        self.run_until(lambda: all(node.core.replicas for node in self.nodes), "the bootstrap")
        self.command(commands.DeleteTopic("log", bytes(16)))
        self.command(commands.CreateTopic(TOPIC, bytes(16), Settings(**settings)))
        # An index is a place in this. The checker adds the internal partitions once they exist.
        self.partition_ids = self.checker.state.topics[TOPIC].partition_ids
        self.run_until(self.is_healthy, "a healthy start")

    # Time.

    def run(self, seconds):
        self.clock.run(seconds)

    def run_until(self, condition, what="the condition", within=30.0):
        require(self.clock.run(within, condition), "progress in bounded time", what)

    # Looking.

    def partition(self, index=0):
        return self.checker.state.partitions[self.partition_ids[index]]

    def history(self, index=0):
        return self.checker.histories[self.partition_ids[index]]

    def replicas(self, index=0):
        """The preferred leader first."""
        return [self.nodes[node_id - 1] for node_id in self.partition(index).replicas]

    def leader(self, index=0):
        """According to the newest metadata."""
        node_id = self.partition(index).leader
        return node_id and self.nodes[node_id - 1]

    def coordinator(self):
        """The group's, according to the newest metadata."""
        group = self.checker.group
        return group and self.leader(self.partition_ids.index(group.history.id))

    def transaction_coordinator(self):
        """The leader of the first partition of the transactions' topic."""
        logs = self.checker.transactions.coordinator_logs
        return self.leader(self.partition_ids.index(logs[0].id)) if logs else None

    def controller(self):
        leading = [n for n in self.nodes if n.core and n.core.metadata_log.raft.is_leader]
        return max(leading, key=lambda node: node.core.metadata_log.raft.term, default=None)

    def log(self, node, index=0):
        return node.store and node.store.logs.get(self.partition_ids[index])

    def leadership(self, node, index=0):
        """The node's own `Leader`, if it believes that it leads."""
        replicas = node and node.core and node.core.replicas
        return replicas and replicas.leaders.get(self.partition_ids[index])

    def values(self, node, index=0):
        """What is on its disk, committed or not."""
        return [record.value for record in self.records(node, index)]

    def records(self, node, index=0):
        found = contents(node.disk, self.log(node, index).directory)
        batches = (item.data for item in found if isinstance(item, StoredBatch))
        return [record for batch in batches for record in decode_batch(batch)]

    def is_healthy(self):
        """Every replica is in sync, whole, and knows that all of its log is committed."""
        for index in range(len(self.partition_ids)):
            partition, end = self.partition(index), self.history(index).end
            if partition.leader is None or partition.isr != partition.replicas or partition.target:
                return False
            for node in self.replicas(index):
                log = self.log(node, index)
                if not (log and node.core.replicas) or log.damaged or log.end != end:
                    return False
            if end.epoch != partition.epoch:
                return False
        return True

    # Acting.

    def submit(self, node, command, done=None):
        if node.core and node.core.replicas:
            node.step(node.core.context.requests.add, command, done)

    def command(self, command, via=None):
        outcomes = []
        self.submit(via or self.controller() or self.nodes[0], command, outcomes.append)
        self.run_until(lambda: outcomes, f"{command} to be applied")
        if outcomes[0] and not isinstance(outcomes[0], UnknownOutcomeError):
            raise outcomes[0]

    def move(self, *nodes, index=0):
        partition = self.partition(index)
        self.command(commands.Move(partition.id, partition.version, tuple(n.id for n in nodes)))

    def alter(self, **fields):
        self.command(commands.Reshape(TOPIC, bytes(16), fields))

    def send(
        self,
        node,
        batch,
        index=0,
        acks_all=True,
        on_answer=None,
        expect_offset=None,
        gap_is_fatal=False,
        sender=None,
    ):
        """Hand a `Batch`, or one value, to a node. Its answer appears on the result in time.

        A transactional batch needs a `Sender`.
        """
        batch = batch if isinstance(batch, Batch) else make_batch([batch])
        write = Write(self, index, batch, acks_all, on_answer, expect_offset, gap_is_fatal, sender)
        if node.core:
            node.step(write.arrive_at, node)
        return write

    def new_producer_id(self, node):
        """None if the node gives none now. A connection to a machine with no power stays open."""
        if not node.core:
            return None
        try:
            producer_id = node.core.cluster.new_producer_id()
        except UnavailableError:
            return None
        require(producer_id not in self._producer_ids, "producer ids are unique", producer_id)
        self._producer_ids.add(producer_id)
        return producer_id

    def write(self, value, index=0):
        """Through the present leader, until acknowledged."""
        self.run_until(lambda: self.leadership(self.leader(index), index), "a leader")
        write = self.send(self.leader(index), value, index)
        self.run_until(lambda: write.is_answered, "an answer")
        if write.error:
            raise write.error
        return write.offset

    def recovery_steps(self, index=0):
        """What `tinylog topic recover` would offer."""
        partition = self.partition(index)
        found = {
            node.id: report
            for node in self.nodes
            if node.core and not node.is_paused
            for report in reports.replicas(node.core.context, node.core.replicas, [partition.id])
        }
        return recovery_plan.plan(partition, found)

    def recover(self, index=0):
        for step, action in self.recovery_steps(index):
            node = self.nodes[step.node - 1]
            if step.action == "elect":
                self.checker.loss_was_accepted = True
                self.command(action, via=node)
            else:
                self.history(index).give_up(range(action.start.offset, action.end_offset))
                self.counts["holes given up"] += 1
                node.step(node.core.receive, node.id, action)

    def flip_bit(self, node, path, at, bit=0):
        node.disk.flip(path, at, bit)
        for index in range(len(self.partition_ids)):
            history = self.history(index)
            if f"/{history.name}." in path:
                history.was_damaged = True
                history.note_copies(self.partition(index))

    def heal(self):
        self.heals += 1
        self.network.heal()
        for node in self.nodes:
            node.spare()
            node.resume()
            node.clock_rate, node.disk_delay_s = 1.0, 0.002
            node.disk_is_hung, node.sync_delay_s, node.disk.write_delay_s = False, 0.0, 0.0
            node.disk.is_full, node.disk.failing_syncs = False, 0
            if node.store and node.store.failed:
                node.crash()
            node.start()

    def disks_are_sound(self):
        """Reads every byte of every replica, and compares it with what was committed."""
        for index in range(len(self.partition_ids)):
            for node in self.replicas(index):
                history, log, headers = self.history(index), self.log(node, index), []
                for item in contents(node.disk, log.directory):
                    if not isinstance(item, StoredBatch):
                        if item.is_damage:
                            return False
                    elif not item.header.is_epoch_marker:
                        history.check_stored(*item)
                        headers.append(item.header)
                history.check_table(self.records(node, index), node)
                check_aborted(history, node, log, headers)
        return True

    def settle(self):
        """Heal every fault, and require that all replicas come to hold what was committed."""
        self.heal()
        self.run_until(self.is_healthy, "a healthy cluster")
        require(self.disks_are_sound(), "damage is mended")
