"""Serving ConsumerGroupHeartbeat, with which a member joins, gets its partitions and leaves."""

from collections.abc import Set

from msgspec.structs import replace

from tinylog_raft.coordinators.groups import patterns
from tinylog_raft.coordinators.groups.assignors import ASSIGNORS
from tinylog_raft.coordinators.groups.consumer_group import ConsumerGroup
from tinylog_raft.coordinators.groups.consumer_member import ConsumerMember
from tinylog_raft.coordinators.groups.stored import MemberSettings
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import (
    JOIN_EPOCH,
    LEAVE_EPOCH,
    NAME_LENGTH_MAX,
    STATIC_LEAVE_EPOCH,
    Assigned,
    ConsumerHeartbeat,
    RefusedError,
    TopicPartition,
)
from tinylog_raft.protocol.subscriptions import TOPICS_MAX

INTERVAL_MS = 5000
WAITING_INTERVAL_MS = 500  # For a member that expects a change soon.


def check(name: str, beat: ConsumerHeartbeat) -> None:
    """Refuse a heartbeat that no state of the group would allow."""
    if why := _flaw(name, beat):
        raise RefusedError(Code.INVALID_REQUEST, why)
    if beat.assignor is not None and beat.assignor not in ASSIGNORS:
        raise RefusedError(
            Code.UNSUPPORTED_ASSIGNOR, f"the assignors are {' and '.join(ASSIGNORS)}"
        )
    if beat.pattern:
        patterns.check(beat.pattern)


def _flaw(name: str, beat: ConsumerHeartbeat) -> str | None:
    member_id, instance_id, epoch, *_ = beat.caller
    names = {
        "group id": name,
        "member id": member_id,
        "instance id": instance_id,
        "rack": beat.rack,
    }
    for what, text in names.items():
        if text is not None and not (text.strip() and len(text) <= NAME_LENGTH_MAX):
            return f"the {what} must have 1 to {NAME_LENGTH_MAX} characters"
    if len(beat.topics or ()) > TOPICS_MAX:
        return f"a member may subscribe to at most {TOPICS_MAX} topics"
    if epoch < STATIC_LEAVE_EPOCH or (epoch == STATIC_LEAVE_EPOCH and instance_id is None):
        return f"this member cannot have the epoch {epoch}"
    if epoch == JOIN_EPOCH:
        if beat.rebalance_ms is None or (beat.topics is None and beat.pattern is None):
            return "a member that joins must give its rebalance timeout and its subscription"
        if beat.owned != {}:
            return "a member that joins must give an empty list of partitions"
    return None


def serve(group: ConsumerGroup, beat: ConsumerHeartbeat, now: float) -> Assigned:
    """It changes nothing if it raises RefusedError."""
    caller, topics = beat.caller, group.cluster.topics
    owned = None if beat.owned is None else topics.with_names(beat.owned)
    member = (
        _join(group, beat) if caller.generation == JOIN_EPOCH else group.members.identify(caller)
    )
    if member.is_classic:
        raise RefusedError(Code.UNKNOWN_MEMBER_ID, "that member speaks the classic protocol")
    if caller.generation == LEAVE_EPOCH:
        group.leave(caller, now)
        return Assigned(member.id, LEAVE_EPOCH)
    if caller.generation == STATIC_LEAVE_EPOCH:
        group.suspend(member)
        member.heard_at = now
        return Assigned(member.id, STATIC_LEAVE_EPOCH)
    if caller.generation != JOIN_EPOCH:
        _check_epoch(member, caller.generation, owned)
        group.configure(member, _updated(member.settings, beat))
        group.assign_briefly()
    member.heard_at, epoch = now, member.epoch
    group.reconcile(member, owned, now)
    if member.epoch != epoch:
        member.previous_epoch = caller.generation
    is_settled = group.has_reached_target(member) and not group.needs_assigning
    answer = Assigned(member.id, member.epoch, INTERVAL_MS if is_settled else WAITING_INTERVAL_MS)
    # A client sends every field after an error, since it may have missed an answer.
    is_full = beat.rebalance_ms is not None and beat.owned is not None
    if member.told_among is topics and caller.generation == epoch and not is_full:
        return answer
    member.told_among = topics
    return answer._replace(
        partitions={t.id: t.partitions for t in topics.with_ids(member.assigned)}
    )


def _join(group: ConsumerGroup, beat: ConsumerHeartbeat) -> ConsumerMember:
    member_id, instance_id, *_ = beat.caller
    previous, static = group.members.get(member_id), group.members.static(instance_id)
    if previous and previous.settings.instance_id != instance_id:
        raise RefusedError(Code.FENCED_INSTANCE_ID, "this member has another instance id")
    # A classic static member does not leave when it stops, so it is replaced without that.
    if static and not (previous or static.is_away or static.is_classic):
        raise RefusedError(Code.UNRELEASED_INSTANCE_ID, "a running member has this instance id")
    return group.admit(member_id, _updated(MemberSettings(instance_id), beat), previous or static)


def _check_epoch(member: ConsumerMember, epoch: int, owned: Set[TopicPartition] | None) -> None:
    missed_answer = (
        epoch == member.previous_epoch
        and owned is not None
        and all(member.has_held(place, member.epoch) for place in owned)
    )
    if member.is_away or not (epoch == member.epoch or missed_answer):
        raise RefusedError(Code.FENCED_MEMBER_EPOCH, "give up all partitions, and join again")


def _updated(settings: MemberSettings, beat: ConsumerHeartbeat) -> MemberSettings:
    given = {
        "client_id": beat.client_id[:NAME_LENGTH_MAX],
        "host": beat.host,
        "rack": beat.rack,
        "rebalance_ms": beat.rebalance_ms,
        "topics": None if beat.topics is None else tuple(sorted(set(beat.topics))),
        "pattern": beat.pattern,
        "assignor": beat.assignor,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    return replace(settings, user=beat.user, **changes)
