"""The state machine for all groups of one partition of the internal topic."""

import random
from collections.abc import Callable, Iterable

from tinylog_raft.coordinators.groups.group import Group, Phase
from tinylog_raft.coordinators.groups.stored import (
    Changes,
    GroupMetadataKey,
    Key,
    Offset,
    OffsetKey,
    ProbeKey,
    decode_group,
    decode_key,
    decode_offset,
    encode,
)
from tinylog_raft.coordinators.groups.views import (
    GroupDescription,
    GroupListing,
    GroupProgress,
    MemberDescription,
)
from tinylog_raft.coordinators.interfaces import CoordinatorResult
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import (
    NAME_LENGTH_MAX,
    Answer,
    Caller,
    Join,
    RefusedError,
    Ticket,
    TopicPartition,
)

SESSION_MS_MIN = 1000
SESSION_MS_MAX = 30 * 60_000
METADATA_LENGTH_MAX = 4096
PROTOCOLS_MAX = 32
GROUPS_MAX = 20_000


class Coordinator:
    """Keeps the groups and their offsets, and turns each request into changes and answers.

    Its state runs ahead of the log. The runtime commits the changes of `take_effects` before it
    gives out any answer that came with or after them, and discards the state if that fails.
    """

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._groups: dict[str, Group] = {}
        self._active: dict[str, Group] = {}  # These have members or unused ids, which can expire.
        self._offsets: dict[str, dict[TopicPartition, Offset]] = {}  # No inner dict is empty.
        self._unstored: dict[str, Group] = {}  # These have changed since `take_effects`.
        self._changes: Changes = {}
        self._answers: list[tuple[Ticket, Answer]] = []

    # What the runtime asks of it.

    def replay(self, key: bytes, value: bytes, now: float) -> Key:
        """Take the last value of a key. Raises msgspec.DecodeError for an unknown format."""
        decoded = decode_key(key)
        if isinstance(decoded, OffsetKey):
            place = TopicPartition(decoded.topic, decoded.partition)
            self._offsets.setdefault(decoded.group, {})[place] = decode_offset(value)
        elif isinstance(decoded, GroupMetadataKey):
            group = Group(self._answer)
            group.restore(decode_group(value), now)
            self._reconcile(decoded.group, group)
        return decoded

    def tick(self, now: float) -> None:
        for name, group in list(self._active.items()):
            group.tick(now)
            self._reconcile(name, group)

    @property
    def has_effects(self) -> bool:
        return bool(self._unstored or self._changes or self._answers)

    def take_effects(self) -> CoordinatorResult:
        for name, group in self._unstored.items():
            self._changes[GroupMetadataKey(name)] = group.metadata()
        effects = CoordinatorResult(self._changes, self._answers)
        self._unstored, self._changes, self._answers = {}, {}, []
        return effects

    def encode(self, key_or_value: object) -> bytes:
        return encode(key_or_value)

    def _answer(self, ticket: Ticket, answer: Answer) -> None:
        self._answers.append((ticket, answer))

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
        unique = _random_uuid(self._rng)
        group.join(join, ticket, f"{instance_id or join.client_id}-{unique}", now)
        self._reconcile(name, group)

    def sync(
        self, name: str, caller: Caller, assignments: dict[str, bytes], ticket: Ticket, now: float
    ) -> None:
        group = self._group(name)
        group.sync(caller, assignments, ticket, now)
        self._reconcile(name, group)

    def heartbeat(self, name: str, caller: Caller, now: float) -> None:
        self._group(name).heartbeat(caller, now)

    def leave(self, name: str, callers: list[Caller], now: float) -> list[Code]:
        group = self._group(name)
        codes = []
        for caller in callers:
            try:
                group.leave(caller, now)
                codes.append(Code.NONE)
            except RefusedError as refusal:
                codes.append(refusal.code)
        self._reconcile(name, group)
        return codes

    def _group(self, name: str) -> Group:
        if not 0 < len(name) <= NAME_LENGTH_MAX:
            raise RefusedError(Code.INVALID_GROUP_ID)
        return self._groups.get(name) or Group(self._answer)

    def _check_place_for(self, name: str) -> None:
        groups, offsets = self._groups.keys(), self._offsets.keys()
        if name in groups or name in offsets or len(groups) + len(offsets) < GROUPS_MAX:
            return
        if len(groups | offsets) >= GROUPS_MAX:
            raise RefusedError(Code.POLICY_VIOLATION)

    def _reconcile(self, name: str, group: Group) -> None:
        if group.must_be_stored:
            group.must_be_stored = False
            self._unstored[name] = group
        self._groups[name] = self._active[name] = group
        if group.is_idle:
            del self._active[name]
            if not group.generation:
                del self._groups[name]

    # Offsets.

    def commit(
        self, name: str, caller: Caller, offsets: dict[TopicPartition, Offset], now: float
    ) -> dict[TopicPartition, Code]:
        """Returns the partitions that were refused."""
        if len(name) > NAME_LENGTH_MAX:
            raise RefusedError(Code.INVALID_GROUP_ID)
        if group := self.find(name):
            group.check_commit(caller, now)
        elif caller.generation >= 0:
            raise RefusedError(Code.ILLEGAL_GENERATION)
        self._check_place_for(name)
        refused = {}
        for place, offset in offsets.items():
            if len(offset.metadata) > METADATA_LENGTH_MAX:
                refused[place] = Code.OFFSET_METADATA_TOO_LARGE
            else:
                self._offsets.setdefault(name, {})[place] = offset
                self._changes[OffsetKey(name, *place)] = offset
        return refused

    def offsets(self, name: str) -> dict[TopicPartition, Offset]:
        # Without a write, a coordinator that was replaced unawares would answer with old offsets.
        self._changes[ProbeKey()] = None
        return dict(self._offsets.get(name, {}))

    def delete_offsets(self, name: str, places: list[TopicPartition]) -> dict[TopicPartition, Code]:
        """Returns the partitions that were refused."""
        in_use = self._existing(name).subscribed_topics()
        if in_use is None:
            raise RefusedError(Code.NON_EMPTY_GROUP)
        self._forget(name, [place for place in places if place.topic not in in_use])
        return {place: Code.GROUP_SUBSCRIBED_TO_TOPIC for place in places if place.topic in in_use}

    def forget_partitions(self, was_deleted: Callable[[int], bool]) -> None:
        for name, offsets in list(self._offsets.items()):
            self._forget(name, [p for p, at in offsets.items() if was_deleted(at.partition_id)])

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

    def find(self, name: str) -> Group | None:
        """A group that only has offsets is an empty one."""
        if name in self._groups:
            return self._groups[name]
        return Group(self._answer) if name in self._offsets else None

    def listings(self) -> list[GroupListing]:
        found = ((name, self._existing(name)) for name in self.names())
        return [GroupListing(name, group.protocol_type, group.phase.value) for name, group in found]

    def describe(self, name: str) -> GroupDescription:
        group = self.find(name)
        if group is None:
            return GroupDescription("Dead", "", "", [])
        is_stable = group.phase is Phase.STABLE
        members = [
            MemberDescription(
                member.id,
                member.instance_id,
                member.client_id,
                member.host,
                member.protocols[group.protocol] if is_stable else b"",
                member.assignment if is_stable else b"",
            )
            for member in group.members.values()
        ]
        protocol = group.protocol if is_stable else ""
        return GroupDescription(group.phase.value, group.protocol_type, protocol, members)

    def progress(self, name: str) -> GroupProgress | None:
        """Like `offsets`, it writes a probe, even if there is no such group."""
        self._changes[ProbeKey()] = None
        return self.progress_for_display(name)

    def progress_for_display(self, name: str) -> GroupProgress | None:
        group = self.find(name)
        if group is None:
            return None
        offsets = dict(self._offsets.get(name, {}))
        return GroupProgress(name, group.phase.value, len(group.members), offsets)

    def delete(self, name: str) -> None:
        if self._existing(name).members:
            raise RefusedError(Code.NON_EMPTY_GROUP)
        self._forget(name, list(self._offsets.get(name, ())))
        for groups in (self._groups, self._active, self._unstored):
            groups.pop(name, None)
        self._changes[GroupMetadataKey(name)] = None

    def _existing(self, name: str) -> Group:
        if group := self.find(name):
            return group
        raise RefusedError(Code.GROUP_ID_NOT_FOUND)


def _random_uuid(rng: random.Random) -> str:
    """A version 4 UUID, as in Kafka's member ids."""
    digits = rng.randbytes(16).hex()
    variant = rng.choice("89ab")
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"
