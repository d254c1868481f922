"""The columns of an archive: its JSON values as a Parquet table, with a directory for each date.

The table is derived from the archive's exact files, which are kept in a hidden directory. An exact
file only grows, and gives one file for each date, under its own name. So deriving a file again
after a crash replaces what was derived before, and no row is ever in the table twice.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import types
from pyspark.sql.pandas.types import to_arrow_type

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline import layout
from tinylog_raft.spark.pipeline.columns import converter, decode_object
from tinylog_raft.spark.pipeline.files.rows import NULL_DIRECTORY, key_position
from tinylog_raft.spark.pipeline.inference import infer_columns
from tinylog_raft.spark.pipeline.job import Job
from tinylog_raft.spark.pipeline.layout import Span
from tinylog_raft.spark.pipeline.outgoing import Findings, origin_of
from tinylog_raft.spark.pipeline.query import check_fields
from tinylog_raft.spark.pipeline.sampling import declared_schema, take_sample
from tinylog_raft.spark.pipeline.storage import (
    Place,
    entries,
    make_directory,
    put_in_place,
    replacing,
)

_NOTE = "_columns.json"
_ENVELOPE = ("key", "partition", "offset", "timestamp")
_DATE_NAMES = ("date", "partition_date")  # The second is used if a field has the first name.


class Columns(NamedTuple):
    """The user's choices. One that is None stays as it was in the last run."""

    schema: str | None = None
    date: str | None = None
    skips_bad: bool = False


class _Shape(msgspec.Struct, frozen=True):
    schema: str  # This is in Spark's JSON form.
    is_declared: bool
    date: str


class _Note(msgspec.Struct):
    shape: _Shape
    ends: dict[int, int]  # The table has each partition's records below this offset.


@dataclass(frozen=True)
class _Task:
    records: Place
    span: Span
    done: int
    shape: _Shape


class DatedTable:
    """Brings the table up to the archive's exact files."""

    def __init__(
        self,
        job: Job,
        topic: str,
        directory: Place,
        columns: Columns,
        check_held: Callable[[], None],
    ) -> None:
        self._check_held = check_held
        self._job = job
        self._directory = directory
        self._records = directory / layout.RECORDS
        self._skips_bad = columns.skips_bad
        old = self._read_note()
        shape = _shape(job, topic, columns, old.shape if old else None)
        self._note = old if old and old.shape == shape else _Note(shape, {})
        stale = [] if self._note.ends else self._files()
        kept = {path.name for path in entries(self._records)} if stale else set()
        for path in stale:
            if path.name + layout.EXACT not in kept:
                raise TinylogError(
                    f"{path} cannot be written again with other columns, because its records are "
                    f"no longer in {self._records}; put them back, or name another directory"
                )
        if stale:
            job.remark("the columns have changed, so the whole table is written again")
        self._save()
        for path in stale:
            path.unlink()
        self._is_current = False

    def catch_up(self, has_grown: bool) -> None:
        if self._is_current and not has_grown:
            return
        ends, shape, due = self._note.ends, self._note.shape, []
        for index, paths in layout.list_files(self._records).items():
            done, spans = ends.get(index, 0), list[Span]()
            for path in reversed(paths):
                if (span := layout.span_of(path)).end <= done:
                    break
                spans.append(span)
            due.append([_Task(self._records, span, done, shape) for span in reversed(spans)])
        # Each round takes the next file of every partition.
        for tasks in zip_longest(*due):
            self._derive([task for task in tasks if task])
        self._is_current = True

    def _derive(self, tasks: list[_Task]) -> None:
        job, prefix = self._job, _date_name(_schema_of(self._note.shape))
        results = job.on_executors(_draft, tasks)
        self._check_held()
        bad = sum(found.bad for found, _ in results)
        first = next((found.first_bad for found, _ in results if found.bad), None)
        if first and not self._skips_bad:
            raise TinylogError(
                f"{first}; the record is archived, but the columns stop before it; "
                "pass --schema, or --on-bad skip"
            )
        if first and not job.counts.rejected:
            job.remark(f"first rejected: {first}")
        for task, (_, drafts) in zip(tasks, results, strict=True):
            for date, draft in drafts.items():
                make_directory(folder := self._directory / f"{prefix}={date}")
                put_in_place(draft, folder / task.span.name)
            self._note.ends[task.span.partition] = task.span.end
        self._check_held()
        self._save()
        job.counts.rejected += bad
        job.counts.written = max(job.counts.written - bad, 0)

    def _files(self) -> list[Place]:
        return [
            path
            for folder in entries(self._directory)
            if folder.name.partition("=")[0] in _DATE_NAMES and folder.is_dir()
            for path in entries(folder)
            if layout.NAME.fullmatch(path.name)
        ]

    def _read_note(self) -> _Note | None:
        path = self._directory / _NOTE
        if not path.exists():
            return None
        with path.open("rb") as file:
            try:
                return msgspec.json.decode(file.read(), type=_Note)
            except msgspec.DecodeError as error:
                raise TinylogError(f"{path} is damaged ({error}); remove it") from None

    def _save(self) -> None:
        with replacing(self._directory / _NOTE) as file:
            file.write(msgspec.json.encode(self._note))


