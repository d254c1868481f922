"""What is committed for one consumer group, to compare the coordinators' answers with.

Every commit that a simulated client sends has a higher offset than all before it. So an offset
names its request, and says which of two requests is older.
"""

from tests.simulation.consumer_history import ConsumerHistory
from tests.simulation.history import require
from tinylog_raft.coordinators.groups.stored import (
    ConsumerGroupKey,
    ConsumerMemberKey,
    GroupMetadataKey,
    OffsetKey,
    decode_group,
    decode_key,
    decode_offset,
)
from tinylog_raft.protocol.groups import TopicPartition

GROUP = "g"


def _identity(member_id):
    """A static member stays the same member when a restart gives it a new id."""
    return member_id.split("-")[0] if member_id.startswith("static") else member_id


class GroupHistory:
    """Follows the committed records of the group's partition, and the answers that clients got.

    When the cluster reports a loss in the partition, only what was known before it is forgotten.
    """

    def __init__(self, history, on_any_record):
        self.history = history
        self.stored = None  # The last committed `GroupMetadata`.
        self.offsets = {}  # place: the last committed offset.
        self.acknowledged = {}  # place: the highest acknowledged offset.
        self.losses = 0
        self.consumers = ConsumerHistory()
        self._on_any_record = on_any_record
        self._callers = {}  # offset: who sent it.
        self._written = set()  # Every offset that was ever committed.
        self._refused = set()
        self._stored_is_known = True  # False from a loss until the group is next stored.
        self._leaders = {}  # generation: its leader.
        self._assignments = {}  # generation: the name of its assignment.
        self._generations = {}  # leader epoch: the highest generation that it answered.
        history.on_record, history.on_loss = self._on_record, self._on_loss
        history.on_batch = self.consumers.check_owners

    def next_offset(self, caller):
        self._callers[offset := len(self._callers) + 1] = caller
        return offset

    # The log.

    def _on_loss(self):
        self.losses += 1
        self.offsets, self.acknowledged = {}, {}
        self._stored_is_known = self.consumers.is_known = False
        self._forget_generations()

    def _forget_generations(self):
        self._leaders, self._assignments, self._generations = {}, {}, {}

    def _on_record(self, record):
        key = decode_key(record.key)
        self._on_any_record(key, record.value)
        if isinstance(key, OffsetKey) and key.group == GROUP:
            self._on_offset(TopicPartition(key.topic, key.partition), record.value)
        elif isinstance(key, ConsumerGroupKey | ConsumerMemberKey) and key.group == GROUP:
            self.consumers.on_record(key, record.value)
        elif key == GroupMetadataKey(GROUP):
            stored = record.value and decode_group(record.value)
            if not (stored and self._stored_is_known):
                self._forget_generations()
            elif self.stored:
                rises = stored.generation >= self.stored.generation
                require(rises, "generations never go back", self.stored, stored)
            self.stored, self._stored_is_known = stored, True

    def _on_offset(self, place, value):
        if value is None:
            self.offsets.pop(place, None)
            self.acknowledged.pop(place, None)
            return
        offset = decode_offset(value).offset
        require(offset > self.offsets.get(place, 0), "no offset replaces a newer one", offset)
        require(offset not in self._refused, "a refused commit is never stored", offset)
        self.offsets[place] = offset
        self._written.add(offset)
        # In one write the offsets come before the group, so this is the group that accepted them.
        caller, stored = self._callers[offset], self.stored
        if caller.generation >= 0 and self.consumers.epoch:
            self.consumers.check_commit(caller, place)
        elif caller.generation >= 0 and self._stored_is_known:
            members = [member.member_id for member in stored.members] if stored else []
            is_member = caller.member_id in members and caller.generation == stored.generation
            require(is_member, "a fenced member cannot commit", caller, stored)

    # The answers.

    def on_committed(self, place, offset):
        """A later commit in the same write may have replaced it before it was stored."""
        is_stored = self.offsets.get(place, 0) >= offset
        require(is_stored, "an acknowledged offset is committed", offset, self.offsets)
        self.acknowledged[place] = max(self.acknowledged.get(place, 0), offset)

    def on_refused(self, offset):
        require(offset not in self._written, "a refused commit is never stored", offset)
        self._refused.add(offset)

    def on_fetched(self, found, acknowledged_before):
        for place, least in acknowledged_before.items():
            is_fresh = place not in self.acknowledged or found.get(place, 0) >= least
            require(is_fresh, "an offset fetch has every acknowledged commit", found, least)
        # As for a commit, a later one in the same write may have replaced what was read.
        is_committed = max(found.values(), default=0) <= max(self._written, default=0)
        require(is_committed, "only committed offsets are read", found)
        require(self._refused.isdisjoint(found.values()), "a refused commit is never read", found)

    def on_joined(self, joined, epoch):
        generation, leader = joined.generation, _identity(joined.leader)
        if self._stored_is_known:
            is_stored = self.stored and self.stored.generation >= generation
            require(is_stored, "a generation is committed before it is given out", joined)
        is_same = self._leaders.setdefault(generation, leader) == leader
        require(is_same, "a generation has one leader", joined, self._leaders[generation])
        # A coordinator that was replaced unawares may repeat what it said before.
        highest = max((g for at, g in self._generations.items() if at <= epoch), default=0)
        require(generation >= highest, "generations never go back", joined, highest)
        self._generations[epoch] = generation

    def on_synced(self, generation, assignment):
        """Each member's part of one assignment ends with the same name."""
        name, stored = assignment.partition(b":")[2], self.stored
        is_same = self._assignments.setdefault(generation, name) == name
        require(is_same, "a generation has one assignment", generation, assignment)
        if self._stored_is_known and stored.generation == generation:
            names = {member.assignment.partition(b":")[2] for member in stored.members}
            is_stored = name in names or not names
            require(is_stored, "an assignment is committed before it is given out", stored)
