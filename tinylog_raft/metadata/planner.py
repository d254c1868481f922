"""Plans the moves that empty departing nodes, give each topic its copies, and balance the load.

It also plans the reassignments that operators request. It reads only the agreed state, so a new
controller carries on where the last one stopped.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice

from tinylog_raft.metadata import balance
from tinylog_raft.metadata.commands import AlterTopic, Balanced, Command, Forget, Move, StartOver
from tinylog_raft.metadata.load import Load
from tinylog_raft.metadata.machine import MetadataStateMachine
from tinylog_raft.metadata.state import NodeId, Nodes, Partition

MOVES_AT_ONCE = 16


class Plan:
    """One round of planning over the current cluster state.

    It first cancels moves that cannot finish, and starts those that are needed. It balances only
    when there are none of either. It also removes the leaving nodes that have no replica and no
    vote.
    """

    def __init__(
        self,
        machine: MetadataStateMachine,
        long_dead: Collection[NodeId],
        excluded: Collection[NodeId] = (),
    ) -> None:
        """The `excluded` nodes are up, but have lately been unable to take a replica."""
        self._excluded = excluded
        self._machine = machine
        self._state = state = machine.state
        self._leaving = {member.id for member in state.members.values() if member.leaving}
        self._lost = {member.id for member in state.members.values() if member.lost}
        self._going = self._leaving.union(long_dead)
        self._moving = [p for p in state.partitions.values() if p.target]

    @cached_property
    def _load(self) -> Load:
        return Load(self._state, self._excluded)

    def commands(self, voters: Collection[NodeId], slow: Collection[int]) -> list[Command]:
        """Return the commands to propose. `slow` has the partitions that are joint for too long."""
        state = self._state
        free_slots = max(MOVES_AT_ONCE - sum(p.leader is not None for p in self._moving), 0)
        found: list[Command] = [*self._cancellations(slow), *islice(self._needed(), free_slots)]
        found += islice(self._min_isr_raises(), MOVES_AT_ONCE)
        if state.wants_balancing and not found:
            found += islice(balance.replicas(state, self._load), free_slots)
            if not (found or self._moving):
                found += islice(balance.leaders(state, self._load), MOVES_AT_ONCE)
                if not (found or self._excluded) and self._is_in_sync():
                    found.append(Balanced(state.usable))
        for node in sorted(self._leaving.difference(voters)):
            if not any(partition.involves(node) for partition in state.partitions.values()):
                found.append(Forget(node))
        return found

    def _is_in_sync(self) -> bool:
        """Return whether every replica on a live node is in its ISR.

        Balancing skips a partition that is not in sync, so it is not finished until all are.
        """
        return all(
            node in partition.isr or not self._state.is_up(node)
            for partition in self._state.partitions.values()
            for node in partition.replicas
        )

    def _cancellations(self, slow: Collection[int]) -> Iterator[Move | StartOver]:
        for partition in self._moving:
            if partition.former:
                if partition.id not in slow or set(partition.target) <= set(partition.isr):
                    continue
                if way_out := self._machine.rule(partition).way_out(partition):
                    yield Move(partition.id, partition.version, way_out)
                elif partition.leader and self._lost.intersection(partition.target):
                    yield StartOver(partition.id, partition.version, partition.leader)
            elif self._lost.intersection(partition.learners) or (
                partition.leader  # Without a leader, a learner may have the last copy.
                and not self._load.racks.keys() >= set(partition.learners)
            ):
                yield Move(partition.id, partition.version, partition.replicas)

    def _min_isr_raises(self) -> Iterator[AlterTopic]:
        """A move that ends with both sets keeps its old `min_isr`, even if they are all wanted.

        Any alteration of the topic sets it anew. This one waits until that would stop no write.
        """
        state = self._state
        for name, topic in state.topics.items():
            partitions, settings = state.partitions_of(topic), topic.settings
            rule, copies = self._machine.rule(partitions[0]), state.copies_wanted(name, settings)
            are_ready = []
            for partition in partitions:
                held = len(partition.former or partition.replicas)
                if partition.min_isr < (due := min(rule.min_isr(settings, held), held)):
                    is_settled = not partition.target and held == (partition.pinned or copies)
                    are_ready.append(is_settled and len(partition.isr) >= due)
            if are_ready and all(are_ready):
                yield AlterTopic(name, topic.uuid, {})

    def _needed(self) -> Iterator[Move | StartOver]:
        state, wrong = self._state, []
        for name, topic in state.topics.items():
            copies = state.copies_wanted(name, topic.settings)
            for partition in state.partitions_of(topic):
                wanted, nodes = partition.pinned or copies, partition.replicas
                is_sound = len(nodes) == wanted and self._going.isdisjoint(nodes)
                if partition.requested or not is_sound:
                    wrong.append((partition, wanted, is_sound))
        # Repair first, and begin with the partitions that have the fewest in-sync replicas.
        wrong.sort(key=lambda each: (each[2], len(each[0].isr)))
        for partition, wanted, is_sound in wrong:
            if self._lost.issuperset(partition.replicas):
                node = next(iter(partition.learners), None) or self._load.best_host(partition, [])
                if node:
                    self._load.assign(partition, (node,))
                    yield StartOver(partition.id, partition.version, node)
            elif partition.leader is not None and not partition.target:
                if self._can_reassign(partition):
                    yield self._load.move(partition, partition.requested)
                elif not is_sound:  # A reassignment that has to wait does not delay a repair.
                    target = self._target_for(partition, wanted)
                    is_new = set(target) != set(partition.replicas)
                    if is_new and self._could_finish(partition, target):
                        yield self._load.move(partition, target)

    def _can_reassign(self, partition: Partition) -> bool:
        target = partition.requested
        return (
            bool(target)
            and self._going.isdisjoint(target)
            and all(node in partition.replicas or node in self._load.racks for node in target)
            and self._could_finish(partition, target)
        )

    def _target_for(self, partition: Partition, wanted: int) -> Nodes:
        load = self._load
        nodes = [node for node in partition.replicas if node not in self._going]
        while len(nodes) < wanted and (host := load.best_host(partition, nodes)):
            nodes.append(host)
        # If no other node can take a replica, it stays where it is.
        going = [n for n in partition.replicas if n in self._going and n not in self._lost]
        going.sort(key=lambda node: (node not in partition.isr, node in self._leaving))
        nodes += going[: max(wanted - len(nodes), 0)]
        while len(nodes) > wanted:
            nodes.remove(load.most_dispensable(partition, nodes))
        return tuple(nodes)

    def _could_finish(self, partition: Partition, target: Nodes) -> bool:
        settings = self._state.topics[partition.topic].settings
        to_commit = self._machine.rule(partition).min_isr(settings, len(target))
        able = sum(node in partition.isr or node not in partition.replicas for node in target)
        return able >= min(len(target), max(len(partition.isr), to_commit))
