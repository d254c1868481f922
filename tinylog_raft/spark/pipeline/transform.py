"""Runs SQL from one topic to another, as a Spark stream with the exactly-once sink."""

import contextlib
import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs
from pyspark.errors import AnalysisException
from pyspark.sql import functions as sql
from pyspark.sql import types

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.ledger import Entry
from tinylog_raft.spark.pipeline import checkpoint, late, outgoing, plans, streams
from tinylog_raft.spark.pipeline import query as frames
from tinylog_raft.spark.pipeline.checkpoint import Note, Purpose
from tinylog_raft.spark.pipeline.directories import held
from tinylog_raft.spark.pipeline.files.rows import listing
from tinylog_raft.spark.pipeline.in_time import InTimeFormat
from tinylog_raft.spark.pipeline.inference import infer_columns
from tinylog_raft.spark.pipeline.job import Job
from tinylog_raft.spark.pipeline.outgoing import OnBad
from tinylog_raft.spark.pipeline.query import VIEW, Parsing, Query
from tinylog_raft.spark.pipeline.sampling import Sample, declared_schema, take_sample
from tinylog_raft.spark.pipeline.tables import Tables
from tinylog_raft.spark.pipeline.text_order import check_text_order
from tinylog_raft.spark.pipeline.updates import write_updates
from tinylog_raft.spark.staging import query_key


@dataclass(frozen=True)
class Running:
    checkpoint: Path | None = None
    follow: bool = False
    batch_records: int | None = None
    group: str | None = None
    accept_loss: bool = False
    keep_position: bool = False


def transform(
    job: Job, source: str, target: str, query: Query, on_bad: OnBad, running: Running
) -> None:
    dead_letters = on_bad.dead_letters(target)
    if source in (target, dead_letters):
        raise TinylogError(f"the job would read its own output from {source!r}; name another topic")
    source_id, existing = job.topic(source).id, job.find_topic(target)
    directory = running.checkpoint or checkpoint.default_directory(job.cluster_id(), source, target)
    with held(directory), Tables(job, query.sql, query.topic_schemas) as joined:
        target_id, own = existing.id if existing else "", directory.resolve() / "rows"
        purpose = Purpose(
            source, source_id, target, target_id, query.sql, query.key, query.event_time
        )
        note = checkpoint.read_note(directory)
        is_changed = note is not None and checkpoint.is_changed(directory, note.purpose, purpose)
        starts_anew = is_changed and not _has_written(job, own, target)
        if note and is_changed and not starts_anew:
            checkpoint.check_change(directory, note.purpose, purpose, running.keep_position)
        elif note and note.purpose.event_time != query.event_time:
            note = None
        sample = take_sample(job, source)
        parsing = _parsing(job, sample, query, note)
        joined.open(taken=(VIEW, source))
        records = _records(job, source, running, query, running.group)

        tables = _tables(frames.parsed(records, parsing), source, query) | joined.frames
        result = _answer(job, tables, query.sql)
        inferred = {} if parsing.is_declared else dict.fromkeys((VIEW, source), sample.objects)
        check_text_order(query.sql, tables, inferred | joined.samples, job.remark)
        if note and is_changed and not starts_anew:
            _check_same_state(job, own, tables, note.purpose.sql, result)
        is_closed = not parsing.is_declared and frames.selects_all(result, parsing.schema)
        parsing = replace(parsing, is_closed=is_closed)
        windows = plans.closing_windows(result, query.sql) if query.event_time else []
        lateness = late.Lateness(own, windows, bool(dead_letters)) if windows else None
        is_strict = on_bad.policy == "fail"
        rows = frames.parsed(records, replace(parsing, is_strict=is_strict, lateness=lateness))
        # Without a sample, only the rows themselves can show that a column matches no field.
        unchecked = [] if sample.objects or not parsing.is_declared else parsing.schema.names
        counted = _tables(streams.count_input(rows, unchecked), source, query) | joined.frames
        output = frames.as_records(_answer(job, counted, query.sql), query.key)
        if sample.has_keys and "key" not in output.columns:
            job.remark(frames.KEYS_DROPPED)
        output = streams.count_output(output)
        is_updating = _needs_updates(output)
        if left_out := joined.check(on_bad)[1]:
            job.remark(f"bad records of the joined topics that are left out: {left_out:,}")

        if starts_anew and own.exists():
            shutil.rmtree(own)
            job.remark("the earlier query wrote nothing, so this one starts from the beginning")
        purpose = structs.replace(purpose, target_id=(existing or job.target(target)).id)
        checkpoint.write_note(directory, Note(purpose, parsing.schema.json(), parsing.is_declared))
        writer = _writer(job, output, target, own, is_updating)
        dead_writer = None
        if dead_letters:
            # Dead letters have their own stream, because they cannot pass through the user's query.
            outgoing.create_dead_letters(job, dead_letters)
            again = frames.parsed(_records(job, source, running), parsing, with_values=True)
            letters = frames.as_dead_letters(again, source)
            dead_writer = _writer(job, letters, dead_letters, directory / "dead-letters")

        def write_late_rows() -> None:
            if lateness and dead_letters:
                _write_late_rows(job, parsing, lateness, dead_letters, running)

        tally = streams.Tally(job, source, unchecked)
        streams.run(job, tally, writer, dead_writer, write_late_rows, running.follow)
        if tally.state_rows and query.event_time and not is_updating:
            job.remark(f"groups that stay open until later events come: {tally.state_rows:,}")


