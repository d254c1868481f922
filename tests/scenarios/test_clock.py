"""The age of records, through steps of the date, restarts, reboots and copies."""

import pytest

from tests.scenarios.stage import Stage, in_both_modes
from tests.scenarios.test_moves import wait_for_replicas
from tests.simulation.checker import require
from tests.simulation.cluster import make_batch
from tinylog_raft.storage import checkpoint

YEAR_S = 365 * 86400.0
RETENTION_S = 20.0
EXPIRING = {"retention": 20_000, "segment_age": 4000}
SLACK_S = 4.0  # A node looks at its clock once a second, and ignores a gain in age of under two.

in_both_directions = pytest.mark.parametrize("direction", ["forward", "back"])


def step_date(direction, *nodes):
    for node in nodes:
        node.date_error_s += YEAR_S if direction == "forward" else -YEAR_S


def write(sim, value):
    """Returns when the record is due to expire."""
    due = sim.clock.now + RETENTION_S
    sim.commit(value)
    return due


def expires_at(sim, due, offset=1):
    """The checker fails the run if anything expires early."""
    sim.run(due + SLACK_S - sim.clock.now)
    require(sim.partition().log_start >= offset, "records expire when they are due", offset)


@in_both_directions
def test_a_step_of_the_date_changes_no_records_age(seed, direction):
    sim = Stage(seed, nodes=3, **EXPIRING)
    due = write(sim, b"record")
    sim.run(2.0)
    step_date(direction, *sim.nodes)
    expires_at(sim, due)


@in_both_directions
def test_a_step_of_the_date_neither_hastens_nor_stops_compaction(seed, direction):
    settings = {"cleanup": "compact", "segment_age": 5000, "tombstone_retention": 15_000}
    sim = Stage(seed, nodes=1, replicas=1, **settings)
    [node] = sim.nodes
    sim.commit_everywhere(make_batch([(b"key", b"value")]), make_batch([(b"key", None)]))
    sim.run(2.0)
    step_date(direction, node)
    for seconds, left in (2.0, [b"value", None]), (10.0, [None]), (6.0, [None]), (5.0, []):
        sim.run(seconds)
        require(sim.values(node) == left, "compaction keeps to its times", sim.values(node))


@in_both_directions
def test_a_node_that_boots_with_a_wrong_date_goes_on_from_the_ages_that_it_knew(seed, direction):
    sim = Stage(seed, nodes=1, replicas=1, **EXPIRING)
    [node] = sim.nodes
    due = write(sim, b"record")
    sim.run(10.0)
    sim.stop(node)
    node.lose_power(survival=1.0)
    step_date(direction, node)
    sim.start(node)
    expires_at(sim, due)


def test_an_uptime_from_another_boot_says_nothing(seed):
    """The second boot has been up for longer than the first, and its date is wrong as well."""
    sim = Stage(seed, nodes=1, replicas=1, **EXPIRING)
    [node] = sim.nodes
    due = write(sim, b"record")
    sim.stop(node)
    node.booted_at -= YEAR_S
    step_date("forward", node)
    sim.start(node)
    expires_at(sim, due)


def test_a_whole_cluster_counts_its_downtime_if_the_machines_kept_running(seed):
    sim = Stage(seed, nodes=3, **EXPIRING)
    due = write(sim, b"record")
    sim.run(2.0)
    for node in sim.nodes:
        sim.stop(node)
    sim.run(10.0)
    step_date("forward", *sim.nodes)
    sim.start(*sim.nodes)
    expires_at(sim, due)


@in_both_modes
def test_a_rebooted_follower_learns_from_its_leader_how_long_it_was_down(seed, commit):
    sim = Stage(seed, commit=commit, retention=20_000, segment_age=60_000)
    a, b, _ = sim.replicas()
    due = write(sim, b"record")
    sim.wait_until_quiet()
    sim.stop(b)
    b.lose_power(survival=1.0)
    sim.run(12.0)
    sim.start(b)
    sim.wait_until_quiet()
    sim.run(1.0)
    age_ms = sim.log(b).age_ms(sim.log(b).segments[0])
    require(age_ms > 10_000, "a copy is as old as its original", age_ms)
    a.crash()
    sim.wait_for_leader(b)
    expires_at(sim, due)


def test_a_rebooted_leader_learns_from_a_follower_how_long_it_was_down(seed):
    """Two nodes of three were down, so nobody led meanwhile."""
    sim = Stage(seed, nodes=3, commit="majority", fsync="always", **EXPIRING)
    a, b, c = sim.replicas()
    due = write(sim, b"record")
    sim.wait_until_quiet()
    sim.write_back(a)
    for node in a, b:
        node.lose_power(survival=1.0)
    sim.run(10.0)
    sim.isolate(c)
    sim.start(a, b)
    sim.wait_for_leader(a)
    sim.network.heal()
    expires_at(sim, due)