def _shape(job: Job, topic: str, columns: Columns, old: _Shape | None) -> _Shape:
    if columns.schema:
        schema = declared_schema(job, columns.schema, take_sample(job, topic), is_new=not old)
    elif old:
        schema = _schema_of(old)
    else:
        schema = infer_columns(take_sample(job, topic).objects, with_times=True)
    if not schema.fields:
        raise TinylogError(f"{topic!r} has no JSON objects to take columns from; pass --schema")
    is_declared = bool(columns.schema or (old and old.is_declared))
    check_fields(schema, is_declared)
    date = columns.date or (old.date if old else "_timestamp")
    if date != "_timestamp":
        try:
            field = schema[key_position(date, schema.names, "--date")]
        except TinylogError as error:
            raise TinylogError(f"{topic}: {error}") from None
        if not isinstance(field.dataType, types.DateType):
            field.dataType = types.TimestampType()
        date = field.name
    return _Shape(schema.json(), is_declared, date)


def _schema_of(shape: _Shape) -> Any:
    return types.StructType.fromJson(json.loads(shape.schema))


def _date_name(schema: Any) -> str:
    return _DATE_NAMES[_DATE_NAMES[0] in map(str.casefold, schema.names)]


def _draft(task: _Task) -> tuple[Findings, dict[str, Place]]:
    """Write a draft for each date that has new rows in one exact file."""
    findings, drafts = Findings(), dict[str, Place]()
    parts = [
        _as_columns(records.filter(pc.less(records["offset"], task.span.end)), task, findings)
        for records in layout.tables_in(layout.path_of(task.records, task.span))
    ]
    if not parts:
        return findings, drafts
    table = pa.concat_tables(parts)
    dates = table[task.shape.date].cast(pa.date32()).cast(pa.string()).fill_null(NULL_DIRECTORY)
    is_new = pc.greater_equal(table["_offset"], task.done)
    for date in dates.filter(is_new).unique().to_pylist():
        drafts[date] = layout.draft_path(task.records)
        with drafts[date].open("wb") as file:
            pq.write_table(table.filter(pc.equal(dates, date)), file, compression="zstd")
        layout.sync_draft(drafts[date])
    return findings, drafts


def _as_columns(records: Any, task: _Task, findings: Findings) -> Any:
    schema, span = _schema_of(task.shape), task.span
    convert = converter(schema, task.shape.is_declared, is_closed=not task.shape.is_declared)
    rows: list[dict[str, Any] | None] = []
    for offset, value in zip(
        records["offset"].to_pylist(), records["value"].to_pylist(), strict=True
    ):
        try:
            # A tombstone becomes a row of nulls, since it says that its key was deleted.
            rows.append({} if value is None else convert(decode_object(value)))
        except ValueError as error:
            rows.append(None)
            if offset >= task.done:
                origin = origin_of(span.topic, span.partition, offset)
                findings.bad += 1
                findings.first_bad = findings.first_bad or f"{origin}: {error}"
    fields = pa.array(rows, to_arrow_type(schema, timezone="UTC"))
    table = pa.Table.from_struct_array(fields)
    for name in _ENVELOPE:
        table = table.append_column(f"_{name}", records[name])
    return table.filter(fields.is_valid())
