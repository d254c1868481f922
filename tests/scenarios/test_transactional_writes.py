"""Which transactional batches and markers a partition takes, and that none stays open for ever."""

from unittest.mock import patch

import pytest

from tests.scenarios.stage import in_both_modes
from tests.scenarios.transaction_stage import TRANSACTIONS, TransactionStage, in_both_protocols
from tests.simulation.checker import Batch, require
from tests.simulation.cluster import make_batch
from tinylog_raft.coordinators.transactions import coordinator
from tinylog_raft.core.api.coordinator_calls import ASK_EVERY_S
from tinylog_raft.core.calls import CALL_WAIT_S
from tinylog_raft.core.messages import Resolve, Verify
from tinylog_raft.errors import (
    InvalidBatchError,
    InvalidTransactionStateError,
    TransactionLimitError,
    UnavailableError,
)
from tinylog_raft.metadata.commands import Reshape
from tinylog_raft.protocol.transactions import TOPIC as TRANSACTIONS_TOPIC
from tinylog_raft.records.batch import epoch_marker
from tinylog_raft.records.markers import Serial, marker
from tinylog_raft.storage import transactions

UNCONFIRMED = "a batch is taken only into a confirmed transaction"
OWN_MARKER = "a marker ends only its own transaction"
REPORTED = "a possible loss is reported"
NO_PART = "no part of a transaction commits alone"
NOT_JOINED = "no batch joins a transaction that may be over"


# First batches.


@pytest.mark.parametrize("state", ["not begun", "elsewhere", "decided", "ended"])
def test_a_first_batch_needs_an_open_transaction_that_includes_its_partition(seed, state):
    """No marker would ever come for it, or it would join the next transaction."""
    sim = TransactionStage(seed)
    producer = sim.producer()
    if state == "elsewhere":
        producer.add_group()
    elif state == "decided":
        producer.add()
        sim.hold_markers()
        producer.commit()
    elif state == "ended":
        producer.commit(b"value")
    error = producer.refusal_of(b"stray")
    require(isinstance(error, InvalidTransactionStateError), UNCONFIRMED, error)


@in_both_protocols
def test_a_marker_between_the_confirmation_and_the_append_voids_it(seed, is_v2):
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=is_v2)
    producer.add()
    barrier = sim.hold_answers(sim.leader())
    write = producer.sending(b"late")
    sim.caught(barrier)
    producer.abort()
    sim.deliver(barrier)
    require(isinstance(write.error, UnavailableError), UNCONFIRMED, write)
    producer.commit(b"next")
    sim.comes_to_show(b"next")


def test_a_replaced_coordinator_confirms_no_transaction_that_has_its_marker(seed):
    """The leader has not heard of the new coordinator either, so it asks the old one."""
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.add()
    sim.keep_unaware(sim.leader())
    sim.hide_metadata_from(sim.leader())
    sim.replace_unawares(TRANSACTIONS)
    producer.abort()
    require(producer.refusal_of(b"late"), UNCONFIRMED)


def test_an_answer_to_an_earlier_start_confirms_nothing(seed):
    sim = TransactionStage(seed)
    a = sim.leader()
    honest, stray = sim.producer("honest"), sim.producer("stray")
    honest.add()
    old_answer = sim.hold_answers(a)
    honest.sending(b"unanswered")
    sim.caught(old_answer)
    sim.kill_leader()
    sim.start(a)
    sim.wait_for_leader(a)
    sim.hold_calls(Verify)
    write = stray.sending(b"stray")
    sim.deliver(old_answer)
    require(not write.is_answered, "an answer is taken only for its own call", write)


@in_both_protocols
def test_batches_behind_a_held_one_keep_their_order(seed, is_v2):
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=is_v2)
    producer.add()
    barrier = sim.hold_calls(Verify)
    writes = [producer.sending(b"%d" % number) for number in range(5)]
    sim.run(0.1)
    require(len(barrier.caught) == 1, "a transaction is confirmed once")
    sim.deliver(barrier)
    require([write.offset for write in writes] == [*range(5)], "held batches keep their order")
    sim.hold_calls(Verify)
    producer.commit(b"5")
    sim.comes_to_show(*(b"%d" % number for number in range(6)))


