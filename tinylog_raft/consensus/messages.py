"""The messages between Raft members. `term` is always the sender's current term."""

import msgspec

from tinylog_raft.consensus.rows import (
    BATCH_BYTES,
    COMMAND,
    MAX_COMMAND_BYTES,
    NO_OP,
    VOTERS,
    Entry,
    decode_voters,
)

# This is far above any real term or index, and far below what a row can store.
MAX_NUMBER = 1 << 62


class _Message(msgspec.Struct, frozen=True, array_like=True):
    term: int


class PreVote(_Message, frozen=True, tag="raft.pre_vote"):
    """Asks whether the receiver would vote for the sender in the next term."""

    last_index: int
    last_term: int


class PreVoteGranted(_Message, frozen=True, tag="raft.pre_vote_granted"):
    pass


class RequestVote(_Message, frozen=True, tag="raft.request_vote"):
    last_index: int
    last_term: int


class VoteGranted(_Message, frozen=True, tag="raft.vote_granted"):
    pass


class Append(_Message, frozen=True, tag="raft.append"):
    """Raft's AppendEntries. With no entries, it is a heartbeat."""

    prev_index: int
    prev_term: int
    commit_index: int
    entries: tuple[Entry, ...]


class InstallSnapshot(_Message, frozen=True, tag="raft.install_snapshot"):
    sealed: bytes  # The leader's snapshot row, whole, with its checksum.


class Appended(_Message, frozen=True, tag="raft.appended"):
    """The sender's log matches the leader's, up to and including `index`."""

    index: int


class Rejected(_Message, frozen=True, tag="raft.rejected"):
    """An append did not match the sender's log. The leader should resend from `next_index`."""

    next_index: int


class TimeoutNow(_Message, frozen=True, tag="raft.timeout_now"):
    """The leader asks its successor to stand for election."""


class NewerTerm(_Message, frozen=True, tag="raft.newer_term"):
    """The answer to a request from a past term."""


RaftMessage = (
    PreVote
    | PreVoteGranted
    | RequestVote
    | VoteGranted
    | Append
    | InstallSnapshot
    | Appended
    | Rejected
    | TimeoutNow
    | NewerTerm
)


def is_well_formed(message: RaftMessage) -> bool:
    """Return whether a correct member could have sent this. Decoding has checked the types."""
    if not 0 <= message.term < MAX_NUMBER:
        return False
    match message:
        case Append():
            return (
                0 < message.prev_index < MAX_NUMBER
                and 0 <= message.prev_term <= message.term
                and 0 < message.commit_index < MAX_NUMBER
                and (not message.entries or _is_batch(message))
            )
        case Appended():
            return message.index > 0
        case Rejected():
            return message.next_index > 0
        case PreVote() | RequestVote():
            return message.last_index > 0 and 0 <= message.last_term <= message.term
    return True


def _is_batch(append: Append) -> bool:
    index, term, size = append.prev_index, append.prev_term, 0
    for entry in append.entries:
        follows = entry.log_index == index + 1 and term <= entry.term <= append.term
        # The entry that brings a batch to BATCH_BYTES must be its last.
        if not follows or size >= BATCH_BYTES or not _is_entry_data(entry.data):
            return False
        index, term, size = entry.log_index, entry.term, size + len(entry.data)
    return True


def _is_entry_data(data: bytes) -> bool:
    if len(data) > len(COMMAND) + MAX_COMMAND_BYTES:
        return False
    if not data.startswith(VOTERS):
        return data.startswith(COMMAND) or data == NO_OP
    try:
        decode_voters(data)
    except msgspec.DecodeError:
        return False
    return True
