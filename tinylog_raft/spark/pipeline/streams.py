"""Runs a transform's streams, and counts rows from their progress reports."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from pyspark.sql import functions as sql

from tinylog_raft.spark.pipeline import query as frames
from tinylog_raft.spark.pipeline.files.rows import excerpt
from tinylog_raft.spark.pipeline.job import Job

_POLL_S = 0.25


def count_input(rows: Any, unchecked: Sequence[str]) -> Any:
    """Count the rows, and the values of each column in `unchecked`."""
    filled = (sql.count(sql.col("fields")[name]) for name in unchecked)
    counts = (count.alias(f"filled{at}") for at, count in enumerate(filled))
    return rows.observe(
        "input", *frames.input_counts(), sql.count_if("is_late").alias("late"), *counts
    )


def count_output(records: Any) -> Any:
    return records.observe("output", sql.count("*").alias("written"))


def run(
    job: Job,
    tally: "Tally",
    writer: Any,
    dead_writer: Any,
    write_late_rows: Callable[[], None],
    follow: bool,
) -> None:
    with ExitStack() as running:
        stream = (writer if follow else writer.trigger(availableNow=True)).start()
        running.callback(tally.add, stream)
        running.callback(stream.stop)
        beside = dead_writer.start() if follow and dead_writer else None
        if beside:
            running.callback(beside.stop)
        while not stream.awaitTermination(_POLL_S) and not job.stopping.is_set():
            tally.add(stream)
            if beside:
                write_late_rows()
            if beside and (failure := beside.exception()):
                raise failure
    if dead_writer:  # Run this last, so that every rejected row has its dead letter.
        dead_writer.trigger(availableNow=True).start().awaitTermination()
        write_late_rows()
    if tally.late:
        job.remark(f"rows that came after their window had closed: {tally.late:,}; see --watermark")


class Tally:
    """Adds each micro-batch's progress report to the job's counts, exactly once."""

    def __init__(self, job: Job, source: str, unchecked: Sequence[str]) -> None:
        self._job = job
        self._source = source
        self._unchecked = unchecked
        self._counted = -1
        self._has_bad_rows = self._has_late_rows = False
        self.state_rows = self.late = 0

    def add(self, stream: Any) -> None:
        last = stream.lastProgress
        if last is None or last.batchId <= self._counted:
            return
        for progress in stream.recentProgress:
            if progress.batchId > self._counted and "input" in progress.observedMetrics:
                self._counted = progress.batchId
                self._add_batch(progress)

    def _add_batch(self, progress: Any) -> None:
        counts, seen = self._job.counts, progress.observedMetrics["input"]
        if seen["rejected"] and not self._has_bad_rows:
            self._has_bad_rows = True
            self._job.remark(f"first rejected: {frames.describe(self._source, seen['first'])}")
        if seen["read"] > seen["rejected"]:
            for at, name in enumerate(self._unchecked):
                if not seen[f"filled{at}"]:
                    self._job.remark(f"no record so far has a value for the column {excerpt(name)}")
            self._unchecked = ()
        self.late += seen["late"]
        counts.read += seen["read"]
        counts.rejected += seen["rejected"] + seen["late"]
        counts.written += progress.observedMetrics["output"]["written"]
        self.state_rows = sum(state.numRowsTotal for state in progress.stateOperators)
        is_late = any(state.numRowsDroppedByWatermark for state in progress.stateOperators)
        if is_late and not self._has_late_rows:
            self._has_late_rows = True
            self._job.remark("some rows came too late, and are left out; see --watermark")
