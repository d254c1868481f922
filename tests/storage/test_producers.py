"""Telling a producer's next batch from a retry, and both from a mistake."""

import pytest

from tests.storage.replica import batch
from tinylog_raft.errors import OutOfSequenceError, StaleProducerError, UnknownProducerError
from tinylog_raft.records.batch import read_header
from tinylog_raft.storage.producers import PRODUCERS_MAX, ProducerState


def header(sequence, *, offset=0, count=1, producer=1, epoch=0):
    data = batch(*[b""] * count, producer_id=producer, producer_epoch=epoch, base_sequence=sequence)
    return read_header(data)._replace(base_offset=offset)


def after(*headers):
    producers = ProducerState()
    for stored in headers:
        producers.add(stored)
    return producers


def test_a_retry_gets_its_original_offset_and_the_next_batch_is_new():
    producers = after(header(0, offset=10, count=2), header(2, offset=20))
    assert producers.find_duplicate(header(0, count=2)).base_offset == 10
    assert producers.find_duplicate(header(3)) is None


@pytest.mark.parametrize("wrong", [header(3), header(1), header(0), header(1, producer=2)])
def test_a_gap_or_an_overlap_is_refused(wrong):
    with pytest.raises(OutOfSequenceError):
        after(header(0, count=2)).find_duplicate(wrong)


def test_a_new_epoch_starts_at_zero_and_fences_the_old_one():
    producers = after(header(0))
    assert producers.find_duplicate(header(0, epoch=1)) is None
    producers.add(header(0, offset=1, epoch=1))
    with pytest.raises(StaleProducerError):
        producers.find_duplicate(header(1))


def test_sequences_wrap_around():
    assert after(header(2**31 - 2, count=3)).find_duplicate(header(1)) is None


def test_the_producer_that_was_idle_longest_is_forgotten_and_told_so():
    producers = after(*(header(0, offset=n, producer=n) for n in range(PRODUCERS_MAX)))
    producers.add(header(1, offset=PRODUCERS_MAX, producer=0))
    producers.add(header(0, offset=PRODUCERS_MAX + 1, producer=PRODUCERS_MAX))
    assert producers.find_duplicate(header(2, producer=0)) is None
    with pytest.raises(UnknownProducerError):
        producers.find_duplicate(header(1, producer=1))
