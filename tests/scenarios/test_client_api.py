"""What clients are told by the core's client API, whichever front end they use."""

from unittest.mock import patch

import pytest

from tests.scenarios.stage import Stage, in_both_modes
from tests.scenarios.test_disks import content, lose_power_and_damage, with_one_replica
from tests.simulation.checker import require
from tests.simulation.clients import Consumer, IdempotentProducer
from tests.simulation.cluster import TOPIC, Simulation, Write, make_batch
from tinylog_raft.core.api.refusals import TRANSFER_WAIT_S
from tinylog_raft.core.messages import Propose
from tinylog_raft.errors import (
    EndNotKnownError,
    InvalidTopicError,
    NotEnoughReplicasError,
    NotLeaderError,
    OffsetConflictError,
    OffsetOutOfRangeError,
    OutOfSequenceError,
    TinylogError,
    UnavailableError,
    UnknownOutcomeError,
    UnknownTopicError,
)
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.settings import Settings

PRODUCER = 7


def numbered(sequence, producer=PRODUCER):
    return make_batch([b"%d" % sequence], producer, sequence)


def error_of(action, *args):
    try:
        action(*args)
    except TinylogError as error:
        return error
    return None


def outcome_of(sim, node, action, *args):
    """Run a call of the API that takes a callback, and wait for what it is given."""
    outcomes = []
    node.step(action, *args, outcomes.append)
    sim.run_until(lambda: outcomes, "an answer")
    return outcomes[0]


def replaced_unawares(seed, commit="isr", known_batches=1):
    """A still thinks that it leads, and B has since committed the producer's next batch."""
    sim = Stage(seed, commit=commit)
    a, b, _ = sim.replicas()
    for sequence in range(known_batches):
        sim.commit_everywhere(numbered(sequence))
    sim.keep_unaware(a)
    sim.isolate(a)
    sim.wait_for_leader(b)
    sim.alter(replica_lag=200)
    sim.commit(numbered(known_batches))
    assert sim.leadership(a)
    return sim, a, b


def stuck_transfer(seed):
    """B is transferring its leadership to A, and cannot finish until the network is healed."""
    sim = Stage(seed)
    a, b, _ = sim.replicas()
    sim.fail_over(to=b)
    sim.wait_for_isr(*sim.replicas())
    barrier = sim.network.block([b], None, Propose)
    sim.run_until(lambda: sim.leadership(b).is_transferring, "B to begin the transfer")
    return sim, a, b, barrier


# Sequence gaps.


@in_both_modes
@pytest.mark.parametrize("known_batches", [0, 1])
@pytest.mark.parametrize("expect_offset", [None, 9])
def test_only_the_real_leader_reports_a_sequence_gap(seed, commit, known_batches, expect_offset):
    """The batch follows one that only the new leader has, so there is no gap."""
    sim, a, b = replaced_unawares(seed, commit, known_batches)
    options = {"expect_offset": expect_offset, "gap_is_fatal": True}
    stale = sim.answer(sim.send(a, numbered(known_batches + 1), **options))
    require(isinstance(stale.error, NotEnoughReplicasError), "a false gap is not reported", stale)
    real = sim.answer(sim.send(b, numbered(99), **options))
    require(isinstance(real.error, OutOfSequenceError), "a real gap is reported", real)


def test_a_gap_is_not_disguised_after_an_unclean_election(seed):
    """The new leader has never seen the producer, because all its records were lost."""
    sim = Stage(seed, replicas=2, min_isr=1, unclean_election=True)
    sim.checker.loss_was_accepted = True
    a, b = sim.replicas()
    b.crash()
    sim.wait_for_isr(a)
    sim.commit(numbered(0))
    a.crash()
    sim.start(b)
    sim.wait_for_leader(b)
    write = sim.answer(sim.send(b, numbered(1), gap_is_fatal=True))
    require(isinstance(write.error, OutOfSequenceError), "a producer hears of its loss", write)


# Leadership transfers.


def test_a_refusal_waits_until_the_transfer_is_over(seed):
    """The client then asks for metadata, which must not name this node any more."""
    sim, a, b, barrier = stuck_transfer(seed)
    named = []
    leader_here = lambda: b.core.state.partitions[sim.partition().id].leader  # noqa: E731
    writes = [sim.send(b, b"late", on_answer=lambda _: named.append(leader_here())) for _ in "12"]
    barrier.release()
    sim.run_until(lambda: len(named) == 2, "the answers")
    assert all(isinstance(write.error, NotLeaderError) for write in writes)
    require(named == [a.id] * 2, "a refused client finds the new leader", named)


