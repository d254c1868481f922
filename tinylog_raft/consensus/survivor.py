"""Reads a stopped member's Raft store and makes it the only voter, for `tinylog node recover`."""

from collections.abc import Mapping

from tinylog_raft.consensus.journal import Journal
from tinylog_raft.consensus.rows import COMMAND, LOG_PREFIX, SnapshotRow, Writes, rows_of


class Survivor:
    """The snapshot and the commands in the store of a member whose cluster has lost its quorum."""

    def __init__(self, rows: Mapping[bytes, bytes]) -> None:
        self._keys = list(rows)
        self._journal = journal = Journal(rows)
        self.snapshot = journal.snapshot_state
        # Include the commands that are not known to be committed, since the lost members may have
        # committed them.
        self.commands = [entry.data[1:] for entry in journal[1:] if entry.data.startswith(COMMAND)]

    def alone(self, me: int, state: bytes) -> Writes:
        """Return the writes that replace the log with a snapshot in which only `me` votes."""
        journal = self._journal
        dropped: Writes = dict.fromkeys(key for key in self._keys if key.startswith(LOG_PREFIX))
        return dropped | rows_of(SnapshotRow(journal.last_index + 1, journal.term + 1, [me], state))
