"""Stops a query that orders text which holds numbers or dates, since "9.4" would be above "35.6".

The query is planned on empty tables in which such columns have a collation of their own. Spark
carries a collation through aliases, functions and subqueries, so the plan shows where they end up.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import functions as sql
from pyspark.sql import types

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline import plans
from tinylog_raft.spark.pipeline.files.rows import excerpt
from tinylog_raft.spark.pipeline.query import select, words_in
from tinylog_raft.spark.pipeline.sampling import Objects

_MARK = "UTF8_LCASE"
_NUMBER = re.compile(
    r"[-+]?[$€£]?([0-9][0-9,]*\.?[0-9]*|\.[0-9]+|[0-9][0-9.]*,[0-9]+)([eE][-+]?[0-9]+)?%?"
)
# These dates do not begin with the year, or lack a leading zero.
_DATE = re.compile(
    r"(([0-9]{1,2}[-/.]){2}[0-9]{4}|([0-9]{1,2}/){2}[0-9]{2})\b.*"
    r"|([0-9]{1,2}[- ][A-Z][a-z]{2,8}|[A-Z][a-z]{2,8} [0-9]{1,2},?)[- ][0-9]{4}\b.*"
    r"|[0-9]{4}[-/]([0-9][-/][0-9]{1,2}|[0-9]{2}[-/][0-9])\b.*"
)


def check_text_order(
    text: str,
    tables: Mapping[str, Any],
    samples: Mapping[str, Objects],
    remark: Callable[[str], None],
) -> None:
    """Check the query. `samples` has the tables whose types were inferred and not declared."""
    marked = {
        (table, field.name): kind
        for table, objects in samples.items()
        for field in tables[table].schema
        if (kind := _marked(field.dataType, _values(objects, field.name))) != field.dataType
    }
    if not marked:
        return
    try:
        _check(text, tables, marked)
    except AnalysisException:
        # Spark refuses to mix collations, as when a marked column is joined with another one.
        unchecked = []
        for name in sorted({name for _, name in marked if name.casefold() in words_in(text)}):
            try:
                _check(text, tables, {at: kind for at, kind in marked.items() if at[1] == name})
            except AnalysisException:
                unchecked.append(name)
        for name in unchecked:
            remark(f"{excerpt(name)} is text, so it sorts and compares letter by letter")


def _check(text: str, tables: Mapping[str, Any], marked: Mapping[tuple[str, str], Any]) -> None:
    empty = {
        table: frame.sparkSession.range(0).select(
            [
                sql.lit(None).cast(marked.get((table, f.name), f.dataType)).alias(f.name)
                for f in frame.schema
            ]
        )
        for table, frame in tables.items()
    }
    spark = next(iter(tables.values())).sparkSession
    if columns := plans.ordered_with(select(spark, empty, text), _MARK):
        raise TinylogError(
            f"the query orders or compares {excerpt(columns)}, which is text that holds numbers or "
            'dates, so "9" would be above "10"; CAST it, declare its type (STRING to keep that '
            "order), or load it with --infer-types"
        )


def _marked(kind: Any, values: list[Any]) -> Any:
    if isinstance(kind, types.StructType):
        return types.StructType(
            [
                types.StructField(f.name, _marked(f.dataType, _values(values, f.name)), f.nullable)
                for f in kind
            ]
        )
    if isinstance(kind, types.ArrayType):
        items = [item for value in values if isinstance(value, list) for item in value]
        return types.ArrayType(_marked(kind.elementType, items), kind.containsNull)
    if isinstance(kind, types.StringType) and _holds_figures(values):
        return types.StringType(_MARK)
    return kind


def _values(objects: list[Any], name: str) -> list[Any]:
    return [fields.get(name) for fields in objects if isinstance(fields, dict)]


def _holds_figures(values: list[Any]) -> bool:
    texts = {value.strip() for value in values if isinstance(value, str)} - {""}
    figures = [text for text in texts if _NUMBER.fullmatch(text) or _DATE.fullmatch(text)]
    # Codes of one length, such as 007 or 20260131, have the same order as text and as numbers.
    are_codes = len(set(map(len, figures))) == 1 and all(map(str.isdigit, figures))
    if are_codes and any(len(text) >= 8 or (len(text) > 1 and text[0] == "0") for text in figures):
        return False
    return bool(figures) and 2 * len(figures) >= len(texts)
