"""Checks what the workers of the transactions workload wrote, against the input's final log."""

from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from tinylog_raft.testing.history import FINAL_READER, Checkpoint, Ended, Event, Output, OutputRead
from tinylog_raft.testing.verdict import Verdict, Violation


class OutputChecker:
    """Checks a history in two passes. It finds nothing in one that has no transactions."""

    def __init__(self, verdict: Verdict, inputs: Mapping[int, Sequence[int]]) -> None:
        """`inputs` has each partition's records by offset, once the first pass is over."""
        self._verdict = verdict
        self._inputs = inputs
        self._aborted: set[str] = set()
        self._sizes: Counter[str] = Counter()  # Each transaction's records in the final output.
        self._checkpoints: list[Checkpoint] = []
        # These are arrays to save memory. The first has a hash at each offset of the final output,
        # or 0. The second has 1 at each offset of the input that is in it.
        self._final: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        self._is_copied: defaultdict[int, array[int]] = defaultdict(lambda: array("b"))
        self._positions: Counter[tuple[str, int]] = Counter()

    def learn(self, event: Event) -> None:
        match event:
            case Ended(is_committed=False):
                self._aborted.add(event.transaction)
                self._verdict.aborted += 1
            case Checkpoint():
                self._checkpoints.append(event)
                self._verdict.checkpoints += 1
            case OutputRead() if event.reader == FINAL_READER:
                for offset, output in event.outputs.items():
                    _put(self._final[event.partition], offset, _hash(output))
                    self._sizes[output.transaction] += 1
                    self._verdict.outputs += 1

    def judge(self, event: Event) -> None:
        flag = self._verdict.flag
        match event:
            case Ended(is_committed=True):
                self._verdict.committed += 1
                if self._sizes and (size := self._sizes[event.transaction]) != event.outputs:
                    flag(
                        Violation.COMMIT_LOST, f"{event.transaction} has {size} of {event.outputs}"
                    )
            case Checkpoint() if event.open_ids or event.last_stable != event.ends:
                flag(
                    Violation.HANGING,
                    f"at {event.at_s:.0f}s the open ids were {event.open_ids}, and the last stable "
                    f"offsets were {event.last_stable} of {event.ends}",
                )
            case OutputRead():
                for offset, output in event.outputs.items():
                    self._judge_read(event.reader, event.partition, offset, output)

    def conclude(self, input_ends: list[int] | None) -> None:
        if input_ends is None or not self._checkpoints:
            return  # The run has failed before its final read, or it had no workers.
        for partition, end in enumerate(input_ends):
            for offset in range(end):
                if not _get(self._is_copied[partition], offset):
                    self._verdict.flag(Violation.INPUT_LOST, f"input {partition}:{offset}")
        if (offsets := self._checkpoints[-1].offsets) != input_ends:
            detail = f"the group ended at {offsets}, and the input at {input_ends}"
            self._verdict.flag(Violation.OFFSETS_DISAGREE, detail)

    def _judge_read(self, reader: str, partition: int, offset: int, output: Output) -> None:
        flag, final = self._verdict.flag, self._final[partition]
        claim = (
            f"{reader} read input {output.partition}:{output.offset} of {output.transaction} "
            f"at output {partition}:{offset}"
        )
        if output.transaction in self._aborted:
            flag(Violation.ABORTED_READ, claim)
        if reader == FINAL_READER:
            self._judge_stored(claim, partition, offset, output)
        elif self._sizes:
            position = self._positions[reader, partition]
            if _get(final, offset) != _hash(output):
                flag(Violation.OUTPUT_DIFFERS, f"{claim}, which the final output lacks")
            if offset < position or any(final[position:offset]):
                flag(Violation.OUTPUT_DIFFERS, f"{claim}, when it had read up to {position}")
            self._positions[reader, partition] = offset + 1

    def _judge_stored(self, claim: str, partition: int, offset: int, output: Output) -> None:
        flag, inputs = self._verdict.flag, self._inputs.get(output.partition, ())
        if not (0 <= output.offset < len(inputs) and inputs[output.offset] == output.record):
            flag(Violation.WRONG_OUTPUT, claim)
            return
        if _get(self._is_copied[output.partition], output.offset):
            flag(Violation.INPUT_DOUBLED, claim)
        _put(self._is_copied[output.partition], output.offset, 1)
        # The first checkpoint that has the output must be the first that is past the input.
        points = self._checkpoints
        written = bisect_right(points, offset, key=lambda each: each.ends[partition])
        passed = bisect_right(
            points, output.offset, key=lambda each: each.offsets[output.partition]
        )
        if written != passed:
            point = points[min(written, passed)]
            state = f"the group was at {point.offsets}, and the output ended at {point.ends}"
            flag(Violation.OFFSETS_DISAGREE, f"{claim}, but at {point.at_s:.0f}s {state}")


def _hash(output: Output) -> int:
    return hash(output) | 1


def _get(values: Sequence[int], index: int) -> int:
    return values[index] if index < len(values) else 0


def _put(values: "array[int]", index: int, value: int) -> None:
    values.extend([0] * (index + 1 - len(values)))
    values[index] = value
