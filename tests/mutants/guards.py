"""Edits that several mutants share, and the invariants that most of them break."""

from tests.mutants.mutant import Edit
from tinylog_raft.core.core import Core
from tinylog_raft.core.disk_check import DiskCheck
from tinylog_raft.metadata.machine import MetadataStateMachine
from tinylog_raft.replication.fetcher import ReplicaFetcher

ELECTABLE_LACKS = "every electable replica holds everything committed"
LEADER_LACKS = "a leader holds everything committed"
TOO_FEW_COPIES = "a commit has enough copies"
TRUNCATED = "committed records are never truncated"
FALSE_ACKNOWLEDGEMENT = "an acknowledged write is committed"
WRONG_OPEN = "a replica knows which transactions are open"
STALL = "progress in bounded time"

NEVER_REPORT_A_FULL_DISK = Edit(DiskCheck._is_full, {"now < self._full_until": "False"})
KEEP_LEADERSHIP_AT_REGISTRATION = Edit(
    MetadataStateMachine._register, {"fenced(partition) if partition.leader == member.id else ": ""}
)
ACT_BEFORE_REGISTERING = [
    Edit(Core._on_applied, {"self.context.incarnation and not": "not"}),
    # These take out no rule. They let a fetch stream that began early learn its incarnation.
    Edit(ReplicaFetcher.restart, {"(self._session[0], ": "(self._context.incarnation, "}),
    Edit(
        ReplicaFetcher.flush,
        {
            "if self._to_report or": (
                "if self._session[0] != self._context.incarnation: self.restart()\n"
                "        if self._to_report or"
            )
        },
    ),
]
