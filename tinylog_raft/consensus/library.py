"""Wraps pysyncobj in typed methods, and replaces its clock, randomness, journal and network.

This is the only module that knows the library's private names and its message dictionaries. It only
translates. The rules are in `raft.py`.
"""

import math
import threading
from collections.abc import Callable, Iterable
from typing import Any

from pysyncobj import syncobj
from pysyncobj.config import SyncObjConf
from pysyncobj.transport import Transport

from tinylog_raft.consensus.journal import Journal
from tinylog_raft.consensus.messages import (
    Append,
    Appended,
    InstallSnapshot,
    RaftMessage,
    Rejected,
    RequestVote,
    VoteGranted,
)
from tinylog_raft.consensus.rows import BATCH_BYTES

_FOLLOWER = syncobj._RAFT_STATE.FOLLOWER

# The library's clock is a module global, which members on different threads would share.
_clock_lock = threading.Lock()


class _Node(int):
    """A member's id, for the few places where the library asks a node for its `id`."""

    @property
    def id(self) -> int:
        return int(self)


class _Stubs(Transport):  # type: ignore[misc]
    """Replaces the library's transport, snapshot serializer and socket poller."""

    def __init__(self, journal: Journal, send: Callable[[int, dict[str, Any]], None]) -> None:
        super().__init__(None, None, ())
        self._journal = journal
        self.send = send

    def getTransmissionData(self, node: int) -> bytes:
        return self._journal.sealed_snapshot

    def cancelTransmisstion(self, node: int) -> None:  # The library's spelling.
        """Do nothing. A snapshot is one message, so none is ever half sent."""

    def poll(self, timeout: float) -> None:
        """Do nothing, since there are no sockets."""


