"""What is committed for a group of the consumer protocol, and what its members are reading."""

from tests.simulation.history import require
from tinylog_raft.coordinators.groups.consumer_member import ConsumerMember
from tinylog_raft.coordinators.groups.stored import (
    ConsumerGroupKey,
    decode_consumer_group,
    decode_consumer_member,
)

TWO_OWNERS = "no partition has two owners"


class ConsumerHistory:
    """A member reads a partition from the answer that assigns it until it chooses to give it up.

    A member that is fenced may not know it yet. It no longer counts, since it cannot commit.
    """

    def __init__(self):
        self.epoch = None  # None unless the committed group is of this protocol.
        self.members = {}  # The committed ones, by id.
        self.is_known = True  # False after a loss, which may have taken any member's record.
        self._reading = {}  # member id: its epoch and its partitions, by its own account.

    def on_record(self, key, value):
        if isinstance(key, ConsumerGroupKey):
            epoch = value and decode_consumer_group(value).epoch
            is_lower = self.is_known and epoch and epoch < (self.epoch or 0)
            require(not is_lower, "group epochs never go back", epoch, self.epoch)
            self.epoch = epoch
        elif value:
            stored = decode_consumer_member(value)
            self.members[key.member_id] = ConsumerMember.restored(key.member_id, stored, 0.0)
        else:
            self.members.pop(key.member_id, None)

    def on_reading(self, caller, places):
        self._reading[caller.member_id] = caller.generation, frozenset(places)
        self.check_owners()

    def check_owners(self):
        """This holds after each batch, since a new coordinator could load the log up to any."""
        owners = {}
        for member in self.members.values() if self.is_known else ():
            epoch, reading = self._reading.get(member.id, (0, ()))
            is_fenced = member.is_classic and epoch != member.epoch
            for place in {*member.assigned, *member.revoking, *(() if is_fenced else reading)}:
                owner = owners.setdefault(place, member.id)
                require(owner == member.id, TWO_OWNERS, place, owner, member.id)

    def on_answered(self, assigned):
        if self.is_known and (member := self.members.get(assigned.member_id)):
            is_stored = member.epoch >= assigned.epoch
            require(is_stored, "an epoch is committed before it is given out", assigned)

    def check_commit(self, caller, place):
        member, epoch = self.members.get(caller.member_id), caller.generation
        may_commit = member and (epoch >= member.epoch or member.has_held(place, epoch))
        require(may_commit or not self.is_known, "a fenced member cannot commit", caller, member)
