"""One member of the metadata Raft. It takes messages and the time, and returns `Ready`s.

pysyncobj runs elections and replication. This module filters what the library sees, and adds what
it lacks: pre-vote, safe voter changes, leadership transfer and flow control. It uses no socket,
clock, disk or global randomness. Any exception from it must stop the process.
"""

import math
import random
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tinylog_raft.consensus.journal import Journal
from tinylog_raft.consensus.library import Library
from tinylog_raft.consensus.messages import (
    Append,
    Appended,
    InstallSnapshot,
    NewerTerm,
    PreVote,
    PreVoteGranted,
    RaftMessage,
    Rejected,
    RequestVote,
    TimeoutNow,
    VoteGranted,
    is_well_formed,
)
from tinylog_raft.consensus.rows import (
    COMMAND,
    MAX_COMMAND_BYTES,
    SNAPSHOT_KEY,
    SnapshotRow,
    Writes,
    bootstrap_rows,
    encode_voters,
    rows_of,
    unseal,
)
from tinylog_raft.errors import invariant

__all__ = [
    "MAX_COMMAND_BYTES",
    "Committed",
    "Raft",
    "Ready",
    "Snapshot",
    "Writes",
    "bootstrap_rows",
]

HEARTBEAT_S = 0.09  # This is every second tick of 50 ms, even if that tick comes a little early.
# A busy leader may stall for this long. A silent one is still replaced before it is marked down.
ELECTION_MIN_S = 1.0
ELECTION_MAX_S = 1.4
# After a start, or when the leader's port refuses a connection, there is probably no leader. For
# FAST_ELECTIONS_FOR_S, election timeouts are then drawn from these shorter ranges.
FAST_ELECTION_FIRST_S = (0.0, 0.1)
FAST_ELECTION_RETRY_S = (0.05, 0.15)
FAST_ELECTIONS_FOR_S = 1.0
RESEND_S = 0.3
RESPONSIVE_S = 0.5
TRANSFER_S = 0.5


class Snapshot(NamedTuple):
    index: int  # type: ignore[assignment]  # Hides tuple.index.
    state: bytes


class Committed(NamedTuple):
    index: int  # type: ignore[assignment]
    command: bytes


@dataclass(slots=True)
class Ready:
    """Work that the caller must do for Raft.

    First sync `writes` in one transaction. Only then, and after each earlier Ready is done, send
    `messages` and apply `apply`.
    """

    writes: Writes
    messages: list[tuple[int, RaftMessage]]
    apply: list[Snapshot | Committed]


@dataclass(slots=True)
class _Follower:
    """What a leader knows of a peer in this term, besides its match index and next index."""

    answered_at: float = -math.inf
    resent_from: int | None = None
    resent_at: float = -math.inf


class _LeadershipTransfer(NamedTuple):
    successor: int
    deadline: float


