"""Raft's persistent state, held in memory, and the writes that make it durable."""

from collections.abc import Mapping

from tinylog_raft.consensus.rows import (
    KEY_PREFIX,
    LOG_PREFIX,
    NO_OP,
    SNAPSHOT_KEY,
    STATE_KEY,
    VOTERS,
    Entry,
    Row,
    SnapshotRow,
    StateRow,
    Writes,
    decode_voters,
    entry_key,
    seal,
    unseal,
)
from tinylog_raft.errors import StartupError, invariant


class Journal(list[Entry]):
    """The log, term, vote, commit index and snapshot. It replaces pysyncobj's journal.

    Each change is made in memory at once, and queued for `take_writes`. The first item is a
    placeholder with the snapshot's index and term, so the list is never empty. A joining node has
    no snapshot yet, and its placeholder has index 0.
    """

    def __init__(self, rows: Mapping[bytes, bytes]) -> None:
        super().__init__([Entry(NO_OP, 0, 0)])
        self.term = 0  # It is never below the term of the last entry.
        self.voted_for: int | None = None
        self.commit_index = 0  # Between steps, snapshot_index <= commit_index <= last_index.
        self.snapshot_state = b""
        self.sealed_snapshot = b""
        # Each voter set with its index, oldest first. The first is the snapshot's.
        self._voter_sets: list[tuple[int, frozenset[int]]] = [(0, frozenset())]
        self._writes: Writes = {}
        self.is_dirty = False
        if any(key.startswith(KEY_PREFIX) for key in rows):
            self._load(rows)

    @property
    def snapshot_index(self) -> int:
        return self[0].log_index

    @property
    def last_index(self) -> int:
        return self[-1].log_index

    @property
    def voters(self) -> frozenset[int]:
        """A voter set takes effect when it is appended, and is undone if it is truncated."""
        return self._voter_sets[-1][1]

    @property
    def voters_index(self) -> int:
        return self._voter_sets[-1][0]

    def term_at(self, index: int) -> int | None:
        position = index - self[0].log_index
        return self[position].term if 0 <= position < len(self) else None

    def holds(self, index: int, term: int) -> bool:
        """Return whether the log has an entry with this index and term.

        An index inside the snapshot always matches, since every leader has the same committed
        entries.
        """
        return index < self[0].log_index or self.term_at(index) == term

    def entries(self, after: int, through: int) -> list[Entry]:
        return self[after - self.snapshot_index + 1 : through - self.snapshot_index + 1]

    def compact(self, index: int, state: bytes) -> None:
        """Replace the entries up to `index` with a snapshot."""
        self._save(self.snapshot_at(index, state), index - self.snapshot_index)

    def snapshot_at(self, index: int, state: bytes) -> SnapshotRow:
        voters = next(voters for since, voters in reversed(self._voter_sets) if since <= index)
        return SnapshotRow(index, self[index - self.snapshot_index].term, sorted(voters), state)

    def install(self, snapshot: SnapshotRow) -> None:
        """Replace the whole log with the leader's snapshot."""
        self._voter_sets.clear()
        self._save(snapshot, covered=len(self) - 1)

    def take_writes(self) -> Writes:
        if not self.is_dirty:
            return {}
        writes, self._writes, self.is_dirty = self._writes, {}, False
        state = StateRow(self.term, self.voted_for, self.commit_index, self.last_index)
        writes[STATE_KEY] = seal(STATE_KEY, state)
        return writes

    # pysyncobj calls the next five methods.

    def add(self, data: bytes, index: int, term: int) -> None:
        entry, key = Entry(data, index, term), entry_key(index)
        self._remember(entry)
        self._write(key, seal(key, entry))

    def deleteEntriesFrom(self, position: int) -> None:
        index = self[position].log_index
        invariant(index > self.commit_index, "truncation would drop committed Raft entries")
        self._erase(self[position:])
        del self[position:]
        self._voter_sets = [change for change in self._voter_sets if change[0] < index]

    def setCurrentTerm(self, term: int, voted_for: int | None) -> None:
        self.term, self.voted_for, self.is_dirty = term, voted_for, True

    def setRaftCommitIndex(self, index: int) -> None:
        if index != self.commit_index:
            self.commit_index, self.is_dirty = index, True

    def onOneSecondTimer(self) -> None:
        """Do nothing. pysyncobj saves its commit index here, but ours goes with every write."""

    def _remember(self, entry: Entry) -> None:
        self.append(entry)
        if entry.data.startswith(VOTERS):
            self._voter_sets.append((entry.log_index, decode_voters(entry.data)))

    def _write(self, key: bytes, value: bytes | None) -> None:
        self._writes[key] = value
        self.is_dirty = True

    def _erase(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._write(entry_key(entry.log_index), None)

    def _save(self, snapshot: SnapshotRow, covered: int) -> None:
        self._erase(self[1 : covered + 1])
        del self[1 : covered + 1]
        self._start_from(snapshot, seal(SNAPSHOT_KEY, snapshot))
        self._write(SNAPSHOT_KEY, self.sealed_snapshot)

    def _start_from(self, snapshot: SnapshotRow, sealed: bytes) -> None:
        self[0] = Entry(NO_OP, snapshot.index, snapshot.term)
        self.snapshot_state, self.sealed_snapshot = snapshot.state, sealed
        later = [change for change in self._voter_sets if change[0] > snapshot.index]
        self._voter_sets = [(snapshot.index, frozenset(snapshot.voters)), *later]

    def _load(self, rows: Mapping[bytes, bytes]) -> None:
        state = _read(rows, STATE_KEY, StateRow)
        self.term, self.voted_for = state.term, state.voted_for
        self.commit_index = state.commit_index
        if state.last_index > 0:
            self._start_from(_read(rows, SNAPSHOT_KEY, SnapshotRow), rows[SNAPSHOT_KEY])
        for index in range(self.snapshot_index + 1, state.last_index + 1):
            self._remember(_read(rows, entry_key(index), Entry))
        stored_entries = sum(key.startswith(LOG_PREFIX) for key in rows)
        if (
            stored_entries != len(self) - 1
            or not self.snapshot_index <= self.commit_index <= self.last_index
            or self.term < self[-1].term
        ):
            raise _damaged("its rows disagree with each other")


def _read(rows: Mapping[bytes, bytes], key: bytes, kind: type[Row]) -> Row:
    if key not in rows:
        raise _damaged(f"row {key.decode()} is missing")
    row = unseal(key, rows[key], kind)
    if row is None:
        raise _damaged(f"row {key.decode()} fails its checksum")
    return row


def _damaged(reason: str) -> StartupError:
    return StartupError(
        f"the Raft store is damaged: {reason}; "
        "move this data directory aside and join the cluster as a new member"
    )
