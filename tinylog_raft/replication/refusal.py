"""The states in which a leader refuses new writes, and the error that each gives a producer."""

from enum import Enum, auto
from typing import NamedTuple

from tinylog_raft.errors import (
    CutOffError,
    NotEnoughReplicasError,
    NotLeaderError,
    StorageError,
    UnavailableError,
)

CUT_OFF = "this node is cut off from the cluster, and may have been replaced; try another node"


class Cause(Enum):
    CUT_OFF = auto()  # This node may have been replaced. The pending writes are abandoned too.
    TOO_FEW_IN_SYNC = auto()  # Nothing can commit, so the pending writes are abandoned too.
    TRANSFERRING = auto()  # Another node is about to lead, or this one is stopping.
    NO_EPOCH_MARKER = auto()  # The disk was too full for the marker, which must come first.
    DAMAGED = auto()  # The log has a hole, and a follower may be unable to copy past it.


_ERRORS: dict[Cause, type[UnavailableError]] = {
    Cause.CUT_OFF: CutOffError,
    Cause.TOO_FEW_IN_SYNC: NotEnoughReplicasError,
    Cause.TRANSFERRING: NotLeaderError,
    Cause.NO_EPOCH_MARKER: StorageError,
    Cause.DAMAGED: StorageError,
}


class Refusal(NamedTuple):
    cause: Cause
    message: str

    def error(self) -> UnavailableError:
        return _ERRORS[self.cause](self.message)
