"""The members of a group of either protocol, and which of them a request is from."""

from typing import Protocol, TypeVar

from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Caller, RefusedError


class _Member(Protocol):
    @property
    def instance_id(self) -> str | None: ...


M = TypeVar("M", bound=_Member)


class Members(dict[str, M]):
    """The keys are the members' ids."""

    def identify(self, caller: Caller) -> M:
        member = self.get(caller.member_id)
        if member and caller.instance_id in (None, member.instance_id):
            return member
        is_replaced = self.static(caller.instance_id) is not None
        raise RefusedError(Code.FENCED_INSTANCE_ID if is_replaced else Code.UNKNOWN_MEMBER_ID)

    def identify_leaver(self, caller: Caller) -> M:
        """An operator removes a static member by its instance id alone."""
        named = None if caller.member_id else self.static(caller.instance_id)
        return named or self.identify(caller)

    def static(self, instance_id: str | None) -> M | None:
        if instance_id is None:
            return None
        return next((each for each in self.values() if each.instance_id == instance_id), None)
