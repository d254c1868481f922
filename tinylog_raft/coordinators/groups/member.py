"""One member of a group."""

from dataclasses import dataclass
from typing import Self

from tinylog_raft.coordinators.groups.stored import MemberMetadata
from tinylog_raft.protocol.groups import Join, Ticket


@dataclass(slots=True, eq=False)
class GroupMember:
    """The fields up to `assignment` are stored. The others start afresh at each coordinator."""

    id: str
    instance_id: str | None
    client_id: str
    host: str
    session_ms: int
    rebalance_ms: int
    protocols: dict[str, bytes]
    assignment: bytes = b""
    heard_at: float = 0.0
    is_new: bool = False  # It has been in no generation yet.
    owes_sync: bool = False
    waiting: Ticket | None = None  # It is a join while the group prepares, and otherwise a sync.

    @classmethod
    def restored(cls, stored: MemberMetadata, now: float) -> Self:
        return cls(
            stored.member_id,
            stored.instance_id,
            stored.client_id,
            stored.host,
            stored.session_ms,
            stored.rebalance_ms,
            dict(stored.protocols),
            stored.assignment,
            heard_at=now,
        )

    @classmethod
    def joining(cls, member_id: str, join: Join) -> Self:
        return cls(
            member_id,
            join.caller.instance_id,
            join.client_id,
            join.host,
            join.session_ms,
            join.rebalance_ms,
            join.protocols,
            is_new=True,
        )

    def metadata(self) -> MemberMetadata:
        return MemberMetadata(
            self.id,
            self.instance_id,
            self.client_id,
            self.host,
            self.session_ms,
            self.rebalance_ms,
            list(self.protocols.items()),
            self.assignment,
        )

    def is_silent(self, now: float) -> bool:
        """A member sends no heartbeat while it waits for an answer."""
        return self.waiting is None and now > self.heard_at + self.session_ms / 1000