class Library(syncobj.SyncObj):  # type: ignore[misc]
    """One member's SyncObj, with no thread, socket or clock of its own.

    Set `now` before each call. The messages that the library sends collect in `outbox`.
    """

    def __init__(
        self,
        me: int,
        journal: Journal,
        now: float,
        election_timeout: Callable[[], float],
        quorum_timeout_s: float,
    ) -> None:
        self.now = now
        self.outbox: list[tuple[int, RaftMessage]] = []
        self._journal = journal
        self._election_timeout = election_timeout
        conf = SyncObjConf(
            autoTick=False,
            appendEntriesBatchSizeBytes=BATCH_BYTES,
            leaderFallbackTimeout=quorum_timeout_s,
        )
        stubs = _Stubs(journal, self._on_send)
        self._call(super().__init__, me, (), conf, None, _Node, stubs)
        self._poller = self._SyncObj__serializer = stubs
        self._SyncObj__raftLog = journal
        self._SyncObj__raftCurrentTerm = journal.term
        self._SyncObj__votedForNodeId = journal.voted_for
        self._SyncObj__raftCommitIndex = journal.commit_index

    # Roles

    def is_leader(self) -> bool:
        return bool(self._isLeader())

    def leader(self) -> int | None:
        leader = self._getLeader()
        return None if leader is None else int(leader)

    def forget_leader(self) -> None:
        self._SyncObj__raftLeader = None

    def enter_term(self, term: int) -> None:
        self._SyncObj__setCurrentTerm(term, None)
        self._SyncObj__setState(_FOLLOWER)
        self.forget_leader()

    def election_is_due(self) -> bool:
        return self.now >= self._SyncObj__raftElectionDeadline

    def schedule_election(self, delay_s: float) -> None:
        self._SyncObj__raftElectionDeadline: float = self.now + delay_s

    def stand_for_election(self) -> None:
        self.schedule_election(-math.inf)
        self._call(self.doTick, 0)

    def set_peers(self, voters: frozenset[int], learners: frozenset[int]) -> None:
        """Set the peers, which exclude this member. A promoted learner keeps its progress."""
        known = self._SyncObj__raftNextIndex.keys()
        for peer in known - voters - learners:
            del self._SyncObj__raftNextIndex[peer], self._SyncObj__raftMatchIndex[peer]
            self._SyncObj__lastResponseTime.pop(peer, None)
        for peer in (voters | learners) - known:
            self._SyncObj__raftNextIndex[peer] = self._journal.last_index + 1
            self._SyncObj__raftMatchIndex[peer] = 0
            self._SyncObj__lastResponseTime[peer] = self.now
        self._SyncObj__otherNodes = voters
        self._SyncObj__readonlyNodes = learners

    # Leading

    def append(self, data: bytes) -> None:
        self._applyCommand(data, None)
        self._call(self._checkCommandsToApply)

    def lead(self, send_to: Iterable[int]) -> None:
        """Advance the commit index, and send one message to each peer in `send_to`.

        If no majority has answered lately, step down instead.
        """
        self._SyncObj__connectedNodes = set(send_to)
        self._SyncObj__newAppendEntriesTime = -math.inf
        self._call(self.doTick, 0)
        self._SyncObj__connectedNodes.clear()

    def count_as_answering(self, peer: int) -> None:
        self._SyncObj__lastResponseTime[peer] = self.now

    def match_index(self, peer: int) -> int:
        return int(self._SyncObj__raftMatchIndex[peer])

    def next_index(self, peer: int) -> int:
        return int(self._SyncObj__raftNextIndex[peer])

    def set_next_index(self, peer: int, index: int) -> None:
        self._SyncObj__raftNextIndex[peer] = index

    # Messages in

    def on_request_vote(self, sender: int, request: RequestVote) -> None:
        message = {
            "type": "request_vote",
            "term": request.term,
            "last_log_index": request.last_index,
            "last_log_term": request.last_term,
        }
        self._deliver(_Node(sender), message)

    def on_vote(self, sender: int, vote: VoteGranted) -> None:
        self._deliver(sender, {"type": "response_vote", "term": vote.term})

    def on_append(self, sender: int, append: Append) -> None:
        """The library drops all that follows `prev_index`, adds the entries, and replies."""
        message = {
            "type": "append_entries",
            "term": append.term,
            "commit_index": append.commit_index,
            "prevLogIdx": append.prev_index,
            "prevLogTerm": append.prev_term,
            "entries": append.entries,
        }
        self._deliver(sender, message)

    def on_commit(self, sender: int, term: int, commit_index: int) -> None:
        """Accept the sender as leader and take its commit index, with no append and no reply."""
        message = {"type": "append_entries", "term": term, "commit_index": commit_index}
        self._deliver(sender, message)

    def on_reply(self, sender: int, next_index: int, *, success: bool, rewind: bool) -> None:
        message = {
            "type": "next_node_idx",
            "next_node_idx": next_index,
            "success": success,
            "reset": rewind,
        }
        self._deliver(sender, message)

    def _deliver(self, sender: int, message: dict[str, Any]) -> None:
        self._call(self._SyncObj__onMessageReceived, sender, message)

    # Messages out

    def _on_send(self, peer: int, message: dict[str, Any]) -> None:
        # The library keeps sending until a peer has the whole log or disconnects. Mark the peer as
        # disconnected, so that it gets one message.
        self._SyncObj__connectedNodes.discard(peer)
        if "serialized" in message:
            self.set_next_index(peer, self._journal.snapshot_index + 1)
        self.outbox.append((int(peer), self._translate(message)))

    def _translate(self, message: dict[str, Any]) -> RaftMessage:
        term = self._journal.term
        match message["type"]:
            case "append_entries" if "serialized" in message:
                return InstallSnapshot(term, message["serialized"])
            case "append_entries":
                previous = message["prevLogIdx"], message["prevLogTerm"]
                return Append(term, *previous, message["commit_index"], tuple(message["entries"]))
            case "next_node_idx" if message["success"]:
                return Appended(term, message["next_node_idx"] - 1)
            case "next_node_idx":
                # The library would step back by one entry for each round trip. Committed entries
                # always match the leader's, so ask for all that follows them.
                return Rejected(term, self._journal.commit_index + 1)
            case "request_vote":
                return RequestVote(term, message["last_log_index"], message["last_log_term"])
            case "response_vote":
                return VoteGranted(term)
        raise AssertionError(f"pysyncobj sent an unexpected {message['type']} message")

    # The clock

    def _call(self, method: Callable[..., object], *arguments: object) -> None:
        with _clock_lock:
            real_clock, syncobj.monotonicTime = syncobj.monotonicTime, self._clock
            try:
                method(*arguments)
            finally:
                syncobj.monotonicTime = real_clock

    def _clock(self) -> float:
        return self.now

    # Private methods of the library, replaced

    def _SyncObj__generateRaftTimeout(self) -> float:
        return self._election_timeout()

    def _SyncObj__connectedToAnyone(self) -> bool:
        """Always allow an election. A follower is ticked only once it has won a pre-vote."""
        return True

    def _SyncObj__applyLogEntries(self) -> bool:
        """Apply nothing. The library would unpickle entries, and apply them before their sync."""
        return False

    def _SyncObj__tryLogCompaction(self) -> None:
        """Do nothing. The journal compacts, in the transaction that saves the snapshot."""

    def _SyncObj__onSetCodeVersion(self, version: int) -> None:
        """Skip a slow search for `@replicated` methods, of which there are none."""
