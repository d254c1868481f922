"""Each fault of pysyncobj 0.3.17: the adapter prevents it, and it returns without the guard."""

import pickle
import socket
import threading

import pysyncobj.pickle
import pytest
from pysyncobj import SyncObj

from tests.consensus.cluster import Cluster, Scripted, encode_state, entries
from tinylog_raft.consensus.journal import Journal
from tinylog_raft.consensus.library import Library
from tinylog_raft.consensus.messages import (
    Append,
    Appended,
    InstallSnapshot,
    NewerTerm,
    RequestVote,
    VoteGranted,
)
from tinylog_raft.consensus.raft import MAX_COMMAND_BYTES, Raft
from tinylog_raft.consensus.rows import SNAPSHOT_KEY, Entry, SnapshotRow, seal


def snapshot_message(term, index, snapshot_term, commands):
    snapshot = SnapshotRow(index, snapshot_term, [1, 2, 3], encode_state(commands))
    return InstallSnapshot(term, seal(SNAPSHOT_KEY, snapshot))


@pytest.fixture(params=["guarded", "unguarded"])
def guard(request, monkeypatch):
    """Runs a test twice. The second time, `guard(name, stand_in)` takes that guard out."""

    def is_in_place(name, stand_in, owner=Raft):
        if request.param == "unguarded":
            monkeypatch.setattr(owner, name, stand_in)
        return request.param == "guarded"

    return is_in_place


def test_an_acknowledgement_comes_with_the_writes_that_it_promises():
    member = Scripted()
    member.raft.receive(2, Append(1, 1, 0, 1, entries(2, 1, 1)), 0)
    ready = member.raft.ready()
    assert member.stored_log() == ()
    assert member.finish(ready) == [(2, Appended(1, 3))]
    assert member.stored_log() == entries(2, 1, 1)


def test_a_vote_survives_a_restart():
    member = Scripted()
    assert member.hear(2, RequestVote(1, 1, 0)) == [(2, VoteGranted(1))]
    restarted = Scripted(rows=member.rows)
    assert restarted.hear(3, RequestVote(1, 1, 0)) == []
    assert restarted.hear(3, RequestVote(2, 1, 0)) == [(3, VoteGranted(2))]


def test_killing_every_member_during_frequent_compaction_loses_nothing():
    cluster = Cluster(snapshot_every=2)
    acknowledged = []
    for round_ in range(30):
        leader, *_ = cluster.elect()
        assert cluster.commands(leader) == acknowledged
        commands = [b"%d.%d" % (round_, n) for n in range(round_ % 4 + 1)]
        cluster.commit(leader, *commands)
        acknowledged += commands
        for node in (1, 2, 3):
            cluster.start(node)


def test_a_resent_append_keeps_the_entries_after_it(guard):
    guarded = guard("_without_held_entries", lambda self, append: append)
    member = Scripted()
    first = Append(1, 1, 0, 1, entries(2, 1))
    member.hear(2, first)
    assert member.hear(2, Append(1, 2, 1, 1, entries(3, 1))) == [(2, Appended(1, 3))]
    member.hear(2, first)
    assert member.stored_log() == (entries(2, 1, 1) if guarded else entries(2, 1))


def test_a_late_heartbeat_keeps_the_entries_after_it(guard):
    guarded = guard("_adds_nothing", lambda self, append: False)
    member = Scripted()
    member.hear(2, Append(1, 1, 0, 1, entries(2, 1)))
    member.hear(2, Append(1, 1, 0, 1, ()))
    assert member.stored_log() == (entries(2, 1) if guarded else ())


def test_only_verified_entries_commit(guard):
    guarded = guard("_verified_commit_index", lambda self, append: append.commit_index)
    member = Scripted()
    member.hear(2, Append(1, 1, 0, 1, entries(2, 1, 1)))
    # The next leader shares entry 2, and has committed a different entry 3.
    member.hear(3, Append(2, 2, 1, 3, ()))
    assert member.commands == ([b"2@1"] if guarded else [b"2@1", b"3@1"])


def test_a_reply_from_a_past_term_commits_nothing(guard):
    guarded = guard("_is_from_past_term", lambda self, message: False)
    member = Scripted()
    member.win()
    member.raft.propose(b"replaced", member.now)
    member.raft.propose(b"replaced", member.now)
    late_reply = Appended(1, 4)
    member.hear(3, Append(2, 1, 0, 1, entries(2, 2)))
    member.win()
    member.raft.propose(b"on one disk", member.now)
    member.hear(2, late_reply)
    assert member.commands == ([] if guarded else [b"2@2", b"on one disk"])


