"""What a majority may commit, and whom it may elect."""

from tests.scenarios.stage import Stage, one_batch_per_reply
from tests.scenarios.test_client_api import error_of
from tests.scenarios.test_disks import content
from tinylog_raft.core.messages import Propose
from tinylog_raft.replication.messages import ReplicaFetchRequest
from tinylog_raft.storage.position import START


def begin(seed):
    sim = Stage(seed, commit="majority")
    sim.commit_everywhere(b"shared")
    return sim, *sim.replicas()


def fence_behind_the_leaders_back(sim):
    """A still believes that it leads. C has said where its log ends, and the election awaits B."""
    a, b, c = sim.replicas()
    sim.hide_metadata_from(a)
    sim.starve(b)
    report_of_b = sim.hold_log_end_reports(b)
    sim.fence()
    sim.run_until(lambda: c.core.replicas.fenced, "C to hear of the fence")
    sim.run(0.01)
    sim.hold_log_end_reports(c)
    return report_of_b


def test_a_replica_acknowledges_nothing_after_it_reports_its_position(seed):
    """Otherwise the old leader commits through C, while the election goes by C's earlier end."""
    sim, a, b, _ = begin(seed)
    report_of_b = fence_behind_the_leaders_back(sim)
    write = sim.send(a, b"after the fence")
    sim.run(0.3)
    report_of_b.release()
    sim.wait_for_leader(b)
    assert write.offset is None
    sim.ends_with(b"shared")


def test_a_restart_does_not_undo_a_fence(seed):
    """C reports its position and restarts. Only the old leader can reach it then."""
    sim, a, b, c = begin(seed)
    report_of_b = fence_behind_the_leaders_back(sim)
    sim.hide_metadata_from(c)
    sim.network.block([c], None, Propose)
    sim.run(0.01)  # For what is already on its way.
    c.crash()
    c.start()
    write = sim.send(a, b"after the fence")
    sim.run(0.3)
    report_of_b.release()
    sim.wait_for_leader(b)
    assert write.offset is None
    sim.ends_with(b"shared")


def test_a_later_epoch_beats_a_longer_log(seed):
    """A has more records than C, but C has the one that was committed after A was deposed."""
    sim, a, b, c = begin(seed)
    sim.cut_records(a)
    sim.send(a, b"stale 1")
    sim.send(a, b"stale 2")
    sim.fail_over(to=b, unheard=[a])
    sim.commit(b"committed")
    b.crash()
    sim.wait_for_leader(c)
    sim.ends_with(b"shared", b"committed")


def test_following_a_leader_does_not_give_a_log_its_epoch(seed):
    """A has fetched from B and got nothing. Its log is as long as C's, and must still lose."""
    sim, a, b, c = begin(seed)
    sim.starve(a, b, c)
    sim.send(a, b"stale")
    sim.fail_over(to=b, unheard=[a])
    sim.feed(c)
    sim.commit(b"committed")
    assert a.core.replicas.followers[sim.partition().id].leader == b.id
    b.crash()
    sim.wait_for_leader(c)
    sim.ends_with(b"shared", b"committed")


def lead_again_after_a_rival(sim, *values):
    """A writes `values` alone. B leads, and writes alone. Then A leads again."""
    a, b, c = sim.replicas()
    sim.starve(a, b, c)
    ends = []
    for value in values:
        sim.send(a, value)
        ends.append(sim.log(a).end)
    sim.fail_over(to=b, unheard=[a])
    sim.send(b, b"rival")
    sim.fail_over(to=a, unheard=[b])
    return ends


def copy_without_the_epoch_marker_and_lose_to_the_rival(sim, end):
    a, b, c = sim.replicas()
    sim.feed(c, up_to=end)
    sim.run_until(lambda: sim.log(c).end == end, "C to copy the old record")
    sim.run(0.1)
    a.crash()
    sim.wait_for_leader(b)
    sim.ends_with(b"shared", b"rival")


@one_batch_per_reply
def test_copies_of_an_earlier_epochs_record_do_not_commit_it(seed):
    """Two of three replicas hold it, and B's later epoch still wins and replaces it."""
    sim, *_ = begin(seed)
    after_first, _ = lead_again_after_a_rival(sim, b"old 1", b"old 2")
    copy_without_the_epoch_marker_and_lose_to_the_rival(sim, after_first)


@one_batch_per_reply
def test_reaching_the_start_of_an_epoch_is_not_having_its_marker(seed):
    """C ends at the same offset as its leader, yet would lose an election to B."""
    sim, *_ = begin(seed)
    (epoch_start,) = lead_again_after_a_rival(sim, b"old")
    copy_without_the_epoch_marker_and_lose_to_the_rival(sim, epoch_start)


def test_a_cut_keeps_the_epoch_markers_that_the_leader_shares(seed):
    """Over five leaderships, only an epoch marker at the very cut puts C ahead of B."""
    sim, a, b, c = begin(seed)
    lead_again_after_a_rival(sim, b"old")
    sim.feed(c)
    sim.run_until(
        lambda: sim.history().end.offset == 2, "A's epoch marker to commit the old record"
    )
    sim.starve(c)
    sim.fail_over(to=c, unheard=[b])
    own_epoch_marker = sim.log(c).end
    sim.fail_over(to=a, unheard=[c])
    sim.feed(c, up_to=START)
    sim.run_until(lambda: sim.log(c).end < own_epoch_marker, "C to cut its own epoch marker")
    a.crash()
    sim.wait_for_leader(c)
    sim.ends_with(b"shared", b"old")


