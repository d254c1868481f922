"""Runs SQL from one topic to another, as a Spark stream with the exactly-once sink."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs
from pyspark.errors import AnalysisException
from pyspark.sql import types

from tinylog_raft.errors import OffsetOutOfRangeError, TinylogError
from tinylog_raft.records.runs import records_in
from tinylog_raft.spark.pipeline import checkpoint, outgoing, streams
from tinylog_raft.spark.pipeline import query as frames
from tinylog_raft.spark.pipeline.checkpoint import Note, Purpose
from tinylog_raft.spark.pipeline.directories import held
from tinylog_raft.spark.pipeline.files.rows import listing
from tinylog_raft.spark.pipeline.inference import infer_schema
from tinylog_raft.spark.pipeline.job import Job
from tinylog_raft.spark.pipeline.outgoing import OnBad
from tinylog_raft.spark.pipeline.query import Parsing, Query
from tinylog_raft.spark.pipeline.updates import write_updates

_SAMPLE_RECORDS = 20_000
_SAMPLE_BYTES = 32 << 20


@dataclass(frozen=True)
class Running:
    checkpoint: Path | None = None
    follow: bool = False
    batch_records: int | None = None
    group: str | None = None
    accept_loss: bool = False


def transform(
    job: Job, source: str, target: str, query: Query, on_bad: OnBad, running: Running
) -> None:
    dead_letters = on_bad.dead_letters(target)
    if source in (target, dead_letters):
        raise TinylogError(f"the job would read its own output from {source!r}; name another topic")
    source_id, existing = job.topic(source).id, job.find_topic(target)
    directory = running.checkpoint or checkpoint.default_directory(job.cluster_id(), source, target)
    with held(directory):
        target_id = existing.id if existing else ""
        purpose = Purpose(
            source, source_id, target, target_id, query.sql, query.key, query.event_time
        )
        note = checkpoint.read_note(directory)
        if note:
            checkpoint.check_purpose(directory, note.purpose, purpose)
        parsing = _parsing(job, source, query, note)
        records = _records(job, source, running, running.group)
        result = frames.answer(frames.parsed(records, parsing), source, query)
        is_closed = not parsing.is_declared and frames.selects_all(result, parsing.schema)
        parsing = replace(parsing, is_closed=is_closed)
        rows = frames.parsed(records, replace(parsing, is_strict=on_bad.policy == "fail"))
        result = frames.answer(streams.count_input(rows), source, query)
        output = streams.count_output(frames.as_records(result, query.key))
        is_updating = _needs_updates(output)

        purpose = structs.replace(purpose, target_id=(existing or job.target(target)).id)
        checkpoint.write_note(directory, Note(purpose, parsing.schema.json(), parsing.is_declared))
        writer = _writer(job, output, target, directory / "rows", is_updating)
        dead_writer = None
        if dead_letters:
            # Dead letters have their own stream, because they cannot pass through the user's query.
            outgoing.create_dead_letters(job, dead_letters)
            again = frames.parsed(_records(job, source, running), parsing, with_values=True)
            letters = frames.as_dead_letters(again, source)
            dead_writer = _writer(job, letters, dead_letters, directory / "dead-letters")
        held_back = streams.run(job, source, writer, dead_writer, running.follow)
        if held_back and query.event_time and not is_updating:
            job.remark(f"groups that stay open until later events come: {held_back:,}")


def _parsing(job: Job, source: str, query: Query, note: Note | None) -> Parsing:
    if query.schema:
        _ = job.spark  # Start Spark, whose parser reads the columns.
        try:
            schema, is_declared = types.DataType.fromDDL(query.schema), True
        except AnalysisException as error:
            raise TinylogError(f"--schema: {frames.complaint(error)}") from None
        if not isinstance(schema, types.StructType):
            raise TinylogError("--schema: give names and types, as in 'user STRING, amount DOUBLE'")
    elif note:
        schema, is_declared = types.StructType.fromJson(json.loads(note.schema)), note.is_declared
    else:
        schema, is_declared = infer_schema(_sample(job, source)), False
    if not schema.fields:
        raise TinylogError(
            f"{source!r} has no JSON objects to take columns from; "
            "name them, as in --schema 'user STRING, amount DOUBLE'"
        )
    if query.event_time and query.event_time != "_timestamp":
        if query.event_time not in schema.names:
            raise TinylogError(
                f"there is no column {query.event_time!r} for --event-time, "
                f"only {listing([*schema.names, '_timestamp'])}"
            )
        schema[query.event_time].dataType = types.TimestampType()
        return Parsing(source, schema, is_declared, event_time=query.event_time)
    return Parsing(source, schema, is_declared)


def _sample(job: Job, topic: str) -> Iterator[bytes | None]:
    """Yield values from both ends of each partition."""
    spans = [(index, span) for index, span in enumerate(job.spans(topic)) if span.start < span.end]
    for index, span in spans:
        count = max(_SAMPLE_RECORDS // (2 * len(spans)), 1)
        middle = min(span.start + count, span.end)
        for offset, end in [(span.start, middle), (max(span.end - count, middle), span.end)]:
            bytes_left = _SAMPLE_BYTES // (2 * len(spans))
            with contextlib.suppress(OffsetOutOfRangeError):
                while offset < end and bytes_left > 0:
                    page = job.link.run(job.link.api.fetch(topic, index, offset, end - offset))
                    yield from (r.value for r in records_in(page.batches, offset, end - offset))
                    offset = max(page.next_offset, offset + 1)
                    bytes_left -= len(page.batches)


def _records(job: Job, topic: str, running: Running, group: str | None = None) -> Any:
    options = {
        "subscribe": topic,
        "startingOffsets": "earliest",
        "includeHeaders": "true",
        "failOnDataLoss": not running.accept_loss,
        "maxOffsetsPerTrigger": running.batch_records,
        "groupId": group,
    }
    given = {name: value for name, value in options.items() if value is not None}
    return job.spark.readStream.format("tinylog").options(**job.options, **given).load()


def _needs_updates(output: Any) -> bool:
    """Tell whether rows have to be written before they are final, in Spark's update mode.

    This also refuses a query that cannot run on a stream. Spark would refuse it only when it
    starts, and by then the checkpoint is tied to that query.
    """
    java = output.sparkSession._jvm.org.apache.spark.sql
    check = java.catalyst.analysis.UnsupportedOperationChecker.checkForStreaming
    plan = output._jdf.queryExecution().analyzed()
    with contextlib.suppress(AnalysisException):
        check(plan, java.streaming.OutputMode.Append())
        return False
    try:
        check(plan, java.streaming.OutputMode.Update())
    except AnalysisException as error:
        raise TinylogError(f"--sql cannot run on a stream: {frames.complaint(error)}") from None
    return True


def _writer(job: Job, records: Any, topic: str, directory: Path, is_updating: bool = False) -> Any:
    options = job.options | {"topic": topic}
    if is_updating:
        writer = write_updates(records, options)
    else:
        writer = records.writeStream.format("tinylog").options(**options)
    return writer.option("checkpointLocation", f"file:{directory.resolve()}")
