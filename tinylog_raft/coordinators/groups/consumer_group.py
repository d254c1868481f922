"""One group of the consumer protocol (KIP-848), in which the coordinator assigns the partitions.

Each change gives the group a new epoch, and each member a target. A member reaches its target by
itself: it gives up what it has too much, takes the new epoch, and gets each missing partition as
soon as the last owner has given that up. So no partition ever has two owners.
"""

from collections.abc import Generator, Iterable, Set
from math import inf

from tinylog_raft.coordinators.groups import targets
from tinylog_raft.coordinators.groups.cluster import Cluster, Topics
from tinylog_raft.coordinators.groups.consumer_member import ConsumerMember, subscription_bytes
from tinylog_raft.coordinators.groups.group import SUBSCRIPTION_BYTES_MAX
from tinylog_raft.coordinators.groups.members import Members
from tinylog_raft.coordinators.groups.patterns import Matches
from tinylog_raft.coordinators.groups.stored import (
    Changes,
    ConsumerGroupKey,
    ConsumerGroupMetadata,
    ConsumerMemberKey,
    Key,
    MemberSettings,
)
from tinylog_raft.coordinators.groups.views import (
    ConsumerDescription,
    ConsumerGroupDescription,
    GroupDescription,
    MemberDescription,
)
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import (
    MEMBERS_MAX,
    STATIC_LEAVE_EPOCH,
    Caller,
    RefusedError,
    TopicPartition,
)
from tinylog_raft.protocol.subscriptions import CONSUMER, encode_assignment

WORK_PER_REQUEST = 5000  # In the units of `assignors`. The ticks do what is left.
PATTERNS_MAX = 32  # Each may stand for every topic, and then takes about a megabyte.


