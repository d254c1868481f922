"""What a `read_committed` reader gets, whatever happens to the log."""

from unittest.mock import patch

import pytest

from tests.scenarios.stage import in_both_modes
from tests.scenarios.test_cleanup import COMPACTED
from tests.scenarios.test_client_api import error_of, numbered
from tests.scenarios.test_cold_reads import Reader, go_cold
from tests.scenarios.transaction_stage import COMMITTED_ONLY, TransactionStage
from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC, make_batch
from tests.simulation.isolation import as_java_reads
from tinylog_raft.broker.status import status
from tinylog_raft.core.api.coordinator_calls import ASK_EVERY_S
from tinylog_raft.core.messages import Propose
from tinylog_raft.errors import OffsetConflictError, UnavailableError
from tinylog_raft.metadata.commands import Reassign, Reshape, Trim
from tinylog_raft.records.markers import is_marker
from tinylog_raft.records.runs import batches_in
from tinylog_raft.replication.messages import GiveUp, WantCopy
from tinylog_raft.storage import producers, transactions

STABLE = "a reader stops at the last stable offset"


def with_each_outcome(seed, **settings):
    """An aborted, a committed and an open transaction overlap. The open one begins at offset 2."""
    sim = TransactionStage(seed, **settings)
    aborted, committed, still_open = (sim.producer(name, is_v2=True) for name in "abc")
    aborted.write(b"aborted")
    committed.write(b"committed")
    still_open.write(b"open")
    aborted.abort(b"aborted too")
    committed.commit()
    sim.commit_everywhere(b"plain")
    return sim, still_open


def require_stable(sim, offset):
    partition = sim.led()
    ends = sim.read_committed()[1], partition.stable_end(partition.committed_end())
    require(ends == (offset, offset), STABLE, ends)


def require_each_outcome(sim, still_open):
    require_stable(sim, 2)
    sim.shows(b"committed")
    still_open.commit(b"open too")
    sim.comes_to_show(b"committed", b"open", b"plain", b"open too")
    assert sim.losses() == 0


def roll(sim):
    for node in sim.replicas():
        node.step(sim.log(node).roll)
        sim.write_back(node)


def test_a_reader_stops_at_the_oldest_open_transaction_and_is_told_of_the_aborted(seed):
    sim, still_open = with_each_outcome(seed)
    sim.producer("later").abort(b"later")
    listed = sim.led().read_committed(0, 1 << 20).aborted
    require([each.first_offset for each in listed.values()] == [0], COMMITTED_ONLY, listed)
    require(not sim.led().read_committed(3, 1 << 20).batches, STABLE)
    require(sim.led().read(0, 1 << 20).last_stable == 2, STABLE)
    require_each_outcome(sim, still_open)
    assert sim.read_committed(offset=3)[0] == [b"plain", b"open too"]


@in_both_modes
def test_a_transaction_is_not_stable_until_its_marker_is_committed(seed, commit):
    sim = TransactionStage(seed, commit=commit)
    producer = sim.producer()
    producer.write(b"value")
    barriers = sim.cut_records(sim.leader())
    producer.commit()
    assert sim.markers_written() == 1
    require_stable(sim, 0)
    for barrier in barriers:
        barrier.lift()
    sim.comes_to_show(b"value")


def test_a_waiting_reader_is_woken_by_the_marker_and_not_before(seed):
    sim = TransactionStage(seed)
    producer, woken = sim.producer(), []
    sim.leader().step(sim.led().wait_for_commit, 0, None, woken.append, True)
    producer.write(b"value")
    require(not woken, STABLE)
    producer.commit()
    assert woken == [None]


@pytest.mark.parametrize("stop", ["crash", "stop"])
def test_transactions_survive_a_restart_of_every_replica(seed, stop):
    sim, still_open = with_each_outcome(seed)
    roll(sim)
    for node in sim.replicas():
        node.crash() if stop == "crash" else sim.stop(node)
    sim.settle()
    require_each_outcome(sim, still_open)


