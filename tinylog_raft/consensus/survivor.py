"""Reading a stopped member's Raft store, and making it the only voter."""

from collections.abc import Mapping

from tinylog_raft.consensus.journal import Journal
from tinylog_raft.consensus.rows import COMMAND, LOG_PREFIX, SnapshotRow, Writes, rows_of


class Survivor:
    def __init__(self, rows: Mapping[bytes, bytes]) -> None:
        self._keys = list(rows)
        self._journal = journal = Journal(rows)
        self.snapshot = journal.snapshot_state
        # Those not known to be committed too, since the lost members may have committed them.
        self.commands = [entry.data[1:] for entry in journal[1:] if entry.data.startswith(COMMAND)]

    def alone(self, me: int, state: bytes) -> Writes:
        journal = self._journal
        dropped: Writes = dict.fromkeys(key for key in self._keys if key.startswith(LOG_PREFIX))
        return dropped | rows_of(SnapshotRow(journal.last_index + 1, journal.term + 1, [me], state))
