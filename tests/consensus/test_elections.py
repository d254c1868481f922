import random

import pytest

from tests.consensus.cluster import Cluster, Scripted, entries, initial_rows
from tinylog_raft.consensus.messages import (
    Append,
    Appended,
    PreVote,
    PreVoteGranted,
    TimeoutNow,
)
from tinylog_raft.consensus.raft import Committed, Raft, Snapshot, bootstrap_rows


@pytest.mark.parametrize("now", [-5.0, 0.0, 1e9])
def test_a_lone_voter_leads_at_once(now):
    raft = Raft(7, bootstrap_rows([7], b"state"), random.Random(0), now)
    assert (raft.is_leader, raft.leader, raft.is_settled) == (True, 7, False)
    assert raft.propose(b"a", now)
    assert raft.ready().apply == [Snapshot(1, b"state"), Committed(3, b"a")]
    assert raft.is_settled
    assert raft.ready() is None


@pytest.mark.parametrize("size", [2, 3, 5])
def test_the_first_election_does_not_wait_for_a_timeout(size):
    for seed in range(20):
        cluster = Cluster(size, seed)
        leader, *followers = cluster.elect()
        assert cluster.now < 0.2
        assert {cluster[node].leader for node in followers} == {leader}


def test_a_leader_is_settled_only_once_its_own_entry_commits():
    member = Scripted()
    member.hear(2, Append(1, 1, 0, 1, entries(2, 1)))
    member.win()
    member.hear(3, Appended(2, 2))
    assert (member.raft.is_settled, member.commands) == (False, [])
    member.hear(3, Appended(2, 3))
    assert (member.raft.is_settled, member.commands) == (True, [b"2@1"])


def test_a_silent_leader_is_replaced_after_the_election_timeout():
    cluster = Cluster()
    old, *_ = cluster.elect()
    cluster.kill(old)
    cluster.run(0.9)
    assert cluster.settled_leaders() == []
    cluster.run_until(cluster.settled_leaders, seconds=0.6)


@pytest.mark.parametrize("size", [3, 5])
def test_a_refused_connection_shortens_the_failover(size):
    for seed in range(30):
        cluster = Cluster(size, seed)
        old, *followers = cluster.elect()
        term = cluster[old].term
        cluster.kill(old)
        for node in followers:
            cluster[node].peer_gone(old, cluster.now)
            assert cluster[node].leader is None
        cluster.run_until(cluster.settled_leaders, seconds=0.11)
        assert cluster[followers[0]].term == term + 1, "the vote was split"


def test_a_hurried_member_asks_again_soon_when_refused():
    cluster = Cluster()
    old, early, late = cluster.elect()
    cluster.kill(old)
    cluster[early].peer_gone(old, cluster.now)
    cluster.sent.clear()
    cluster.run(0.4)
    assert len(cluster.sent_to(late, PreVote)) >= 2
    assert cluster.settled_leaders() == []


def test_a_wrong_suspicion_or_a_restart_does_not_depose_the_leader():
    cluster = Cluster()
    leader, suspicious, restarted = cluster.elect()
    term = cluster[leader].term
    cluster.drops = lambda sender, to, message: (sender, to) == (leader, suspicious)
    cluster[suspicious].peer_gone(leader, cluster.now)
    cluster.run(3)
    cluster.drops = lambda sender, to, message: False
    cluster.run(0.2)
    cluster.start(restarted)
    cluster.run(2)
    assert [(cluster[n].leader, cluster[n].term) for n in (1, 2, 3)] == [(leader, term)] * 3


def test_a_leader_that_restarts_need_not_wait_for_its_followers_to_time_out():
    cluster = Cluster()
    leader, *_ = cluster.elect()
    cluster.start(leader)
    cluster.run(0.15)
    assert cluster.settled_leaders() == [leader]


def test_a_pre_vote_needs_an_up_to_date_log_and_changes_nothing():
    member = Scripted()
    member.hear(2, Append(1, 1, 0, 1, entries(2, 1)))
    member.now += 1.1
    rows = dict(member.rows)
    assert member.hear(3, PreVote(1, 1, 0)) == []
    assert member.hear(3, PreVote(1, 2, 1)) == [(3, PreVoteGranted(1))]
    assert member.rows == rows


def test_pre_votes_count_once_and_only_from_voters():
    raft = Raft(1, initial_rows(range(1, 6)), random.Random(0), 0)
    raft.tick(1)
    for sender in (2, 2, 9):
        raft.receive(sender, PreVoteGranted(0), 1)
    assert raft.term == 0
    raft.receive(3, PreVoteGranted(0), 1)
    assert raft.term == 1


def test_a_leader_cut_off_from_the_majority_resigns():
    cluster = Cluster()
    leader, *_ = cluster.elect()
    cluster.start(4)
    cluster[leader].set_learners([4])
    cluster.drops = lambda sender, to, message: to == leader and sender != 4
    cluster.run(1.2)
    assert cluster[leader].is_leader
    cluster.run(0.35)
    assert cluster[leader].leader is None
    assert not cluster[leader].propose(b"a", cluster.now)


def test_leadership_transfer_needs_no_tick():
    cluster = Cluster()
    leader, _, chosen = cluster.elect()
    assert cluster[leader].transfer_leadership(cluster.now, among=[chosen])
    cluster.deliver()
    assert cluster.settled_leaders() == [chosen]
    assert cluster[leader].leader == chosen


def test_leadership_transfer_waits_for_entries_in_flight():
    cluster = Cluster()
    leader, *_ = cluster.elect()
    assert cluster[leader].propose(b"before", cluster.now)
    assert cluster[leader].transfer_leadership(cluster.now)
    assert not cluster[leader].propose(b"during", cluster.now)
    cluster.deliver()
    [successor] = cluster.settled_leaders()
    assert successor != leader
    assert cluster.commands(successor) == [b"before"]


def test_leadership_transfer_passes_over_voters_that_are_behind_or_gone():
    cluster = Cluster(5)
    leader, behind, gone, *healthy = cluster.elect()
    cluster.isolated = {behind}
    cluster.commit(leader, b"a")
    cluster[leader].peer_gone(gone, cluster.now)
    assert not cluster[leader].transfer_leadership(cluster.now, among=[leader, behind, gone])
    assert not cluster[behind].transfer_leadership(cluster.now)
    assert cluster[leader].transfer_leadership(cluster.now)
    assert cluster.elect()[0] in healthy


def test_a_failed_leadership_transfer_expires():
    cluster = Cluster()
    leader, *_ = cluster.elect()
    cluster.drops = lambda sender, to, message: isinstance(message, TimeoutNow)
    assert cluster[leader].transfer_leadership(cluster.now)
    cluster.run(0.55)
    cluster.commit(leader, b"a")
    assert cluster.settled_leaders() == [leader]


def test_only_the_leader_can_call_an_election():
    member = Scripted()
    member.hear(2, Append(1, 1, 0, 1, ()))
    assert member.hear(3, TimeoutNow(1)) == []
    member.hear(2, TimeoutNow(1))
    assert member.raft.term == 2