def test_a_truncated_marker_leaves_its_transaction_open(seed):
    """A gets the marker, is deposed and truncates it, and leads again before it is sent again."""
    sim = TransactionStage(seed)
    a, b, _ = sim.replicas()
    producer = sim.producer()
    producer.write(b"aborted")
    barriers = sim.cut_records(a)
    sim.begin(producer.ending(False))
    sim.run_until(sim.markers_written, "the marker")
    no_markers = sim.hold_markers()
    with patch("tinylog_raft.core.api.transactional_writes.ASK_EVERY_S", 60):
        sim.fail_over(to=b)
        for barrier in barriers:
            barrier.lift()
        sim.commit(b"plain")
        sim.wait_for_leader(a)
        require_stable(sim, 0)
    no_markers.lift()
    sim.comes_to_show(b"plain")


@in_both_modes
def test_transactions_move_with_their_partition(seed, commit):
    sim, still_open = with_each_outcome(seed, commit=commit)
    target = [*sim.bystanders[::-1], sim.replicas()[2]]
    sim.move(*target)
    sim.run_until(lambda: sim.replicas() == target and sim.leader() is target[0], "the move")
    require_each_outcome(sim, still_open)


def delete_before(sim, offset):
    sim.history().deleted_before = offset
    sim.command(Trim(sim.partition().id, offset))
    sim.run(0.1)


@pytest.mark.parametrize("is_commit", [True, False])
def test_a_transaction_stays_open_when_its_first_records_are_deleted(seed, is_commit):
    """B was away, so it knows of them only from the log start snapshot."""
    sim = TransactionStage(seed)
    a, b, _ = sim.replicas()
    producer = sim.producer()
    b.crash()
    producer.write(b"deleted")
    a.step(sim.log(a).roll)
    sim.commit(b"plain")
    delete_before(sim, 1)
    sim.run_until(lambda: sim.log(a).start_offset == 1, "the segment to go")
    producer.write(b"kept")
    require_stable(sim, 1)
    sim.start(b)
    sim.wait_until_quiet()
    assert sim.kill_leader() is b
    require_stable(sim, 1)
    producer.end(is_commit)
    sim.comes_to_show(b"plain", *[b"kept"] * is_commit)


