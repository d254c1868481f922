"""Classic members in a consumer-protocol group, while their application changes protocols.

Such a member's generation is its epoch. It is never the leader. Its heartbeat tells it to join
again whenever it can get nearer to its target, and its join says which partitions it still owns.
"""

from math import inf

from tinylog_raft.coordinators.groups.consumer_group import ConsumerGroup
from tinylog_raft.coordinators.groups.consumer_member import ConsumerMember
from tinylog_raft.coordinators.groups.stored import MemberSettings
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import NAME_LENGTH_MAX, Caller, Join, Joined, NewId, RefusedError
from tinylog_raft.protocol.subscriptions import CONSUMER, encode_assignment, read_subscription


def join(group: ConsumerGroup, join: Join, unused_id: str, now: float) -> Joined | NewId:
    member_id, instance_id, *_ = join.caller
    protocol, offer = next(iter(join.protocols.items()), ("", b""))
    subscription = read_subscription(offer)
    if subscription is None or join.protocol_type != CONSUMER:
        raise RefusedError(Code.INCONSISTENT_GROUP_PROTOCOL)
    if len(member_id) > 2 * NAME_LENGTH_MAX:  # No coordinator gives out such an id.
        raise RefusedError(Code.UNKNOWN_MEMBER_ID)
    if not member_id:
        previous = group.members.static(instance_id)
    elif member_id in group.members or instance_id is not None or subscription.owned:
        previous = _identify(group, join.caller)
    else:
        previous = None  # It has been given this id, or was removed and reads nothing any more.
    # They need a protocol in common for when the group becomes a classic one again.
    others = (m.settings.protocols for m in group.members.values() if m is not previous)
    if not set(join.protocols).intersection(*(dict(offers) for offers in others if offers)):
        raise RefusedError(Code.INCONSISTENT_GROUP_PROTOCOL)
    if not member_id and instance_id is None and join.can_ask_twice:
        return NewId(unused_id)
    settings = MemberSettings(
        previous.settings.instance_id if previous else instance_id,
        join.client_id,
        join.host,
        rebalance_ms=join.rebalance_ms,
        topics=tuple(sorted(subscription.topics)),
        session_ms=join.session_ms,
        protocols=tuple(join.protocols.items()),
        user=join.user,
    )
    member = group.admit(member_id or unused_id, settings, previous)
    member.heard_at = now
    if not member.revoking:
        member.deadline = inf
    group.reconcile(member, subscription.owned, now)
    return Joined(member.id, member.epoch, protocol, "", [])


def sync(group: ConsumerGroup, caller: Caller, now: float) -> bytes:
    return encode_assignment(_hear(group, caller, now).assigned)


def heartbeat(group: ConsumerGroup, caller: Caller, now: float) -> None:
    member = _hear(group, caller, now)
    if group.can_advance(member):
        member.start_deadline(now)
        raise RefusedError(Code.REBALANCE_IN_PROGRESS)
    member.deadline = inf


def _hear(group: ConsumerGroup, caller: Caller, now: float) -> ConsumerMember:
    member = _identify(group, caller)
    if caller.generation != member.epoch:
        raise RefusedError(Code.ILLEGAL_GENERATION)
    caller.check_protocol(CONSUMER, member.settings.protocols[0][0])
    member.heard_at = now
    return member


def _identify(group: ConsumerGroup, caller: Caller) -> ConsumerMember:
    member = group.members.identify(caller)
    if not member.is_classic:
        raise RefusedError(Code.UNKNOWN_MEMBER_ID)
    return member
