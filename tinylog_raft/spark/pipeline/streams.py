"""Runs a transform's streams, and counts rows from their progress reports."""

from contextlib import ExitStack
from typing import Any

from pyspark.sql import functions as sql

from tinylog_raft.spark.pipeline.job import Job

_POLL_S = 0.25


def count_input(rows: Any) -> Any:
    bad = sql.when(sql.col("reason").isNotNull(), sql.struct("partition", "offset", "reason"))
    counts = sql.count("*").alias("read"), sql.count("reason").alias("rejected")
    return rows.observe("input", *counts, sql.min(bad).alias("first"))


def count_output(records: Any) -> Any:
    return records.observe("output", sql.count("*").alias("written"))


def run(job: Job, source: str, writer: Any, dead_writer: Any, follow: bool) -> int:
    """Run the streams, and return how many rows the query's state holds."""
    tally = _Tally(job, source)
    with ExitStack() as running:
        stream = (writer if follow else writer.trigger(availableNow=True)).start()
        running.callback(tally.add, stream)
        running.callback(stream.stop)
        beside = dead_writer.start() if follow and dead_writer else None
        if beside:
            running.callback(beside.stop)
        while not stream.awaitTermination(_POLL_S) and not job.stopping.is_set():
            tally.add(stream)
            if beside and (failure := beside.exception()):
                raise failure
    if dead_writer:  # Run this last, so that every rejected row has its dead letter.
        dead_writer.trigger(availableNow=True).start().awaitTermination()
    return tally.state_rows


class _Tally:
    """Adds each micro-batch's progress report to the job's counts, exactly once."""

    def __init__(self, job: Job, source: str) -> None:
        self._job = job
        self._source = source
        self._counted = -1
        self.state_rows = 0
        self._has_late_rows = False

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
        if seen["rejected"] and not counts.rejected:
            first = seen["first"]
            origin = f"{self._source}, partition {first['partition']}, offset {first['offset']}"
            self._job.remark(f"first rejected: {origin}: {first['reason']}")
        counts.read += seen["read"]
        counts.rejected += seen["rejected"]
        counts.written += progress.observedMetrics["output"]["written"]
        self.state_rows = sum(state.numRowsTotal for state in progress.stateOperators)
        is_late = any(state.numRowsDroppedByWatermark for state in progress.stateOperators)
        if is_late and not self._has_late_rows:
            self._has_late_rows = True
            self._job.remark(
                "some rows came after their window had closed, and are left out; see --watermark"
            )
