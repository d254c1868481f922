"""Checks a history. Every event must agree with the log as it was finally read."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tinylog_raft.testing.history import (
    FINAL_READER,
    Acknowledged,
    Event,
    Failed,
    Fault,
    Gap,
    Problem,
    Read,
    Recovered,
    Seek,
    Sent,
)
from tinylog_raft.testing.output_checker import OutputChecker
from tinylog_raft.testing.verdict import Verdict, Violation

_ABSENT = -1


def check(history: Iterable[Event]) -> Verdict:
    """Check the history and return the verdict. This iterates over `history` twice."""
    checker = _Checker()
    output = OutputChecker(checker.verdict, checker.final_log)
    for event in history:
        checker.learn(event)
        output.learn(event)
    for event in history:
        checker.judge(event)
        output.judge(event)
    output.conclude(checker.ends)
    return checker.conclude()


@dataclass(frozen=True, slots=True)
class _Stream:
    producer: str
    partition: int
    ordered: bool


class _Checker:
    """Checks a history in two passes.

    `learn` notes what was sent and what the final log holds. `judge` then compares each
    acknowledgement and each read with that log.
    """

    def __init__(self) -> None:
        self.verdict = Verdict()
        self.ends: list[int] | None = None
        # These are arrays to save memory, because they hold an entry for every record of the run.
        self.final_log: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        self.final_offset = array("q")
        self.refused = bytearray()
        self.stream_of: list[_Stream] = []
        self.streams: dict[_Stream, _Stream] = {}
        self.newest_stored: dict[_Stream, int] = {}
        self.positions: dict[tuple[str, int], int] = {}

    def learn(self, event: Event) -> None:
        match event:
            case Sent():
                stream = _Stream(event.producer, event.partition, event.ordered)
                self.stream_of.append(self.streams.setdefault(stream, stream))
                self.final_offset.append(_ABSENT)
                self.refused.append(False)
                self.verdict.sent += 1
            case Failed(definite=True):
                self.refused[event.record] = True
                self.verdict.refused += 1
            case Read() if event.reader == FINAL_READER:
                for offset, record in enumerate(event.records, event.offset):
                    self._learn_stored(event.partition, offset, record)
            case Recovered():
                self.ends = event.ends

    def judge(self, event: Event) -> None:
        match event:
            case Acknowledged():
                self.verdict.acknowledged += 1
                self._judge_acknowledged(event)
            case Seek():
                self.positions[event.reader, event.partition] = event.offset
            case Read():
                self.verdict.read += len(event.records)
                self._judge_position(event)
                for offset, record in enumerate(event.records, event.offset):
                    self._judge_read(event.reader, event.partition, offset, record)
            case Fault():
                self.verdict.faults[event.kind] += 1
            case Gap():
                self.verdict.gaps.setdefault(event.kind, []).append(event)
            case Problem():
                self.verdict.flag(Violation.PROBLEM, event.detail)

    def conclude(self) -> Verdict:
        if not self.verdict.acknowledged:
            self.verdict.flag(Violation.NO_PROGRESS, f"{self.verdict.sent} records were sent")
        if self.ends is None:
            self.verdict.flag(Violation.NOT_RECOVERED, "so the log could not be read in full")
        for partition, end in enumerate(self.ends or []):
            if (reached := len(self.final_log[partition])) < end:
                self.verdict.flag(
                    Violation.HOLE, f"partition {partition} ends at {end}, its records at {reached}"
                )
        return self.verdict

    def _learn_stored(self, partition: int, offset: int, record: int | None) -> None:
        log = self.final_log[partition]
        log.extend([_ABSENT] * (offset + 1 - len(log)))
        self.verdict.stored += 1
        if record is None or not self._was_sent(record, partition):
            return
        log[offset] = record
        place = _place(partition, offset)
        stream = self.stream_of[record]
        if (first := self.final_offset[record]) not in (_ABSENT, offset):
            self.verdict.flag(
                Violation.DOUBLED,
                f"record {record} of {stream.producer} is at {place} and at {first}",
            )
            return
        self.final_offset[record] = offset
        if stream.ordered and (previous := self.newest_stored.get(stream, record)) > record:
            self.verdict.flag(
                Violation.REORDERED,
                f"{stream.producer} sent record {record}, at {place}, before record {previous}",
            )
        self.newest_stored[stream] = record

    def _judge_acknowledged(self, ack: Acknowledged) -> None:
        claim = f"record {ack.record} was acknowledged at {_place(ack.partition, ack.offset)}"
        self._judge_claim(claim, Violation.LOST, ack.partition, ack.offset, ack.record)

    def _judge_position(self, read: Read) -> None:
        expected = self.positions.get((read.reader, read.partition), 0)
        if read.offset != expected:
            self.verdict.flag(
                Violation.HOLE,
                f"{read.reader} expected {_place(read.partition, expected)} and got {read.offset}",
            )
        self.positions[read.reader, read.partition] = read.offset + len(read.records)

    def _judge_read(self, reader: str, partition: int, offset: int, record: int | None) -> None:
        what = "damaged bytes" if record is None else f"record {record}"
        claim = f"{reader} read {what} at {_place(partition, offset)}"
        if record is None or not self._was_sent(record, partition):
            self.verdict.flag(Violation.UNSENT_READ, claim)
            return
        if self.refused[record]:
            self.verdict.flag(Violation.FAILED_WRITE_READ, claim)
        self._judge_claim(claim, Violation.VANISHED, partition, offset, record)

    def _judge_claim(
        self, claim: str, if_gone: Violation, partition: int, offset: int | None, record: int
    ) -> None:
        """Check that `record` is at `offset` in the final log, because a client was told so."""
        log = self.final_log[partition]
        if offset is None:
            if self.ends is not None and self.final_offset[record] == _ABSENT:
                self.verdict.flag(if_gone, claim)
            return
        if offset >= len(log) and self.ends is None:
            return  # The final read did not get this far. That is reported separately.
        stored = log[offset] if offset < len(log) else _ABSENT
        if stored == record:
            return
        if stored != _ABSENT:
            self.verdict.flag(Violation.TWO_VALUES, f"{claim}, which now holds record {stored}")
        if stored == _ABSENT or self.final_offset[record] == _ABSENT:
            self.verdict.flag(if_gone, claim)

    def _was_sent(self, record: int, partition: int) -> bool:
        return 0 <= record < len(self.stream_of) and self.stream_of[record].partition == partition


def _place(partition: int, offset: int | None) -> str:
    return f"partition {partition}" + ("" if offset is None else f" offset {offset}")