class Raft:
    """The Raft state machine of one member, in any role.

    The caller feeds it through `tick`, `receive` and `propose`, and then calls `ready` to learn
    what to save, send and apply. Many private methods are guards: each keeps a message from a known
    fault of pysyncobj, and its docstring names the fault. docs/metadata-raft.md lists them.
    """

    def __init__(
        self,
        me: int,
        rows: Mapping[bytes, bytes],
        rng: random.Random,
        now: float,
        *,
        snapshot_every: int = 1000,
    ) -> None:
        self._me = me
        self._rng = rng
        self._snapshot_every = snapshot_every
        self._journal = Journal(rows)
        self._library = Library(me, self._journal, now, self._election_timeout, ELECTION_MAX_S)
        self._delivered_index = 0  # The last index put in a Ready. It is at most the commit index.
        self._last_command_index = 0
        self._learners: frozenset[int] = frozenset()
        self._followers: dict[int, _Follower] = {}  # It has every other voter and learner.
        self._pre_votes: set[int] = set()  # It is empty unless this member is asking for them.
        self._votes: set[int] = set()
        self._heard_leader_at = -math.inf
        self._fast_elections_until = -math.inf
        self._heartbeat_at = -math.inf
        self._transfer: _LeadershipTransfer | None = None
        self._update_peers()
        self._begin_fast_elections()
        if self.voters == {me}:
            self._stand_for_election()

    @property
    def leader(self) -> int | None:
        return self._library.leader()

    @property
    def is_leader(self) -> bool:
        return self._library.is_leader()

    @property
    def term(self) -> int:
        return self._journal.term

    @property
    def voters(self) -> frozenset[int]:
        """The newest voter set in the log, committed or not. It is empty on a node yet to join."""
        return self._journal.voters

    @property
    def last_index(self) -> int:
        return self._journal.last_index

    @property
    def is_settled(self) -> bool:
        """Whether this member leads, and has delivered all that earlier leaders committed."""
        return self.is_leader and self._journal.term_at(self._delivered_index) == self.term

    @property
    def wants_snapshot(self) -> bool:
        return self._last_command_index - self._journal.snapshot_index >= self._snapshot_every

    def tick(self, now: float) -> None:
        library = self._library
        library.now = now
        if library.is_leader():
            if now >= self._heartbeat_at:
                self._broadcast()
        elif library.election_is_due():
            self._ask_for_pre_votes()

    def receive(self, sender: int, message: RaftMessage, now: float) -> None:
        self._library.now = now
        if sender == self._me or not is_well_formed(message):
            return
        if self._is_from_past_term(message):
            if isinstance(message, (Append, InstallSnapshot, PreVote, RequestVote)):
                self._send(sender, NewerTerm(self.term))
            return
        if message.term > self._journal.term:
            self._enter_term(message.term)
        match message:
            case Append():
                self._on_append(sender, message)
            case Appended():
                self._on_appended(sender, message)
            case Rejected():
                self._on_rejected(sender, message)
            case InstallSnapshot():
                self._on_snapshot(sender, message)
            case PreVote():
                self._on_pre_vote(sender, message)
            case PreVoteGranted() if self._pre_votes:
                self._count_pre_vote(sender)
            case RequestVote():
                self._library.on_request_vote(sender, message)
            case VoteGranted():
                self._on_vote(sender, message)
            case TimeoutNow() if sender == self.leader and self._me in self.voters:
                self._stand_for_election()

    def propose(self, command: bytes, now: float) -> bool:
        """Append a command. Return False unless this member leads and no transfer is under way."""
        if len(command) > MAX_COMMAND_BYTES:
            raise ValueError(f"a command of {len(command)} bytes exceeds {MAX_COMMAND_BYTES}")
        self._library.now = now
        if not self._may_append():
            return False
        self._library.append(COMMAND + command)
        self._broadcast()
        return True

    def peer_gone(self, peer: int, now: float) -> None:
        """Record that the peer's port refused a connection. If it was the leader, elect soon."""
        self._library.now = now
        if peer in self._followers:
            self._followers[peer].answered_at = -math.inf
        if peer == self.leader and not self.is_leader:
            self._library.forget_leader()
            self._begin_fast_elections()

    def excuse_silence(self, peer: int, now: float) -> None:
        """Restart the timeout for a peer that has the same leader, and whose messages are held up.

        A leader then does not step down for that peer's silence, nor a follower begin an election.
        """
        library = self._library
        library.now = now
        if self.is_leader and peer in self._followers:
            library.count_as_answering(peer)
        elif peer == self.leader:
            self._heard_leader_at = now
            library.schedule_election(self._election_timeout())

    def ready(self) -> Ready | None:
        """Take the work that has built up since the last call, if there is any."""
        journal, library = self._journal, self._library
        if not (library.outbox or journal.is_dirty or self._delivered_index < journal.commit_index):
            return None
        messages, library.outbox = library.outbox, []
        return Ready(journal.take_writes(), messages, self._take_committed())

    def compact(self, index: int, state: bytes) -> None:
        """Replace the log up to `index` with `state`, the state machine just after that entry."""
        invariant(index <= self._delivered_index, "a snapshot of entries not yet applied")
        if index > self._journal.snapshot_index:
            self._journal.compact(index, state)

    def rows_for_joiner(self, index: int, state: bytes) -> Writes | None:
        """Return the store that a joining node starts from. The arguments are as for `compact`.

        Return None while a newer snapshot has yet to be applied.
        """
        if index < self._journal.snapshot_index:
            return None
        return rows_of(self._journal.snapshot_at(index, state))

    def transfer_leadership(self, now: float, among: Collection[int] | None = None) -> bool:
        """Begin a leadership transfer. Proposals are refused meanwhile, for up to `TRANSFER_S`."""
        self._library.now = now
        if not self._may_append():
            return self.is_leader
        successors = [
            voter
            for voter in sorted(self.voters - {self._me})
            if (among is None or voter in among) and self.caught_up(voter)
        ]
        if not successors:
            return False
        successor = max(successors, key=self._library.match_index)
        self._transfer = _LeadershipTransfer(successor, now + TRANSFER_S)
        self._prompt_successor(successor)
        return True

    def set_learners(self, learners: Collection[int]) -> None:
        """Set the non-voters that this member replicates to when it leads. They are not stored."""
        self._learners = frozenset(learners)
        self._update_peers()

    def change_voters(self, voters: Collection[int], now: float) -> bool:
        """Add one caught-up learner, or remove one other voter. Return False if not yet safe."""
        self._library.now = now
        wanted = frozenset(voters)
        if not (
            self._may_append()
            and self._has_committed_in_term()
            and not self._voter_change_is_pending()
            and len(wanted ^ self.voters) == 1
            and self._me in wanted
            and all(self.caught_up(joiner) for joiner in wanted - self.voters)
            and 2 * sum(self._is_responsive(voter) for voter in wanted) > len(wanted)
        ):
            return False
        self._library.append(encode_voters(wanted))
        self._update_peers()
        self._broadcast()
        return True

    def caught_up(self, node: int) -> bool:
        """Return whether we lead, and the node answers us and has all that is committed."""
        if not (self.is_leader and self._is_responsive(node)):
            return False
        return node == self._me or self._library.match_index(node) >= self._journal.commit_index

    # Every role

    def _send(self, peer: int, message: RaftMessage) -> None:
        self._library.outbox.append((peer, message))

    def _is_from_past_term(self, message: RaftMessage) -> bool:
        """The library would count an old reply toward entries that have since been replaced."""
        return message.term < self._journal.term

    def _enter_term(self, term: int) -> None:
        if self.is_leader:
            self._library.schedule_election(self._election_timeout())
        self._library.enter_term(term)
        self._pre_votes.clear()

    def _update_peers(self) -> None:
        voters = self.voters - {self._me}
        learners = self._learners - self.voters - {self._me}
        self._library.set_peers(voters, learners)
        self._followers = {
            peer: self._followers.get(peer) or _Follower() for peer in voters | learners
        }

    def _take_committed(self) -> list[Snapshot | Committed]:
        journal = self._journal
        committed: list[Snapshot | Committed] = []
        if self._delivered_index < journal.snapshot_index:
            committed.append(Snapshot(journal.snapshot_index, journal.snapshot_state))
            self._delivered_index = journal.snapshot_index
        if self._delivered_index < journal.commit_index:
            for data, index, _ in journal.entries(self._delivered_index, journal.commit_index):
                if data.startswith(COMMAND):
                    committed.append(Committed(index, data[1:]))
                    self._last_command_index = index
            self._delivered_index = journal.commit_index
        return committed

    # Elections

    def _election_timeout(self) -> float:
        return self._rng.uniform(ELECTION_MIN_S, ELECTION_MAX_S)

    def _begin_fast_elections(self) -> None:
        self._fast_elections_until = self._library.now + FAST_ELECTIONS_FOR_S
        self._library.schedule_election(self._rng.uniform(*FAST_ELECTION_FIRST_S))

    def _schedule_retry(self) -> None:
        if self._library.now < self._fast_elections_until:
            self._library.schedule_election(self._rng.uniform(*FAST_ELECTION_RETRY_S))
        else:
            self._library.schedule_election(self._election_timeout())

    def _ask_for_pre_votes(self) -> None:
        """Ask the voters whether this member could win, before it stands for election.

        A member that cannot win must not raise the term (Ongaro's thesis, 9.6).
        """
        self._library.forget_leader()
        self._schedule_retry()
        self._pre_votes.clear()
        if self._me in self.voters:
            last = self._journal[-1]
            for voter in sorted(self.voters - {self._me}):
                self._send(voter, PreVote(self.term, last.log_index, last.term))
            self._count_pre_vote(self._me)

    def _on_pre_vote(self, sender: int, request: PreVote) -> None:
        theirs = request.last_term, request.last_index
        ours = self._journal[-1].term, self._journal.last_index
        if theirs < ours or self._trusts_a_leader_other_than(sender):
            return
        if theirs > ours or sender < self._me:
            # Yield to the sender, since two candidates would split the vote.
            self._pre_votes.clear()
        self._send(sender, PreVoteGranted(self.term))

    def _trusts_a_leader_other_than(self, node: int) -> bool:
        heard_lately = self._library.now < self._heard_leader_at + ELECTION_MIN_S
        return self.is_leader or (heard_lately and self.leader not in (None, node))

    def _count_pre_vote(self, voter: int) -> None:
        self._pre_votes.add(voter)
        if 2 * len(self._pre_votes & self.voters) > len(self.voters):
            self._stand_for_election()

    def _stand_for_election(self) -> None:
        self._pre_votes.clear()
        self._votes.clear()
        self._library.stand_for_election()
        self._schedule_retry()
        if self.is_leader:
            self._begin_leading()

    def _on_vote(self, sender: int, vote: VoteGranted) -> None:
        if self.is_leader or not self._vote_counts(sender):
            return
        self._votes.add(sender)
        self._library.on_vote(sender, vote)
        if self.is_leader:
            self._begin_leading()

    def _vote_counts(self, sender: int) -> bool:
        """Count each voter once. The library counts every message, whoever sent it."""
        return sender in self.voters and sender not in self._votes

    # Following

    def _on_snapshot(self, sender: int, message: InstallSnapshot) -> None:
        snapshot = unseal(SNAPSHOT_KEY, message.sealed, SnapshotRow)
        if snapshot is None or snapshot.term > message.term or self.is_leader:
            return
        if self._needs(snapshot):
            self._journal.install(snapshot)
            self._update_peers()
        # Acknowledge and commit the snapshot's index, and nothing after it.
        index = snapshot.index
        self._on_append(sender, Append(message.term, index, snapshot.term, index, ()))

    def _needs(self, snapshot: SnapshotRow) -> bool:
        """Return whether to install the snapshot.

        Installing a late or repeated one would drop entries that this member has acknowledged.
        """
        is_new = snapshot.index > self._journal.commit_index
        return is_new and not self._journal.holds(snapshot.index, snapshot.term)

    def _on_append(self, sender: int, append: Append) -> None:
        journal, library = self._journal, self._library
        append = self._without_held_entries(append)
        if library.is_leader() or self._rewrites_committed(append):
            return
        self._heard_leader_at = library.now
        self._fast_elections_until = -math.inf
        self._pre_votes.clear()
        if self._adds_nothing(append):
            library.on_commit(sender, append.term, self._verified_commit_index(append))
            self._send(sender, Appended(append.term, append.prev_index))
            return
        voters = journal.voters
        library.on_append(sender, append)
        if journal.voters != voters:
            self._update_peers()

    def _without_held_entries(self, append: Append) -> Append:
        """Strip from an append the entries that the log already has.

        The library would truncate entries that match, and with them any that came later.
        """
        holds, entries = self._journal.holds, append.entries
        held = 0
        while held < len(entries) and holds(entries[held].log_index, entries[held].term):
            held += 1
        if held == 0:
            return append
        last = entries[held - 1]
        return Append(append.term, last.log_index, last.term, append.commit_index, entries[held:])

    def _rewrites_committed(self, append: Append) -> bool:
        return bool(append.entries) and append.prev_index < self._journal.commit_index

    def _adds_nothing(self, append: Append) -> bool:
        """Return whether the append matches the log, and has no new entries.

        The library must not see such an append, since it would still truncate after `prev_index`.
        """
        return not append.entries and self._journal.holds(append.prev_index, append.prev_term)

    def _verified_commit_index(self, append: Append) -> int:
        """Commit no further than `prev_index`. Later entries here may be from another leader."""
        return min(append.commit_index, append.prev_index)

    # Leading

    def _begin_leading(self) -> None:
        self._pre_votes.clear()
        self._fast_elections_until = -math.inf
        self._transfer = None
        self._followers = {peer: _Follower() for peer in self._followers}
        self._broadcast()

    def _broadcast(self) -> None:
        self._heartbeat_at = self._library.now + HEARTBEAT_S
        self._lead(self._followers)

    def _lead(self, send_to: Collection[int]) -> None:
        self._library.lead(send_to)
        if not self.is_leader:  # It stepped down: no majority has answered for ELECTION_MAX_S.
            self._schedule_retry()

    def _on_appended(self, sender: int, reply: Appended) -> None:
        journal, library = self._journal, self._library
        follower = self._answering_follower(sender, reply.index)
        if follower is None:
            return
        if follower.resent_from is not None and reply.index >= follower.resent_from:
            follower.resent_from = None
        commit_index = journal.commit_index
        next_index = max(library.next_index(sender), reply.index + 1)
        library.on_reply(sender, reply.index + 1, success=True, rewind=False)
        # The library has just forgotten what is in flight, and would send it all again.
        library.set_next_index(sender, next_index)
        has_backlog = next_index <= journal.last_index
        if has_backlog or reply.index > commit_index:
            self._lead([sender] if has_backlog else [])
        if library.is_leader() and journal.commit_index > commit_index:
            self._broadcast()
        self._prompt_successor(sender)

    def _on_rejected(self, sender: int, reply: Rejected) -> None:
        follower = self._answering_follower(sender, reply.next_index - 1)
        if follower is None:
            return
        rewind = not self._was_just_resent(follower, reply.next_index)
        self._library.on_reply(sender, reply.next_index, success=False, rewind=rewind)
        if rewind:
            follower.resent_from, follower.resent_at = reply.next_index, self._library.now
            self._lead([sender])

    def _answering_follower(self, sender: int, index: int) -> _Follower | None:
        """Record that a follower replied. Return None if we cannot have sent it `index`."""
        follower = self._followers.get(sender)
        if follower is None or not self.is_leader or index > self._journal.last_index:
            return None
        follower.answered_at = self._library.now
        return follower

    def _was_just_resent(self, follower: _Follower, index: int) -> bool:
        """Return whether the entries from `index` were resent within RESEND_S.

        Every append in flight behind a lost one is rejected, and one resend answers them all.
        """
        return follower.resent_from == index and self._library.now < follower.resent_at + RESEND_S

    def _is_responsive(self, node: int) -> bool:
        follower = self._followers.get(node)
        if follower is None:
            return node == self._me
        return self._library.now < follower.answered_at + RESPONSIVE_S

    def _may_append(self) -> bool:
        """Refuse during a transfer, since a successor that fell behind would lose its election."""
        return self.is_leader and self._successor() is None

    def _successor(self) -> int | None:
        if self._transfer is None or self._library.now >= self._transfer.deadline:
            return None
        return self._transfer.successor

    def _prompt_successor(self, peer: int) -> None:
        if (
            peer == self._successor()
            and self._library.match_index(peer) == self._journal.last_index
        ):
            self._send(peer, TimeoutNow(self.term))

    def _has_committed_in_term(self) -> bool:
        """Return whether this leader has committed an entry of its own term.

        Until it has, an earlier leader's voter change that it never saw could still be committed.
        """
        return self._journal.term_at(self._journal.commit_index) == self.term

    def _voter_change_is_pending(self) -> bool:
        """Return whether the last voter change is uncommitted.

        Two changes at once can leave two majorities with no voter in common.
        """
        return self._journal.voters_index > self._journal.commit_index