@in_both_modes
def test_a_moved_replica_keeps_the_age_of_each_segment(seed, commit):
    """The only replica moves, and its new node then restarts, so nobody else knows the ages."""
    sim = Stage(seed, nodes=3, replicas=1, commit=commit, **EXPIRING)
    learner = sim.bystanders[1]
    step_date("forward", learner)
    first_due = write(sim, b"first")
    sim.run(8.0)
    second_due = write(sim, b"second")
    sim.run(4.0)
    sim.move(learner)
    wait_for_replicas(sim, learner)
    sim.run(2.0)
    learner.step(sim.log(learner).durability.checkpoint)
    sim.write_back(learner)
    learner.crash()
    sim.start(learner)
    expires_at(sim, first_due)
    expires_at(sim, second_due, offset=2)


def test_a_learned_age_survives_a_crash(seed):
    """The learner has saved its first segments by the time that it hears of their age."""
    sim = Stage(seed, nodes=3, replicas=1, **EXPIRING)
    learner = sim.bystanders[1]
    due = write(sim, b"first")
    sim.run(12.0)
    write(sim, b"second")
    sim.move(learner)
    wait_for_replicas(sim, learner)
    sim.run(2.0)
    learner.crash()
    sim.start(learner)
    expires_at(sim, due)


@in_both_modes
def test_a_follower_that_was_cut_off_gets_the_age_of_what_it_missed(seed, commit):
    """It stays in the same epoch, and has had the leader's ages before."""
    sim = Stage(seed, commit=commit, replica_lag=300, retention=20_000, segment_age=60_000)
    _, b, _ = sim.replicas()
    sim.starve(b)
    write(sim, b"missed")
    sim.run(10.0)
    sim.feed(b)
    sim.run(2.0)
    age_ms = sim.log(b).age_ms(sim.log(b).segments[0])
    require(age_ms > 8000, "a copy is as old as its original", age_ms)


def test_a_copy_of_the_open_segment_is_sealed_when_the_original_would_be(seed):
    sim = Stage(seed, nodes=3, replicas=1, retention=60_000, segment_age=15_000)
    learner = sim.bystanders[1]
    with sim.steady_writes(every=0.5):
        sim.run(10.0)
        sim.move(learner)
        sim.run(5.0 + SLACK_S)
    require(len(sim.log(learner).segments) == 2, "a segment is sealed when it is due")


def test_a_new_record_does_not_take_the_age_that_its_segment_has_just_learned(seed):
    sim = Stage(seed, replicas=2, replica_lag=300, min_isr=1, retention=20_000, segment_age=60_000)
    a, b = sim.replicas()
    sim.starve(b)
    write(sim, b"old")
    sim.run(15.0)
    sim.feed(b)
    sim.wait_for_copy(b)
    due = write(sim, b"new")
    sim.wait_until_quiet()
    a.crash()
    expires_at(sim, due, offset=2)


def test_a_leader_takes_no_ages_from_a_log_that_differs_from_its_own(seed):
    """The deposed leader has an old record at the offset of the new leader's fresh one."""
    sim = Stage(seed, commit="majority", retention=20_000, segment_age=60_000)
    a, b, _ = sim.replicas()
    sim.isolate(a)
    sim.send(a, b"never committed")
    sim.wait_for_leader(b)
    sim.run(12.0)
    due = write(sim, b"fresh")
    sim.network.heal()
    expires_at(sim, due)


def test_a_date_that_an_earlier_release_stored_is_not_passed_on(seed):
    """B's date was a day behind while it stored the first record, and B has now been upgraded."""
    sim = Stage(seed, nodes=3, retention=3_600_000, segment_age=3000)
    _, b, _ = sim.replicas()
    sim.commit_everywhere(b"first")
    sim.run(6)
    sim.commit_everywhere(b"second")
    sim.run(2)
    segment = sim.log(b).segments[0]
    sim.stop(b)
    segment.written_at = segment.dated_at = segment.written_at - 86_400_000
    checkpoint.refresh(segment)
    b.disk.remove("/data/clock")
    sim.start(b)
    sim.run(5)
    assert sim.log(b).segments[0].is_dated
    assert sim.partition().log_start == 0


def test_an_earlier_release_finds_no_write_time_that_it_would_take_for_a_date(seed):
    sim = Stage(seed, nodes=1, replicas=1, **EXPIRING)
    [node] = sim.nodes
    sim.commit(b"record")
    sim.run(2)
    segment = sim.log(node).segments[0]
    sim.stop(node)
    saved = checkpoint.load(segment)
    assert (saved.written_at, saved.stored_at) == (None, segment.written_at)


def test_records_expire_on_a_node_that_never_runs_for_a_whole_segment_age(seed):
    sim = Stage(seed, nodes=1, replicas=1, retention=20_000, segment_age=5000)
    [node] = sim.nodes
    for _ in range(15):
        sim.wait_for_leader(node)
        sim.run(1.2)
        sim.commit(b"record")
        sim.run(1.5)
        sim.stop(node)
        node.lose_power(survival=1.0)
        sim.run(10)
        sim.start(node)
    require(sim.partition().log_start > 0, "records expire when they are due")