@pytest.mark.parametrize("ending", ["stuck", "stopped"])
def test_a_refusal_does_not_wait_for_a_transfer_that_does_not_end(seed, ending):
    sim, _, b, _ = stuck_transfer(seed)
    leader, write = sim.leadership(b), sim.send(b, b"late")
    sim.run(TRANSFER_WAIT_S / 2)
    assert not write.is_answered
    if ending == "stopped":
        b.stop()
    else:
        sim.run(TRANSFER_WAIT_S * 0.6)
    require(isinstance(write.error, NotLeaderError), "a refusal is held only briefly", write)
    assert not leader.watchers


@in_both_modes
def test_clients_that_cache_the_leader_follow_a_transfer(seed, commit):
    """The old leader stays up, so only its error can send them to the new one."""
    sim = Stage(seed, commit=commit)
    a, b, _ = sim.replicas()
    sim.fail_over(to=b)
    clients = [IdempotentProducer(sim, 0), Consumer(sim, 0)]
    sim.run_until(lambda: all(client.connection.node is b for client in clients), "connections")
    sim.wait_for_leader(a)
    before = [client.successes for client in clients]
    sim.run(3)
    for client, count in zip(clients, before, strict=True):
        has_followed = client.connection.node is a and client.successes > count
        require(has_followed, "a client finds the new leader", type(client).__name__)


# Conditional appends.


@in_both_modes
def test_of_two_appends_at_one_offset_only_the_first_is_written(seed, commit):
    sim = Stage(seed, commit=commit)
    sim.commit_everywhere(b"first")
    won, lost = (sim.send(sim.leader(), value, expect_offset=1) for value in (b"won", b"lost"))
    assert sim.answer(won).offset == 1
    require(isinstance(sim.answer(lost).error, OffsetConflictError), "one append wins", lost)
    assert lost.error.high_watermark == 2
    sim.ends_with(b"first", b"won")


@in_both_modes
def test_an_uncommitted_record_is_no_conflict(seed, commit):
    """The record at that offset is dropped in a failover, so the offset was never taken."""
    sim = Stage(seed, commit=commit)
    a, b, c = sim.replicas()
    sim.starve(b, c)
    sim.send(a, b"dropped", expect_offset=0)
    second = sim.send(a, b"second", expect_offset=0)
    sim.run(0.5)
    assert not second.is_answered
    sim.fail_over(to=b, unheard=[a])
    assert isinstance(sim.answer(second).error, NotLeaderError)
    sim.feed(b, c)
    assert sim.answer(sim.send(b, b"second", expect_offset=0)).offset == 0
    sim.ends_with(b"second")


def test_a_conditional_append_gives_up_if_the_record_before_it_never_commits(seed):
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.starve(b, c)
    sim.send(a, b"first")
    second = sim.answer(sim.send(a, b"second", expect_offset=0))
    assert isinstance(second.error, NotEnoughReplicasError)
    assert not sim.leadership(a).watchers


@in_both_modes
def test_only_the_real_leader_says_that_the_log_ends_sooner(seed, commit):
    sim, a, b = replaced_unawares(seed, commit)
    stale = sim.answer(sim.send(a, b"next", expect_offset=2))
    assert isinstance(stale.error, NotEnoughReplicasError)
    real = sim.answer(sim.send(b, b"far", expect_offset=3))
    assert (type(real.error), real.error.high_watermark) == (OffsetConflictError, 2)


def test_the_retry_of_a_conditional_append_gets_its_offset(seed):
    """It must not be told that it lost to itself."""
    sim = Stage(seed)
    for _ in range(2):
        write = sim.answer(sim.send(sim.leader(), numbered(0), expect_offset=0))
        require(write.offset == 0, "a retry is acknowledged", write)
    sim.ends_with(b"0")


def test_a_damaged_log_reports_no_conflict_to_a_retry(seed):
    """The hole hides the very batch that is retried."""
    sim, a = with_one_replica(seed)
    batch = make_batch([b"rots"], PRODUCER, 0)
    sim.commit_everywhere(batch, b"after")
    lose_power_and_damage(sim, a, b"rots")
    sim.start(a)
    sim.wait_for_leader(a)
    sim.run(0.1)
    retry = sim.answer(sim.send(a, batch, expect_offset=0))
    require(isinstance(retry.error, UnknownOutcomeError), "a retry is not told that it lost", retry)


