"""Finds the rows that a stream drops because their window has closed.

Spark reports only how many groups it dropped. So the task that parses a micro-batch reads that
batch's watermark from Spark's checkpoint, and applies Spark's rule to each row.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tinylog_raft.spark.pipeline.storage import make_directory, replacing
from tinylog_raft.spark.source import Position

REASON = "it came after its window had closed (see --watermark)"


class Window(NamedTuple):
    """A window's durations in microseconds. One that does not slide begins at the row's time."""

    size: int = 0
    slide: int = 0
    start: int = 0

    def first_end(self, time: int) -> int:
        """Return the end of the earliest window that holds the time."""
        if not self.slide:
            return time + self.size
        return time + self.slide - (time - self.size - self.start) % self.slide


class Batch(msgspec.Struct, frozen=True):
    """A micro-batch's offsets in Spark's form, and the watermark that its rows are held to."""

    number: int
    start: dict[str, Any]
    end: dict[str, Any]
    watermark_ms: int

    def options(self, topic: str) -> dict[str, str]:
        """Return the options with which a batch query reads the same records."""
        starts, ends = Position.parse(self.start).offsets, Position.parse(self.end).offsets
        return {
            "assign": json.dumps({topic: [index for _, index in ends]}),
            "startingOffsets": json.dumps({topic: {at[1]: starts.get(at, 0) for at in ends}}),
            "endingOffsets": json.dumps({topic: {at[1]: end for at, end in ends.items()}}),
        }


@dataclass(frozen=True)
class Lateness:
    checkpoint: Path  # This is Spark's own checkpoint.
    windows: list[Window]
    keeps_batches: bool  # If set, each batch with late rows is noted until it has dead letters.
    batch: Batch | None = None  # If set, the rows are of this batch, and not of the running one.

    def _running_batch(self) -> Batch:
        from pyspark import TaskContext

        number = int(TaskContext.get().getLocalProperty("streaming.sql.batchId"))
        _, end = self._logged(number)
        if number == 0:
            return Batch(number, end["#from"], end, 0)
        # Spark holds a batch's rows to the watermark of the batch before it.
        metadata, start = self._logged(number - 1)
        return Batch(number, start, end, metadata["batchWatermarkMs"])

    def flags(self, times: list[int | None], are_good: list[bool]) -> list[bool]:
        """Tell for each row, by its time in microseconds, whether it is late."""
        batch = self.batch or self._running_batch()
        watermark = 1000 * batch.watermark_ms
        flags = [
            is_good
            and time is not None
            and time <= watermark
            and any(window.first_end(time) <= watermark for window in self.windows)
            for time, is_good in zip(times, are_good, strict=True)
        ]
        if any(flags) and self.keeps_batches and not self.batch:
            make_directory(self._kept)
            with replacing(self._kept / f"{batch.number}.json") as file:
                file.write(msgspec.json.encode(batch))
        return flags

    def kept_batches(self) -> Iterator[Batch]:
        """Yield the batches that have late rows, and forget each when the next is asked for."""
        for path in sorted(self._kept.glob("*.json"), key=lambda path: int(path.stem)):
            yield msgspec.json.decode(path.read_bytes(), type=Batch)
            path.unlink()

    @property
    def _kept(self) -> Path:
        return self.checkpoint / "late"

    def _logged(self, number: int) -> tuple[Any, Any]:
        _, metadata, offset = (self.checkpoint / "offsets" / str(number)).read_bytes().splitlines()
        return json.loads(metadata), json.loads(offset)