def _parsing(job: Job, sample: Sample, query: Query, note: Note | None) -> Parsing:
    source = sample.topic
    if query.schema:
        is_new = note is None or not note.is_declared
        schema, is_declared = declared_schema(job, query.schema, sample, is_new), True
    elif note:
        schema, is_declared = types.StructType.fromJson(json.loads(note.schema)), note.is_declared
    else:
        schema, is_declared = infer_columns(sample.objects), False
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


def _records(
    job: Job, topic: str, running: Running, query: Query | None = None, group: str | None = None
) -> Any:
    options = {
        "subscribe": topic,
        "startingOffsets": "earliest",
        "includeHeaders": "true",
        "failOnDataLoss": not running.accept_loss,
        "maxOffsetsPerTrigger": running.batch_records,
        "groupId": group,
    }
    given = {name: value for name, value in options.items() if value is not None}
    reader = job.spark.readStream.format("tinylog").options(**job.options, **given)
    if query and query.event_time and running.batch_records:
        job.spark.dataSource.register(InTimeFormat)
        reader = reader.format(InTimeFormat.name()).option("eventTime", query.event_time)
    return reader.load()


def _tables(rows: Any, topic: str, query: Query) -> dict[str, Any]:
    table = frames.table(rows, frames.ENVELOPE)
    if query.event_time:
        delay = f"{round(query.watermark_s * 1000)} milliseconds"
        table = table.withWatermark(frames.quoted(query.event_time), delay)
    return dict.fromkeys((VIEW, topic), table)


def _answer(job: Job, tables: dict[str, Any], text: str) -> Any:
    result = frames.answer(job.spark, tables, text)
    if not result.isStreaming:
        raise TinylogError(f"--sql does not read the topic; select FROM {VIEW}")
    return result


def _has_written(job: Job, own: Path, target: str) -> bool:
    """Tell whether the stream has published a row, or has begun to."""
    query_id = checkpoint.query_id(own)
    manifest = query_id and job.link.run(Entry(job.link, query_key(target, query_id)).read())
    if not manifest:
        return False
    spans = job.spans(target, isolation="read_uncommitted")
    return bool(manifest.deliveries) or any(span.end for span in spans)


def _check_same_state(job: Job, own: Path, tables: dict[str, Any], old_sql: str, new: Any) -> None:
    """Refuse a changed query that would read the earlier query's state as something else."""
    if (own / "state").exists():
        try:
            is_safe = plans.have_same_state(frames.select(job.spark, tables, old_sql), new)
        except AnalysisException:
            is_safe = False
    else:
        is_safe = not plans.has_state(new)
    if not is_safe:
        raise TinylogError(
            "the query cannot keep its position, because its groups, its aggregates or the rows "
            "that go into them have changed; write it to another topic, from the beginning"
        )


def _write_late_rows(
    job: Job, parsing: Parsing, lateness: late.Lateness, topic: str, running: Running
) -> None:
    for batch in lateness.kept_batches():
        reader = job.spark.read.format("tinylog").options(**batch.options(parsing.topic))
        records = reader.load(
            **job.options, includeHeaders="true", failOnDataLoss=not running.accept_loss
        )
        of_batch = replace(parsing, lateness=replace(lateness, batch=batch))
        rows = frames.parsed(records, of_batch, with_values=True).where("is_late")
        letters = frames.as_dead_letters(
            rows.withColumn("reason", sql.lit(late.REASON)), parsing.topic
        )
        write_id = f"late/{checkpoint.query_id(lateness.checkpoint)}/{batch.number}"
        writer = letters.write.format("tinylog").mode("append")
        writer.save(**job.options, topic=topic, writeId=write_id)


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
