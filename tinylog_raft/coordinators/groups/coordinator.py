"""The state machine for all groups of one partition of the internal topic."""

import random
from collections.abc import Callable, Iterable

from tinylog_raft.coordinators.groups import classic_members, conversion, heartbeats
from tinylog_raft.coordinators.groups.cluster import Cluster
from tinylog_raft.coordinators.groups.consumer_group import ConsumerGroup
from tinylog_raft.coordinators.groups.consumer_member import ConsumerMember
from tinylog_raft.coordinators.groups.group import Group
from tinylog_raft.coordinators.groups.pending_offsets import PendingOffsets
from tinylog_raft.coordinators.groups.stored import (
    Changes,
    ConsumerGroupKey,
    ConsumerMemberKey,
    GroupMetadataKey,
    Key,
    Offset,
    OffsetKey,
    PendingOffset,
    PendingOffsetKey,
    ProbeKey,
    decode_consumer_group,
    decode_consumer_member,
    decode_group,
    decode_key,
    decode_offset,
    decode_pending_offset,
    encode,
)
from tinylog_raft.coordinators.groups.views import (
    ConsumerGroupDescription,
    GroupDescription,
    GroupListing,
    GroupProgress,
)
from tinylog_raft.coordinators.interfaces import CoordinatorResult
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import (
    JOIN_EPOCH,
    NAME_LENGTH_MAX,
    Answer,
    Assigned,
    Caller,
    ConsumerHeartbeat,
    Join,
    NoSuchGroupError,
    RefusedError,
    Ticket,
    TopicPartition,
)
from tinylog_raft.protocol.transactions import Decision
from tinylog_raft.records.markers import Serial

SESSION_MS_MIN = 1000
SESSION_MS_MAX = 30 * 60_000
METADATA_LENGTH_MAX = 4096
PROTOCOLS_MAX = 32
GROUPS_MAX = 20_000
WORK_PER_TICK = 20_000  # For all assignments together, in the units of `assignors`.

AnyGroup = Group | ConsumerGroup


