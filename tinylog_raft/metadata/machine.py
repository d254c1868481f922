"""Applies entries to the cluster state. The same entries give the same state on every node."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from tinylog_raft.errors import (
    ConflictError,
    InvalidAssignmentError,
    InvalidPartitionsError,
    InvalidReplicasError,
    InvalidSettingError,
    TinylogError,
    TopicExistsError,
    invariant,
)
from tinylog_raft.metadata import access, assignments, commands, membership, moves
from tinylog_raft.metadata.commands import Command, Entry
from tinylog_raft.metadata.moves import fenced
from tinylog_raft.metadata.placement import place
from tinylog_raft.metadata.rule import CommitRule, Rules
from tinylog_raft.metadata.settings import PARTITIONS_MAX, ClusterSettings, Settings, texts_after
from tinylog_raft.metadata.state import (
    ClusterState,
    NodeId,
    NodeInfo,
    Nodes,
    NodeState,
    Partition,
    Topic,
)
from tinylog_raft.storage.position import Position

DEFAULT_TOPIC = "log"

Outcomes = list[TinylogError | None]

_decode_snapshot = msgspec.msgpack.Decoder(ClusterState | tuple[ClusterState]).decode

DELETED_EPOCHS_MAX = 1000


def bootstrap_state(
    cluster_id: str, members: Iterable[NodeInfo], uuid: bytes, rules: Rules
) -> bytes:
    """Return the snapshot that a new cluster starts from."""
    machine = MetadataStateMachine(rules)
    machine.state = ClusterState(cluster_id, {member.id: member for member in members})
    machine.apply(commands.Decision([commands.CreateTopic(DEFAULT_TOPIC, uuid, Settings())]))
    return machine.snapshot()


class MetadataStateMachine:
    """Holds the cluster state, and applies the committed entries of the metadata log to it.

    It is deterministic, and uses no clock. It checks each command against the current state, so a
    stale command is refused or ignored. Whenever a partition has no leader and a replica is known
    to be safe, the same entry makes that replica the leader.
    """

    def __init__(self, rules: Rules) -> None:
        self.state = ClusterState("")
        self.leaderless: set[int] = set()  # The ids of exactly the partitions that have no leader.
        self._changed: set[int] = set()
        self._rules = rules

    def rule(self, partition: Partition) -> CommitRule:
        return self._rules[self.state.topics[partition.topic].settings.commit]

    def snapshot(self) -> bytes:
        # An older node ignores the fields that it does not know. It stops at a list instead, as it
        # would have stopped at the command that set them.
        return commands.encode(self.state if self.state.protocol < 3 else [self.state])

    def restore(self, snapshot: bytes) -> None:
        self._changed.update(self.state.partitions)
        state = _decode_snapshot(snapshot)
        self.state = state if isinstance(state, ClusterState) else state[0]
        self._changed.update(self.state.partitions)
        self.leaderless = {p.id for p in self.state.partitions.values() if p.leader is None}

    def take_changed(self) -> list[int]:
        """Return the ids of the partitions that changed or were deleted since the last call."""
        changed, self._changed = self._changed, set()
        return sorted(changed)

    def apply(self, entry: Entry) -> Outcomes | None:
        """Apply an entry, and return each command's refusal, or None if it had none.

        Return None in place of the list for a registration, and for an entry that is a repeat or
        out of date.
        """
        if not isinstance(entry, commands.Decision) and self.state.was_removed(entry.node):
            return None
        if isinstance(entry, commands.Register):
            self._register(entry)
            return None
        if isinstance(entry, commands.Request):
            member = self.state.members[entry.node]
            if (entry.incarnation, entry.number) != (member.incarnation, member.last_request + 1):
                return None
            member.last_request = entry.number
        return [self._outcome(command) for command in entry.commands]

    def _outcome(self, command: Command) -> TinylogError | None:
        self.state.protocol = max(self.state.protocol, commands.protocol_of(command))
        try:
            match command:
                case commands.CreateTopic():
                    self._create_topic(command)
                case commands.AlterTopic():
                    self._alter_topic(command)
                case commands.DeleteTopic():
                    self._delete_topic(command)
                case commands.ConfigureCluster():
                    self.state.settings = self.check_cluster_settings(command)
                case commands.ChangeIsr():
                    self._change_isr(command)
                case commands.Suspect():
                    self._store(
                        self._suspected(self._partition(command.partition_id), command.node)
                    )
                case commands.Resign():
                    self._resign(command)
                case commands.Appoint():
                    self._appoint(command)
                case commands.Trim():
                    self._trim(command)
                case commands.Reassign():
                    self._reassign(command)
                case commands.Stop():
                    self._stop(command)
                case commands.MarkDown():
                    self._mark_down(command)
                case commands.MarkUp():
                    self._mark_up(command)
                case commands.ChangeAcls() | commands.ChangeUser():
                    access.apply(self.state, command)
                case _ if isinstance(command, commands.MoveCommand):
                    rule = self.rule(self._partition(command.partition_id))
                    moved = moves.after(self.state, rule, command)
                    self._store_placed(assignments.pinned_if_done(moved))
                case _:
                    membership.apply(self.state, command)
        except TinylogError as refusal:  # A command raises only before it changes anything.
            return refusal
        return None

    # Members.

    def _register(self, entry: commands.Register) -> None:
        member = self.state.members[entry.node]
        if member.incarnation != entry.previous_incarnation:
            return
        has_acted = member.incarnation != 0
        self.state.last_incarnation += 1
        member.incarnation = self.state.last_incarnation
        member.start, member.address = entry.start, entry.address
        member.state, member.last_request = NodeState.UP, 0
        self.state.wants_balancing = True
        trusted = set(entry.trusted)
        for partition in self._held_by(member.id):
            if has_acted and partition.epoch and partition.id not in trusted:
                partition = self._suspected(partition, member.id)
            # A restarted leader must not resume its epoch. It could give the offset of a record
            # that it lost to another record.
            self._store(fenced(partition) if partition.leader == member.id else partition)

    def _stop(self, command: commands.Stop) -> None:
        self.state.members[command.node].state = NodeState.STOPPING
        for partition in self._held_by(command.node):
            self._store(self._without(partition, command.node))

    def _mark_down(self, command: commands.MarkDown) -> None:
        member = self.state.members.get(command.node)
        if member is None or member.incarnation != command.incarnation:
            return
        stopped = member.state in (NodeState.STOPPING, NodeState.STOPPED)
        member.state = NodeState.STOPPED if stopped else NodeState.DOWN
        # Where the node is only a follower, the leader drops it from the ISR, after the topic's own
        # `replica_lag`.
        for partition in self._held_by(member.id):
            if partition.leader == member.id or not partition.epoch:
                self._store(self._without(partition, member.id))

    def _mark_up(self, command: commands.MarkUp) -> None:
        if self.state.was_removed(command.node):
            return
        member = self.state.members[command.node]
        if member.incarnation == command.incarnation and member.state is NodeState.DOWN:
            member.state = NodeState.UP
            self.state.wants_balancing = True
            for partition in self._held_by(member.id):
                if partition.leader is None:
                    self._store(partition)

    def _held_by(self, node: NodeId) -> list[Partition]:
        return [p for p in self.state.partitions.values() if node in p.replicas]

    # Partitions.

    def _partition(self, partition_id: int) -> Partition:
        if partition_id not in self.state.partitions:
            raise ConflictError("the topic was deleted")
        return self.state.partitions[partition_id]

    def _change_isr(self, command: commands.ChangeIsr) -> None:
        partition = self._partition(command.partition_id)
        if partition.version != command.version:
            return
        if all(self.state.is_current(*joiner) for joiner in command.joining):
            partition = self.rule(partition).with_isr(partition, set(command.isr))
        # A refusal also raises the version. That is how the leader learns that its proposal failed.
        self._store(partition)

    def _resign(self, command: commands.Resign) -> None:
        partition = self._partition(command.partition_id)
        if partition.epoch == command.epoch:
            self._store(replace(fenced(partition), shunned=partition.leader))

    def _appoint(self, command: commands.Appoint) -> None:
        partition = self._partition(command.partition_id)
        is_open = partition.version == command.version and partition.leader is None
        is_fit = self.state.is_current(command.node, command.incarnation)
        if not (is_open and is_fit and command.node in partition.replicas):
            raise ConflictError(f"{partition.name} has changed since; look again")
        if command.forced_at is not None:
            # The logs may diverge here, so no other replica is known to match the new leader.
            forced = Position(self._next_epoch(partition), command.forced_at)
            log_start = min(partition.log_start, command.forced_at)
            partition = replace(partition, isr=(), elr=(), forced=forced, log_start=log_start)
        self._store(self._led_by(partition, command.node))

    def _trim(self, command: commands.Trim) -> None:
        partition = self._partition(command.partition_id)
        if (
            partition.forced
            and command.epoch is not None
            and command.epoch < partition.forced.epoch
        ):
            raise ConflictError(f"{partition.name} may have lost records since; look again")
        if command.offset > partition.log_start and command.version in (None, partition.version):
            self._store(replace(partition, log_start=command.offset))

    def _reassign(self, command: commands.Reassign) -> None:
        partition = self._partition(command.partition_id)
        self._store_placed(assignments.after(self.state, self.rule(partition), partition, command))

    def _store_placed(self, partition: Partition) -> None:
        """Store a partition whose replicas may have changed, and have its topic follow its pin."""
        state, pinned = self.state, partition.pinned
        is_news = pinned not in (0, state.partitions[partition.id].pinned)
        self._store(partition)
        if is_news:
            topic = state.topics[partition.topic]
            state.topics[topic.name] = assignments.with_pinned_replicas(state, topic, pinned)

    def _suspected(self, partition: Partition, node: NodeId) -> Partition:
        partition = self.rule(partition).with_suspect(partition, node)
        return fenced(partition) if partition.leader == node else partition

    def _without(self, partition: Partition, node: NodeId) -> Partition:
        partition = self.rule(partition).with_isr(partition, set(partition.isr) - {node})
        return fenced(partition) if partition.leader == node else partition

    def _led_by(self, partition: Partition, node: NodeId) -> Partition:
        partition = self.rule(partition).with_isr(partition, {*partition.isr, node})
        return replace(partition, leader=node, epoch=self._next_epoch(partition), shunned=None)

    def _next_epoch(self, partition: Partition) -> int:
        # librdkafka ignores a leader whose epoch is below one that it has seen under this name.
        return (partition.epoch or self.state.deleted_epochs.get(partition.topic, 0)) + 1

    def _successor(self, partition: Partition) -> NodeId | None:
        if partition.epoch:
            eligible = self.rule(partition).eligible_leaders(partition)
        elif self.state.members[partition.replicas[0]].state is NodeState.NEW:
            return None  # At bootstrap, wait for the preferred node, to save a transfer later.
        else:
            eligible = partition.replicas  # Nothing was ever written.
        present = [node for node in eligible if self.state.is_up(node)]
        return min(present, key=lambda node: node == partition.shunned, default=None)

    def _store(self, partition: Partition) -> None:
        """Store a changed partition, first giving it a leader if it has none and one is safe."""
        old = self.state.partitions.get(partition.id, partition)
        if partition.epoch and not old.epoch:  # It may have started over before it was ever led.
            partition = replace(partition, epoch=max(partition.epoch, self._next_epoch(old)))
        if partition.leader is None and (successor := self._successor(partition)) is not None:
            partition = self._led_by(partition, successor)
        _check_change(old, partition)
        self.state.partitions[partition.id] = replace(partition, version=partition.version + 1)
        self._changed.add(partition.id)
        if partition.leader is None:
            self.leaderless.add(partition.id)
        else:
            self.leaderless.discard(partition.id)

    # Topics.

    def check_new_topic(
        self, name: str, settings: Settings, chosen: tuple[Nodes, ...] = ()
    ) -> tuple[int, int]:
        """Check a new topic, and return the number of replicas and the `min_isr` it would get."""
        if name in self.state.topics:
            raise TopicExistsError(f"the topic {name!r} exists already")
        settings.check()
        self._check_partition_limit(settings.partitions)
        self._check_chosen(name, settings, chosen, settings.partitions)
        replicas = self._check_copies(name, settings)
        return replicas, self._rules[settings.commit].min_isr(settings, replicas)

    def _check_chosen(
        self, name: str, settings: Settings, chosen: tuple[Nodes, ...], added: int
    ) -> None:
        if not chosen:
            return
        if len(chosen) != added:
            raise InvalidAssignmentError(f"{added} partitions are new, not {len(chosen)}")
        assignments.check_new(self.state, name, chosen, self.state.copies_wanted(name, settings))

    def _check_copies(self, name: str, settings: Settings) -> int:
        hosts, replicas = len(self.state.hosts_of(name)), self.state.copies_wanted(name, settings)
        if replicas > hosts:
            raise InvalidReplicasError(
                f"{replicas} replicas need {replicas} nodes, and the cluster has {hosts}; "
                "ask for fewer"
            )
        self._rules[settings.commit].check_min_isr(settings, replicas)
        return replicas

    def check_altered_topic(
        self, topic: Topic, fields: dict[str, Any], chosen: tuple[Nodes, ...] = ()
    ) -> Settings:
        """Check a change to a topic, and return the settings that the topic would have."""
        settings, before = replace(topic.settings, **fields), topic.settings
        settings.check()
        if settings.commit != before.commit:
            raise InvalidSettingError("a topic's commit cannot be changed; create another")
        count = len(topic.partition_ids)
        if settings.partitions < count:
            raise InvalidPartitionsError(
                f"{topic.name!r} has {count} partitions, and a topic cannot lose any"
            )
        self._check_partition_limit(settings.partitions - count)
        self._check_chosen(topic.name, settings, chosen, settings.partitions - count)
        if settings.min_isr != before.min_isr and settings.replicas == before.replicas:
            partitions = self.state.partitions_of(topic)
            # A pin still counts during a reassignment, which may wait or be cancelled.
            counts = {count for p in partitions for count in (len(p.requested), p.pinned)}
            for copies in sorted(counts - {0}):
                self._rules[settings.commit].check_min_isr(settings, copies)
        has_no_hosts = settings.partitions > count and not self.state.hosts_of(topic.name)
        if has_no_hosts or (settings.replicas, settings.min_isr) != (
            before.replicas,
            before.min_isr,
        ):
            self._check_copies(topic.name, settings)
        return settings

    def check_cluster_settings(self, command: commands.ConfigureCluster) -> ClusterSettings:
        """Check a change to the cluster's settings, and return what they would be."""
        settings = self.state.settings.changed(command.fields, command.texts)
        settings.topic.check()
        if command.fields.get("replicas"):
            self._check_copies(DEFAULT_TOPIC, Settings(replicas=settings.topic.replicas))
        return settings

    def _check_partition_limit(self, partitions: int) -> None:
        if len(self.state.partitions) + partitions > PARTITIONS_MAX:
            raise InvalidPartitionsError(f"a cluster holds at most {PARTITIONS_MAX} partitions")

    def _create_topic(self, command: commands.CreateTopic) -> None:
        chosen = command.chosen if isinstance(command, commands.CreateAssigned) else ()
        replicas, min_isr = self.check_new_topic(command.name, command.settings, chosen)
        texts = command.texts if isinstance(command, commands.CreateConfigured) else {}
        topic = Topic(command.name, command.uuid, command.settings, (), texts)
        self._add_partitions(topic, replicas, min_isr, chosen)

    def _add_partitions(
        self, topic: Topic, replicas: int, min_isr: int, chosen: tuple[Nodes, ...]
    ) -> None:
        """Store the topic, and add partitions until it has as many as its settings say."""
        state, count = self.state, len(topic.partition_ids)
        placed = chosen or place(state, topic.name, topic.settings.partitions - count, replicas)
        ids = range(state.last_partition_id + 1, state.last_partition_id + 1 + len(placed))
        state.last_partition_id += len(placed)
        state.topics[topic.name] = replace(topic, partition_ids=(*topic.partition_ids, *ids))
        expected = (NodeState.UP, NodeState.NEW)
        for index, (partition_id, nodes) in enumerate(zip(ids, placed, strict=True), count):
            isr = tuple(node for node in nodes if state.members[node].state in expected)
            pinned = len(nodes) if chosen else 0
            self._store(
                Partition(partition_id, topic.name, index, nodes, min_isr, isr, pinned=pinned)
            )

    def _topic(self, command: commands.AlterTopic | commands.DeleteTopic) -> Topic:
        topic = self.state.topic(command.name)
        if topic.uuid != command.uuid:
            raise ConflictError(f"the topic {command.name!r} was created anew meanwhile")
        return topic

    def _alter_topic(self, command: commands.AlterTopic) -> None:
        topic = self._topic(command)
        chosen = command.chosen if isinstance(command, commands.AddAssigned) else ()
        settings = self.check_altered_topic(topic, command.fields, chosen)
        partitions = self.state.partitions_of(topic)
        if settings.replicas != topic.settings.replicas:
            # Stored logs have such commands, and replaying them must refuse them again.
            if not isinstance(command, commands.Reshape):
                raise ConflictError(f"the replicas of {topic.name!r} were changed meanwhile")
            self.state.wants_balancing = True
            partitions = [replace(partition, requested=(), pinned=0) for partition in partitions]
        rule, hosts = self._rules[settings.commit], self.state.hosts_of(topic.name)
        replicas = min(self.state.copies_wanted(topic.name, settings), len(hosts))
        given = command.texts if isinstance(command, commands.Configure) else {}
        texts = texts_after(topic.texts, command.fields, given)
        altered = replace(topic, settings=settings, texts=texts)
        self._add_partitions(altered, replicas, rule.min_isr(settings, replicas), chosen)
        for partition in partitions:
            copies = len(partition.former or partition.replicas)
            # Do not raise `min_isr` above the number of existing copies. It rises further only when
            # a move has added copies.
            min_isr = min(rule.min_isr(settings, copies), max(copies, partition.min_isr))
            self._store(rule.with_isr(replace(partition, min_isr=min_isr), set(partition.isr)))

    def _delete_topic(self, command: commands.DeleteTopic) -> None:
        topic = self._topic(command)
        if isinstance(command, commands.DeleteKeepingEpoch):
            kept, partitions = self.state.deleted_epochs, self.state.partitions_of(topic)
            kept[topic.name] = max(kept.pop(topic.name, 0), *(each.epoch for each in partitions))
            if len(kept) > DELETED_EPOCHS_MAX:
                del kept[next(iter(kept))]
        del self.state.topics[topic.name]
        for partition_id in topic.partition_ids:
            del self.state.partitions[partition_id]
        self.leaderless.difference_update(topic.partition_ids)
        self._changed.update(topic.partition_ids)


def _check_change(old: Partition, new: Partition) -> None:
    """Check the invariants of a partition that is about to be stored.

    Every node applies the same entries, so a failure here stops all of them, again at each restart.
    Add a check only if it holds for any command, however stale, and for the snapshots of every
    release.
    """
    replicas = set(new.replicas)
    invariant(new.leader is None or new.leader in replicas, "a leader is a replica")
    invariant(
        replicas.issuperset(new.isr + new.elr + new.suspects),
        "the ISR, the ELR and the suspects are replicas",
    )
    invariant(set(new.isr).isdisjoint(new.elr), "no replica is in both the ISR and the ELR")
    invariant(new.epoch >= old.epoch, "an epoch never falls")
    invariant(new.leader == old.leader or new.epoch > old.epoch, "a new leader has a new epoch")
