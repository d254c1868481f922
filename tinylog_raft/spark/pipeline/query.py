"""Builds a query's DataFrames: it parses records, runs the SQL, and encodes the result."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.errors import AnalysisException
from pyspark.sql import functions as sql
from pyspark.sql import types
from pyspark.sql.pandas.types import to_arrow_type

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline import plans
from tinylog_raft.spark.pipeline.columns import converter, decode_object
from tinylog_raft.spark.pipeline.files.rows import listing
from tinylog_raft.spark.pipeline.late import Lateness
from tinylog_raft.spark.pipeline.mapping import map_in_arrow
from tinylog_raft.spark.pipeline.outgoing import ADVICE, origin_of

VIEW = "source"
# These are a record's own fields. In a query, their names begin with an underscore.
ENVELOPE = ("key", "partition", "offset", "timestamp", "headers")
_RESERVED = {f"_{name}" for name in ENVELOPE}
_CARRIED = {"timestamp": "timestamp", "headers": "array<struct<key:string,value:binary>>"}
JSON = {
    "ignoreNullFields": "false",
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}
KEYS_DROPPED = (
    "the result has no key, so rows that had the same key can lose their order; "
    "select _key or pass --key"
)


@dataclass(frozen=True)
class Query:
    sql: str
    schema: str | None = None
    key: str | None = None
    event_time: str | None = None
    watermark_s: float = 0
    topic_schemas: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Parsing:
    topic: str
    schema: Any
    is_declared: bool
    # A row must have this field, because a window would silently drop a row without it.
    event_time: str | None = None
    is_closed: bool = False
    is_strict: bool = False  # If set, a bad record fails the task and gets no `reason`.
    lateness: Lateness | None = None


def parsed(records: Any, parsing: Parsing, *, with_values: bool = False) -> Any:
    """Parse the values.

    The result has each record's own fields, and the columns `fields`, `reason` and `is_late`.
    """
    check_fields(parsing.schema, parsing.is_declared)
    kept = [*ENVELOPE, "value"] if with_values else list(ENVELOPE)
    schema = types.StructType([records.schema[name] for name in kept])
    schema.add("fields", parsing.schema).add("reason", types.StringType())
    schema.add("is_late", types.BooleanType())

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
                    origin = origin_of(parsing.topic, batch["partition"][at], batch["offset"][at])
                    raise TinylogError(f"{origin}: {reason}; {ADVICE}")
                rows.append(row)
                reasons.append(reason)
            batch = batch.select(kept).append_column("fields", pa.array(rows, kind))
            batch = batch.append_column("reason", pa.array(reasons, pa.string()))
            yield batch.append_column("is_late", _are_late(batch, parsing))

    return map_in_arrow(records.select(*ENVELOPE, "value"), parse, schema)


def check_fields(schema: Any, is_declared: bool) -> None:
    """Refuse reserved names and unsupported types, before any task runs."""
    for name in sorted(_RESERVED & set(map(str.lower, schema.names))):
        raise TinylogError(
            f"the field {name!r} has a name that is taken; give a --schema without it"
        )
    converter(schema, is_declared, is_closed=False)


def _are_late(rows: Any, parsing: Parsing) -> Any:
    if (lateness := parsing.lateness) is None:
        return pa.repeat(False, len(rows))
    column = parsing.event_time
    times = pc.struct_field(rows["fields"], [column]) if column else rows["timestamp"]
    flags = lateness.flags(times.cast(pa.int64()).to_pylist(), rows["reason"].is_null().to_pylist())
    return pa.array(flags, pa.bool_())


def as_text(records: Any) -> Any:
    """Return rows like those of `parsed`, whose only field is the whole value as text."""
    fields = sql.struct(sql.make_valid_utf8(sql.col("value").cast("string")).alias("value"))
    return records.withColumns({"fields": fields, "reason": sql.lit(None).cast("string")})


def input_counts() -> list[Any]:
    """Return the aggregates `read`, `rejected` and `first`, which is the first bad row."""
    bad = sql.when(sql.col("reason").isNotNull(), sql.struct("partition", "offset", "reason"))
    counts = sql.count("*").alias("read"), sql.count("reason").alias("rejected")
    return [*counts, sql.min(bad).alias("first")]


def describe(topic: str, bad: Any) -> str:
    return f"{origin_of(topic, bad['partition'], bad['offset'])}: {bad['reason']}"


def table(rows: Any, envelope: Sequence[str]) -> Any:
    """Return the good rows as a query sees them."""
    own = [sql.col(name).alias(f"_{name}") for name in envelope]
    return rows.where("reason IS NULL").select("fields.*", *own)


def table_names(spark: Any, text: str) -> list[str]:
    with _as_complaint():
        return plans.table_names(plans.parse(spark, text))


def answer(spark: Any, tables: Mapping[str, Any], text: str) -> Any:
    with _as_complaint():
        return select(spark, tables, text)


def select(spark: Any, tables: Mapping[str, Any], text: str) -> Any:
    plans.parse(spark, text)
    try:
        for name, frame in tables.items():
            frame.createOrReplaceTempView(quoted(name))
        return spark.sql(text)
    finally:
        for name in tables:
            # The catalog's public method would also drop the rows that Spark has cached.
            spark._jsparkSession.sessionState().catalog().dropTempView(name)


@contextmanager
def _as_complaint() -> Iterator[None]:
    try:
        yield
    except AnalysisException as error:
        said = complaint(error)
        if error.getCondition() == "TABLE_OR_VIEW_NOT_FOUND":
            name = error.getMessageParameters()["relationName"]
            said = f"there is no topic {name}; put a name with dots or dashes in backquotes"
        raise TinylogError(f"--sql: {said}") from None


def words_in(text: str) -> set[str]:
    """Return the names that a query may use, in lower case."""
    return {*re.findall(r"\w+", text.casefold()), *text.casefold().split("`")}


def has_star(text: str) -> bool:
    return bool(re.search(r"(\b(select|distinct|all)|[,.])\s*\*", text, re.IGNORECASE))


def selects_all(result: Any, schema: Any) -> bool:
    return {*schema.names, *_RESERVED} <= set(result.columns)


def check_names(result: Any) -> None:
    names = [name.lower() for name in result.columns]
    for name in result.columns:
        if names.count(name.lower()) > 1:
            raise TinylogError(f"--sql gives several columns {name!r}; rename them with AS")


def as_records(result: Any, key: str | None) -> Any:
    check_names(result)
    names = [name.lower() for name in result.columns]
    fields = [quoted(name) for name in result.columns if name.lower() not in _RESERVED]
    if not fields:
        raise TinylogError("--sql gives no column for the value; rename one with AS")
    columns = [sql.to_json(sql.struct(*fields), JSON).alias("value")]
    if key is not None and key.lower() not in names:
        raise TinylogError(
            f"--sql gives no column {key!r} for --key, only {listing(result.columns)}"
        )
    if (key := (key or "_key").lower()) in names:
        field = result.schema[names.index(key)]
        column = sql.col(quoted(field.name))
        if isinstance(field.dataType, types.StructType | types.ArrayType | types.MapType):
            column = sql.to_json(column, JSON)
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


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
