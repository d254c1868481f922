"""Rejections are reported on arrival and commits later, so the tracker sees them out of order."""

import tracemalloc

import pytest

from tests.kafka.wire import batch
from tinylog_raft.errors import NotLeaderError, OutOfSequenceError, UnknownOutcomeError
from tinylog_raft.kafka.retry_tracker import RetryTracker
from tinylog_raft.kafka.schemas import ENTRIES_MAX

A, B, C = (("t", 0, batch(b"a", producer=(7, 0, sequence))) for sequence in range(3))
UNKNOWN, DRAINING = UnknownOutcomeError("unknown"), NotLeaderError("draining")


@pytest.mark.parametrize("outcome", [0, UNKNOWN])
def test_the_outcome_of_an_earlier_batch_does_not_expose_a_gap(outcome):
    tracker = RetryTracker()
    tracker.to_tell(*B, DRAINING)
    assert tracker.outcome_to_tell(*A, outcome) == outcome
    assert isinstance(tracker.to_tell(*C, OutOfSequenceError("gap")), NotLeaderError)


def test_a_later_refusal_does_not_let_a_batch_overtake_a_retry():
    tracker = RetryTracker()
    tracker.outcome_to_tell(*A, UNKNOWN)
    tracker.to_tell(*C, DRAINING)
    assert isinstance(tracker.outcome_to_tell(*B, 1), UnknownOutcomeError)
    assert [tracker.outcome_to_tell(*sent, n) for n, sent in enumerate([A, B, C])] == [0, 1, 2]


def test_a_batch_whose_predecessor_was_retried_elsewhere_is_rejected_only_once():
    tracker = RetryTracker()
    tracker.to_tell(*A, DRAINING)
    assert isinstance(tracker.outcome_to_tell(*B, 1), UnknownOutcomeError)
    assert tracker.outcome_to_tell(*B, 1) == 1


def test_an_unknown_outcome_does_not_expose_a_gap():
    """The leader was deposed, cut A from its log, and leads again."""
    tracker = RetryTracker()
    tracker.outcome_to_tell(*A, UNKNOWN)
    gap = OutOfSequenceError("gap")
    assert all(isinstance(tracker.to_tell(*sent, gap), UnknownOutcomeError) for sent in (B, C))
    assert tracker.to_tell(*B, gap) is gap


def test_the_newest_refusals_are_kept_and_their_memory_is_counted():
    tracker = RetryTracker()
    tracemalloc.start()
    for index in range(ENTRIES_MAX + 1):
        tracker.to_tell("t" * 1000, index, A[2], DRAINING)
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used <= tracker.held_bytes < 2 * used
    gap = OutOfSequenceError("gap")
    assert tracker.to_tell("t" * 1000, 0, B[2], gap) is gap
    assert isinstance(tracker.to_tell("t" * 1000, ENTRIES_MAX - 1, B[2], gap), NotLeaderError)