def test_a_refusal_of_a_stray_batch_does_not_end_the_next_transaction(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    barrier = sim.hold_answers(sim.leader())
    stray = producer.sending(b"stray")
    sim.caught(barrier)
    producer.add()
    proper = producer.sending(b"proper")
    sim.run(0.05)
    sim.deliver(barrier)
    assert isinstance(stray.error, InvalidTransactionStateError)
    require(isinstance(proper.error, UnavailableError), "a refusal is for its own batch", proper)


def test_a_held_batch_does_not_depend_on_the_connections_buffer(seed):
    sim = TransactionStage(seed)
    producer, partitions = sim.producer(is_v2=True), sim.leader().core.partitions
    append = partitions.append

    def append_and_reuse(request, batch, expect_offset):
        append(request, batch, expect_offset)
        batch[:] = bytes(len(batch))

    with patch.object(partitions, "append", append_and_reuse):
        write = producer.sending(b"value")
    require(sim.answer(write).offset == 0, "the write is acknowledged", write)


@pytest.mark.parametrize("fault", ["lost answer", "coordinator dies", "leader is deposed"])
def test_held_batches_are_refused_and_can_be_sent_again(seed, fault):
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=True)
    barrier = sim.hold_answers(sim.leader())
    writes = [producer.sending(value) for value in (b"first", b"second")]
    sim.caught(barrier)
    if fault == "coordinator dies":
        sim.kill_leader(TRANSACTIONS)
    elif fault == "leader is deposed":
        sim.fail_over(to=sim.replicas()[1])
        sim.run_until(lambda: not sim.leadership(sim.replicas()[0]), "the old leader to hear")
        barrier.release()
    sim.run(CALL_WAIT_S + 0.2 if fault == "lost answer" else 0.1)
    is_retriable = all(isinstance(write.error, UnavailableError) for write in writes)
    require(is_retriable, "a held batch is answered", writes)
    producer.commit(b"first", b"second")
    sim.comes_to_show(b"first", b"second")


def test_with_v2_the_next_transactions_batch_waits_for_a_late_marker(seed):
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=True)
    producer.write(b"aborted")
    barrier = sim.hold_markers()
    producer.abort()
    require(isinstance(producer.refusal_of(b"next"), UnavailableError), NOT_JOINED)
    sim.deliver(barrier)
    producer.commit(b"next")
    sim.comes_to_show(b"next")


def test_a_producer_in_a_transaction_writes_nothing_outside_it(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.write(b"inside")
    write = sim.send(sim.leader(), make_batch([b"outside"], producer.sender.producer.id, 1))
    is_refused = isinstance(sim.answer(write).error, InvalidTransactionStateError)
    require(is_refused, "a producer's batches are all in its transaction")


def test_a_transactional_batch_needs_its_id_and_every_acknowledgement(seed):
    """With fewer, the transaction could commit after a failover has dropped the batch."""
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=True)
    for options in {"acks_all": False, "sender": producer.sender}, {}:
        write = sim.answer(sim.send(sim.leader(), producer.next_batch(b"value"), **options))
        require(isinstance(write.error, InvalidBatchError), "the batch is refused", write)


@patch.object(transactions, "OPEN_MAX", 2)
def test_a_partition_has_a_limited_number_of_open_transactions(seed):
    sim = TransactionStage(seed)
    opened, held, excess = (sim.producer(name, is_v2=True) for name in "abc")
    opened.write(b"a")
    writes = [held.sending(b"b"), excess.sending(b"c")]
    require(isinstance(sim.answer(writes[1]).error, TransactionLimitError), "a limit holds")
    assert sim.answer(writes[0]).offset == 1
    opened.commit()
    excess.commit(b"c")
    held.commit()
    sim.comes_to_show(b"a", b"b", b"c")


# Markers.


