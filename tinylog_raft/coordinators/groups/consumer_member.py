"""One member of a consumer-protocol group."""

from collections.abc import Set
from dataclasses import dataclass, field
from math import inf
from typing import Self

from tinylog_raft.coordinators.groups.cluster import Topics
from tinylog_raft.coordinators.groups.stored import ConsumerMemberMetadata, Holdings, MemberSettings
from tinylog_raft.protocol.groups import TopicPartition

SESSION_S = 45.0
_NAME_OVERHEAD_BYTES = 16  # It bounds the number of names, which a description has to encode.

Partitions = dict[TopicPartition, int]  # Each has the member's epoch when it got that partition.


@dataclass(slots=True, eq=False)
class ConsumerMember:
    """The fields up to `revoking` are stored. The others start afresh at each coordinator."""

    id: str
    settings: MemberSettings = field(default_factory=MemberSettings)
    epoch: int = 0
    previous_epoch: int = 0  # What it still sends if it missed the answer that raised its epoch.
    is_away: bool = False  # A static member has left, and its partitions wait for its return.
    assigned: Partitions = field(default_factory=dict)
    revoking: Partitions = field(default_factory=dict)  # It has yet to confirm giving these up.
    target: Set[TopicPartition] = frozenset()
    heard_at: float = 0.0
    deadline: float = inf  # By then it has to give up partitions, or a classic member to join.
    told_among: Topics | None = None  # The topics when it was sent `assigned`, if it was.
    subscription_bytes: int = 0

    @classmethod
    def restored(cls, member_id: str, stored: ConsumerMemberMetadata, now: float) -> Self:
        assigned, revoking = _partitions(stored.assigned), _partitions(stored.revoking)
        epochs = stored.epoch, stored.previous_epoch
        member = cls(member_id, stored.settings, *epochs, stored.is_away, assigned, revoking)
        member.heard_at = now
        return member

    def metadata(self) -> ConsumerMemberMetadata:
        holdings = _holdings(self.assigned), _holdings(self.revoking)
        epochs = self.epoch, self.previous_epoch
        return ConsumerMemberMetadata(self.settings, *epochs, self.is_away, *holdings)

    @property
    def instance_id(self) -> str | None:
        return self.settings.instance_id

    @property
    def is_classic(self) -> bool:
        return bool(self.settings.protocols)

    def has_held(self, place: TopicPartition, epoch: int) -> bool:
        """Whether it has had the partition ever since that epoch."""
        return self.assigned.get(place, self.revoking.get(place, inf)) <= epoch

    def start_deadline(self, now: float) -> None:
        self.deadline = min(self.deadline, now + self.settings.rebalance_ms / 1000)

    def is_overdue(self, now: float) -> bool:
        session_s = self.settings.session_ms / 1000 or SESSION_S
        return now > self.heard_at + session_s or now > self.deadline


def subscription_bytes(settings: MemberSettings) -> int:
    offers = sum(len(name) + len(data) for name, data in settings.protocols)
    names = _NAME_OVERHEAD_BYTES * len(settings.topics) + sum(map(len, settings.topics))
    return offers + names + len(settings.pattern)


def _holdings(partitions: Partitions) -> Holdings:
    holdings: Holdings = {}
    for (topic, index), epoch in partitions.items():
        holdings.setdefault(topic, []).append((index, epoch))
    return holdings


def _partitions(holdings: Holdings) -> Partitions:
    return {TopicPartition(t, index): epoch for t in holdings for index, epoch in holdings[t]}
