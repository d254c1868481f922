"""Turning a classic group into a consumer-protocol group and back, while its members run."""

from collections.abc import Callable

from tinylog_raft.coordinators.groups.cluster import Cluster
from tinylog_raft.coordinators.groups.consumer_group import ConsumerGroup
from tinylog_raft.coordinators.groups.consumer_member import ConsumerMember
from tinylog_raft.coordinators.groups.group import Group
from tinylog_raft.coordinators.groups.stored import GroupMetadata, MemberMetadata, MemberSettings
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Answer, RefusedError, Ticket, TopicPartition
from tinylog_raft.protocol.subscriptions import (
    CONSUMER,
    encode_assignment,
    read_assignment,
    read_subscription,
)

CONVERTED_BYTES_MAX = 1 << 20  # All subscriptions and assignments are decoded in one step.


def to_consumer(classic: Group, cluster: Cluster, now: float) -> ConsumerGroup:
    """Each member keeps its generation, and all that it may be reading. `classic` is unchanged."""
    group, epoch = ConsumerGroup(cluster, classic.generation + 1), classic.generation
    stored = classic.metadata().members
    if classic.members and classic.protocol_type != CONSUMER:
        raise _refusal("its members are not consumers")
    if sum(len(m.protocols[0][1]) + len(m.assignment) for m in stored) > CONVERTED_BYTES_MAX:
        raise _refusal("its subscriptions are too large")
    held: set[TopicPartition] = set()
    claims = []
    for each in stored:
        subscription = read_subscription(each.protocols[0][1])
        assignment = read_assignment(each.assignment)
        if not (subscription and assignment) or assignment.has_user_data:
            raise _refusal("it has an assignor of its own")
        if not held.isdisjoint(assignment.partitions):
            raise _refusal("its members share partitions")
        held.update(assignment.partitions)
        settings = MemberSettings(
            each.instance_id,
            each.client_id,
            each.host,
            rebalance_ms=each.rebalance_ms,
            topics=tuple(sorted(subscription.topics)),
            session_ms=each.session_ms,
            protocols=tuple(each.protocols),
        )
        member = ConsumerMember(each.member_id, settings, epoch, epoch, heard_at=now)
        member.assigned = dict.fromkeys(assignment.partitions, epoch)
        claims.append((member, subscription.owned))
    for member, owned in claims:
        # In a cooperative rebalance, a member still reads partitions that are assigned to nobody.
        member.revoking = dict.fromkeys(sorted(owned - held), epoch)
        held.update(member.revoking)
        group.restore(member, now)
        group.store(member)
    return group


def can_become_classic(group: ConsumerGroup) -> bool:
    """A classic group has one generation, so the members first have to reach the same epoch."""
    return all(m.is_classic and m.epoch == group.epoch for m in group.members.values())


def to_classic(group: ConsumerGroup, answer: Callable[[Ticket, Answer], None], now: float) -> Group:
    """It starts with a rebalance, so that the members' own assignor takes over."""
    members = [
        MemberMetadata(
            member.id,
            member.settings.instance_id,
            member.settings.client_id,
            member.settings.host,
            member.settings.session_ms,
            member.settings.rebalance_ms,
            list(member.settings.protocols),
            encode_assignment(member.assigned),
        )
        for member in group.members.values()
    ]
    classic = Group(answer)
    classic.restore(GroupMetadata(group.epoch, False, CONSUMER, "", "", members), now)
    return classic


def _refusal(why: str) -> RefusedError:
    reason = f"this classic group cannot change protocols while it has members, because {why}"
    return RefusedError(Code.GROUP_ID_NOT_FOUND, reason)
