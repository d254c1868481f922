import pytest

from tests.consensus.cluster import Cluster, Scripted, entries
from tinylog_raft.consensus.journal import Journal
from tinylog_raft.consensus.messages import Append, Appended, InstallSnapshot, Rejected
from tinylog_raft.consensus.raft import MAX_COMMAND_BYTES
from tinylog_raft.consensus.rows import LOG_PREFIX


def numbered(count, size=0):
    return [b"%d" % n + bytes(size) for n in range(count)]


def entries_sent_to(cluster, node):
    return sum(len(append.entries) for append in cluster.sent_to(node, Append))


def test_every_member_applies_a_proposal_without_a_tick():
    cluster = Cluster()
    leader, follower, _ = cluster.elect()
    assert not cluster[follower].propose(b"refused", cluster.now)
    assert cluster[leader].propose(b"", cluster.now)
    cluster.deliver()
    assert [cluster.commands(node) for node in (1, 2, 3)] == [[b""]] * 3


def test_a_command_that_is_too_large_is_an_error():
    with pytest.raises(ValueError, match="exceeds"):
        Scripted(size=1).raft.propose(bytes(MAX_COMMAND_BYTES + 1), 0)


def test_an_idle_cluster_sends_ten_heartbeats_a_second_and_writes_nothing():
    cluster = Cluster()
    _, follower, _ = cluster.elect()
    cluster.sent.clear()
    for disk in cluster.disks.values():
        disk.clear()
    cluster.run(2)
    assert len(cluster.sent_to(follower, Append)) == 20
    assert not any(cluster.disks.values())


def test_pipelined_entries_are_sent_once():
    cluster = Cluster()
    leader, follower, _ = cluster.elect()
    cluster.sent.clear()
    for command in numbered(50):
        cluster[leader].propose(command, cluster.now)
    cluster.deliver()
    assert cluster.commands(follower) == numbered(50)
    assert entries_sent_to(cluster, follower) == 50


def test_a_conflicting_tail_is_replaced_after_one_rejection():
    member = Scripted()
    member.hear(2, Append(1, 1, 0, 2, entries(2, 1, 1, 1, 1)))
    assert member.hear(3, Append(2, 5, 2, 2, ())) == [(3, Rejected(2, 3))]
    assert member.hear(3, Append(2, 2, 1, 2, entries(3, 1, 2))) == [(3, Appended(2, 4))]
    assert member.stored_log() == entries(2, 1, 1, 2)


def test_a_restart_replays_what_was_committed_and_no_more():
    cluster = Cluster(snapshot_every=4)
    leader, *_ = cluster.elect()
    cluster.commit(leader, *numbered(5))
    cluster.isolated = {leader}
    cluster[leader].propose(b"uncommitted", cluster.now)
    cluster.deliver()
    cluster.start(leader)
    restarted = cluster.members[leader]
    restarted.finish(restarted.raft.ready())
    assert restarted.commands == numbered(5)


def test_compaction_removes_rows_and_may_lag_behind():
    member = Scripted(size=1)
    member.raft.propose(b"a", 0)
    member.drain()
    index, state = member.applied_index, b"after a"
    member.raft.propose(b"b", 0)
    member.drain()
    member.raft.compact(index, state)
    member.raft.compact(index - 1, b"older")
    member.drain()
    assert Journal(member.rows).snapshot_state == state
    assert sum(key.startswith(LOG_PREFIX) for key in member.rows) == 1
    with pytest.raises(AssertionError, match="not yet applied"):
        member.raft.compact(index + 2, b"")


def test_elections_alone_do_not_ask_for_a_snapshot():
    cluster = Cluster(1, snapshot_every=2)
    for _ in range(5):
        cluster.start(1)
        cluster.elect()
    assert not cluster[1].wants_snapshot


@pytest.mark.parametrize("snapshot_every", [10, 1000])
def test_a_dead_follower_gets_each_entry_once_and_catches_up_on_return(snapshot_every):
    cluster = Cluster(snapshot_every=snapshot_every)
    leader, dead, _ = cluster.elect()
    cluster.kill(dead)
    cluster.sent.clear()
    commands = numbered(45, size=10_000)
    cluster.commit(leader, *commands)
    cluster.run(3)
    assert (entries_sent_to(cluster, dead), cluster.sent_to(dead, InstallSnapshot)) == (45, [])

    cluster.sent.clear()
    cluster.start(dead)
    cluster.run(0.1)
    assert cluster.commands(dead) == commands
    assert entries_sent_to(cluster, dead) <= 45
    assert len(cluster.sent_to(dead, InstallSnapshot)) == (snapshot_every == 10)


def test_a_burst_of_rejections_causes_one_snapshot():
    member = Scripted()
    member.win()
    sent = [message for _ in range(20) for _, message in member.hear(2, Rejected(1, 1))]
    assert [type(message) for message in sent] == [InstallSnapshot]


def test_a_lost_snapshot_is_sent_again_but_not_on_every_heartbeat():
    cluster = Cluster()
    leader, *_ = cluster.elect()
    cluster.commit(leader, b"a")
    cluster.start(4)
    cluster[leader].set_learners([4])
    cluster.drops = lambda sender, to, message: isinstance(message, InstallSnapshot)
    cluster.run(3)
    assert 2 <= len(cluster.sent_to(4, InstallSnapshot)) <= 10
    cluster.drops = lambda sender, to, message: False
    cluster.run_until(lambda: cluster.commands(4) == [b"a"], seconds=0.5)
