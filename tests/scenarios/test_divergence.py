"""Logs that differ after a change of leader: what is cut, and what never is."""

import pytest

from tests.scenarios.stage import Stage, in_both_modes
from tinylog_raft.errors import EndNotKnownError
from tinylog_raft.replication.messages import ReplicaFetchResponse


def test_a_restarted_follower_keeps_records_above_its_high_watermark(seed):
    """B holds a committed record without knowing that it is. It restarts, and is elected."""
    sim = Stage(seed)
    a, b, _ = sim.replicas()
    sim.commit_everywhere(b"first")
    sim.commit(b"second")
    sim.starve(b)
    assert sim.log(b).high_watermark < sim.log(b).end
    b.crash()
    sim.start(b)
    a.crash()
    sim.wait_for_leader(b)
    sim.ends_with(b"first", b"second")


@in_both_modes
def test_a_new_leader_keeps_records_above_its_high_watermark(seed, commit):
    """The leader acknowledges a write, and dies before any follower hears that it committed."""
    sim = Stage(seed, commit=commit)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"first")
    sim.commit(b"second")
    a.crash()
    assert all(sim.log(follower).high_watermark.offset < 2 for follower in (b, c))
    sim.run_until(lambda: sim.leadership(b) or sim.leadership(c), "a new leader")
    sim.ends_with(b"first", b"second")


@in_both_modes
def test_a_new_leader_gives_no_latest_offset_until_its_epoch_marker_commits(seed, commit):
    """Its own high watermark is behind the one that the last leader has told clients."""
    sim = Stage(seed, commit=commit)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"first")
    if commit == "majority":
        sim.starve(c)  # So that it is B who acknowledges.
    sim.commit(b"second")
    sim.starve(a, b, c)
    assert sim.leadership(a).committed_end() == 2
    sim.fail_over(to=b)
    assert sim.log(b).high_watermark.offset == 1
    with pytest.raises(EndNotKnownError):
        sim.leadership(b).committed_end()
    sim.feed(a, c)
    sim.wait_until_quiet()
    assert sim.leadership(b).committed_end() == 2


def test_a_follower_cuts_an_epoch_that_its_leader_never_saw(seed):
    """Both logs have a record at offset 1, and the follower's is from the later epoch."""
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"shared")
    sim.starve(a, b, c)
    sim.send(a, b"x")
    sim.fail_over(to=b)
    sim.send(b, b"y")
    sim.fail_over(to=a)
    sim.send(a, b"z")
    assert sim.values(b) == [b"shared", b"y"]
    sim.ends_with(b"shared", b"x", b"z")


def test_a_follower_asks_again_until_the_logs_agree(seed):
    """A and B lead in turn, each alone. B's first answer names an epoch that A never saw."""
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"shared")
    sim.starve(a, b, c)
    sim.send(a, b"a1")
    for leader, value in (b, b"b1"), (a, b"a2"), (b, b"b2"):
        sim.fail_over(to=leader)
        sim.send(leader, value)
    assert sim.values(a) == [b"shared", b"a1", b"a2"]
    sim.ends_with(b"shared", b"b1", b"b2")


def test_a_follower_that_missed_an_epoch_reconciles_with_the_same_leader(seed):
    """A leads, then B, then A. To C the leader never changed, yet A has lost what C copied."""
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"shared")
    sim.starve(b)
    sim.send(a, b"copied by c")
    sim.wait_for_copy(c)
    sim.run(0.05)
    late_replies = sim.network.block([a], [c], ReplicaFetchResponse)
    sim.send(a, b"on its way to c")
    blindfold = sim.hide_metadata_from(c)
    sim.fail_over(to=b)
    sim.send(b, b"from b")
    sim.wait_for_copy(a)
    sim.fail_over(to=a)
    blindfold.lift()
    sim.run_until(lambda: c.core.state.partitions == sim.checker.state.partitions, "C to hear")
    assert late_replies.caught
    late_replies.release()
    sim.run(0.05)
    sim.ends_with(b"shared", b"from b")


def test_a_diverged_fetch_is_no_acknowledgement(seed):
    """The old leader fetches from offset 2, but its record at offset 1 is not the new leader's."""
    sim = Stage(seed, nodes=3, replicas=2)
    a, b = sim.replicas()
    sim.commit_everywhere(b"shared")
    sim.starve(a, b)
    sim.send(a, b"old")
    sim.fail_over(to=b)
    write = sim.send(b, b"new")
    sim.run(1)
    assert not write.is_answered
    sim.ends_with(b"shared", b"new")