# Reads.


@in_both_modes
def test_only_the_real_leader_says_that_an_offset_is_out_of_range(seed, commit):
    sim, a, b = replaced_unawares(seed, commit)
    stale, real = (node.core.partitions.leading(TOPIC, 0) for node in (a, b))
    doubt = outcome_of(sim, a, stale.confirm_range, 2)
    require(isinstance(doubt, UnavailableError), "a committed offset is not out of range", doubt)
    assert outcome_of(sim, a, stale.confirm_range, 1) is None
    assert outcome_of(sim, b, real.confirm_range, 3) is None
    error = error_of(real.read, 3, 0)
    assert (type(error), error.log_start, error.high_watermark) == (OffsetOutOfRangeError, 0, 2)


@in_both_modes
def test_a_new_leader_gives_no_empty_read_until_it_knows_its_end(seed, commit):
    """Its high watermark is still below a record that was acknowledged."""
    sim = Stage(seed, commit=commit)
    a, b, c = sim.replicas()
    sim.commit(b"acknowledged")
    sim.starve(a, b, c)
    sim.fail_over(to=b, unheard=[a])
    offset = sim.log(b).high_watermark.offset
    assert offset == 0
    error = error_of(b.core.partitions.leading(TOPIC, 0).read, offset, 1 << 20)
    require(isinstance(error, EndNotKnownError), "a reader is not told of an early end", error)


def test_a_search_by_time_ends_at_a_hole_that_hides_nothing_committed(seed):
    """One hole covers a deleted batch and an uncommitted one."""
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"deleted")
    sim.alter(retention_bytes=1 << 30, cleanup="delete")
    sim.command(a.core.partitions.plan_trim(TOPIC, 0, None), via=a)
    sim.starve(b, c)
    sim.send(a, b"uncommitted")
    path = sim.log(a).segments[-1].path
    for value in b"deleted", b"uncommitted":
        sim.flip_bit(a, path, content(a, path).index(value))
    partition = a.core.partitions.leading(TOPIC, 0)
    error_of(partition.first_since, 0)  # It finds the hole.
    assert sim.log(a).damaged
    assert partition.first_since(0) is None


def test_a_leadership_that_has_ended_serves_nothing(seed):
    sim = Stage(seed)
    a, b, _ = sim.replicas()
    sim.commit_everywhere(b"first")
    partition, waiting = a.core.partitions.leading(TOPIC, 0), []
    a.step(partition.wait_for_commit, 1, None, waiting.append)
    sim.fail_over(to=b)
    sim.commit_everywhere(b"second")
    assert [type(error) for error in waiting] == [NotLeaderError]
    error = error_of(partition.read, 0, 1 << 20)
    require(isinstance(error, NotLeaderError), "an old leadership is not used", error)


# Restoring and deleting.


def test_a_restore_is_answered_once_it_is_committed(seed):
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.starve(b, c)
    outcomes = []
    a.step(a.core.partitions.restore, TOPIC, 0, make_batch([b"old"]).data, None, outcomes.append)
    sim.run(0.5)
    require(not outcomes, "a restore waits for its commit", outcomes)
    sim.feed(b, c)
    sim.run_until(lambda: outcomes, "an answer")
    assert outcomes == [1]
    sim.ends_with(b"old")


@patch("tinylog_raft.core.api.restore.WORK_PER_STEP", 1)
def test_a_long_restore_lets_other_work_in_and_moves_no_record(seed):
    sim = Stage(seed)
    a, outcomes = sim.leader(), []
    run = b"".join(n.to_bytes(8) + make_batch([b"%d" % n]).data[8:] for n in range(3))
    a.step(a.core.partitions.restore, TOPIC, 0, run, None, outcomes.append)
    sim.run_until(lambda: sim.log(a).end.offset, "the first append")
    require(sim.log(a).end.offset == 1, "a step does a bounded amount of work")
    sim.send(a, b"other")
    sim.run_until(lambda: outcomes, "an answer")
    require(sim.values(a) == [b"0", b"other"], "a restored record has its own offset")
    assert isinstance(outcomes[0], UnknownOutcomeError)


