"""The rules for all groups of one partition of the internal topic.

Its state runs ahead of the log. Whoever drives it must commit the changes of `take_effects` before
giving out any answer that came with or before them, and must discard it if that fails.
"""

import random
import uuid
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tinylog_raft.coordinators.groups.group import Group
from tinylog_raft.coordinators.groups.stored import (
    Changes,
    GroupMetadataKey,
    Offset,
    OffsetKey,
    ProbeKey,
    decode_key,
    decode_offset,
    decode_roster,
)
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


class CoordinatorResult(NamedTuple):
    changes: Changes
    answers: list[tuple[Ticket, Answer]]


class Coordinator:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._groups: dict[str, Group] = {}
        self._active: dict[str, Group] = {}  # Those that time can change.
        self._offsets: dict[str, dict[TopicPartition, Offset]] = {}
        self._unstored: dict[str, Group] = {}
        self._effects = CoordinatorResult({}, [])

    def restore(self, key_bytes: bytes, value: bytes, now: float) -> None:
        """Give it the last value of each key. Raises msgspec.DecodeError for an unknown format."""
        key = decode_key(key_bytes)
        if isinstance(key, OffsetKey):
            place = TopicPartition(key.topic, key.partition)
            self._offsets.setdefault(key.group, {})[place] = decode_offset(value)
        elif isinstance(key, GroupMetadataKey):
            group = Group(self._answer)
            group.restore(decode_roster(value), now)
            self._review(key.group, group)

    @property
    def has_effects(self) -> bool:
        return bool(self._unstored or self._effects.changes or self._effects.answers)

    def take_effects(self) -> CoordinatorResult:
        effects, self._effects = self._effects, CoordinatorResult({}, [])
        for name, group in self._unstored.items():
            effects.changes[GroupMetadataKey(name)] = group.roster()
        self._unstored.clear()
        return effects

    def _answer(self, ticket: Ticket, answer: Answer) -> None:
        self._effects.answers.append((ticket, answer))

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
        unique = uuid.UUID(int=self._rng.getrandbits(128), version=4)
        group.join(join, ticket, f"{instance_id or join.client_id}-{unique}", now)
        self._review(name, group)

    def sync(
        self, name: str, caller: Caller, shares: dict[str, bytes], ticket: Ticket, now: float
    ) -> None:
        group = self._group(name)
        group.sync(caller, shares, ticket, now)
        self._review(name, group)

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
        self._review(name, group)
        return codes

    def tick(self, now: float) -> None:
        for name, group in list(self._active.items()):
            group.tick(now)
            self._review(name, group)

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

    def _review(self, name: str, group: Group) -> None:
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
                self._effects.changes[OffsetKey(name, *place)] = offset
        return refused

    def offsets(self, name: str) -> dict[TopicPartition, Offset]:
        # Without a write, a coordinator that was replaced unawares would answer with old ones.
        self._effects.changes[ProbeKey()] = None
        return self.offsets_for_display(name)

    def offsets_for_display(self, name: str) -> dict[TopicPartition, Offset]:
        """Writes nothing, so they may be old; nobody must resume from them."""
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
                self._effects.changes[OffsetKey(name, *place)] = None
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

    def delete(self, name: str) -> None:
        if self._existing(name).members:
            raise RefusedError(Code.NON_EMPTY_GROUP)
        self._forget(name, list(self._offsets.get(name, ())))
        for groups in (self._groups, self._active, self._unstored):
            groups.pop(name, None)
        self._effects.changes[GroupMetadataKey(name)] = None

    def _existing(self, name: str) -> Group:
        if group := self.find(name):
            return group
        raise RefusedError(Code.GROUP_ID_NOT_FOUND)
