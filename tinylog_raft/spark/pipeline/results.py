"""Writes a query's result as a table's cells, CSV, JSON lines or Parquet."""

import codecs
import csv
import re
from collections.abc import Iterator
from typing import IO, Any

import pyarrow.parquet as pq
from pyspark.sql import functions as sql
from pyspark.sql import types

from tinylog_raft.spark.pipeline import query as frames

# A spreadsheet would run such text as a formula, or change it into a number or a date.
_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_FIGURE = re.compile(r"\s*([0-9][0-9.,/: -]*|\.[0-9]+|[0-9.]+[eE][-+]?[0-9]+)%?\s*")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def cells(result: Any) -> Iterator[tuple[str | None, ...]]:
    """Run the query, and give each row as text. Times and nested values are as they are in JSON."""
    numbered = result.toDF(*(f"c{at}" for at in range(len(result.columns))))
    table = numbered.select([_as_text(f).alias(f.name) for f in numbered.schema]).toArrow()
    return (
        row for part in table.to_batches() for row in zip(*part.to_pydict().values(), strict=True)
    )


def write_csv(result: Any, file: IO[bytes], *, is_for_spreadsheets: bool = True) -> int:
    """Write CSV, and return the number of rows."""
    is_text = [isinstance(f.dataType, types.StringType | types.BinaryType) for f in result.schema]
    protect = _protected if is_for_spreadsheets else str
    rows, writer, count = cells(result), csv.writer(codecs.getwriter("utf-8")(file)), 0
    writer.writerow(protect(name) if _FORMULA.match(name) else name for name in result.columns)
    for row in rows:
        count += 1
        writer.writerow(
            protect(c) if c and text else c for c, text in zip(row, is_text, strict=True)
        )
    return count


def write_json_lines(result: Any, file: IO[bytes]) -> int:
    frames.check_names(result)
    columns = [
        _as_text(field).alias(field.name) if field.name == "_key" else frames.quoted(field.name)
        for field in result.schema
    ]
    table = result.select(sql.to_json(sql.struct(*columns), frames.JSON).cast("binary")).toArrow()
    for batch in table.to_batches():
        file.write(b"".join(line + b"\n" for line in batch[0].to_pylist()))
    return len(table)


def write_parquet(result: Any, file: IO[bytes]) -> int:
    frames.check_names(result)
    table = result.toArrow()
    pq.write_table(table, file, compression="zstd")
    return len(table)


def _as_text(field: Any) -> Any:
    column, kind = sql.col(frames.quoted(field.name)), field.dataType
    if isinstance(kind, types.StructType | types.ArrayType | types.MapType):
        return sql.to_json(column, frames.JSON)
    if isinstance(kind, types.TimestampType):
        return sql.date_format(column, frames.JSON["timestampFormat"])
    if isinstance(kind, types.BinaryType):
        text = column.cast("string")
        return sql.when(sql.is_valid_utf8(text), text).otherwise(sql.base64(column))
    return column.cast("string")


def _protected(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would not keep as it is."""
    is_changed = _FORMULA.match(text) or (_FIGURE.fullmatch(text) and not _ISO_DATE.fullmatch(text))
    return f"'{text}" if is_changed else text