def test_a_restore_that_is_cut_short_has_an_unknown_outcome(seed):
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.starve(b, c)
    restore = a.core.partitions.restore, TOPIC, 0, make_batch([b"old"]).data, None
    error = outcome_of(sim, a, *restore)
    require(isinstance(error, UnknownOutcomeError), "a refused restore wrote nothing", error)
    assert isinstance(outcome_of(sim, a, *restore), OffsetConflictError)


@patch("tinylog_raft.replication.leader.UNCOMMITTED_BYTES_SLOW", 0)
def test_a_restore_that_is_refused_half_way_has_an_unknown_outcome(seed):
    """With so much uncommitted, the leader has yet to answer for the first batch."""
    sim = Stage(seed, max_batch_bytes=1024)
    a = sim.leader()
    oversized = (1).to_bytes(8) + make_batch([bytes(2000)]).data[8:]
    batches = make_batch([b"old"]).data + oversized
    error = outcome_of(sim, a, a.core.partitions.restore, TOPIC, 0, batches, None)
    assert isinstance(error, UnknownOutcomeError)
    sim.ends_with(b"old")


def test_only_committed_records_can_be_deleted(seed):
    sim = Stage(seed)
    a, b, c = sim.replicas()
    sim.commit_everywhere(b"committed")
    sim.starve(b, c)
    sim.send(a, b"uncommitted")
    plan = a.core.partitions.plan_trim
    error = error_of(plan, TOPIC, 0, 2)
    require(isinstance(error, OffsetOutOfRangeError), "an uncommitted record is not deleted")
    assert plan(TOPIC, 0, None).offset == 1


def test_clients_cannot_change_an_internal_topic(seed):
    sim = Simulation(seed, nodes=1)
    [node] = sim.nodes
    sim.command(commands.CreateTopic("__internal", bytes(16), Settings()))
    write = Write(sim, 0, make_batch([b"forged"]), False, None, None, False)
    write.topic = "__internal"
    node.step(write.arrive_at, node)
    partitions = node.core.partitions
    errors = [
        write.error,
        error_of(partitions.restore, "__internal", 0, write.batch.data, None, [].append),
        error_of(partitions.plan_trim, "__internal", 0, None),
    ]
    require({*map(type, errors)} == {InvalidTopicError}, "an internal topic is protected", errors)


# The cluster.


def test_no_two_producers_get_one_id(seed):
    """A node has no incarnation of its own until it is registered, at each start."""
    sim = Simulation(seed)
    for node in sim.nodes * 2:
        node.crash()
        node.start()
        sim.new_producer_id(node)
        sim.run_until(lambda node=node: node.core.cluster.has_joined, "registration")
        assert sim.new_producer_id(node)
        assert sim.new_producer_id(node)


def test_a_node_that_is_behind_does_not_deny_a_topic(seed):
    """A client that is told so may give up, or create the topic again."""
    sim = Stage(seed)
    node = sim.bystanders[-1]
    node.crash()
    sim.command(commands.CreateTopic("new", bytes(16), Settings(replicas=1)))
    node.start()
    error = error_of(node.core.cluster.topic, "new")
    require(isinstance(error, UnavailableError), "a topic that exists is not denied", error)
    sim.run_until(lambda: node.core.cluster.has_joined, "registration")
    assert node.core.cluster.topic("new").name == "new"
    assert isinstance(error_of(node.core.cluster.topic, "none"), UnknownTopicError)


def test_metadata_waits_for_a_failover_that_is_under_way(seed):
    sim = Stage(seed)
    a, b, _ = sim.replicas()
    cluster = sim.bystanders[-1].core.cluster
    assert not cluster.watch_failover()()
    a.crash()
    sim.run(0.0011)  # Its port has refused the others, and the controller has yet to act.
    is_failing_over = cluster.watch_failover()
    sim.run_until(lambda: not is_failing_over(), "the failover")
    leader, _ = cluster.leader_of(cluster.state.partitions[sim.partition().id])
    require(leader == b.id, "a client that waited is told of the new leader", leader)
    assert a.id not in cluster.brokers()


def test_metadata_waits_for_a_stuck_election_only_once(seed):
    sim = Stage(seed, commit="majority")
    sim.hold_log_end_reports(*sim.replicas())
    sim.fence()
    cluster = sim.controller().core.cluster
    assert cluster.watch_failover()()
    cluster.give_up_on_failover()
    require(not cluster.watch_failover()(), "a stuck election delays no more requests")
