"""What a writer is told, and what its retries do."""

import errno
from unittest.mock import patch

from tests.scenarios.stage import Stage, in_both_modes, one_batch_per_reply
from tests.simulation.checker import require
from tests.simulation.cluster import make_batch
from tinylog_raft.errors import (
    NotEnoughReplicasError,
    OutOfSequenceError,
    StorageError,
    UnknownOutcomeError,
)

PRODUCER = 7


@in_both_modes
def test_five_batches_in_flight_can_be_retried_on_the_next_leader(seed, commit):
    """All five were stored and all five answers were lost. Each retry gets its first offset."""
    sim = Stage(seed, commit=commit)
    a, b, _ = sim.replicas()
    values = [b"%d" % number for number in range(5)]
    batches = [make_batch([value], PRODUCER, number) for number, value in enumerate(values)]
    sim.commit_everywhere(*batches)
    a.crash()
    sim.wait_for_leader(b)
    assert [sim.commit(batch) for batch in batches] == [0, 1, 2, 3, 4]
    sim.ends_with(*values)


@in_both_modes
def test_a_retry_is_not_acknowledged_before_its_original_commits(seed, commit):
    """The leader recognises the batch, but it is the only replica that holds it."""
    sim = Stage(seed, commit=commit)
    a, b, c = sim.replicas()
    sim.starve(b, c)
    batch = make_batch([b"once"], PRODUCER, 0)
    writes = [sim.send(a, batch), sim.send(a, batch)]
    sim.run(0.5)
    assert not any(write.is_answered for write in writes)
    sim.feed(b, c)
    assert [sim.answer(write).offset for write in writes] == [0, 0]
    sim.ends_with(b"once")


@in_both_modes
@one_batch_per_reply
def test_a_retry_of_a_committed_batch_never_has_an_unknown_outcome(seed, commit):
    """It waits behind a newer write, which never commits."""
    sim = Stage(seed, commit=commit)
    a, b, c = sim.replicas()
    sim.starve(b, c)
    first, second = (make_batch([b"%d" % n], PRODUCER, n) for n in range(2))
    original = sim.send(a, first)
    after_first = sim.log(a).end
    newer, retry = sim.send(a, second), sim.send(a, first)
    sim.feed(b, c, up_to=after_first)
    assert sim.answer(original).offset == 0
    sim.fence()
    assert isinstance(sim.answer(newer).error, UnknownOutcomeError)
    assert sim.answer(retry).offset == 0


@in_both_modes
def test_a_write_that_waits_while_its_leader_is_deposed_has_an_unknown_outcome(seed, commit):
    """The next leader may have it or not. Here it has not, and the record is cut."""
    sim = Stage(seed, commit=commit)
    a, b, c = sim.replicas()
    sim.starve(b, c)
    write = sim.send(a, b"cut")
    sim.fail_over(to=b, unheard=[a])
    assert isinstance(sim.answer(write).error, UnknownOutcomeError)
    sim.ends_with()


def test_a_batch_cannot_overtake_one_that_failed(seed):
    """The disk is full for the first of two pipelined batches, and has space for the second."""
    sim = Stage(seed)
    a, *_ = sim.replicas()
    large = b"1" * 1000
    first, second = make_batch([large], PRODUCER, 0), make_batch([b"2"], PRODUCER, 1)
    a.disk.is_full = True
    assert isinstance(sim.send(a, first).error, StorageError)
    a.disk.is_full = False
    assert isinstance(sim.answer(sim.send(a, second)).error, OutOfSequenceError)
    sim.commit_everywhere(first, second)
    sim.ends_with(large, b"2")


def test_a_disk_error_is_never_reported_as_success(seed):
    """The append itself fails, so there is no offset to give."""
    sim = Stage(seed)
    a, b, _ = sim.replicas()
    sim.commit_everywhere(b"first")
    with patch.object(a.disk, "write", side_effect=OSError(errno.EIO, "Input/output error")):
        write = sim.send(a, b"failed")
    assert isinstance(write.error, UnknownOutcomeError)
    sim.wait_for_leader(b)
    sim.ends_with(b"first")


def test_a_fetch_returns_one_whole_batch_whatever_its_limit(seed):
    """An empty reply would tell the reader that it has reached the end."""
    sim = Stage(seed)
    values = [b"small", b"large" * 1000, b"last"]
    sim.commit_everywhere(*values)
    for offset, value in enumerate(values):
        found = sim.read(sim.leader(), offset, max_bytes=100)
        require(found == [value], "a size limit hides no record", offset)


@in_both_modes
@patch("tinylog_raft.replication.leader.UNCOMMITTED_BYTES_SLOW", 2500)
@patch("tinylog_raft.replication.leader.UNCOMMITTED_BYTES_MAX", 4500)
def test_uncommitted_bytes_are_capped(seed, commit):
    """With no follower copying, writes with acks=1 first have to wait, and then are refused."""
    sim = Stage(seed, commit=commit)
    a, b, c = sim.replicas()
    sim.starve(b, c)
    values = [b"%d" % number * 1000 for number in range(6)]
    *taken, refused = [sim.send(a, value, acks_all=False) for value in values]
    offsets = [write.offset for write in taken]
    require(offsets == [0, 1, None, None, None], "writes past the first cap wait", offsets)
    require(isinstance(refused.error, NotEnoughReplicasError), "writes past the second cap fail")
    sim.feed(b, c)
    assert [sim.answer(write).offset for write in taken] == [0, 1, 2, 3, 4]
    assert sim.send(a, b"at once again", acks_all=False).offset == 5
    sim.ends_with(*values[:5], b"at once again")


@in_both_modes
def test_a_deposed_leader_cannot_confirm_its_latest_record(seed, commit):
    """Cut off, it still believes that it leads, and its successor has committed more."""
    sim = Stage(seed, commit=commit)
    a, b, _ = sim.replicas()
    sim.commit_everywhere(b"old")
    answers = []
    a.step(sim.leadership(a).confirm, 1.0, answers.append)
    sim.run(0.1)
    assert answers.pop() is None
    sim.isolate(a)
    sim.wait_for_leader(b)
    sim.commit(b"new")
    a.step(sim.leadership(a).confirm, 1.0, answers.append)
    sim.run_until(lambda: answers, "an answer")
    require(isinstance(answers[0], NotEnoughReplicasError), "a deposed leader is not confirmed")