def test_a_snapshot_commits_nothing_after_its_index():
    member = Scripted()
    member.hear(2, Append(1, 1, 0, 1, entries(2, 1, 1, 1)))
    replies = member.hear(3, snapshot_message(2, 2, 1, [b"2@1"]))
    assert replies == [(3, Appended(2, 2))]
    assert member.commands == [b"2@1"]


def test_the_bare_library_commits_stale_entries_on_a_snapshot_chunk():
    member = Scripted()
    member.hear(2, Append(1, 1, 0, 1, entries(2, 1, 1, 1)))
    library = member.raft._library
    library._SyncObj__serializer.setTransmissionData = lambda chunk: False  # Not the last.
    chunk = {"type": "append_entries", "term": 2, "commit_index": 9, "serialized": b"part"}
    library._deliver(3, chunk)
    member.drain()
    assert member.commands == [b"2@1", b"3@1", b"4@1"]


def test_a_late_snapshot_keeps_the_entries_after_it(guard):
    guarded = guard("_needs", lambda self, snapshot: True)
    member = Scripted()
    member.hear(2, Append(1, 1, 0, 1, entries(2, 1, 1)))
    member.hear(2, snapshot_message(1, 2, 1, [b"2@1"]))
    assert Journal(member.rows).last_index == (3 if guarded else 2)


@pytest.mark.parametrize("senders", [(2, 2), (2, 9)], ids=["repeated", "not a voter"])
def test_each_voter_counts_once(guard, senders):
    guarded = guard("_vote_counts", lambda self, sender: True)
    member = Scripted(size=5)
    member.stand()
    for sender in senders:
        member.hear(sender, VoteGranted(1))
    assert member.raft.is_leader != guarded


def test_voters_change_one_at_a_time(guard):
    guarded = guard("_voter_change_is_pending", lambda self: False)
    cluster = Cluster(5)
    leader, a, b, c, _ = cluster.elect()
    assert cluster[leader].change_voters({leader, a, b, c}, cluster.now)
    assert cluster[leader].change_voters({leader, a, b}, cluster.now) != guarded


def test_voters_change_only_after_a_commit_in_this_term(guard):
    guarded = guard("_has_committed_in_term", lambda self: True)
    member = Scripted()
    member.win()
    member.hear(2, Appended(1, 1))
    assert member.raft.change_voters({1, 2}, member.now) != guarded


def test_nothing_is_unpickled(guard, monkeypatch):
    guarded = guard("_SyncObj__applyLogEntries", SyncObj._SyncObj__applyLogEntries, Library)

    class UnpickledError(Exception):
        pass

    def refuse(data):
        raise UnpickledError

    def replicate():
        cluster = Cluster()
        leader, follower, _ = cluster.elect()
        cluster.commit(leader, pickle.dumps(0), bytes(MAX_COMMAND_BYTES))
        return cluster.commands(follower)

    monkeypatch.setattr(pysyncobj.pickle, "loads", refuse)
    if guarded:
        assert replicate() == [pickle.dumps(0), bytes(MAX_COMMAND_BYTES)]
    else:
        with pytest.raises(UnpickledError):
            replicate()


@pytest.mark.parametrize("kind", [b"\x02", b"\x03"], ids=["membership", "version"])
def test_the_entry_kinds_that_the_library_unpickles_are_dropped(kind):
    member = Scripted()
    assert member.hear(2, Append(1, 1, 0, 2, (Entry(kind + pickle.dumps(0), 2, 1),))) == []
    assert member.stored_log() == ()


def test_no_port_or_thread_is_opened(monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("opened a socket"))
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("started a thread"))
    cluster = Cluster()
    leader, follower, _ = cluster.elect()
    cluster.commit(leader, b"a")
    assert cluster.commands(follower) == [b"a"]


def test_a_returning_member_does_not_depose_the_leader(guard):
    cluster = Cluster()
    leader, returning, _ = cluster.elect()
    term = cluster[leader].term
    guarded = guard("_ask_for_pre_votes", Raft._stand_for_election)
    cluster.isolated = {returning}
    cluster.run(3)
    cluster.isolated = set()
    cluster.run(0.3)
    assert (cluster[leader].term == term) == guarded


def test_a_deposed_leader_is_told_of_the_newer_term():
    follower = Scripted()
    follower.hear(3, RequestVote(5, 1, 0))
    assert follower.hear(2, Append(1, 1, 0, 1, ())) == [(2, NewerTerm(5))]

    leader = Scripted()
    leader.win()
    leader.hear(2, NewerTerm(5))
    assert (leader.raft.is_leader, leader.raft.term) == (False, 5)