class Coordinator:
    """Keeps the groups and their offsets, and turns each request into changes and answers.

    Its state runs ahead of the log. The runtime commits the changes of `take_effects` before it
    gives out any answer that came with or after them, and discards the state if that fails.
    """

    def __init__(self, rng: random.Random, cluster: Cluster) -> None:
        self._rng = rng
        self._cluster = cluster
        self._groups: dict[str, AnyGroup] = {}
        self._active: dict[str, AnyGroup] = {}  # These have members or unused ids, which expire.
        self._offsets: dict[str, dict[TopicPartition, Offset]] = {}  # No inner dict is empty.
        self.pending = PendingOffsets(self._store_pending)
        # The groups that have changed since `take_effects`, each with the keys that it has dropped.
        self._unstored: dict[str, list[Key]] = {}
        self._changes: Changes = {}
        self._answers: list[tuple[Ticket, Answer]] = []

    # What the runtime asks of it.

    def replay(self, key: bytes, value: bytes, now: float) -> Key:
        """Take the last value of a key. Raises msgspec.DecodeError for an unknown format."""
        decoded = decode_key(key)
        if isinstance(decoded, OffsetKey):
            place = TopicPartition(decoded.topic, decoded.partition)
            self._offsets.setdefault(decoded.group, {})[place] = decode_offset(value)
        elif isinstance(decoded, PendingOffsetKey):
            self.pending.restore(decoded, decode_pending_offset(value))
        elif isinstance(decoded, GroupMetadataKey):
            group = Group(self._answer)
            group.restore(decode_group(value), now)
            if decoded.group in self._groups:  # Damage has taken a tombstone of a conversion.
                self._unstored.setdefault(decoded.group, []).append(decoded)
            else:
                self._reconcile(decoded.group, group)
        elif isinstance(decoded, ConsumerGroupKey | ConsumerMemberKey):
            self._replay_consumer(decoded, value, now)
        return decoded

    def _replay_consumer(
        self, key: ConsumerGroupKey | ConsumerMemberKey, value: bytes, now: float
    ) -> None:
        group = self._groups.get(key.group)
        if not isinstance(group, ConsumerGroup):
            group = ConsumerGroup(self._cluster)
        if isinstance(key, ConsumerGroupKey):
            group.epoch = max(group.epoch, decode_consumer_group(value).epoch)
        else:
            stored = decode_consumer_member(value)
            group.restore(ConsumerMember.restored(key.member_id, stored, now), now)
        self._reconcile(key.group, group)

    def tick(self, now: float) -> None:
        for name, group in list(self._active.items()):
            group.tick(now)
            self._after_change(name, group, now)
        work = WORK_PER_TICK
        for name, group in list(self._active.items()):
            if work > 0 and isinstance(group, ConsumerGroup) and group.needs_assigning:
                work = group.assign(work)
                del self._active[name]  # It goes to the end, so that the groups take turns.
                self._reconcile(name, group)

    @property
    def has_effects(self) -> bool:
        return bool(self._unstored or self._changes or self._answers)

    def take_effects(self) -> CoordinatorResult:
        attached: set[Key] = set()
        for name, obsolete in self._unstored.items():
            changes: Changes = dict.fromkeys(obsolete)
            if group := self._groups.get(name):
                changes |= group.take_changes(name)
            self._changes |= changes
            # With only some of a group's records, a partition could have two owners.
            attached.update(list(changes)[1:])
        effects = CoordinatorResult(self._changes, self._answers, attached)
        self._unstored, self._changes, self._answers = {}, {}, []
        return effects

    def encode(self, key_or_value: object) -> bytes:
        return encode(key_or_value)

    def _answer(self, ticket: Ticket, answer: Answer) -> None:
        self._answers.append((ticket, answer))

    def _probe(self) -> None:
        """Without a write, a coordinator that was replaced unawares would give an old answer."""
        self._changes[ProbeKey()] = None

    # Membership.

    def join(self, name: str, join: Join, ticket: Ticket, now: float) -> None:
        group = self._group(name)
        if not SESSION_MS_MIN <= join.session_ms <= SESSION_MS_MAX:
            raise RefusedError(Code.INVALID_SESSION_TIMEOUT)
        instance_id = join.caller.instance_id
        if len(instance_id or "") > NAME_LENGTH_MAX or len(join.protocols) > PROTOCOLS_MAX:
            raise RefusedError(Code.INVALID_REQUEST)
        self._check_place_for(name)
        join = join._replace(client_id=join.client_id[:NAME_LENGTH_MAX])
        unused_id = f"{instance_id or join.client_id}-{_random_uuid(self._rng)}"
        if isinstance(group, ConsumerGroup) and group.is_idle:
            group = conversion.to_classic(group, self._answer, now)
        if isinstance(group, ConsumerGroup):
            self._answer(ticket, classic_members.join(group, join, unused_id, now))
        else:
            group.join(join, ticket, unused_id, now, self._cluster.initial_rebalance_delay_s)
        self._after_change(name, group, now)

    def sync(
        self, name: str, caller: Caller, assignments: dict[str, bytes], ticket: Ticket, now: float
    ) -> None:
        group = self._group(name)
        if isinstance(group, ConsumerGroup):
            self._answer(ticket, classic_members.sync(group, caller, now))
            self._probe()
        else:
            group.sync(caller, assignments, ticket, now)
        self._reconcile(name, group)

    def heartbeat(self, name: str, caller: Caller, now: float) -> None:
        group = self._group(name)
        if isinstance(group, ConsumerGroup):
            classic_members.heartbeat(group, caller, now)
        else:
            group.heartbeat(caller, now)

    def consumer_heartbeat(self, name: str, beat: ConsumerHeartbeat, now: float) -> Assigned:
        is_joining = beat.caller.generation == JOIN_EPOCH
        if is_joining and not beat.caller.member_id:
            beat = beat._replace(caller=beat.caller._replace(member_id=_random_uuid(self._rng)))
        heartbeats.check(name, beat)
        found = self._group(name)
        if isinstance(found, ConsumerGroup):
            group = found
        elif is_joining:
            self._check_place_for(name)
            group = conversion.to_consumer(found, self._cluster, now)
        else:
            raise RefusedError(Code.UNKNOWN_MEMBER_ID)
        answer = heartbeats.serve(group, beat, now)
        if isinstance(found, Group):
            found.release_all(now)
        if answer.partitions is not None:
            self._probe()
        self._after_change(name, group, now)
        return answer

    def leave(self, name: str, callers: list[Caller], now: float) -> list[Code]:
        group = self._group(name)
        codes = []
        for caller in callers:
            try:
                group.leave(caller, now)
                codes.append(Code.NONE)
            except RefusedError as refusal:
                codes.append(refusal.code)
        self._after_change(name, group, now)
        return codes

    def _group(self, name: str) -> AnyGroup:
        if not 0 < len(name) <= NAME_LENGTH_MAX:
            raise RefusedError(Code.INVALID_GROUP_ID)
        return self._groups.get(name) or Group(self._answer)

    def _check_place_for(self, name: str) -> None:
        groups, offsets = self._groups.keys(), self._offsets.keys()
        if name in groups or name in offsets or len(groups) + len(offsets) < GROUPS_MAX:
            return
        if len(groups | offsets) >= GROUPS_MAX:
            raise RefusedError(Code.POLICY_VIOLATION)

    def _after_change(self, name: str, group: AnyGroup, now: float) -> None:
        self._reconcile(name, group)
        if (
            isinstance(group, ConsumerGroup)
            and group.members
            and conversion.can_become_classic(group)
        ):
            self._reconcile(name, conversion.to_classic(group, self._answer, now))

    def _reconcile(self, name: str, group: AnyGroup) -> None:
        """Make `group` the group of this name, and note what has to be stored."""
        if (replaced := self._groups.get(name, group)) is not group:
            self._unstored.setdefault(name, []).extend(replaced.stored_keys(name))
        if group.must_be_stored:
            group.must_be_stored = False
            self._unstored.setdefault(name, [])
        self._groups[name] = self._active[name] = group
        if group.is_idle:
            del self._active[name]
            if isinstance(group, Group) and not group.generation:
                del self._groups[name]

    # Offsets.

    def commit(
        self,
        name: str,
        caller: Caller,
        offsets: dict[TopicPartition, Offset],
        now: float,
        serial: Serial | None = None,
    ) -> dict[TopicPartition, Code]:
        """Returns the partitions that were refused. With `serial`, the offsets are only pending."""
        if len(name) > NAME_LENGTH_MAX:
            raise RefusedError(Code.INVALID_GROUP_ID)
        group = self.find(name)
        if group and serial:
            _check_transactional_commit(group, caller, offsets, now)
        elif group:
            group.check_commit(caller, offsets, now)
        elif caller.generation >= 0:
            raise NoSuchGroupError
        self._check_place_for(name)
        taken = {p: at for p, at in offsets.items() if len(at.metadata) <= METADATA_LENGTH_MAX}
        if serial:
            self.pending.add(name, taken, serial)
        else:
            for place, offset in taken.items():
                self._set_offset(name, place, offset)
            self.pending.supersede(name, taken)
        return {place: Code.OFFSET_METADATA_TOO_LARGE for place in offsets if place not in taken}

    def _set_offset(self, name: str, place: TopicPartition, offset: Offset) -> None:
        self._offsets.setdefault(name, {})[place] = offset
        self._changes[OffsetKey(name, *place)] = offset

    def _store_pending(self, key: PendingOffsetKey, pending: PendingOffset | None) -> None:
        """It goes last. If a write is committed in part, an offset is then pending or committed."""
        self._changes.pop(key, None)
        self._changes[key] = pending

    def end_transaction(self, decision: Decision) -> None:
        self.pending.end(decision, self._set_offset)
        self._probe()  # A replaced coordinator would lack the transaction's offsets.

    def stable_offsets(
        self, name: str, caller: Caller | None
    ) -> dict[TopicPartition, Offset | None]:
        return {**self.offsets(name, caller), **dict.fromkeys(self.pending.unstable(name))}

    def offsets(self, name: str, caller: Caller | None = None) -> dict[TopicPartition, Offset]:
        if caller and isinstance(group := self._groups.get(name), ConsumerGroup):
            group.check_fetch(caller)
        self._probe()
        return dict(self._offsets.get(name, {}))

    def delete_offsets(self, name: str, places: list[TopicPartition]) -> dict[TopicPartition, Code]:
        """Returns the partitions that were refused."""
        in_use = self._existing(name).subscribed_topics()
        if in_use is None:
            raise RefusedError(Code.NON_EMPTY_GROUP)
        unused = [place for place in places if place.topic not in in_use]
        self._forget(name, unused)
        self.pending.supersede(name, unused)
        return {place: Code.GROUP_SUBSCRIBED_TO_TOPIC for place in places if place.topic in in_use}

    def forget_partitions(self, was_deleted: Callable[[int], bool]) -> None:
        for name, offsets in list(self._offsets.items()):
            self._forget(name, [p for p, at in offsets.items() if was_deleted(at.partition_id)])
        self.pending.forget_partitions(was_deleted)

    def _forget(self, name: str, places: Iterable[TopicPartition]) -> None:
        offsets = self._offsets.get(name, {})
        for place in places:
            if offsets.pop(place, None):
                self._changes[OffsetKey(name, *place)] = None
        if not offsets:
            self._offsets.pop(name, None)

    # Administration.

    def names(self) -> list[str]:
        return sorted(self._groups.keys() | self._offsets.keys())

    def find(self, name: str) -> AnyGroup | None:
        """A group that only has offsets, even pending ones, is an empty one."""
        if name in self._groups:
            return self._groups[name]
        return Group(self._answer) if name in self._offsets or self.pending.unstable(name) else None

    def listings(self) -> list[GroupListing]:
        found = ((name, self._existing(name)) for name in self.names())
        return [GroupListing(name, g.protocol_type, g.state, g.type) for name, g in found]

    def describe(self, name: str) -> GroupDescription:
        group = self.find(name)
        return group.describe() if group else GroupDescription("Dead", "", "", [])

    def describe_consumer_group(self, name: str) -> ConsumerGroupDescription:
        group = self._group(name)
        if isinstance(group, ConsumerGroup):
            return group.describe_fully()
        why = "it is a classic group" if self.find(name) else "there is no such group"
        raise RefusedError(Code.GROUP_ID_NOT_FOUND, why)

    def progress(self, name: str) -> GroupProgress | None:
        """Like `offsets`, it writes a probe, even if there is no such group."""
        self._probe()
        return self.progress_for_display(name)

    def progress_for_display(self, name: str) -> GroupProgress | None:
        group = self.find(name)
        if group is None:
            return None
        # Clients take a negative offset to mean that there is none.
        offsets = {place: at for place, at in self._offsets.get(name, {}).items() if at.offset >= 0}
        return GroupProgress(name, group.type, group.state, len(group.members), offsets)

    def delete(self, name: str) -> None:
        if self._existing(name).members:
            raise RefusedError(Code.NON_EMPTY_GROUP)
        self._forget(name, list(self._offsets.get(name, ())))
        self.pending.supersede(name, self.pending.unstable(name))
        self._active.pop(name, None)
        if group := self._groups.pop(name, None):
            self._unstored.setdefault(name, []).extend(group.stored_keys(name))

    def _existing(self, name: str) -> AnyGroup:
        if group := self.find(name):
            return group
        raise RefusedError(Code.GROUP_ID_NOT_FOUND)


def _check_transactional_commit(
    group: AnyGroup, caller: Caller, places: Iterable[TopicPartition], now: float
) -> None:
    """A producer that names no member is from before KIP-447, and is fenced only by its id."""
    try:
        if caller != Caller():
            group.check_commit(caller, places, now)
    except RefusedError as refusal:
        if refusal.code is not Code.REBALANCE_IN_PROGRESS:  # The generation is the current one.
            raise


def _random_uuid(rng: random.Random) -> str:
    """A version 4 UUID, as in Kafka's member ids."""
    digits = rng.randbytes(16).hex()
    variant = rng.choice("89ab")
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"