@patch.object(producers, "PRODUCERS_MAX", 2)
@patch.object(transactions, "MARKERS_MAX", 2)
def test_a_producer_with_an_open_transaction_is_never_forgotten(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.abort(b"aborted")
    producer.write(b"first")
    for name in "ab":
        sim.producer(name).abort(b"other")
    sim.commit(numbered(0))
    state = sim.log(sim.leader()).producers.transactions
    require(len(state.markers) == 2, "a limit holds")
    is_known = state.next_serial(producer.sender.producer.id).number == 1
    require(is_known, "an open transaction keeps its producer's last marker")
    producer.commit(b"second")
    sim.comes_to_show(b"first", b"0", b"second")


def test_aborted_transactions_are_read_from_a_cold_disk(seed):
    sim, _ = with_each_outcome(seed)
    roll(sim)
    is_unloaded = sim.log(sim.leader()).segments[0].aborted.entries is None
    require(is_unloaded, "memory does not grow with past aborts")
    sim.run(2)  # The checkpoint is saved once more, with the segment's age.
    go_cold(sim, sim.leader())
    reader = Reader(sim.leader(), lambda partition, _: partition.read_committed(0, 1 << 20))
    sim.run_until(lambda: reader.outcome, "the read")
    require(list(reader.outcome.aborted) == [0], COMMITTED_ONLY, reader.outcome)


def damage_markers(sim, node):
    at = 0
    for header, _ in batches_in(node.disk.read(path := sim.log(node).segments[0].path, 0, 1 << 20)):
        at += header.size
        if is_marker(header):
            sim.flip_bit(node, path, at - 1)


def with_a_hidden_abort(seed):
    """The leader's copy of an abort marker is damaged, and the next transaction is open."""
    sim = TransactionStage(seed)
    a, producer = sim.leader(), sim.producer()
    producer.abort(b"aborted")
    producer.write(b"open")
    sim.commit_everywhere(b"plain")
    damage_markers(sim, a)
    return sim, producer


def test_a_repaired_marker_ends_its_transaction_and_not_the_next(seed):
    sim, producer = with_a_hidden_abort(seed)
    a = sim.leader()
    sim.kill_leader()
    a.start()
    assert sim.log(a).damaged
    sim.wait_for_leader(a)
    require_stable(sim, 2)
    producer.commit()
    sim.comes_to_show(b"open", b"plain")


def test_a_damaged_leader_neither_guesses_an_outcome_nor_writes_a_marker(seed):
    sim, producer = with_a_hidden_abort(seed)
    a = sim.leader()
    sim.network.block([a], None, (WantCopy, Propose))  # So it is not repaired, and cannot resign.
    a.step(error_of, sim.led().read, 1, 1)
    assert sim.log(a).damaged
    error = error_of(sim.led().read_committed, 0, 1)
    require(isinstance(error, UnavailableError), "a hole may hide an abort", error)
    sim.begin(producer.ending(True))
    sim.run(0.1)
    require(sim.markers_written() == 1, "a hole may hide a first batch")
    sim.settle()
    sim.comes_to_show(b"open", b"plain")


def with_an_only_copy(seed):
    sim = TransactionStage(seed)
    a, producer = sim.leader(), sim.producer(is_v2=True)
    sim.command(Reshape(TOPIC, bytes(16), {"replicas": 1, "min_isr": 1}))
    sim.command(Reassign(sim.partition().id, (a.id,)))
    sim.run_until(lambda: sim.replicas() == [a] and sim.is_healthy(), "the move")
    return sim, a, producer


def test_an_only_copy_with_old_damage_still_ends_transactions(seed):
    sim, a, producer = with_an_only_copy(seed)
    producer.commit(b"old")
    sim.commit(b"plain")
    damage_markers(sim, a)
    a.step(error_of, sim.led().read, 1, 1)
    assert sim.log(a).damaged
    producer.commit(b"new")
    sim.run_until(lambda: not sim.history().transactions.open, "every transaction to end")
    assert sim.read_committed(offset=2)[0] == [b"plain", b"new"]


def test_an_abort_marker_that_was_given_up_hides_no_later_transaction(seed):
    sim, a, producer = with_an_only_copy(seed)
    producer.abort(b"aborted")
    sim.commit(b"plain")
    damage_markers(sim, a)
    a.step(error_of, sim.led().read, 1, 1)
    producer.commit(b"committed")
    [hole] = sim.log(a).holes
    a.step(a.core.receive, a.id, GiveUp(sim.partition().id, hole.start, hole.end.offset))
    sim.run_until(lambda: not sim.log(a).damaged, "the hole to be given up")
    first = sim.led().read_committed(0, 1 << 20)
    end = max(header.end_offset for header, _ in batches_in(first.batches))
    read = as_java_reads(first) + as_java_reads(sim.led().read_committed(end, 1 << 20))
    require([record.value for record in read] == [b"plain", b"committed"], COMMITTED_ONLY, read)


def test_a_damaged_only_copy_aborts_no_transaction_whose_marker_may_be_hidden(seed):
    """Its start finds the hole, so the transaction seems open. The coordinator has forgotten it."""
    sim, a, producer = with_an_only_copy(seed)
    producer.commit(b"committed")
    producer.abort()
    sim.commit(b"plain")
    damage_markers(sim, a)
    a.crash()
    sim.start(a)
    sim.run(ASK_EVERY_S + 2)
    require(sim.markers_written() == 1, "a hole may hide a marker")
    assert sim.leadership(a).log.producers.transactions.open


@patch("tinylog_raft.core.api.transactional_writes.HELD_BACK_S", 3)
def test_every_node_warns_of_a_transaction_that_has_long_held_readers_back(seed):
    def warnings():
        return [" ".join(status(node.core)["warnings"]) for node in sim.nodes]

    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.write(b"open")
    sim.run(2)
    assert not any(warnings())
    sim.run(3)
    assert all(line.startswith(f"{TOPIC}-0: an open transaction has held") for line in warnings())
    assert not status(sim.leader().core, is_shown=lambda _: False)["warnings"]
    producer.commit()
    sim.run_until(lambda: not any(warnings()), "the warning to go")


# Compaction.


def wait_for_compaction(sim, offset, *nodes):
    logs = [sim.log(node) for node in nodes or sim.replicas()]
    sim.run_until(lambda: all(log.compacted_to >= offset for log in logs), "compaction")


def test_compaction_stops_at_an_open_transaction(seed):
    sim = TransactionStage(seed, **COMPACTED)
    producer = sim.producer()
    sim.commit(make_batch([(b"key", b"committed")]))
    producer.write((b"key", b"aborted"))
    sim.run(4)
    producer.abort()
    sim.comes_to_show(b"committed")
    sim.settle()


def test_an_aborted_record_or_tombstone_replaces_nothing_and_is_removed(seed):
    sim = TransactionStage(seed, **COMPACTED)
    producer = sim.producer()
    producer.commit((b"a", b"old"), (b"a", b"a"), (b"b", b"b"))
    producer.abort((b"a", b"aborted"), (b"b", None))
    wait_for_compaction(sim, 7)
    sim.comes_to_show(b"a", b"b")
    stored = sim.values(sim.leader())
    require(not {b"old", b"aborted", None} & set(stored), "aborted records are removed", stored)
    sim.settle()


def test_a_marker_stays_until_every_replica_has_compacted_its_records(seed):
    """B has the aborted record, and would take the producer's next commit for its marker."""
    sim = TransactionStage(seed, **COMPACTED)
    a, b, c = sim.replicas()
    producer = sim.producer()
    producer.write((b"a", b"aborted"))
    b.crash()
    producer.abort()
    producer.commit((b"b", b"committed"))
    wait_for_compaction(sim, 4, a, c)
    sim.start(b)
    sim.wait_until_quiet()
    assert sim.kill_leader() is b
    sim.comes_to_show(b"committed")


def test_a_reader_reaches_the_end_of_a_compacted_log_that_ends_in_aborts(seed):
    sim = TransactionStage(seed, **COMPACTED)
    producer = sim.producer()
    for _ in range(7):
        producer.abort((b"key", b"aborted"))
    wait_for_compaction(sim, 14)
    sim.comes_to_show()
    sim.kill_leader()
    producer.commit((b"key", b"committed"))
    sim.comes_to_show(b"committed")


# Conditional appends.


def test_a_conditional_append_skips_markers_and_aborted_records(seed):
    """Its writer expects the offset after the last record that it can see."""
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.commit(b"seen")
    producer.abort(b"aborted")
    writes = [sim.send(sim.leader(), value, expect_offset=1) for value in (b"won", b"lost")]
    sim.run_until(lambda: all(write.is_answered for write in writes), "answers")
    require(writes[0].offset == 4, "a writer that has seen every record can append", writes)
    assert isinstance(writes[1].error, OffsetConflictError)
    sim.comes_to_show(b"seen", b"won")


def test_a_conflict_with_an_open_transaction_does_not_say_that_the_offset_is_taken(seed):
    """A client would report that nothing was appended, while its first try can still arrive."""
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.abort(b"aborted")
    producer.write(b"open")
    retry = sim.answer(sim.send(sim.leader(), b"late", expect_offset=0))
    producer.abort()
    assert sim.answer(sim.send(sim.leader(), b"late", expect_offset=0)).error is None
    require(retry.error.high_watermark == 0, "an offset that is called taken stays taken")


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_conditional_append_skips_no_record_that_is_or_may_be_committed(seed, is_committed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.abort(b"aborted")
    producer.write(b"unseen")
    if is_committed:
        producer.commit()
    write = sim.answer(sim.send(sim.leader(), b"lost", expect_offset=0))
    assert isinstance(write.error, OffsetConflictError)
