"""A Kafka producer that does not start at sequence 0, in a partition that does not know it."""

from unittest.mock import patch

from tests.scenarios.stage import Stage
from tests.scenarios.test_client_api import PRODUCER, numbered
from tests.simulation.checker import require
from tests.simulation.cluster import Batch, make_batch
from tinylog_raft.errors import (
    NotEnoughReplicasError,
    OutOfSequenceError,
    UnavailableError,
    UnknownProducerError,
)
from tinylog_raft.records.codec import encode_batch
from tinylog_raft.records.record import Record

remembering_two = patch("tinylog_raft.storage.producers.PRODUCERS_MAX", 2)


def send(sim, *batches, to=None):
    """Pipeline the batches as a Kafka producer does, and return their outcomes."""
    writes = [sim.send(to or sim.leader(), batch, gap_is_fatal=True) for batch in batches]
    return [sim.answer(write).error or write.offset for write in writes]


def are_retriable(outcomes):
    return all(isinstance(outcome, UnavailableError) for outcome in outcomes)


def as_if_recreated(seed):
    sim = Stage(seed)
    sim.history(0).sequences_may_break = True  # They do not start at 0.
    return sim


def stamped(sequence, timestamp):
    records = [Record(0, timestamp, None, b"%d" % sequence, [])]
    data = encode_batch(records, producer_id=PRODUCER, producer_epoch=0, base_sequence=sequence)
    return Batch(PRODUCER, sequence, 1, bytes(data))


def with_a_forgotten_producer(seed):
    sim = Stage(seed)
    sim.commit_everywhere(stamped(0, 10), stamped(1, 20), numbered(0, 8), numbered(0, 9))
    return sim


def test_an_unknown_producer_goes_on_from_its_oldest_batch(seed):
    """Batch 5 went to another node at first, so this leader sees 6 and 7 before it."""
    sim = as_if_recreated(seed)
    batches = [numbered(sequence) for sequence in (5, 6, 7)]
    require(are_retriable(send(sim, *batches[1:])), "a batch overtakes none")
    require(are_retriable(send(sim, *batches)), "a batch overtakes none")
    require(send(sim, *batches) == [0, 1, 2], "the producer goes on")
    sim.fail_over(to=sim.replicas()[1])
    assert send(sim, *batches, numbered(8)) == [0, 1, 2, 3]
    sim.ends_with(b"5", b"6", b"7", b"8")


def test_an_unknown_producer_cannot_overtake_a_batch_that_keeps_failing(seed):
    sim = as_if_recreated(seed)
    disk, large = sim.leader().disk, make_batch([bytes(1000)], PRODUCER, 0)
    for _ in range(3):
        disk.is_full = True
        assert are_retriable(send(sim, large))
        disk.is_full = False
        require(are_retriable(send(sim, numbered(1))), "a batch overtakes none")
    assert send(sim, large, numbered(1)) == [0, 1]


@patch("tinylog_raft.core.api.unknown_producers._REFUSED_FOR_S", 1.0)
def test_a_batch_that_is_never_retried_is_not_awaited_for_good(seed):
    """It is a late copy of one that the deleted topic acknowledged."""
    sim = as_if_recreated(seed)
    assert are_retriable(send(sim, numbered(4), numbered(5), numbered(5)))
    sim.run(1.1)
    assert are_retriable(send(sim, numbered(5)))
    require(send(sim, numbered(5)) == [0], "the producer goes on")


def test_a_producer_that_can_start_anew_is_told_of_the_gap(seed):
    sim = Stage(seed)
    for _ in range(2):
        assert isinstance(sim.answer(sim.send(sim.leader(), numbered(5))).error, OutOfSequenceError)


@remembering_two
def test_a_forgotten_producer_goes_on_but_is_never_stored_twice(seed):
    sim = with_a_forgotten_producer(seed)
    sim.history(0).sequences_may_break = True  # The test makes its own check.
    assert are_retriable(send(sim, stamped(1, 20)))
    [retry] = send(sim, stamped(1, 20))
    require(isinstance(retry, UnknownProducerError), "a forgotten batch is not stored twice")
    sim.fail_over(to=sim.replicas()[1])
    assert sim.commit(b"plain") == 4
    assert are_retriable(send(sim, stamped(2, 21)))
    require(send(sim, stamped(2, 21)) == [5], "the producer goes on")


@remembering_two
def test_only_the_real_leader_reports_a_forgotten_producer(seed):
    sim = with_a_forgotten_producer(seed)
    a, b, _ = sim.replicas()
    sim.keep_unaware(a)
    sim.isolate(a)
    sim.wait_for_leader(b)
    for _ in range(2):
        [error] = send(sim, stamped(1, 20), to=a)
        require(isinstance(error, NotEnoughReplicasError), "a false gap is not reported", error)
