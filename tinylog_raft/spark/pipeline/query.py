"""Builds a transform's DataFrames: it parses records, runs the SQL, and encodes the result."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import functions as sql
from pyspark.sql import types
from pyspark.sql.pandas.types import to_arrow_type

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline.columns import converter, decode_object
from tinylog_raft.spark.pipeline.files.rows import listing
from tinylog_raft.spark.pipeline.mapping import map_in_arrow
from tinylog_raft.spark.pipeline.outgoing import ADVICE

VIEW = "source"
# These are a record's own fields. In a query, their names begin with an underscore.
_ENVELOPE = ("key", "partition", "offset", "timestamp", "headers")
_RESERVED = {f"_{name}" for name in _ENVELOPE}
_CARRIED = {"timestamp": "timestamp", "headers": "array<struct<key:string,value:binary>>"}
_JSON = {
    "ignoreNullFields": "false",
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}


@dataclass(frozen=True)
class Query:
    sql: str
    schema: str | None = None
    key: str | None = None
    event_time: str | None = None
    watermark_s: float = 0


@dataclass(frozen=True)
class Parsing:
    topic: str
    schema: Any
    is_declared: bool
    # A row must have this field, because a window would silently drop a row without it.
    event_time: str | None = None
    is_closed: bool = False
    is_strict: bool = False  # If set, a bad record fails the task and gets no `reason`.


def parsed(records: Any, parsing: Parsing, *, with_values: bool = False) -> Any:
    """Parse the values.

    The result has each record's own fields, and the columns `fields` and `reason`.
    """
    for name in sorted(_RESERVED & set(map(str.lower, parsing.schema.names))):
        raise TinylogError(
            f"the field {name!r} has a name that is taken; give a --schema without it"
        )
    # This refuses unsupported types before any task runs.
    converter(parsing.schema, parsing.is_declared, parsing.is_closed)
    kept = [*_ENVELOPE, "value"] if with_values else list(_ENVELOPE)
    schema = types.StructType([records.schema[name] for name in kept])
    schema.add("fields", parsing.schema).add("reason", types.StringType())

    def parse(batches: Iterator[Any]) -> Iterator[Any]:
        convert = converter(parsing.schema, parsing.is_declared, parsing.is_closed)
        kind = to_arrow_type(parsing.schema, timezone="UTC")
        for batch in batches:
            rows, reasons = [], []
            for at, value in enumerate(batch["value"].to_pylist()):
                row = reason = None
                try:
                    row = convert(decode_object(value))
                    if parsing.event_time and row.get(parsing.event_time) is None:
                        row, reason = None, f"no {parsing.event_time!r} for --event-time"
                except ValueError as error:
                    reason = str(error)
                if reason and parsing.is_strict:
                    place = f"partition {batch['partition'][at]}, offset {batch['offset'][at]}"
                    raise TinylogError(f"{parsing.topic}, {place}: {reason}; {ADVICE}")
                rows.append(row)
                reasons.append(reason)
            batch = batch.select(kept).append_column("fields", pa.array(rows, kind))
            yield batch.append_column("reason", pa.array(reasons, pa.string()))

    return map_in_arrow(records.select(*_ENVELOPE, "value"), parse, schema)


def answer(rows: Any, topic: str, query: Query) -> Any:
    """Return the query's result over the good rows."""
    spark = rows.sparkSession
    envelope = [sql.col(name).alias(f"_{name}") for name in _ENVELOPE]
    table = rows.where("reason IS NULL").select("fields.*", *envelope)
    if query.event_time:
        delay = f"{round(query.watermark_s * 1000)} milliseconds"
        table = table.withWatermark(_quoted(query.event_time), delay)
    for name in (VIEW, topic):
        table.createOrReplaceTempView(_quoted(name))
    try:
        # Parse it as a query first, because `spark.sql` would carry out a command at once.
        parser = spark._jsparkSession.sessionState().sqlParser()
        parser.parseQuery(query.sql.strip().rstrip(";"))
        result = spark.sql(query.sql)
    except AnalysisException as error:
        raise TinylogError(f"--sql: {complaint(error)}") from None
    finally:
        for name in (VIEW, topic):
            spark.catalog.dropTempView(name)
    if not result.isStreaming:
        raise TinylogError(f"--sql does not read the topic; select FROM {VIEW}")
    return result


def selects_all(result: Any, schema: Any) -> bool:
    return {*schema.names, *_RESERVED} <= set(result.columns)


def as_records(result: Any, key: str | None) -> Any:
    names = [name.lower() for name in result.columns]
    for name in result.columns:
        if names.count(name.lower()) > 1:
            raise TinylogError(f"--sql gives several columns {name!r}; rename them with AS")
    fields = [_quoted(name) for name in result.columns if name.lower() not in _RESERVED]
    if not fields:
        raise TinylogError("--sql gives no column for the value; rename one with AS")
    columns = [sql.to_json(sql.struct(*fields), _JSON).alias("value")]
    if key is not None and key.lower() not in names:
        raise TinylogError(
            f"--sql gives no column {key!r} for --key, only {listing(result.columns)}"
        )
    if (key := (key or "_key").lower()) in names:
        field = result.schema[names.index(key)]
        column = sql.col(_quoted(field.name))
        if isinstance(field.dataType, types.StructType | types.ArrayType | types.MapType):
            column = sql.to_json(column, _JSON)
        elif not isinstance(field.dataType, types.BinaryType):
            column = column.cast("string")
        columns.append(column.alias("key"))
    for name, kind in _CARRIED.items():
        if f"_{name}" in names:
            if result.schema[names.index(f"_{name}")].dataType.simpleString() != kind:
                raise TinylogError(f"--sql: the column _{name} has to be {kind.upper()}")
            columns.append(sql.col(f"_{name}").alias(name))
    return result.select(*columns)


def as_dead_letters(rows: Any, topic: str) -> Any:
    origin = sql.format_string("%s, partition %d, offset %d", sql.lit(topic), "partition", "offset")
    notes = [
        sql.struct(sql.lit(name).alias("key"), text.cast("binary").alias("value"))
        for name, text in [("tinylog.origin", origin), ("tinylog.reason", sql.col("reason"))]
    ]
    headers = sql.concat(sql.coalesce("headers", sql.array()), sql.array(*notes))
    return rows.where("reason IS NOT NULL").select("key", "value", headers.alias("headers"))


def complaint(error: Exception) -> str:
    """Return Spark's error message, without its codes and its plan."""
    said = str(error).strip().partition("\n")[0]
    return re.sub(r"^\[[A-Z_.0-9]+\] |\s*SQLSTATE: \w+;?", "", said).rstrip(";")


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