def test_a_replica_that_lost_power_does_not_count_in_an_election(seed):
    """B and C are a majority, but B has forgotten a record that C never had."""
    sim, a, b, c = begin(seed)
    sim.starve(c)
    sim.commit(b"on a and b")
    a.crash()
    b.lose_power(survival=0)
    sim.start(b)
    sim.stays_leaderless()
    sim.ends_with(b"shared", b"on a and b")


@one_batch_per_reply
def test_suspicion_lasts_until_the_leaders_whole_log_is_copied(seed):
    """B acknowledges, loses power, and regains the high watermark. Then its old fetch arrives."""
    sim, a, b, c = begin(seed)
    high_watermark = sim.log(a).end
    sim.starve(c)
    acknowledgement = sim.network.block([b], [a], ReplicaFetchRequest)
    write = sim.send(a, b"forgotten by b")
    sim.wait_for_copy(b)
    b.lose_power(survival=0)
    acknowledgement.lift()
    sim.feed(b, up_to=high_watermark)
    sim.start(b)
    sim.run(0.5)
    assert sim.log(b).end == high_watermark
    acknowledgement.release()
    sim.run(0.1)
    assert not write.is_answered
    assert sim.partition().suspects == (b.id,)
    sim.ends_with(b"shared", b"forgotten by b")
    assert not sim.partition().suspects


def test_an_appointment_does_not_survive_a_restart(seed):
    """B is chosen for the log that it had, and loses power before it hears."""
    sim, a, b, _ = begin(seed)
    a.crash()
    sim.run_until(lambda: sim.leader() is b, "B to be appointed")
    b.lose_power(survival=0)
    sim.start(b)
    sim.stays_leaderless()
    sim.ends_with(b"shared")


def two_down_and_one_back_suspect(seed):
    """C stays down. B comes back without its log-end page, after A has given up leading."""
    sim = Stage(seed, nodes=3, commit="majority", replica_lag=2000)
    a, b, c = sim.replicas()
    c.crash()
    sim.commit(b"on a and b")
    b.lose_power()
    sim.run(5)
    return sim, a, b


def test_the_last_leader_leads_again_if_it_never_stopped(seed):
    sim, a, b = two_down_and_one_back_suspect(seed)
    epoch = sim.partition().epoch
    sim.start(b)
    sim.run_until(lambda: sim.partition().epoch > epoch + 1, "an election", within=5)
    sim.wait_for_isr(a, b)
    sim.commit(b"after")
    sim.ends_with(b"on a and b", b"after")


def test_the_last_leader_is_no_safe_choice_after_a_restart(seed):
    """It may have lost records that only it and the node that is down still had."""
    sim, a, b = two_down_and_one_back_suspect(seed)
    a.crash()
    sim.start(a, b)
    sim.stays_leaderless()


def test_an_earlier_leader_that_missed_its_successor_is_no_safe_choice(seed):
    """A hears all at once that B led after it, and that B is gone."""
    sim, a, b, c = begin(seed)
    sim.keep_unaware(a)
    barriers = [sim.hide_metadata_from(a), *sim.cut_records(a)]
    sim.fail_over(to=b)
    sim.commit(b"not on a")
    reports = sim.hold_log_end_reports(b, c)
    sim.fence()
    for barrier in barriers:
        barrier.lift()
    sim.stays_leaderless()
    reports.lift()
    sim.ends_with(b"shared", b"not on a")


def test_a_leader_that_resigned_is_not_elected_while_others_may_report(seed):
    sim, _, b, c = begin(seed)
    reports = sim.hold_log_end_reports(b, c)
    sim.fence()
    sim.run(0.5)
    reports.release()
    sim.run_until(lambda: sim.leader() in (b, c), "another replica to lead", within=1)


def resigned_with_the_longest_log(seed):
    """The reports of A and B prove only A. C's, which is held, would prove B too."""
    sim, a, b, c = begin(seed)
    sim.cut_records(a)
    sim.send(a, b"on a alone")
    report_of_c = sim.hold_log_end_reports(c)
    sim.fence()
    return sim, a, b, report_of_c


def test_a_leader_that_resigned_with_the_longest_log_waits_for_the_last_report(seed):
    """A cannot reach its followers, and would win each election with what it wrote alone."""
    sim, _, b, report_of_c = resigned_with_the_longest_log(seed)
    sim.run(0.5)
    report_of_c.release()
    sim.run_until(lambda: sim.leader() is b, "B to lead", within=1)
    sim.wait_for_leader(b)
    sim.commit(b"after")
    sim.ends_with(b"shared", b"after")


def test_a_leader_that_resigned_leads_again_if_no_other_is_proven(seed):
    sim, a, *_ = resigned_with_the_longest_log(seed)
    sim.run_until(lambda: sim.leader() is a, "A to lead", within=2)
    sim.ends_with(b"shared", b"on a alone")


def test_a_last_leader_with_a_damaged_log_is_no_safe_choice(seed):
    sim, a, b, c = begin(seed)
    sim.hold_log_end_reports(b, c)
    path = sim.log(a).segments[-1].path
    sim.flip_bit(a, path, content(a, path).index(b"shared"))
    sim.cut_records(a)
    sim.run(0.3)  # It no longer has the batch in memory.
    a.step(error_of, sim.read, a, 0)
    sim.fence()
    sim.stays_leaderless()
