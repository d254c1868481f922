"""Messages that no correct member sends, and rows that no correct member wrote."""

import random

import pytest

from tests.consensus.cluster import Scripted, entries
from tinylog_raft.consensus.messages import (
    Append,
    Appended,
    InstallSnapshot,
    Rejected,
    RequestVote,
)
from tinylog_raft.consensus.raft import MAX_COMMAND_BYTES, Raft
from tinylog_raft.consensus.rows import (
    COMMAND,
    SNAPSHOT_KEY,
    STATE_KEY,
    VOTERS,
    Entry,
    SnapshotRow,
    encode_voters,
    entry_key,
    seal,
)
from tinylog_raft.errors import StartupError


def append_of(*data):
    return Append(2, 3, 1, 3, tuple(Entry(each, 4 + n, 2) for n, each in enumerate(data)))


def sealed_snapshot(term=1, voters=(1, 2, 3)):
    return seal(SNAPSHOT_KEY, SnapshotRow(9, term, list(voters), b"state"))


BAD_FOR_A_FOLLOWER = {
    "negative term": RequestVote(-1, 3, 1),
    "term near overflow": RequestVote(2**64 - 1, 3, 1),
    "log newer than its term": RequestVote(3, 3, 4),
    "negative index": Append(2, -1, 0, 3, ()),
    "gap before the entries": Append(2, 3, 1, 3, entries(5, 2)),
    "gap among the entries": Append(2, 3, 1, 3, entries(4, 2) + entries(6, 2)),
    "falling terms": Append(2, 3, 1, 3, entries(4, 2, 1)),
    "entry from the future": Append(2, 3, 1, 3, entries(4, 3)),
    "rewrites a committed entry": Append(2, 2, 1, 3, entries(3, 2)),
    "empty entry": append_of(b""),
    "huge entry": append_of(COMMAND + bytes(MAX_COMMAND_BYTES + 1)),
    "huge batch": append_of(*[COMMAND + bytes(MAX_COMMAND_BYTES)] * 3),
    "unreadable voters": append_of(VOTERS + b"\xc1"),
    "no voters": append_of(encode_voters([])),
    "voter zero": append_of(encode_voters([0, 1])),
    "empty snapshot": InstallSnapshot(2, b""),
    "damaged snapshot": InstallSnapshot(2, sealed_snapshot()[:-1] + b"?"),
    "snapshot from the future": InstallSnapshot(2, sealed_snapshot(term=3)),
    "snapshot without voters": InstallSnapshot(2, sealed_snapshot(voters=())),
    "reply to a follower": Appended(2, 3),
}

BAD_FOR_A_LEADER = {
    "beyond the log": (2, Appended(1, 3)),
    "resend from beyond the log": (2, Rejected(1, 4)),
    "resend from zero": (2, Rejected(1, 0)),
    "from a stranger": (9, Appended(1, 2)),
    "from itself": (1, RequestVote(5, 9, 5)),
    "second leader of the term": (2, Append(1, 1, 0, 1, ())),
    "snapshot from a second leader": (2, InstallSnapshot(1, sealed_snapshot())),
}


@pytest.fixture
def follower():
    member = Scripted()
    member.hear(2, Append(2, 1, 0, 3, entries(2, 1, 1)))
    return member


@pytest.mark.parametrize("name", BAD_FOR_A_FOLLOWER)
def test_a_follower_drops(follower, name):
    follower.raft.receive(2, BAD_FOR_A_FOLLOWER[name], 0)
    assert follower.raft.ready() is None
    assert follower.hear(2, append_of(COMMAND)) == [(2, Appended(2, 4))]


@pytest.mark.parametrize("name", BAD_FOR_A_LEADER)
def test_a_leader_drops(name):
    member = Scripted()
    member.win()
    member.raft.receive(*BAD_FOR_A_LEADER[name], member.now)
    assert member.raft.ready() is None
    member.hear(2, Appended(1, 2))
    assert member.raft.is_settled


def start(rows):
    return Raft(1, rows, random.Random(0), 0)


def test_any_damaged_byte_stops_the_start(follower):
    for key, value in follower.rows.items():
        for at in range(len(value)):
            damaged = value[:at] + bytes([value[at] ^ 1]) + value[at + 1 :]
            with pytest.raises(StartupError, match=f"{key.decode()} fails its checksum"):
                start(follower.rows | {key: damaged})


@pytest.mark.parametrize("key", [STATE_KEY, SNAPSHOT_KEY, entry_key(2), entry_key(3)])
def test_a_missing_row_stops_the_start(follower, key):
    del follower.rows[key]
    with pytest.raises(StartupError, match=f"{key.decode()} is missing"):
        start(follower.rows)


def test_a_row_under_the_wrong_key_stops_the_start(follower):
    with pytest.raises(StartupError, match="fails its checksum"):
        start(follower.rows | {entry_key(3): follower.rows[entry_key(2)]})


def test_an_older_state_row_stops_the_start(follower):
    older = follower.rows[STATE_KEY]
    follower.hear(2, append_of(COMMAND))
    with pytest.raises(StartupError, match="disagree"):
        start(follower.rows | {STATE_KEY: older})


def test_rows_of_other_owners_are_left_alone(follower):
    assert start(follower.rows | {b"promise/7": b"?"}).term == 2
    assert start({b"promise/7": b"?"}).voters == frozenset()
