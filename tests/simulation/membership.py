"""Nodes that come and go, and an operator who sees each change through."""

from collections import Counter

from tests.simulation.node import Node
from tinylog_raft.broker.status import is_settled
from tinylog_raft.metadata import commands

_PATIENCE_S = 4.0


class Membership:
    def __init__(self, sim):
        self.departing = None  # One at a time, or chance would soon destroy a quorum.
        self.watchers = []  # Each is called with every new state, until it returns true.
        self._sim = sim
        self._joining = {}  # identity: Join
        self._stuck_since = None

    @property
    def members(self):
        return [self._sim.nodes[node - 1] for node in self._sim.checker.state.members]

    def on_metadata(self, state):
        sim = self._sim
        for member in state.members.values():
            if member.id > len(sim.nodes):
                sim.nodes.append(Node(sim, member.id, {}, member.address))
                sim.counts["nodes joined"] += 1
        if self.departing and self.departing.id not in state.members:
            self.departing = None
            sim.counts["nodes removed"] += 1
        self.watchers = [watcher for watcher in self.watchers if not watcher(state)]

    def join(self, address=None):
        identity = f"joiner{self._sim.rng.getrandbits(40)}"
        join = commands.Join(identity, address or f"{identity}:9092", ("logs", "groups"), "")
        self._joining[identity] = join
        self._ask_to_join(join)

    def _ask_to_join(self, join):
        """Ask any node, however stale, until one can send a Raft store."""
        sim = self._sim
        asked = sim.rng.choice(sim.nodes)
        if asked.core and not asked.is_paused:
            known = [m for m in asked.core.state.members.values() if m.identity == join.identity]
            if known and (rows := asked.core.metadata_log.rows_for_joiner()):
                joiner = sim.nodes[known[0].id - 1]
                joiner.raft_rows = dict(rows)
                joiner.start()
                del self._joining[join.identity]
                return
            sim.submit(asked, join)
        sim.clock.after(0.1, self._ask_to_join, join)

    def leave(self, node, via):
        def forget_if_refused(refusal):
            if refusal and not node.is_gone and self._is_staying(node):
                self.departing = None

        if not self.departing and self._is_staying(node) and node.raft_rows:
            self.departing = node
            self._sim.submit(via, commands.Leave(node.id, False), forget_if_refused)

    def _is_staying(self, node):
        return any(member.id == node.id for member in self._sim.checker.state.staying)

    def destroy(self, node):
        """Its disk is lost for good. False if that could cost the metadata its quorum."""
        state, members = self._sim.checker.state, self.members
        is_safe = all(
            other.core and state.is_up(other.id) and len(other.core.metadata_log.raft.voters) >= 3
            for other in members
        )
        if self.departing or node not in members or not is_safe:
            return False
        self.departing = node
        node.destroy()
        return True

    def attend(self):
        """What an operator does once the faults are over."""
        sim, node = self._sim, self.departing
        controller = sim.controller()
        state = sim.checker.state
        living = sum(not sim.nodes[member.id - 1].is_gone for member in state.staying)
        for topic in state.topics.values():
            needed = max(topic.settings.min_isr or 0, topic.settings.replicas or 0)
            if controller and needed > living + len(self._joining):
                fields = {"min_isr": None, "replicas": None}
                sim.submit(controller, commands.Reshape(topic.name, topic.uuid, fields))
        if not (node and controller):
            return
        if not node.is_gone and self._is_staying(node):
            self.departing = None  # The request died with the node that was asked.
            return
        stuck = [
            sim.checker.history(partition.id)
            for partition in sim.checker.state.partitions.values()
            if node.is_gone and node.id in partition.replicas
        ]
        self._stuck_since = (self._stuck_since or sim.clock.now) if stuck else None
        gives_up = bool(stuck) and sim.clock.now - self._stuck_since > _PATIENCE_S
        for history in stuck if gives_up else ():
            # Even then, nothing may be lost that another replica still has.
            history.loss_is_possible = True
        if node.is_gone and not self._joining:
            sim.submit(controller, commands.Leave(node.id, gives_up))

    def is_at_rest(self):
        sim, members = self._sim, self.members
        state = sim.checker.state
        if self._joining or not all(node.core and is_settled(node.core) for node in members):
            return False
        holds = Counter(node for p in state.partitions.values() for node in p.replicas)
        for partition in state.partitions.values():
            wanted = partition.pinned or state.topics[partition.topic].settings.replicas or 3
            if len(partition.replicas) != min(wanted, len(members)):
                return False
        return all(len(node.store.partition_ids) == holds[node.id] for node in members)
