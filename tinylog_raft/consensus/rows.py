"""Raft's stored format: log entries, and the checksummed rows that the store keeps."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple, TypeVar

import msgspec
from crc32c import crc32c

Writes = dict[bytes, bytes | None]
"""The writes of one transaction. A value of None deletes the key."""

KEY_PREFIX = b"raft/"
STATE_KEY = KEY_PREFIX + b"state"
SNAPSHOT_KEY = KEY_PREFIX + b"snapshot"
LOG_PREFIX = KEY_PREFIX + b"log/"

# The first byte of an entry. pysyncobj writes NO_OP itself when it wins an election.
COMMAND = b"\x00"
NO_OP = b"\x01"
VOTERS = b"\x10"

BATCH_BYTES = 1 << 16
# Commands stay below BATCH_BYTES, since pysyncobj pickles any entry that fills a batch.
MAX_COMMAND_BYTES = 65_000

Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(ge=1)]
VoterList = Annotated[list[Positive], msgspec.Meta(min_length=1)]


class Entry(NamedTuple):
    """One entry of the Raft log. The fields are in pysyncobj's order."""

    data: bytes
    log_index: int
    term: int


class StateRow(msgspec.Struct, frozen=True, array_like=True):
    term: Count
    voted_for: Positive | None
    commit_index: Count
    last_index: Count  # It reveals rows that are missing from the end of the log.


class SnapshotRow(msgspec.Struct, frozen=True, array_like=True):
    index: Positive
    term: Count
    voters: VoterList
    state: bytes


Row = TypeVar("Row", Entry, StateRow, SnapshotRow)


def entry_key(index: int) -> bytes:
    return LOG_PREFIX + b"%020d" % index


def seal(key: bytes, row: Entry | StateRow | SnapshotRow) -> bytes:
    """Encode a row, with a checksum that also covers its key."""
    payload = msgspec.msgpack.encode(row)
    return _checksum(key, payload) + payload


def unseal(key: bytes, sealed: bytes, kind: type[Row]) -> Row | None:
    """Decode a row. Return None if it is damaged, or was written under another key."""
    payload = sealed[4:]
    if sealed[:4] != _checksum(key, payload):
        return None
    try:
        return msgspec.msgpack.decode(payload, type=kind)
    except msgspec.DecodeError:
        return None


def _checksum(key: bytes, payload: bytes) -> bytes:
    return crc32c(payload, crc32c(key)).to_bytes(4, "big")


def encode_voters(voters: Iterable[int]) -> bytes:
    return VOTERS + msgspec.msgpack.encode(sorted(voters))


def decode_voters(data: bytes) -> frozenset[int]:
    return frozenset(msgspec.msgpack.decode(data[1:], type=VoterList))


def bootstrap_rows(voters: Iterable[int], state: bytes) -> Writes:
    """Return the rows that each initial member of a cluster stores before its first start."""
    return rows_of(SnapshotRow(index=1, term=0, voters=sorted(set(voters)), state=state))


def rows_of(snapshot: SnapshotRow) -> Writes:
    """Return a whole store that starts from `snapshot`, for a member that has never voted."""
    first = StateRow(snapshot.term, None, snapshot.index, snapshot.index)
    return {SNAPSHOT_KEY: seal(SNAPSHOT_KEY, snapshot), STATE_KEY: seal(STATE_KEY, first)}
