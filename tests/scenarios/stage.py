"""A simulated cluster with the handles that a scenario needs to force one order of events."""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import pytest

from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC, Simulation
from tests.simulation.network import RECORDS
from tinylog_raft.consensus.messages import RaftMessage
from tinylog_raft.consensus.raft import bootstrap_rows
from tinylog_raft.metadata.commands import Resign
from tinylog_raft.metadata.machine import bootstrap_state
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.records.batch import read_header
from tinylog_raft.records.codec import decode_batch
from tinylog_raft.replication.messages import LogEndReports, ReplicaFetchResponse
from tinylog_raft.replication.rules import RULES

in_both_modes = pytest.mark.parametrize("commit", ["isr", "majority"])
one_batch_per_reply = patch("tinylog_raft.replication.fetch_session.REPLY_BYTES", 1)


class Stage(Simulation):
    """By default three replicas on five nodes, with the controller on a node that holds none.

    So the metadata outlives any two replicas, and a replica can be kept from hearing of it.
    Unless a scenario lowers `replica_lag`, no follower is dropped for being slow.
    """

    def __init__(self, seed, nodes=5, replicas=3, replica_lag=60_000, **settings):
        super().__init__(seed, nodes, replicas=replicas, replica_lag=replica_lag, **settings)
        self.bystanders = [node for node in self.nodes if node not in self.replicas()]
        self._starved = {}
        if self.bystanders and self.bystanders[0].id in self.nodes[0].core.metadata_log.raft.voters:
            self.move_controller(self.bystanders[0])
        self.run_until(lambda: self.leader() is self.replicas()[0], "the preferred leader")
        self.wait_until_quiet()

    def move_controller(self, successor):
        while (controller := self.controller()) is not successor:
            if controller:
                core = controller.core
                controller.step(
                    core.metadata_log.raft.transfer_leadership, core.context.now, [successor.id]
                )
            require(self.clock.now < 30, "the controller transfers its leadership")
            self.run(0.1)

    # Waiting.

    def wait_until_quiet(self):
        self.run_until(self.is_healthy, "a healthy cluster")
        self.run(0.05)  # For the last acknowledgements to arrive.

    def wait_for_leader(self, node):
        def leads():
            leadership = self.leadership(node)
            return leadership and leadership.epoch == self.partition().epoch

        self.run_until(leads, f"{node} to lead")

    def wait_for_isr(self, *nodes):
        """Until the leader, too, has heard of it."""
        isr = tuple(node.id for node in nodes)

        def is_agreed():
            leadership = self.leadership(self.leader())
            return leadership and leadership.partition.isr == self.partition().isr == isr

        self.run_until(is_agreed, f"an ISR of {isr}")

    def wait_for_copy(self, follower):
        def has_all():
            log = self.log(follower)
            return log and log.durability.acknowledgeable_end == self.log(self.leader()).end

        self.run_until(has_all, f"{follower} to copy the leader's log")

    # Writing and reading.

    def answer(self, write):
        self.run_until(lambda: write.is_answered, "an answer")
        return write

    def commit(self, value):
        """Returns in the very step that acknowledges it, before any follower can hear so."""
        write = self.answer(self.send(self.leader(), value))
        require(write.error is None, "the write is acknowledged", write.error)
        return write.offset

    def commit_everywhere(self, *values):
        for value in values:
            self.commit(value)
        self.wait_until_quiet()

    @contextmanager
    def steady_writes(self, every, leader_may_die=False):
        """To whoever leads, with no retries. By the end of the block, all have their answers."""
        writes, is_running = [], True

        def write():
            if is_running:
                self.clock.after(every, write)
                if (leader := self.leader()) and leader.core:
                    writes.append(self.send(leader, b"%d" % len(writes)))

        write()
        yield writes
        is_running = False
        self.run_until(lambda: leader_may_die or all(w.is_answered for w in writes), "answers")

    @staticmethod
    def acknowledged(writes):
        batches = (write.batch.data for write in writes if write.offset is not None)
        return [record.value for batch in batches for record in decode_batch(batch)]

    def read(self, node, offset, max_bytes=1 << 20, epoch=None):
        """The values that one fetch returns."""
        partition = node.core.partitions.leading(TOPIC, 0, epoch)
        data = memoryview(partition.read(offset, max_bytes).batches)
        self.history().check_read(offset, data)
        values = []
        while data:
            size = read_header(data).size
            values += [record.value for record in decode_batch(data[:size])]
            data = data[size:]
        return values

    def ends_with(self, *values):
        """Once every fault is healed, each replica holds these values and no others."""
        self.settle()
        for node in self.replicas():
            found = self.values(node)
            require(found == list(values), "the log is as the scenario says", node, found)

    # The network.

    def starve(self, *followers):
        """Their fetches arrive, and the replies do not."""
        for node in followers:
            self._replace_barrier(node, self.network.block(None, [node], ReplicaFetchResponse))

    def feed(self, *followers, up_to=None):
        """Replies arrive again; with `up_to`, only those with no batches from there on."""

        def goes_too_far(reply):
            return any(data.batches and data.after >= up_to for data in reply.partitions)

        for node in followers:
            barrier = up_to and self.network.block(None, [node], ReplicaFetchResponse, goes_too_far)
            self._replace_barrier(node, barrier)
            self._reconnect(node)

    def _replace_barrier(self, node, barrier):
        if earlier := self._starved.get(node):
            earlier.lift()
        self._starved[node] = barrier

    def _reconnect(self, node):
        for other in self.nodes:
            if node.core and other is not node:
                node.step(node.core.on_connected, other.id)

    def delay_messages(self, node, seconds):
        """Those that it receives, from now on."""
        carry = self.network.carry

        def carry_slowly(sender, receiver, data):
            if receiver is node:
                self.clock.after(seconds, carry, sender, receiver, data)
            else:
                carry(sender, receiver, data)

        self.network.carry = carry_slowly

    def cut_records(self, node):
        return self.network.cut([node], None, RECORDS)

    def isolate(self, node):
        return self.network.cut([node], None)

    def keep_unaware(self, node):
        """It never notices that it is cut off. No safety rule may depend on that timer."""
        node.core._isolation.reconcile = lambda _: None

    def hide_metadata_from(self, node):
        return self.network.block(None, [node], RaftMessage)

    def hold_log_end_reports(self, *nodes):
        return self.network.block(nodes, None, LogEndReports)

    # Nodes.

    def fence(self):
        self.command(Resign(self.partition().id, self.partition().epoch))

    def fail_over(self, to, unheard=()):
        """Depose a live leader. The election does not hear where the `unheard` logs end."""
        barrier = self.hold_log_end_reports(*unheard)
        self.fence()
        self.wait_for_leader(to)
        barrier.lift()

    def start(self, *nodes):
        for node in nodes:
            node.start()
        self.run_until(lambda: all(n.core.context.incarnation for n in nodes), "registration")

    def stop(self, node):
        node.stop()
        self.run_until(lambda: not node.core, f"{node} to stop")

    def bootstrap_rows(self):
        """A Raft store as it was before anything had happened."""
        state = self.checker.state
        members = [NodeInfo(m.id, m.identity, m.address) for m in state.members.values()]
        founded = bootstrap_state(state.cluster_id, members, bytes(16), RULES)
        return dict(bootstrap_rows(state.members, founded))

    def write_back(self, node):
        """As the kernel does in its own time. What is appended later is the log's tail."""
        node.step(node.disk.off_loop, self.log(node).durability.sync_now)

    def delay_syncs(self, node, seconds):
        """Of its logs, until it next starts. Its Raft store stays quick."""
        core, in_background = node.core, node.in_background

        def delayed(job, done):
            begin = partial(in_background, job, done)
            if node.core is core:
                self.clock.after(seconds, lambda: node.core is core and begin())
            else:
                begin()

        node.in_background = delayed

    def stays_leaderless(self, seconds=2.0):
        """Once a leader that is down has been fenced, nobody is elected."""
        self.run_until(lambda: not self.leader() or self.leader().core, "a fence")
        epoch = self.partition().epoch
        self.run(seconds)
        stayed = not self.leader() and self.partition().epoch == epoch
        require(stayed, "no unsafe replica is elected", self.leader())