class ConsumerGroup:
    """Keeps the members, their targets and who holds each partition.

    `heartbeats` and `classic_members` translate the requests of the two protocols into calls of
    it. Targets are not stored. The next coordinator computes them from what the members hold.
    """

    type = "consumer"
    protocol_type = CONSUMER

    def __init__(self, cluster: Cluster, epoch: int = 1) -> None:
        self.cluster = cluster
        self.epoch = epoch  # It only rises, and does so whenever a target changes.
        self.members: Members[ConsumerMember] = Members()
        self.must_be_stored = False  # The coordinator clears it when it notes the change.
        self._held: set[TopicPartition] = set()  # All that any member has, or is revoking.
        self._unstored: dict[str, None] = {}  # The ids of the members that changed or went.
        self._members_changed = False  # The next assignment has yet to take account of it.
        self._assigned_among: Topics | None = None
        self._assigning: Generator[int, None, None] | None = None
        self._matches: dict[str, Matches] = {}

    # Storing.

    def restore(self, member: ConsumerMember, now: float) -> None:
        # These two steps change nothing unless some of the group's records were lost to damage.
        self.epoch = max(self.epoch, member.epoch + bool(member.revoking))
        for held in (member.assigned, member.revoking):
            for place in held.keys() & self._held:
                del held[place]
                self.store(member)
        self.members[member.id] = member
        self._held.update(member.assigned, member.revoking)
        member.target = frozenset(member.assigned)
        member.subscription_bytes = subscription_bytes(member.settings)
        if member.revoking:
            member.start_deadline(now)

    def store(self, member: ConsumerMember) -> None:
        self._unstored[member.id], self.must_be_stored = None, True

    def take_changes(self, name: str) -> Changes:
        changes: Changes = {ConsumerGroupKey(name): ConsumerGroupMetadata(self.epoch)}
        for member_id in self._unstored:
            member = self.members.get(member_id)
            changes[ConsumerMemberKey(name, member_id)] = member.metadata() if member else None
        self._unstored = {}
        return changes

    def stored_keys(self, name: str) -> list[Key]:
        ids = [*self.members, *self._unstored]
        return [ConsumerGroupKey(name), *(ConsumerMemberKey(name, each) for each in ids)]

    # Members.

    def admit(
        self, member_id: str, settings: MemberSettings, previous: ConsumerMember | None
    ) -> ConsumerMember:
        """Add a member, or let it take the place and the partitions of `previous`."""
        member = previous or ConsumerMember(member_id)
        self.configure(member, settings)
        if member.id != member_id:
            self.store(member)
            del self.members[member.id]
        member.id, member.is_away, member.told_among = member_id, False, None
        self.members[member_id] = member
        self.store(member)
        self._members_changed |= not previous
        epoch = self.epoch
        self.assign_briefly()
        if not previous and self.epoch == epoch:
            self._next_epoch()  # It may have had this epoch before it was removed.
        return member

    def configure(self, member: ConsumerMember, settings: MemberSettings) -> None:
        old = member.settings
        if settings == old and member.id in self.members:
            return
        others = [
            other.subscription_bytes for other in self.members.values() if other is not member
        ]
        size = subscription_bytes(settings)
        if len(others) >= MEMBERS_MAX or size + sum(others) > SUBSCRIPTION_BYTES_MAX:
            raise RefusedError(Code.GROUP_MAX_SIZE_REACHED, "the group is full")
        if settings.pattern:
            self._check_patterns(member, settings)
        member.settings, member.subscription_bytes = settings, size
        wishes = settings.topics, settings.pattern, settings.assignor
        self._members_changed |= wishes != (old.topics, old.pattern, old.assignor)
        if settings.user != old.user:
            self._assigned_among = None
        self.store(member)

    def _check_patterns(self, member: ConsumerMember, settings: MemberSettings) -> None:
        wishes = [settings, *(m.settings for m in self.members.values() if m is not member)]
        if len({(each.pattern, each.topics) for each in wishes if each.pattern}) > PATTERNS_MAX:
            why = f"a group may have at most {PATTERNS_MAX} different subscriptions with a pattern"
            raise RefusedError(Code.GROUP_MAX_SIZE_REACHED, why)

    def suspend(self, member: ConsumerMember) -> None:
        """A static member has stopped, and keeps its assignment for as long as its session."""
        self._release(member)
        member.is_away = True
        self.store(member)

    def leave(self, caller: Caller, now: float) -> None:
        self._remove(self.members.identify_leaver(caller))

    def tick(self, now: float) -> None:
        for member in [member for member in self.members.values() if member.is_overdue(now)]:
            self._remove(member)

    def _remove(self, member: ConsumerMember) -> None:
        self._held.difference_update(member.assigned, member.revoking)
        del self.members[member.id]
        self._members_changed = True
        self.store(member)
        if not self.members:
            # An empty group stays for good, and each of these refers to a list of all topics.
            self._assigned_among, self._assigning, self._matches = None, None, {}

    def check_commit(self, caller: Caller, places: Iterable[TopicPartition], now: float) -> None:
        """An older epoch will do for partitions that the member has had since then (KIP-1251)."""
        if caller.generation < 0 and not self.members:
            return
        member, epoch = self.members.identify(caller), caller.generation
        if member.is_classic and epoch != member.epoch:
            raise RefusedError(Code.ILLEGAL_GENERATION)
        is_too_old = epoch < member.epoch and not all(member.has_held(p, epoch) for p in places)
        if is_too_old or epoch > member.epoch or member.is_away:
            raise RefusedError(Code.STALE_MEMBER_EPOCH)

    def check_fetch(self, caller: Caller) -> None:
        if caller.member_id or caller.generation >= 0:
            member = self.members.identify(caller)
            if caller.generation != member.epoch:
                stale = Code.ILLEGAL_GENERATION if member.is_classic else Code.STALE_MEMBER_EPOCH
                raise RefusedError(stale)

    # Targets.

    @property
    def needs_assigning(self) -> bool:
        is_old = self._members_changed or self._assigned_among is not self.cluster.topics
        return bool(self._assigning or (is_old and self.members))

    def assign(self, work: int) -> int:
        """Do about this much work on the targets, and return how much was not needed."""
        while work > 0 and self.needs_assigning:
            self._assigning = self._assigning or self._assignment_steps()
            for done in self._assigning:
                if (work := work - done) <= 0:
                    break
            else:
                self._assigning = None
        return work

    def assign_briefly(self) -> None:
        self.assign(WORK_PER_REQUEST)

    def _assignment_steps(self) -> Generator[int, None, None]:
        members_changed, self._members_changed = self._members_changed, False
        self._assigned_among = topics = self.cluster.topics
        members = self.members.values()
        targets_changed = yield from targets.retarget(members, topics, self._matches, self.cluster)
        if members_changed or targets_changed:
            self._next_epoch()

    def _next_epoch(self) -> None:
        self.epoch += 1
        self.must_be_stored = True

    # Reaching the targets.

    def reconcile(
        self, member: ConsumerMember, owned: Set[TopicPartition] | None, now: float
    ) -> None:
        """Take the member as near to its target as is safe. `owned` is None if it has not said."""

        def may_still_read() -> bool:
            return bool(member.revoking) and (
                owned is None or not owned.isdisjoint(member.revoking)
            )

        if owned is not None:
            self._release_unseen(member, owned)
        if self.has_reached_target(member) or may_still_read():
            return
        self._release(member)
        if lost := sorted(member.assigned.keys() - member.target):
            member.revoking = {place: member.assigned.pop(place) for place in lost}
            member.told_among = None
            self.store(member)
            if may_still_read():
                member.start_deadline(now)
                return
            self._release(member)
        if member.epoch != self.epoch:
            member.epoch = self.epoch
            self.store(member)
        if gained := sorted(p for p in member.target - self._held if self._sees(member, p.topic)):
            member.assigned.update(dict.fromkeys(gained, self.epoch))
            self._held.update(gained)
            member.told_among = None
            self.store(member)

    def _sees(self, member: ConsumerMember, topic: str) -> bool:
        user, cluster = member.settings.user, self.cluster
        return topic in cluster.topics.sizes and (not user or cluster.shows_topic(user, topic))

    def _release_unseen(self, member: ConsumerMember, owned: Set[TopicPartition]) -> None:
        """Take away the partitions of deleted or hidden topics that the member no longer reads.

        Answers leave such topics out, even while the target has them. To revoke them later would
        change no answer, and a client confirms only an answer that has changed.
        """
        for place in sorted(member.assigned.keys() - owned):
            if not self._sees(member, place.topic):
                del member.assigned[place]
                self._held.remove(place)
                self.store(member)

    def _release(self, member: ConsumerMember) -> None:
        member.deadline = inf
        if member.revoking:
            self._held.difference_update(member.revoking)
            member.revoking = {}
            self.store(member)

    def has_reached_target(self, member: ConsumerMember) -> bool:
        # A member that is revoking has an older epoch, and any other has only what is its target.
        return member.epoch == self.epoch and len(member.assigned) == len(member.target)

    def can_advance(self, member: ConsumerMember) -> bool:
        return member.epoch != self.epoch or not member.target <= self._held

    # Describing.

    @property
    def is_idle(self) -> bool:
        return not self.members

    @property
    def state(self) -> str:
        if not self.members:
            return "Empty"
        if self._members_changed or self._assigning:
            return "Assigning"
        present = (member for member in self.members.values() if not member.is_away)
        return "Stable" if all(map(self.has_reached_target, present)) else "Reconciling"

    def subscribed_topics(self) -> set[str] | None:
        """None if a pattern has yet to be matched."""
        settings = [member.settings for member in self.members.values()]
        patterns = {each.pattern for each in settings if each.pattern}
        if not patterns <= self._matches.keys():
            return None
        matched = (self._matches[pattern].names for pattern in patterns)
        return set().union(*matched, *(each.topics for each in settings))

    def describe(self) -> GroupDescription:
        """The group in the classic protocol's terms."""
        members = [
            MemberDescription(
                member.id,
                member.settings.instance_id,
                member.settings.client_id,
                member.settings.host,
                b"",
                encode_assignment([*member.assigned, *member.revoking]),
            )
            for member in self.members.values()
        ]
        assignor = targets.assignor_of(self.members.values())
        return GroupDescription(self.state, CONSUMER, assignor, members, self.type)

    def describe_fully(self) -> ConsumerGroupDescription:
        with_ids = self.cluster.topics.with_ids
        members = [
            ConsumerDescription(
                member.id,
                STATIC_LEAVE_EPOCH if member.is_away else member.epoch,
                member.settings,
                with_ids(member.assigned),
                with_ids(member.target),
            )
            for member in self.members.values()
        ]
        state, assignor = self.state, targets.assignor_of(self.members.values())
        epoch = self.epoch + (state == "Assigning")
        return ConsumerGroupDescription(state, epoch, self.epoch, assignor, members)
