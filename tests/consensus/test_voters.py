import pytest

from tests.consensus.cluster import Cluster
from tinylog_raft.consensus.messages import PreVote


@pytest.mark.parametrize("snapshot_every", [1, 1000])
def test_a_cluster_grows_and_then_loses_its_first_node(snapshot_every):
    cluster = Cluster(1, snapshot_every=snapshot_every)
    cluster.commit(1, b"a")
    cluster[1].set_learners([2, 3])
    for joiner in (2, 3):
        cluster.start(joiner)
        cluster.run_until(lambda joiner=joiner: cluster[1].caught_up(joiner))
        assert cluster[1].change_voters(cluster[1].voters | {joiner}, cluster.now)
        cluster.deliver()
    assert not cluster[1].change_voters({2, 3}, cluster.now)
    assert cluster[1].transfer_leadership(cluster.now)
    leader, *_ = cluster.elect()
    assert cluster[leader].change_voters({2, 3}, cluster.now)
    cluster.kill(1)
    cluster.commit(leader, b"b")

    for node in (2, 3):
        cluster.start(node)
    cluster.elect()
    for node in (2, 3):
        assert (cluster[node].voters, cluster.commands(node)) == ({2, 3}, [b"a", b"b"])


def test_a_learner_follows_but_neither_commits_nor_stands():
    cluster = Cluster()
    leader, a, b = cluster.elect()
    cluster.start(4)
    cluster[leader].set_learners([4])
    cluster.commit(leader, b"a")
    cluster.kill(a)
    cluster.kill(b)
    cluster[leader].propose(b"on one voter", cluster.now)
    cluster.sent.clear()
    cluster.run(3)
    assert cluster.commands(leader) == cluster.commands(4) == [b"a"]
    assert cluster.sent_to(leader, PreVote) == []
    assert cluster[4].leader is None


def test_a_dropped_learner_is_sent_nothing():
    cluster = Cluster(1)
    cluster.start(2)
    cluster[1].set_learners([2])
    cluster.commit(1, b"a")
    cluster[1].set_learners([])
    cluster.commit(1, b"b")
    assert (cluster.commands(2), cluster[1].caught_up(2)) == ([b"a"], False)


def test_unsafe_changes_are_refused():
    cluster = Cluster()
    leader, alive, dead = cluster.elect()
    cluster[leader].set_learners([4])
    cluster.kill(dead)
    cluster.run(0.6)
    refused = {
        "no change": {1, 2, 3},
        "two at once": {leader},
        "a joiner that has not caught up": {1, 2, 3, 4},
        "a stranger": {1, 2, 3, 9},
        "the leader leaves": {alive, dead},
        "no live majority is left": {leader, dead},
    }
    for reason, voters in refused.items():
        assert not cluster[leader].change_voters(voters, cluster.now), reason
    assert not cluster[alive].change_voters({leader, alive}, cluster.now)
    assert cluster[leader].change_voters({leader, alive}, cluster.now)


def test_a_change_takes_effect_on_append_and_is_undone_by_truncation():
    cluster = Cluster()
    old, a, _ = cluster.elect()
    cluster.isolated = {old}
    assert cluster[old].change_voters({old, a}, cluster.now)
    cluster.deliver()
    cluster.start(old)
    assert cluster[old].voters == {old, a}
    cluster.elect()
    cluster.isolated = set()
    cluster.run_until(lambda: cluster[old].voters == {1, 2, 3})


def test_a_snapshot_holds_the_voters_of_its_index_not_a_pending_change():
    cluster = Cluster()
    old, a, _ = cluster.elect()
    cluster.commit(old, b"a")
    cluster.isolated = {old}
    assert cluster[old].change_voters({old, a}, cluster.now)
    cluster.members[old].compact()
    assert cluster[old].voters == {old, a}
    cluster.elect()
    cluster.isolated = set()
    cluster.run_until(lambda: cluster[old].voters == {1, 2, 3})


def test_a_removed_voter_that_never_heard_of_it_does_no_harm():
    cluster = Cluster()
    leader, kept, removed = cluster.elect()
    term = cluster[leader].term
    assert cluster[leader].change_voters({leader, kept}, cluster.now)
    cluster.run(5)
    assert removed in cluster[removed].voters
    assert (cluster.settled_leaders(), cluster[leader].term) == ([leader], term)
