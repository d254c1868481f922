"""Refusals are told as batches arrive, and commits later, so they reach `Refusals` out of order."""

import pytest

from tests.kafka.wire import batch
from tinylog_raft.errors import NotLeaderError, OutOfSequenceError, UnknownOutcomeError
from tinylog_raft.kafka.refusals import Refusals

A, B, C = (("t", 0, batch(b"a", producer=(7, 0, sequence))) for sequence in range(3))
UNKNOWN, DRAINING = UnknownOutcomeError("unknown"), NotLeaderError("draining")


@pytest.mark.parametrize("outcome", [0, UNKNOWN])
def test_the_outcome_of_an_earlier_batch_does_not_expose_a_gap(outcome):
    refusals = Refusals()
    refusals.to_tell(*B, DRAINING)
    assert refusals.outcome_to_tell(*A, outcome) == outcome
    assert isinstance(refusals.to_tell(*C, OutOfSequenceError("gap")), NotLeaderError)


def test_a_later_refusal_does_not_let_a_batch_overtake_a_retry():
    refusals = Refusals()
    refusals.outcome_to_tell(*A, UNKNOWN)
    refusals.to_tell(*C, DRAINING)
    assert isinstance(refusals.outcome_to_tell(*B, 1), UnknownOutcomeError)
    assert [refusals.outcome_to_tell(*sent, n) for n, sent in enumerate([A, B, C])] == [0, 1, 2]


def test_a_batch_whose_forerunner_was_retried_elsewhere_is_put_off_only_once():
    refusals = Refusals()
    refusals.to_tell(*A, DRAINING)
    assert isinstance(refusals.outcome_to_tell(*B, 1), UnknownOutcomeError)
    assert refusals.outcome_to_tell(*B, 1) == 1
