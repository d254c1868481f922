"""A marker that is given up as damaged shows no aborted record, on any later replica."""

import pytest

from tests.scenarios.test_client_api import error_of
from tests.scenarios.test_disks import content
from tests.scenarios.test_read_committed import roll, with_an_only_copy
from tests.scenarios.transaction_stage import COMMITTED_ONLY, TransactionStage
from tests.simulation.checker import require
from tests.simulation.isolation import as_java_reads
from tinylog_raft.core.api.active_producers import active_producers
from tinylog_raft.metadata.commands import Reassign
from tinylog_raft.records.runs import batches_in
from tinylog_raft.storage import checkpoint

found_by_a_read_or_a_start = pytest.mark.parametrize("at_start", [False, True])


def flip_a_bit_of(sim, node, offset):
    path, at = sim.log(node).segments[0].path, 0
    for header, _ in batches_in(content(node, path)):
        at += header.size
        if header.end_offset == offset + 1:
            sim.flip_bit(node, path, at - 1)
            break


def damage(sim, a, offset, at_start):
    """A start that finds the damage never sees the batch. A read finds it in a log that has."""
    segment = sim.log(a).segments[0]
    flip_a_bit_of(sim, a, offset)
    if at_start:
        a.crash()
        a.disk.remove(segment.stem + checkpoint.STATE)
        sim.start(a)
        sim.wait_for_leader(a)
    else:
        a.step(error_of, sim.led().read, offset, 1)
    assert [hole.start.offset for hole in sim.log(a).holes] == [offset]


def require_shown(sim, *values):
    sim.run_until(lambda: not error_of(sim.led().read_committed, 0, 1), "readers to be served")
    sim.shows(*values)
    read, offset = [], 0
    while (result := sim.led().read_committed(offset, 1 << 20)).batches:
        read += [record.value for record in as_java_reads(result)]
        offset = max(header.end_offset for header, _ in batches_in(result.batches))
    require(read == list(values), COMMITTED_ONLY, read)


def give_up_and_move(sim, a, *values):
    """Readers get these values from the replica that gave the hole up, and from a copy of it."""
    [(step, _)] = sim.recovery_steps(0)
    assert step.summary.endswith("A transaction whose outcome is lost with them is aborted here")
    sim.recover()
    sim.run_until(lambda: not sim.log(a).damaged, "the hole to be given up")
    require_shown(sim, *values)
    b = sim.bystanders[1]
    sim.command(Reassign(sim.partition().id, (b.id,)))
    sim.run_until(lambda: sim.replicas() == [b] and sim.leader() is b, "the move")
    require_shown(sim, *values)


@found_by_a_read_or_a_start
@pytest.mark.parametrize("is_v2", [False, True])
def test_aborted_records_stay_hidden_when_their_marker_is_given_up(seed, is_v2, at_start):
    sim, a, _ = with_an_only_copy(seed)
    producer = sim.producer("other", is_v2)
    producer.abort(b"aborted")
    sim.commit(b"plain")
    producer.commit(b"committed")
    damage(sim, a, 1, at_start)
    give_up_and_move(sim, a, b"plain", b"committed")


def test_followers_learn_of_the_abort_from_the_leader_that_gave_its_marker_up(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.abort(b"aborted")
    producer.commit(b"committed")
    sim.commit_everywhere(b"plain")
    for node in sim.replicas():
        flip_a_bit_of(sim, node, 1)
        node.crash()
    sim.start(*sim.replicas())
    sim.run_until(lambda: sim.leader() and sim.recovery_steps(0), "a hole to give up")
    sim.recover()
    sim.run_until(lambda: not any(sim.log(n).damaged for n in sim.replicas()), "the repairs")
    sim.wait_until_quiet()
    require_shown(sim, b"committed", b"plain")
    sim.kill_leader()
    require_shown(sim, b"committed", b"plain")


def test_an_abort_that_only_a_lost_checkpoint_knew_stays_hidden(seed):
    sim, a, producer = with_an_only_copy(seed)
    producer.abort(b"aborted")
    sim.commit(b"plain")
    roll(sim)
    sim.run(2)  # The checkpoint is saved once more, with the segment's age.
    damage(sim, a, 1, at_start=False)
    segment = sim.log(a).segments[0]
    assert segment.aborted.entries is None
    a.step(checkpoint.remove, segment)
    give_up_and_move(sim, a, b"plain")


def test_a_known_commit_outlives_its_marker(seed):
    """A copy would otherwise hold the transaction open, and abort it in the end."""
    sim, a, producer = with_an_only_copy(seed)
    producer.commit(b"committed")
    sim.commit(b"plain")
    damage(sim, a, 1, at_start=False)
    give_up_and_move(sim, a, b"committed", b"plain")


@found_by_a_read_or_a_start
def test_a_transaction_that_ends_after_a_hole_keeps_its_outcome(seed, at_start):
    sim, a, committed = with_an_only_copy(seed)
    older, aborted = sim.producer("older"), sim.producer("aborted")
    committed.write(b"v2")
    older.write(b"older")
    aborted.write(b"aborted")
    offset = sim.commit(b"damaged")
    committed.commit()
    older.commit()
    aborted.abort()
    damage(sim, a, offset, at_start)
    give_up_and_move(sim, a, b"v2", b"older")


def test_a_transaction_that_is_open_across_a_hole_is_left_to_its_coordinator(seed):
    sim, a, producer = with_an_only_copy(seed)
    producer.write(b"open")
    offset = sim.commit(b"damaged")
    sim.commit(b"plain")
    damage(sim, a, offset, at_start=False)
    give_up_and_move(sim, a)
    producer.abort()
    sim.comes_to_show(b"plain")


def test_a_hole_may_have_too_few_offsets_for_its_markers(seed):
    """Each producer's serial has moved on elsewhere, so its next marker proves nothing."""
    sim, a, _ = with_an_only_copy(seed)
    committed, aborted = sim.producer("committed"), sim.producer("aborted")
    for producer in committed, aborted:
        producer.send_offset()
        producer.abort()
    committed.write(b"in doubt")
    aborted.abort(b"aborted")
    committed.commit()
    aborted.commit(b"later")
    damage(sim, a, 2, at_start=True)
    give_up_and_move(sim, a, b"later")
    listed = {each.id for each in active_producers(sim.log(sim.leader()))}
    assert listed == {committed.sender.producer.id, aborted.sender.producer.id}


@found_by_a_read_or_a_start
def test_only_a_lost_outcome_is_reported(seed, at_start, caplog):
    sim, a, producer = with_an_only_copy(seed)
    producer.commit(b"first")
    producer.commit(b"second")
    damage(sim, a, 1, at_start)
    give_up_and_move(sim, a, *[b"first"] * (not at_start), b"second")
    report = f"producer {producer.sender.producer.id} wrote in a transaction from offset 0"
    assert (report in caplog.text) == at_start