def test_a_marker_takes_one_offset_and_no_client_can_write_one(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.write(b"open")
    forged = marker(Serial(*producer.sender.producer, 1), None, 0), epoch_marker(1, 9, 1)
    for data in forged:
        write = sim.send(sim.leader(), Batch(-1, -1, 1, bytes(data)), sender=producer.sender)
        require(isinstance(sim.answer(write).error, InvalidBatchError), "the batch is refused")
    producer.abort()
    sim.fail_over(to=sim.replicas()[1])
    assert sim.commit(b"after") == 2
    sim.comes_to_show(b"after")


def test_a_marker_is_written_whatever_the_limit_on_batches(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.write(b"")
    sim.alter(max_batch_bytes=len(producer.next_batch(b"").data))
    producer.commit()
    sim.comes_to_show(b"")


def repeated_marker(sim, producer, is_commit):
    """End the transaction. Return a barrier with a copy of its marker, which has yet to arrive."""
    barrier = sim.hold_markers(sim.leader())
    request = sim.begin(producer.ending(is_commit))
    copies = list(sim.caught(barrier).caught)
    barrier.release()
    producer.adopt(sim.finish(request).result)
    barrier.caught = copies
    return barrier


@in_both_protocols
@pytest.mark.parametrize("is_commit", [True, False])
def test_a_repeated_marker_does_not_end_the_next_transaction(seed, is_v2, is_commit):
    """The leader has restarted since, so only its log shows which transaction is open."""
    sim = TransactionStage(seed)
    a, producer = sim.leader(), sim.producer(is_v2=is_v2)
    producer.write(b"first")
    repeat = repeated_marker(sim, producer, is_commit)
    producer.write(b"second")
    sim.kill_leader()
    sim.start(a)
    sim.wait_for_leader(a)
    sim.deliver(repeat)
    require(sim.markers_written() == 1, OWN_MARKER)
    producer.end(not is_commit)
    sim.comes_to_show(b"first" if is_commit else b"second")


@in_both_protocols
@patch.object(transactions, "MARKERS_MAX", 1)
def test_a_repeat_of_a_forgotten_marker_does_not_end_the_next_transaction(seed, is_v2):
    """With v2 the epoch shows that it is late. Otherwise only the leader's confirmation does."""
    sim = TransactionStage(seed)
    a, producer = sim.leader(), sim.producer(is_v2=is_v2)
    producer.write(b"first")
    repeat = repeated_marker(sim, producer, is_commit=True)
    sim.producer("other").commit(b"other")
    producer.write(b"second")
    if is_v2:
        sim.fail_over(to=sim.replicas()[1])
        sim.wait_for_leader(a)
    sim.deliver(repeat)
    require(sim.markers_written() == 2, OWN_MARKER)
    producer.abort()
    sim.comes_to_show(b"first", b"other")


def test_the_late_marker_of_a_replaced_coordinator_does_not_end_the_next_transaction(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.write(b"first")
    late = sim.hold_markers()
    sim.begin(producer.ending(True))
    sim.caught(late)
    sim.replace_unawares(TRANSACTIONS)
    sim.wait_for_state("CompleteCommit")
    producer.write(b"second")
    sim.deliver(late)
    require(sim.markers_written() == 1, OWN_MARKER)
    producer.abort()
    sim.comes_to_show(b"first")


@in_both_modes
def test_a_transaction_is_complete_only_when_its_marker_is_committed(seed, commit):
    """The coordinator sends the marker twice, and a failover then drops it."""
    sim = TransactionStage(seed, commit=commit)
    a, producer = sim.leader(), sim.producer()
    producer.write(b"value")
    sim.cut_records(a)
    producer.commit()
    sim.run(CALL_WAIT_S - 0.5)
    require(sim.state() == "PrepareCommit", "a transaction is complete when its markers commit")
    sim.kill_leader()
    sim.comes_to_show(b"value")
    assert sim.losses() == 0


@in_both_modes
def test_an_open_transaction_goes_on_under_the_next_leader(seed, commit):
    sim = TransactionStage(seed, commit=commit)
    producer = sim.producer()
    first = producer.next_batch(b"first")
    producer.write(b"first")
    sim.kill_leader()
    assert sim.answer(sim.send(sim.leader(), first, sender=producer.sender)).offset == 0
    sim.run(ASK_EVERY_S + 2)
    require(not sim.markers_written(), "a transaction that is under way is left alone")
    producer.commit(b"second")
    sim.comes_to_show(b"first", b"second")


# A power cut that takes a marker on every replica.


def without_its_marker(seed, is_v2, is_commit=True, commit="isr"):
    """The transaction has ended, and the power cut that takes its marker is still to come."""
    sim = TransactionStage(seed, commit=commit, fsync="never")
    sim.producer()  # So the epoch is one that the partition has no marker for.
    producer = sim.producer(is_v2=is_v2)
    producer.write(b"first")
    sim.write_back_everywhere()
    producer.end(is_commit)
    return sim, producer


@in_both_protocols
@pytest.mark.parametrize(("is_commit", "commit"), [(True, "isr"), (False, "majority")])
def test_a_lost_marker_is_written_again_as_the_coordinator_tells(seed, is_v2, is_commit, commit):
    sim, producer = without_its_marker(seed, is_v2, is_commit, commit)
    sim.cut_power()
    sim.comes_to_show(*[b"first"] * is_commit)
    assert sim.losses() == 0
    producer.commit(b"second")
    sim.comes_to_show(*[b"first"] * is_commit, b"second")


@in_both_protocols
def test_a_lost_abort_is_not_replaced_by_a_later_commit_elsewhere(seed, is_v2):
    sim, producer = without_its_marker(seed, is_v2, is_commit=False)
    producer.send_offset()
    producer.commit()
    sim.cut_power()
    sim.comes_to_show()
    require(sim.losses() == 1, REPORTED, sim.losses())
    producer.commit(b"second")
    sim.comes_to_show(b"second")


@in_both_protocols
def test_a_lost_abort_is_not_replaced_by_the_next_transactions_marker(seed, is_v2):
    sim, producer = without_its_marker(seed, is_v2, is_commit=False)
    producer.write(b"lost")
    sim.hold_calls(Resolve)
    no_markers = sim.hold_markers()
    producer.commit()
    sim.cut_power()
    no_markers.lift()
    sim.comes_to_show()
    require(sim.losses() == 1, REPORTED, sim.losses())


@in_both_protocols
def test_the_next_transaction_does_not_join_one_that_lost_its_marker(seed, is_v2):
    sim, producer = without_its_marker(seed, is_v2, is_commit=False)
    barrier = sim.hold_calls(Resolve)
    sim.cut_power()
    producer.add()
    require(isinstance(producer.refusal_of(b"second"), UnavailableError), NOT_JOINED)
    barrier.lift()
    sim.comes_to_show()


def test_a_transaction_that_lost_its_marker_does_not_fence_the_next_instance(seed):
    sim, _ = without_its_marker(seed, is_v2=False)
    successor = sim.producer()
    no_questions = sim.hold_calls(Resolve)
    sim.cut_power()
    successor.add()
    no_questions.lift()
    sim.run(2)
    require(sim.state() == "Ongoing", "a transaction that is under way is left alone")
    sim.comes_to_show(b"first")
    successor.commit(b"second")
    sim.comes_to_show(b"first", b"second")


def before_the_leader_asks(seed):
    """The marker is lost, A leads again, and a barrier holds its questions to the coordinator."""
    sim, producer = without_its_marker(seed, is_v2=True)
    no_questions = sim.hold_calls(Resolve)
    sim.cut_power()
    sim.wait_until_quiet()
    sim.wait_for_leader(a := sim.replicas()[0])
    return sim, producer, a, no_questions


def test_a_deposed_leader_does_not_act_on_an_answer(seed):
    sim, _, a, no_questions = before_the_leader_asks(seed)
    no_questions.lift()
    answer = sim.caught(sim.hold_answers(a))
    no_questions = sim.hold_calls(Resolve)
    sim.fence()
    sim.wait_for_successor(a, 0)
    sim.deliver(answer)
    require(sim.markers_written() == 1, "only a leader writes a marker")
    no_questions.lift()
    sim.comes_to_show(b"first")


def test_a_transaction_that_its_coordinator_has_lost_does_not_get_an_earlier_outcome(seed):
    """The only replica that knew of it is destroyed, and an unclean election is allowed."""
    sim = TransactionStage(seed)
    (old, *followers), producer = sim.replicas(TRANSACTIONS), sim.producer()
    producer.commit(b"committed")
    sim.run(0.3)
    settings = {"min_isr": 1, "replica_lag": 200, "unclean_election": True}
    sim.command(
        Reshape(TRANSACTIONS_TOPIC, sim.checker.state.topic(TRANSACTIONS_TOPIC).uuid, settings)
    )
    sim.checker.loss_was_accepted = True
    sim.cut_records(old)
    producer.write(b"never committed")
    old.destroy()
    assert sim.wait_for_successor(old, TRANSACTIONS) in followers
    sim.comes_to_show(b"committed")
    sim.producer().commit(b"next")
    sim.comes_to_show(b"committed", b"next")


@in_both_protocols
def test_a_transaction_that_may_have_lost_a_batch_is_aborted_everywhere(seed, is_v2):
    sim = TransactionStage(seed, fsync="never")
    producer = sim.producer(is_v2=is_v2)
    producer.write(b"kept")
    sim.write_back_everywhere()
    producer.write(b"lost")
    producer.send_offset()
    sim.cut_power()
    sim.run(2)
    require(sim.state() != "Ongoing", "a transaction that is in doubt is aborted at once")
    require(sim.ask(producer.ending(True)).refusal, NO_PART)
    sim.comes_to_show()
    assert sim.stable_offset() is None


@in_both_protocols
@pytest.mark.parametrize("kept", [0, 1])
def test_a_commit_after_a_loss_is_refused_though_no_leader_has_asked(seed, is_v2, kept):
    """The leader's question is late, or it has lost every batch and knows of no transaction."""
    sim = TransactionStage(seed, fsync="never", partitions=2)
    producer = sim.producer(is_v2=is_v2)
    producer.write(*[b"kept"] * kept)
    sim.write_back_everywhere()
    producer.write(b"lost")
    sim.hold_calls(Resolve)
    sim.cut_power()
    sim.succeed(producer.adding(0, 1))  # Adding it again must not hide the loss.
    producer.send_offset()
    sim.kill_leader(TRANSACTIONS)
    require(sim.ask(producer.ending(True)).refusal, NO_PART)
    sim.wait_for_state("CompleteAbort")
    sim.comes_to_show()
    assert sim.stable_offset() is None
    sim.producer(is_v2=is_v2).commit(b"next")
    sim.comes_to_show(b"next")


@patch.multiple(coordinator, IDLE_S_MAX=1.0, _IDLE_GRACE_S=0.0, _EXPIRY_CHECK_S=0.1)
def test_a_transaction_whose_outcome_is_forgotten_is_aborted_and_reported(seed):
    sim, _ = without_its_marker(seed, is_v2=False)
    sim.run(1.5)
    sim.cut_power()
    sim.comes_to_show()
    require(sim.losses() == 1, REPORTED, sim.losses())


def test_a_replaced_coordinator_does_not_have_an_open_transaction_aborted(seed):
    """It has never heard of the producer, and the leader has not heard that it was replaced."""
    sim = TransactionStage(seed)
    a, old = sim.leader(), sim.replace_unawares(TRANSACTIONS)
    producer = sim.producer()
    producer.write(b"value")
    with patch.object(a.core.transactions.calls, "_leader_of", lambda _: old.id):
        sim.run(ASK_EVERY_S + 3)
    producer.commit()
    sim.comes_to_show(b"value")


def test_a_late_answer_about_one_transaction_does_not_end_the_next(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.write(b"first")
    question = sim.caught(sim.hold_calls(Resolve))
    producer.commit()
    answer = sim.hold_answers(sim.leader())
    question.release()
    sim.caught(answer)
    producer.write(b"second")
    sim.deliver(answer)
    require(sim.markers_written() == 1, OWN_MARKER)
    producer.commit()
    sim.comes_to_show(b"first", b"second")
