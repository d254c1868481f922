"""Each test spoils a sound history of transactions in one way."""

import pytest

from tinylog_raft.testing.checker import check
from tinylog_raft.testing.history import (
    FINAL_READER,
    Acknowledged,
    Checkpoint,
    Ended,
    Output,
    OutputRead,
    Read,
    Recovered,
    Sent,
)
from tinylog_raft.testing.verdict import Violation

# Transaction "a" commits two inputs, "b" aborts the third at offset 3, and "c" commits it.
A0, A1, B2, C2 = (
    Output(name, 0, offset, offset) for name, offset in zip("aabc", (0, 1, 2, 2), strict=True)
)
SOUND = {0: A0, 1: A1, 5: C2}


def violations(final=SOUND, live=None, first=([2], [3], [3], []), last=([3], [7], [7], [])):
    verdict = check(
        [
            *(Sent(record, "producer", 0) for record in range(3)),
            Acknowledged(0, 0, 0),
            Ended("a", True, 2),
            Checkpoint(*first),
            Ended("b", False, 1),  # The worker of "c" was killed before it learnt the outcome.
            OutputRead("reader", 0, final if live is None else live),
            Read(FINAL_READER, 0, 0, [0, 1, 2]),
            Checkpoint(*last),
            OutputRead(FINAL_READER, 0, final),
            Recovered([3]),
        ]
    )
    return set(verdict.violations)


def test_a_sound_history_passes():
    assert violations() == violations(live={0: A0}) == set()


SPOILT = [
    ({"final": {0: A0, 1: A1}}, {"INPUT_LOST"}),
    ({"final": {}}, {"INPUT_LOST"}),
    ({"final": SOUND | {6: Output("d", 0, 2, 2)}}, {"INPUT_DOUBLED"}),
    ({"final": SOUND | {5: Output("c", 0, 2, 1)}}, {"WRONG_OUTPUT", "INPUT_LOST"}),
    ({"final": SOUND | {6: Output("d", 0, 3, 3)}}, {"WRONG_OUTPUT"}),
    ({"final": {0: A0, 1: A1, 3: B2}}, {"ABORTED_READ"}),
    ({"live": {0: A0, 1: A1, 3: B2}}, {"ABORTED_READ", "OUTPUT_DIFFERS"}),
    ({"live": {0: A0, 5: C2}}, {"OUTPUT_DIFFERS"}),
    ({"live": {0: A0, 1: A1, 3: Output("undecided", 0, 2, 2)}}, {"OUTPUT_DIFFERS"}),
    ({"final": SOUND | {1: Output("d", 0, 1, 1)}}, {"COMMIT_LOST"}),
    ({"first": ([1], [3], [3], [])}, {"OFFSETS_DISAGREE"}),
    ({"first": ([3], [3], [3], [])}, {"OFFSETS_DISAGREE"}),
    ({"last": ([4], [7], [7], [])}, {"OFFSETS_DISAGREE"}),
    ({"first": ([2], [4], [3], [])}, {"HANGING"}),
    ({"first": ([2], [3], [3], ["id1"])}, {"HANGING"}),
]


@pytest.mark.parametrize(("change", "expected"), SPOILT)
def test_a_spoilt_history_fails(change, expected):
    assert violations(**change) == {Violation[name] for name in expected}
