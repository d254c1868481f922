"""The checker has to fail on each thing that it claims to find, and on nothing else."""

import pytest

from tests.testing.test_output_checker import SPOILT
from tinylog_raft.testing.checker import check
from tinylog_raft.testing.clients import record_in, value_of
from tinylog_raft.testing.history import (
    FINAL_READER,
    Acknowledged,
    Failed,
    Fault,
    History,
    HistoryWriter,
    Problem,
    Read,
    Recovered,
    Seek,
    Sent,
)
from tinylog_raft.testing.verdict import EXAMPLES_MAX, Violation


def history(*events, final, end=None):
    """Records 0 to 3 go from one producer to partition 0; 0 is acknowledged."""
    return [
        *(Sent(record, "producer", 0) for record in range(4)),
        Acknowledged(0, 0, offset=0),
        *events,
        Read(FINAL_READER, 0, 0, final),
        Recovered([end or len(final)]),
    ]


SOUND = {
    "all acknowledged and read": history(
        Acknowledged(1, 0, 1), Read("a", 0, 0, [0]), Read("a", 0, 1, [1]), final=[0, 1]
    ),
    "an unknown outcome may go either way": history(
        Failed(1, "timeout", definite=False), Failed(2, "timeout", definite=False), final=[0, 2]
    ),
    "a refused write stays out": history(Failed(1, "refused", definite=True), final=[0, 2]),
    "a reader goes back": history(
        Read("a", 0, 0, [0, 1]), Seek("a", 0, 1), Read("a", 0, 1, [1]), final=[0, 1]
    ),
    "an acknowledgement has no offset": history(Acknowledged(2, 0, None), final=[0, 2]),
    "two producers interleave": history(Sent(4, "other", 0), final=[0, 4, 1]),
    "a producer promises no order": history(
        Sent(4, "other", 0, ordered=False), Sent(5, "other", 0, ordered=False), final=[0, 5, 4]
    ),
}

BROKEN = {
    "lost at the tail": (history(Acknowledged(1, 0, 1), final=[0]), {Violation.LOST}),
    "lost, with no offset": (history(Acknowledged(1, 0, None), final=[0, 2]), {Violation.LOST}),
    "lost and overwritten": (
        history(Acknowledged(1, 0, 1), final=[0, 2]),
        {Violation.LOST, Violation.TWO_VALUES},
    ),
    "acknowledged at the wrong offset": (
        history(Acknowledged(2, 0, 1), final=[0, 1, 2]),
        {Violation.TWO_VALUES},
    ),
    "acknowledged past the end": (history(Acknowledged(1, 0, 7), final=[0, 1]), {Violation.LOST}),
    "doubled": (history(final=[0, 1, 1]), {Violation.DOUBLED}),
    "reordered": (history(final=[0, 2, 1]), {Violation.REORDERED}),
    "a refused write is read": (
        history(Failed(1, "refused", definite=True), final=[0, 1]),
        {Violation.FAILED_WRITE_READ},
    ),
    "a record that was never sent": (history(final=[0, 99]), {Violation.UNSENT_READ}),
    "a record of another partition": (
        history(Sent(4, "producer", 1), final=[0, 4]),
        {Violation.UNSENT_READ},
    ),
    "damaged bytes, served once": (
        history(Read("a", 0, 0, [None]), final=[0]),
        {Violation.UNSENT_READ},
    ),
    "readers disagree on an offset": (
        history(Read("a", 0, 0, [0, 2]), final=[0, 1, 2]),
        {Violation.TWO_VALUES},
    ),
    "read and later gone": (history(Read("a", 0, 0, [0, 1]), final=[0]), {Violation.VANISHED}),
    "a reader skips an offset": (
        history(Read("a", 0, 0, [0]), Read("a", 0, 2, [2]), final=[0, 1, 2]),
        {Violation.HOLE},
    ),
    "a hole in the final log": (
        [*history(final=[0], end=3), Read(FINAL_READER, 0, 2, [2])],
        {Violation.HOLE},
    ),
    "a hole at the tail": (history(final=[0], end=2), {Violation.HOLE}),
    "nothing acknowledged": ([Sent(0, "producer", 0), Recovered([0])], {Violation.NO_PROGRESS}),
    "no recovery": (history(final=[0])[:-2], {Violation.NOT_RECOVERED}),
    "a crash": (history(Problem("node1 exited"), final=[0]), {Violation.PROBLEM}),
    "nothing at all": ([], {Violation.NO_PROGRESS, Violation.NOT_RECOVERED}),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_history_passes(name):
    assert check(SOUND[name]).examples == {}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_history_fails(name):
    events, expected = BROKEN[name]
    verdict = check(events)
    assert not verdict.passed
    assert set(verdict.violations) == expected


def test_every_violation_has_a_story():
    of_output = {Violation[name] for _, names in SPOILT for name in names}
    assert of_output.union(*(expected for _, expected in BROKEN.values())) == set(Violation)


def test_a_history_on_disk_is_counted_in_full_but_quoted_in_part(tmp_path):
    with HistoryWriter(tmp_path / "history") as writer:
        writer.add(Fault("kill", "node1"))
        for offset in range(100):
            writer.add(Acknowledged(writer.add_sent("producer", 0, ordered=True), 0, offset))
        writer.add(Recovered([0]))
    verdict = check(History(tmp_path / "history"))
    assert (verdict.sent, verdict.acknowledged, verdict.faults) == (100, 100, {"kill": 1})
    assert verdict.violations == {Violation.LOST: 100}
    assert len(verdict.examples[Violation.LOST]) == EXAMPLES_MAX


@pytest.mark.parametrize("record", [0, 7, 200, 123_456])
def test_a_damaged_value_is_not_taken_for_its_record(record):
    value = value_of(record)
    assert record_in(value) == record
    assert record_in(None) is None
    for position in range(len(value)):
        damaged = bytearray(value)
        damaged[position] ^= 1
        assert record_in(bytes(damaged)) != record
