"""One group's members and generations: Kafka's classic protocol, with KIP-345's static members.

A rebalance has two rounds. All members join, which makes a generation and tells its leader what
each subscribes to. All then sync, and get the assignments that the leader sent with its own sync.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from enum import Enum

from tinylog_raft.coordinators.groups.member import GroupMember
from tinylog_raft.coordinators.groups.members import Members
from tinylog_raft.coordinators.groups.stored import Changes, GroupMetadata, GroupMetadataKey, Key
from tinylog_raft.coordinators.groups.views import GroupDescription, MemberDescription
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import (
    MEMBERS_MAX,
    Answer,
    Caller,
    Join,
    Joined,
    NewId,
    RefusedError,
    Subscriber,
    Ticket,
    TopicPartition,
)
from tinylog_raft.protocol.subscriptions import topics_in

SUBSCRIPTION_BYTES_MAX = 16 << 20  # It covers all members, since they share one record.


class Phase(Enum):
    EMPTY = "Empty"
    PREPARING = "PreparingRebalance"
    COMPLETING = "CompletingRebalance"
    STABLE = "Stable"


class Group:
    """Admits members, ends each round of a rebalance, and fences those who are out of date.

    It answers each ticket once, through `answer`. A method that raises RefusedError has not kept
    its ticket, and will not answer it.
    """

    type = "classic"

    def __init__(self, answer: Callable[[Ticket, Answer], None]) -> None:
        self.phase = Phase.EMPTY
        self.generation = 0  # It only rises, and is stored before any member hears of it.
        self.protocol_type = ""
        self.protocol = ""
        self.leader = ""
        self.members: Members[GroupMember] = Members()  # Empty exactly when the phase is EMPTY.
        self.must_be_stored = False  # The coordinator clears it when it notes the change.
        self._answer = answer
        self._invited: dict[str, float] = {}  # Ids given out and not yet used, with deadlines.
        self._round_ends_at = 0.0
        self._delayed_until: float | None = None  # Set while an empty group waits for more members.

    def restore(self, stored: GroupMetadata, now: float) -> None:
        self.generation, self.leader = stored.generation, stored.leader
        self.protocol_type, self.protocol = stored.protocol_type, stored.protocol
        self.members = Members({m.member_id: GroupMember.restored(m, now) for m in stored.members})
        if self.members and stored.is_stable:
            self.phase = Phase.STABLE
        elif self.members:
            self._rebalance(now)

    def metadata(self) -> GroupMetadata:
        # A newcomer may not know its id, and the next coordinator would wait for it in vain.
        members = [member.metadata() for member in self.members.values() if not member.is_new]
        is_stable = self.phase is Phase.STABLE
        return GroupMetadata(
            self.generation, is_stable, self.protocol_type, self.protocol, self.leader, members
        )

    def take_changes(self, name: str) -> Changes:
        return {GroupMetadataKey(name): self.metadata()}

    def stored_keys(self, name: str) -> list[Key]:
        return [GroupMetadataKey(name)]

    def describe(self) -> GroupDescription:
        is_stable = self.phase is Phase.STABLE
        members = [
            MemberDescription(
                member.id,
                member.instance_id,
                member.client_id,
                member.host,
                member.protocols[self.protocol] if is_stable else b"",
                member.assignment if is_stable else b"",
            )
            for member in self.members.values()
        ]
        protocol = self.protocol if is_stable else ""
        return GroupDescription(self.state, self.protocol_type, protocol, members)

    @property
    def state(self) -> str:
        return self.phase.value

    @property
    def is_idle(self) -> bool:
        return not self.members and not self._invited

    def subscribed_topics(self) -> set[str] | None:
        """None if a subscription cannot be read."""
        topics: set[str] = set()
        for member in self.members.values():
            for subscription in member.protocols.values():
                if (found := topics_in(self.protocol_type, subscription)) is None:
                    return None
                topics |= found
        return topics

    # Joining.

    def join(
        self, join: Join, ticket: Ticket, unused_id: str, now: float, delay_s: float = 0.0
    ) -> None:
        """An empty group waits until no new member has joined for `delay_s`."""
        member_id, instance_id, *_ = join.caller
        if not member_id:
            previous = self.members.static(instance_id)
        elif member_id in self._invited and instance_id is None:
            previous = None
        else:
            previous = self.members.identify(join.caller)
        self._check_fits(join, previous)
        if not member_id and instance_id is None and join.can_ask_twice:
            # Otherwise each join that timed out would leave a member that no client uses.
            if len(self._invited) >= MEMBERS_MAX:
                del self._invited[next(iter(self._invited))]
            self._invited[unused_id] = now + join.session_ms / 1000
            self._answer(ticket, NewId(unused_id))
            return
        self._invited.pop(member_id, None)
        self.protocol_type = join.protocol_type
        member = GroupMember.joining(member_id or unused_id, join)
        member.heard_at = now
        leader = self.leader
        if previous:
            self._succeed(previous, member, now)
        self.members[member.id] = member
        if previous and self._changes_nothing(previous, member):
            if leader != self.leader and join.can_skip_assignment:
                # A leader watches the topics of all members, and joins again when they change.
                self._answer(ticket, self._joined(member, member.id)._replace(skip_assignment=True))
            else:
                # An older restarted leader is told its old id, or it would assign to no effect.
                self._answer(ticket, self._joined(member, leader))
            return
        is_initial = self.phase is Phase.EMPTY or self._delayed_until is not None
        self._rebalance(now)
        if is_initial and delay_s and not previous:
            self._delayed_until = min(now + delay_s, self._round_ends_at)
        member.waiting = ticket
        self._end_joining_if_all_have(now)

    def _check_fits(self, join: Join, previous: GroupMember | None) -> None:
        others = [member for member in self.members.values() if member is not previous]
        shared = set(join.protocols).intersection(*(member.protocols for member in others))
        is_same_type = join.protocol_type == self.protocol_type or not self.members
        if not (shared and join.protocol_type and is_same_type):
            raise RefusedError(Code.INCONSISTENT_GROUP_PROTOCOL)
        offers = [join.protocols, *(member.protocols for member in others)]
        size = sum(len(name) + len(data) for offer in offers for name, data in offer.items())
        if len(others) >= MEMBERS_MAX or size > SUBSCRIPTION_BYTES_MAX:
            raise RefusedError(Code.GROUP_MAX_SIZE_REACHED)

    def _succeed(self, previous: GroupMember, member: GroupMember, now: float) -> None:
        member.instance_id, member.assignment = previous.instance_id, previous.assignment
        member.is_new, member.owes_sync = previous.is_new, previous.owes_sync
        if member.id == previous.id:
            self._release(previous, Code.REBALANCE_IN_PROGRESS, now)
            return
        self._release(previous, Code.FENCED_INSTANCE_ID, now)
        del self.members[previous.id]
        if self.leader == previous.id:
            self.leader = member.id
        self.must_be_stored = True

    def _changes_nothing(self, previous: GroupMember, member: GroupMember) -> bool:
        if member.id != previous.id:
            # While completing, the leader is assigning to the old id.
            return (
                self.phase is Phase.STABLE
                and self._vote() == self.protocol
                and self._topics_of(member) == self._topics_of(previous)
            )
        if list(member.protocols.items()) != list(previous.protocols.items()):
            return False
        # A leader joins a stable group to assign anew, as when a topic has gained partitions.
        return self.phase is Phase.COMPLETING or (
            self.phase is Phase.STABLE and member.id != self.leader
        )

    def _topics_of(self, member: GroupMember) -> set[str] | None:
        return topics_in(self.protocol_type, member.protocols[self.protocol])

    def _rebalance(self, now: float) -> None:
        if self.phase is Phase.PREPARING:
            return
        self.release_all(now)
        self._begin_round(Phase.PREPARING, now)

    def _begin_round(self, phase: Phase, now: float) -> None:
        self.phase = phase
        longest_ms = max((member.rebalance_ms for member in self.members.values()), default=0)
        self._round_ends_at = now + longest_ms / 1000

    def _end_joining_if_all_have(self, now: float) -> None:
        if self.members and self._delayed_until is not None and now < self._delayed_until:
            return
        if all(member.waiting is not None for member in self.members.values()):
            self._next_generation(now)

    def _next_generation(self, now: float) -> None:
        self.generation += 1
        self._delayed_until = None
        self.must_be_stored = True
        if not self.members:
            self.phase, self.protocol, self.leader = Phase.EMPTY, "", ""
            return
        present = [member.id for member in self.members.values() if member.waiting is not None]
        if self.leader not in present:
            self.leader = present[0]
        self.protocol = self._vote()
        self._begin_round(Phase.COMPLETING, now)
        for member in self.members.values():
            member.is_new, member.owes_sync, member.assignment = False, True, b""
            self._release(member, self._joined(member, self.leader), now)

    def _vote(self) -> str:
        offers = [member.protocols for member in self.members.values()]
        shared = set(offers[0]).intersection(*offers)
        votes = Counter(next(name for name in offer if name in shared) for offer in offers)
        return votes.most_common(1)[0][0]

    def _joined(self, member: GroupMember, leader: str) -> Joined:
        told_of = self.members.values() if member.id == leader else ()
        members = [Subscriber(m.id, m.instance_id, m.protocols[self.protocol]) for m in told_of]
        return Joined(member.id, self.generation, self.protocol, leader, members)

    # Being a member.

    def sync(
        self, caller: Caller, assignments: dict[str, bytes], ticket: Ticket, now: float
    ) -> None:
        member = self._hear(caller, now, refused_in=Phase.PREPARING)
        self._release(member, Code.REBALANCE_IN_PROGRESS, now)
        member.waiting, member.owes_sync = ticket, False
        if self.phase is Phase.STABLE:
            self._release(member, member.assignment, now)
        elif member.id == self.leader:
            self.phase, self.must_be_stored = Phase.STABLE, True
            for each in self.members.values():
                each.assignment = assignments.get(each.id, b"")
                self._release(each, each.assignment, now)

    def heartbeat(self, caller: Caller, now: float) -> None:
        self._hear(caller, now, refused_in=Phase.PREPARING)

    def check_commit(self, caller: Caller, places: Iterable[TopicPartition], now: float) -> None:
        """Members commit as they give up partitions, so that is allowed while preparing."""
        if caller.generation >= 0 or self.members:
            self._hear(caller, now, refused_in=Phase.COMPLETING)

    def _hear(self, caller: Caller, now: float, refused_in: Phase) -> GroupMember:
        member = self.members.identify(caller)
        if caller.generation != self.generation:
            raise RefusedError(Code.ILLEGAL_GENERATION)
        caller.check_protocol(self.protocol_type, self.protocol)
        member.heard_at = now
        if self.phase is refused_in:
            raise RefusedError(Code.REBALANCE_IN_PROGRESS)
        return member

    def _release(self, member: GroupMember, answer: Answer, now: float) -> None:
        if member.waiting is not None:
            self._answer(member.waiting, answer)
            member.waiting, member.heard_at = None, now

    def release_all(self, now: float) -> None:
        """Have the members that wait for an answer join again."""
        for member in self.members.values():
            self._release(member, Code.REBALANCE_IN_PROGRESS, now)

    # Leaving.

    def leave(self, caller: Caller, now: float) -> None:
        if self._invited.pop(caller.member_id, None) is None:
            self._remove([self.members.identify_leaver(caller)], now)

    def tick(self, now: float) -> None:
        if self._invited:
            self._invited = {name: until for name, until in self._invited.items() if until >= now}
        self._remove([member for member in self.members.values() if member.is_silent(now)], now)
        if self._delayed_until is not None:
            self._end_joining_if_all_have(now)
        if now <= self._round_ends_at:
            return
        if self.phase is not Phase.PREPARING:
            self._remove([member for member in self.members.values() if member.owes_sync], now)
            return
        absent = [member for member in self.members.values() if member.waiting is None]
        # A static member keeps its place, and gets partitions, for as long as its session lasts.
        self._remove([member for member in absent if member.instance_id is None], now)
        if any(member.waiting is not None for member in self.members.values()):
            self._next_generation(now)

    def _remove(self, members: list[GroupMember], now: float) -> None:
        if not members:
            return
        for member in members:
            self._release(member, Code.UNKNOWN_MEMBER_ID, now)
            del self.members[member.id]
        self.must_be_stored = True
        self._rebalance(now)
        self._end_joining_if_all_have(now)
